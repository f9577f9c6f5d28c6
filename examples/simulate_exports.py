"""Simulate the raw files of the three example studies, into the current directory.

All participants are simulated. The files imitate the output of Qualtrics, manual data entry and
jsPsych, including typical errors.
"""

import json

import numpy as np
import pandas as pd

rng = np.random.default_rng(2025)


def simulate_qualtrics_export(participant_count=500):
    """Return CSV text for two questions in random order, with true tables that obey QQ."""
    tables = {"Q1|Q2": [0.46, 0.28, 0.04, 0.22], "Q2|Q1": [0.27, 0.07, 0.25, 0.41]}
    column_labels = {
        "StartDate": "Start Date",
        "Status": "Response Type",
        "Finished": "Finished",
        "ResponseId": "Response ID",
        "Q1": "Do you generally trust scientists?",
        "Q2": "Do you generally trust the government?",
        "Q3": "To show that you are reading, choose Purple.",
        "Q4": "How old are you?",
        "Q5": "What is your gender?",
        "Trust_DO": "Trust - Display Order",
    }
    rows = [column_labels, {name: json.dumps({"ImportId": name}) for name in column_labels}]
    for index in range(participant_count):
        order = rng.choice(list(tables))
        answers = divmod(rng.choice(4, p=tables[order]), 2)
        row = {
            "StartDate": f"2026-03-{2 + index // 100:02d}",
            "Status": "Survey Preview" if index < 2 else "IP Address",
            "Finished": rng.random() > 0.03,
            "ResponseId": f"R_sim{index:03d}",
            "Trust_DO": order,
        }
        for name, answer_index in zip(order.split("|"), answers, strict=True):
            row[name] = "Don't know" if rng.random() < 0.02 else ("Yes", "No")[answer_index]
        if row["Finished"]:
            row["Q3"] = "Purple" if rng.random() > 0.06 else "Blue"
            row["Q4"], row["Q5"] = rng.integers(18, 75), rng.choice(["Woman", "Man"])
        rows.append(row)
    return pd.DataFrame(rows).to_csv(index=False)


def simulate_manual_spreadsheet(participant_count=120):
    """Return CSV text for priors, then posteriors (condition A) or evidence ratings (B).

    Participants in A move 55% of their belief to the nephew by a linear pool, not a projector.
    """
    suspects, rows = ["Nephew", "Maid", "Gardener", "Burglar"], []
    for index in range(participant_count):
        prior = 5 * rng.multinomial(20, rng.dirichlet([0.3, 4, 4, 7]))
        linear_pool = 0.45 * prior / 100 + [0.55, 0, 0, 0]
        row = {
            "Ppt": f"sim{index + 1:03d}",
            "Condition": "AB"[index % 2],
            "Age": rng.integers(18, 30),
        }
        row |= {"Sex": rng.choice(["F", "f", "M", "m "]), "Recall (0-4)": rng.binomial(4, 0.88)}
        row |= {f"{name} before": points for name, points in zip(suspects, prior, strict=True)}
        if row["Condition"] == "A":
            posterior = 5 * rng.multinomial(20, rng.dirichlet(40 * linear_pool + 0.05))
            row |= {
                f"{name} after": points for name, points in zip(suspects, posterior, strict=True)
            }
        else:
            row["Debts?"] = f"{5 * rng.binomial(20, rng.beta(4, 6))}%"
            row["Debts if nephew did it?"] = f"{5 * rng.binomial(20, rng.beta(8, 2))}%"
        rows.append(row)
    rows[4]["Maid before"] += 20  # a data-entry error: this prior sums to 120
    table = pd.DataFrame(rows, dtype=object).to_csv(index=False, sep=";")
    return f"The jewel theft study (simulated data)\n\n{table}"


def simulate_jspsych_export(participant_count=40):
    """Return CSV text for three scenarios whose conjunction excess decreases with reflection."""
    scenarios = {
        "Linda": ("a feminist", "a bank teller"),
        "Bill": ("an accountant", "a jazz player"),
        "Ollie": ("a runner", "a smoker"),
    }
    rows = []
    for index in range(participant_count):
        reflection_score, trials = int(rng.integers(4)), [("instructions", None, None, None)]
        for name in rng.permutation(list(scenarios)):
            (likely_event, unlikely_event) = scenarios[name]
            likely_probability = rng.beta(12, 4)
            unlikely_probability = rng.beta(3, 11)
            beliefs = {
                likely_event: likely_probability,
                unlikely_event: unlikely_probability,
                f"{likely_event} and {unlikely_event}": unlikely_probability
                + 0.16
                - 0.05 * reflection_score,
            }
            for description, belief in beliefs.items():
                rating = int(np.clip(rng.normal(100 * belief, 7), 0, 100))
                trials.append(
                    ("html-slider-response", "rating", f"{name} is {description}.", rating)
                )
        slider_value = 100 if rng.random() > 0.1 else 50
        trials.insert(
            4, ("html-slider-response", "attention", "Move the slider to 100.", slider_value)
        )
        form = {"age": str(rng.integers(18, 60)), "reflection": str(reflection_score)}
        trials.append(("survey-text", "form", None, json.dumps(form)))
        rows += [
            (f"sim{index:02d}", trial_index, rng.integers(900, 9000), *trial)
            for trial_index, trial in enumerate(trials)
        ]
    columns = ["subject_id", "trial_index", "rt", "trial_type", "task", "stimulus", "response"]
    return pd.DataFrame(rows, columns=columns, dtype=object).to_csv(index=False)


for name, text in {
    "simulated_trust_qualtrics.csv": simulate_qualtrics_export(),
    "simulated_detective_sheet.csv": simulate_manual_spreadsheet(),
    "simulated_scenarios_jspsych.csv": simulate_jspsych_export(),
}.items():
    with open(name, "w", encoding="utf-8", newline="") as file:
        file.write(text)
    print("Wrote", name)
