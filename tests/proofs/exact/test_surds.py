import random

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import QQ

from qcog import InputError
from qcog.proofs.exact import surds

RADICANDS = [1, 2, 3, 6, 8, 10, 12, 15, 35]


def sample_surd(rng):
    return sum(
        QQ(rng.randint(-9, 9) or 1, rng.randint(1, 9)) * surds.compute_sqrt(QQ(radicand))
        for radicand in rng.sample(RADICANDS, 3)
    )


def test_arithmetic_comparison_and_formatting_match_sympy():
    rng = random.Random(0)
    for _ in range(40):
        left, right = sample_surd(rng), sample_surd(rng)
        sympy_left, sympy_right = map(sympy.sympify, map(surds.format_number, (left, right)))
        expected = sympy.expand(sympy_left * sympy_right - sympy_left)
        assert surds.to_sympy(left * right - left) == expected
        assert sympy.expand(surds.to_sympy(left / right) * sympy_right) == sympy_left
        assert (left < right) == bool(sympy_left < sympy_right)
        assert surds.parse_number(surds.format_number(left)) == left


@settings(derandomize=True, database=None, deadline=None)
@given(st.fractions(0, 1000, max_denominator=1000))
def test_compute_sqrt_squares_to_its_argument(value):
    root = surds.compute_sqrt(value)
    assert root >= 0 and root * root == surds.from_fraction(value)


def test_comparison_is_exact_beyond_float_precision():
    numerator, denominator = 1, 1
    for _ in range(120):  # the convergents of sqrt(2) alternate around it
        numerator, denominator = numerator + 2 * denominator, numerator + denominator
        expected = numerator**2 > 2 * denominator**2
        assert (QQ(numerator, denominator) > surds.compute_sqrt(QQ(2))) == expected


@pytest.mark.parametrize("text", ["", "1.5", "1/0", "sqrt(-1)", "2**3", "exit()", "١"])
def test_parse_number_rejects_other_syntax(text):
    with pytest.raises(InputError):
        surds.parse_number(text)
