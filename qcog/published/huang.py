"""The results of Huang, Busemeyer, Ebelt and Pothos (2023) for their 1,162 participants."""

import pandas as pd

#: The number of participants for whom their χ² test finds interference.
SIGNIFICANT = 403
#: The proportion of participants for whom QSS outperforms the Bayesian Sampler, by criterion.
QSS_AHEAD = {"bic": 769 / 1162, "heldout_conjunctions": 0.78, "heldout_disjunctions": 0.52}


def table_1() -> pd.DataFrame:
    """Return their Table 1, with the columns of `qcog.compare(...).comparison`.

    >>> table_1().shape
    (3, 5)
    """
    rows = [
        ("qss", 10, 609.42, 183.84, 209.63),
        ("bayesian-sampler", 9, 662.94, 231.81, 205.61),
        ("uniform", 0, 718.41, 221.05, 221.05),
    ]
    columns = ["model", "k", "mean_bic", "heldout_conjunctions", "heldout_disjunctions"]
    return pd.DataFrame(rows, columns=columns)
