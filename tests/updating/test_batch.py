import numpy as np
import pandas as pd
import pytest

import qcog
from qcog.published import basieva
from qcog.results import to_json_compatible

COLUMNS = ["participant", "prior_a", "prior_b", "posterior_a", "posterior_b", "evidence"]
ROWS = [
    ["Bayes alone", 50, 50, 90, 10, 10],
    ["both", 50, 50, 90, 10, 40],
    ["beyond Bayes", 50, 50, 90, 10, 70],
    ["beyond both", 50, 50, 90, 10, 90],
    ["lifts", 0, 100, 50, 50, None],
    ["jumps", 0, 100, 100, 0, None],
    ["no posterior", 80, 20, None, None, 40],
]


def test_participant_class_follows_evidence_ranges(tmp_path):
    qcog.find_projector(pd.DataFrame(ROWS, columns=COLUMNS), out=tmp_path / "out")
    result = qcog.load(tmp_path / "out")
    participants = result.people.set_index("participant")
    assert participants["class"].to_dict() == {
        "Bayes alone": "Bayesian",
        "both": "Bayesian",
        "beyond Bayes": "quantum only",
        "beyond both": "neither",
        "lifts": "quantum only",
        "jumps": "neither",
    }
    assert result.projector("Bayes alone") is None
    projected_state = result.projector("beyond Bayes") * result.state("beyond Bayes")
    assert np.abs(projected_state.full().ravel()) ** 2 == pytest.approx([0.63, 0.07])
    means = result.means["all"]
    assert (means.request.prior[0], means.request.evidence) == pytest.approx((0.4, 0.5))
    assert any(note.startswith("1 of 7 people gave no") for note in result.notes)
    assert len(to_json_compatible(result.document())["people"]) == 6


def test_reported_reverse_conditional_is_satisfied():
    row = dict(zip(["prior_" + name for name in "abcd"], [10, 20, 30, 40], strict=True))
    row |= dict(zip(["posterior_" + name for name in "abcd"], [40, 30, 20, 10], strict=True))
    table = pd.DataFrame([row | {"evidence": 50, "reverse_a": value} for value in (80, 30)])
    result = qcog.find_projector(table)
    assert result.projector(1)[0, 0] == pytest.approx(0.8)
    assert result.people["rank"].tolist() == [2, 0]


def test_summary_table_solves_only_means():
    result = qcog.find_projector(basieva.table(2), evidence=0.41, reverse="John=0.83")
    assert (result.document()["rank"], result.exit_status, len(result.people)) == (2, 0, 0)
    assert qcog.find_projector(basieva.table(2), evidence=0.8).exit_status == 1


def test_forecast_projectors_reproduce_posteriors(data):
    path = data / "spf_philadelphia/consecutive_quarters.csv"
    result, table = qcog.find_projector(path), pd.read_csv(path)
    prior, posterior = (
        table.filter(regex=rf"^{stage}_\d+$")
        .pipe(lambda frame: frame.div(frame.sum(axis=1), axis=0))
        .to_numpy()
        for stage in ("prior", "posterior")
    )
    has_overlap = (prior * posterior).any(axis=1)
    counts = result.counts.iloc[0]
    assert counts[["people", "lifted a zero", "Bayesian"]].tolist() == [6400, 1919, 6400 - 1919]
    assert counts["neither"] == np.sum(~has_overlap)
    bases = result.members["all"].bases[has_overlap]
    joint_probabilities = (
        np.abs(np.einsum("nij,nj->ni", bases @ bases.conj().mT, np.sqrt(prior[has_overlap]))) ** 2
    )
    assert (
        np.abs(
            joint_probabilities / joint_probabilities.sum(axis=1, keepdims=True)
            - posterior[has_overlap]
        ).max()
        < 1e-12
    )


def test_formulas_typeset_projector_of_means():
    table = pd.DataFrame([["x", 100, 0, 50, 50, 50]], columns=COLUMNS)
    (formula,) = qcog.find_projector(table).formulas()
    assert r"F = \begin{pmatrix}0.50 & 0.50 \\ 0.50 & 0.50\end{pmatrix}" in formula
    (exact_formula,) = qcog.find_projector([100, 0], [50, 50], exact=True).formulas()
    assert exact_formula.count(r"\frac{1}{2}") == 4
