from math import inf, nan

import pytest

from qcog.errors import InputError
from qcog.inference.parameters import Parameter, get_bounds

SHAPE = Parameter("shape", 0.01, 5, domain=(0, 5))
SIZE = Parameter("size", 1, 9, is_integer=True)


@pytest.mark.parametrize("bounds", [(1, 0), (0, inf), (nan, 1)])
def test_invalid_bounds_are_rejected(bounds):
    with pytest.raises(InputError, match="rate"):
        Parameter("rate", *bounds)


def test_fixed_value_may_lie_outside_bounds_within_domain():
    assert get_bounds([SHAPE.fix_value(0.001), SIZE]).tolist() == [[0.001, 1], [0.001, 9]]


@pytest.mark.parametrize(
    ("parameter", "value"), [(SHAPE, 0), (SHAPE, nan), (SIZE, 2.5), (SIZE, 10)]
)
def test_invalid_fixed_value_is_rejected(parameter, value):
    with pytest.raises(InputError, match=f"{parameter.name}.*found {value}"):
        parameter.fix_value(value)


def test_only_free_parameter_is_at_bound():
    assert [SIZE.is_at_bound(value) for value in (1, 5, 9)] == [True, False, True]
    assert not SIZE.fix_value(9).is_at_bound(9)
