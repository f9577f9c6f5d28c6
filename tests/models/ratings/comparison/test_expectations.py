import numpy as np
import pandas as pd
import pytest

from qcog.models.ratings.comparison.expectations import compute_expectation
from qcog.models.ratings.observation_model import ObservationModel
from qcog.models.ratings.responses import Markov, Uniform
from qcog.tables.data import Scale

PARTICIPANTS = [f"p{i}" for i in range(100)]


def build_predictions(probabilities):
    rows = [(name, *entry) for name in PARTICIPANTS for entry in probabilities.items()]
    return pd.DataFrame(rows, columns=["participant", "question", "probability"]).assign(rating=0)


def test_uniform_ratings_have_conjunction_fallacy_rate_of_two_thirds():
    table = build_predictions({"P(A)": 0.5, "P(B)": 0.5, "P(A and B)": 0.25})
    observation_model = ObservationModel(Uniform(), (), Scale(0, 1000))
    actual = compute_expectation(
        observation_model, pd.DataFrame({"participant": PARTICIPANTS}), table, seed=0
    )
    assert actual.fallacies["conjunction fallacy"].mean() == pytest.approx(2 / 3, abs=0.02)
    assert actual.proportions == pytest.approx(np.full(1001, 1 / 1001))


def test_expectation_uses_each_participants_parameters():
    # Away from the ends, the mean of the walk moves by (2p - 1)·drift + bias.
    fits = pd.DataFrame({"participant": PARTICIPANTS[::-1], "drift": 10, "shape": 200})
    fits["bias"] = [-20] * 25 + [4] * 75
    actual = compute_expectation(
        ObservationModel(Markov(), (), Scale()), fits, build_predictions({"P(A)": 0.8}), seed=0
    )
    assert actual.proportions @ np.arange(101) == pytest.approx(50 + 6 - 5 + 3, abs=1e-3)
    assert actual.curves @ np.arange(101) == pytest.approx(54 + np.array([-8, -4, 0, 4, 8]))
