import numpy as np
import pandas as pd
import pytest

import qcog
from qcog.models.answer_counts.data import AnswerCounts
from qcog.models.answer_counts.estimates import FitInference
from qcog.models.answer_counts.estimators import ClassicalEstimator
from qcog.models.answer_counts.selection import QuantumEstimator
from qcog.published.question_order import clinton_gore
from qcog.tables.reader import read

# The likelihood-ratio statistics of Wang and Busemeyer (2013): the QQ test, and any order effect.
POLLS = {
    "clinton_gore": (0.0119, 10.16),
    "gingrich_dole": (0.0080, 4.44),
    "white_black": (0.5511, 73.00),
    "rose_jackson": (28.5716, 67.22),
    "lab_racial_hostility": (1.4842, 28.73),
    "lab_affirmative_action": (0.6945, 1.67),
}


def read_counts(source, **options):
    return {
        name: AnswerCounts.from_table(table)
        for name, table in read(source, **options).levels.items()
    }


def fit_quantum(counts, dimension, commute=()):
    return QuantumEstimator(dimension=dimension, commute=commute).fit_data(counts, seed=1)


def score_classical(counts):
    return ClassicalEstimator().fit_data(counts).score


@pytest.fixture(scope="module")
def polls(data):
    return read_counts(data / "question_order" / "wang_busemeyer_2013.csv", by="study")


@pytest.mark.parametrize("name", POLLS)
def test_poll_fit_in_four_dimensions_matches_qq_test_and_qubit_is_rejected(polls, name):
    score, classical_score = fit_quantum(polls[name], 4).score, score_classical(polls[name])
    assert (round(score.g2, 4), score.df) == (POLLS[name][0], 1)
    assert (round(classical_score.g2, 2), classical_score.df) == (POLLS[name][1], 3)
    assert fit_quantum(polls[name], 2).score.p < 0.01


@pytest.mark.parametrize(
    ("name", "qubit", "qutrit"),
    [
        ("clinton_gore", 71.151, 0.484),
        ("white_black", 61.628, 5.494),
        ("rose_jackson", 151.296, 62.792),
    ],
)
def test_poll_fits_in_two_and_three_dimensions_match_reference_values(polls, name, qubit, qutrit):
    scores = [fit_quantum(polls[name], dimension).score for dimension in (2, 3)]
    assert [(round(score.g2, 3), score.df) for score in scores] == [(qubit, 3), (qutrit, 2)]


def test_published_poll_matches_data_file(polls):
    assert read_counts(clinton_gore())["all"].has_same_counts(polls["clinton_gore"])


def test_bic_selects_three_dimensions_for_clinton_gore():
    fit = fit_quantum(read_counts(clinton_gore())["all"], None)
    assert fit.projector_ranks == {"Clinton": (1, 2), "Gore": (2, 1)}
    assert fit.score.bic == pytest.approx(0.4845 + 4 * np.log(879), abs=1e-3)


@pytest.mark.parametrize("fix_projectors", [True, False])
def test_qubit_purity_for_clinton_gore_has_only_lower_bound(fix_projectors):
    counts = read_counts(clinton_gore())["all"]
    inference = FitInference(counts, fit_quantum(counts, 2), counts.options)
    ranges = inference.find_purity_ranges(fix_projectors=fix_projectors)
    np.testing.assert_allclose(ranges, [[[0.672, 1], [0.614, 1]]], atol=6e-4)


def test_commuting_fit_equals_classical_fit():
    counts = read_counts(clinton_gore())["all"]
    score = fit_quantum(counts, 4, [("Clinton", "Gore")]).score
    assert (round(score.g2, 3), score.df) == (10.163, 3)


@pytest.mark.parametrize(
    ("face", "classical", "qubit"), [("bad", 6.342, 0.292), ("good", 0.384, 23.184)]
)
def test_categorization_fits_match_reference_values(data, face, classical, qubit):
    trials = pd.read_csv(data / "wang2016_categorization" / "experiment1_counts.csv")
    totals = trials[trials["face_type"] == face].sum(numeric_only=True)
    rows = [
        ("decision", action, totals[f"alone_{action}"])
        if category is None
        else ("category decision", f"{category} {action}", totals[f"{category}_{action}"])
        for category in ("good", "bad", None)
        for action in ("withdraw", "attack")
    ]
    counts = read_counts(pd.DataFrame(rows, columns=["questions", "answers", "count"]))["all"]
    scores = score_classical(counts), fit_quantum(counts, 2).score, fit_quantum(counts, 4).score
    actual = [(round(score.g2, 3), score.df) for score in scores]
    assert actual == [(classical, 1), (qubit, 1), (0, 0)]


def test_two_tensor_factors_reproduce_busemeyer_wang_tables(data):
    table = pd.read_csv(data / "hsm_tables" / "artificial_regenerated.csv")
    table["count"] = (table.pop("probability") * 10**6).round()
    counts = read_counts(table)["all"]
    score = fit_quantum(counts, 4, ["AI", "AU", "HI", "HU"]).score
    assert score.g2 / 1000 < 1e-4
    assert score_classical(counts).g2 / 1000 == pytest.approx(179.115, abs=2e-3)
    pure_level = qcog.fit_population(
        table, dimension=4, rank=1, commute=["A,I", "A,U", "H,I", "H,U"], resamples=0
    ).levels[0]
    assert (pure_level.fit.score.k, round(pure_level.fit.score.g2 / 1000, 3)) == (8, 0)
