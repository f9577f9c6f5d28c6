from itertools import product

import pytest

from qcog.language.parser import parse_question
from qcog.language.tree import Literal, build_order_rule, evaluate_question, is_first_at_tie

PROBABILITIES = {"A": 0.7, "~A": 0.3, "B": 0.2, "~B": 0.8, "A B": 0.35, "B A": 0.1}
PROBABILITIES |= {"~A ~B": 0.15, "~B ~A": 0.4}


def get_probability(answers):
    return PROBABILITIES[" ".join(map(str, answers))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("B then A", 0.1),
        ("B and A", 0.35),
        ("A or B", 0.6),
        ("A or then B", 0.85),
        ("B | A", 0.5),
    ],
)
def test_evaluate_question_combines_sequence_probabilities(text, expected):
    order_rule = build_order_rule(get_probability)
    actual = evaluate_question(parse_question(text), get_probability, order_rule)
    assert actual == pytest.approx(expected)


def test_tie_order_is_antisymmetric_and_reversed_by_negation():
    assert is_first_at_tie(Literal("B"), Literal("A"))
    for left, right in product([Literal("A"), ~Literal("A")], [Literal("B"), ~Literal("B")]):
        assert is_first_at_tie(left, right) != is_first_at_tie(right, left)
        assert is_first_at_tie(left, right) == is_first_at_tie(~right, ~left)
