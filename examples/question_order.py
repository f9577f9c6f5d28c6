"""A question-order survey, from a simulated Qualtrics export to figures and a methods paragraph."""

from pathlib import Path

import qcog

EXPORT_PATH = Path(__file__).parent / "data" / "simulated_trust_qualtrics.csv"
TABLE_OPTIONS = {
    "columns": {"scientists": "Q1", "government": "Q2", "order": "Trust_DO"},
    "where": [
        "Status != Survey Preview and Finished == True",
        "Q3 == Purple",  # the attention check
        "scientists in (Yes, No) and government in (Yes, No)",  # leaves out "Don't know"
    ],
}

# Does the order matter, and if so, within the limits of quantum probability?
check = qcog.check(EXPORT_PATH, **TABLE_OPTIONS, out="results/order_check", force=True)
print(*check.notes, "", check, "", sep="\n")

# How does a quantum model compare with one that has no order effects?
fit = qcog.fit_population(EXPORT_PATH, **TABLE_OPTIONS, out="results/order_model", force=True)
print(fit, "", "Methods", check.methods(), fit.methods(), sep="\n")
print("\nFigures: results/order_check/shares.pdf and results/order_model/fitted.pdf")
