import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qcog.inference.identifiability import (
    compute_jacobian,
    compute_rank,
    find_unidentified_parameters,
)


def predict_product(values):
    """Map (a, b, c), of shape (batch, 3), to (ab, a²b², c), which identify only ab and c."""
    a, b, c = values.T
    return np.column_stack([a * b, (a * b) ** 2, c])


def test_jacobian_matches_closed_form_and_omits_zero_steps():
    jacobian = compute_jacobian(predict_product, np.array([2.0, 3, 5]), np.array([1e-5, 0, 1e-5]))
    assert jacobian == pytest.approx(np.array([[3, 0], [36, 0], [0, 1]]))


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.tuples(*[st.floats(0.2, 2)] * 3))
def test_factors_of_product_are_unidentified(values):
    jacobian = compute_jacobian(predict_product, np.array(values), np.full(3, 1e-5))
    assert compute_rank(jacobian) == 2
    assert find_unidentified_parameters(jacobian).tolist() == [0, 1]


def test_single_prediction_identifies_only_its_own_parameter():
    assert find_unidentified_parameters(np.array([[0.0, 2.0, 0.0]])).tolist() == [0, 2]
