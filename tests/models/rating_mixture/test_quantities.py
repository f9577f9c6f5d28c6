from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qcog.language.parser import parse_expression, parse_question
from qcog.models.rating_mixture.belief_models import QuantumModel, build_parameterization
from qcog.models.rating_mixture.design import Formulas
from qcog.models.rating_mixture.quantities import Ensemble, ReplicatedFits, compute_mean_beliefs

MODEL = QuantumModel(
    Formulas.from_questions([parse_question("A")]), build_parameterization("A", 2, real=True)
)


def build_ensemble(probabilities):
    """Build a batch of single classes with the given values of P(A)."""
    amplitudes = np.sqrt([[[probability, 1 - probability]] for probability in probabilities])
    return Ensemble(amplitudes, np.empty((len(amplitudes), 0)), np.ones((len(amplitudes), 1, 1)))


def build_fits(estimate, replicates):
    return ReplicatedFits(MODEL, build_ensemble([estimate]), build_ensemble(replicates), True)


def test_interval_uses_student_quantile():
    quantity = partial(compute_mean_beliefs, MODEL, [parse_expression("P(A)")])
    estimates, _ = build_fits(0.5, [0.49, 0.51]).estimate_quantity(quantity, 0, 1)
    half_width = 0.01 * 0.95 * np.sqrt(2 / (1 - 0.95**2))  # the closed form at 2 degrees of freedom
    assert estimates.intervals.ravel() == pytest.approx([0.5 - half_width, 0.5 + half_width])


@pytest.mark.parametrize(
    ("text", "expected"), [("P(A)", (0, 1)), ("1 - 3*P(A)", (-2, 1)), ("P(A)^2 + 1/2", (0.5, 1.5))]
)
def test_wide_interval_ends_at_range_of_expression(text, expected):
    fits = build_fits(0.5, [0.05, 0.95])
    (record,) = fits.predict_expressions(["all"], [parse_expression(text)], "expressions")
    assert record.interval == pytest.approx(expected)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.floats(0, 1), st.lists(st.floats(0, 1), min_size=1, max_size=4))
def test_probability_interval_contains_estimate_and_stays_in_unit_interval(estimate, replicates):
    fits = build_fits(estimate, replicates)
    (record,) = fits.predict_expressions(["all"], [parse_expression("P(A)")], "expressions")
    assert 0 <= record.interval[0] <= record.estimate <= record.interval[1] <= 1
