"""The named constraints, with the range that each theory allows them.

The ranges are constants so that a check needs no proof search. A test compares each with the
prover's bounds.
"""

from dataclasses import dataclass, fields, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from qcog.constraints.findings import FALLACY_SIZE_NAMES, Finding, Range
from qcog.constraints.statistics import compare_with_ranges
from qcog.inference.sampling_error import SampleEstimate
from qcog.language import named, tree
from qcog.language.parser import parse_expression
from qcog.language.tree import Expression, Literal, Question, evaluate_expression

ZERO, NON_POSITIVE, ANY_DIFFERENCE = (0.0, 0.0), (-1.0, 0.0), (-1.0, 1.0)
MAX_FALLACY, _MAX_ORDER_EFFECT = 1 / 3, 2 * 3**0.5 / 9
_ORDER_RANGE = -_MAX_ORDER_EFFECT, _MAX_ORDER_EFFECT


@dataclass(frozen=True)
class Constraint:
    """An expression, with its range under each theory, and its `bounds` for arbitrary data."""

    name: str
    expression: Expression
    classical: Range
    quantum: Range
    bounds: Range

    def substitute_events(self, *literals: Literal | str) -> Constraint:
        """Return the constraint with a study's events, or their negations, in place of A and B.

        >>> print(TOTAL_PROBABILITY.substitute_events("Ohio", ~Literal("Iowa")).expression)
        P(~Iowa) - P(Ohio then ~Iowa) - P(~Ohio then ~Iowa)
        """
        values = (Literal(value) if isinstance(value, str) else value for value in literals)
        substitutions = dict(zip("AB", values, strict=False))
        return replace(self, expression=_substitute_literals(self.expression, substitutions))

    def build_finding(self, estimate: SampleEstimate) -> Finding:
        """Test an `estimate` of the expression against both theories."""
        test = compare_with_ranges(estimate, self.classical, self.quantum, self.bounds)
        events = tree.list_events([self.expression])
        return Finding(name=self.name, subject=str(self.expression), events=events, **test)


def _substitute_literals(node: Any, substitutions: dict[str, Literal]) -> Any:
    if isinstance(node, Question):
        return tree.substitute_events(node, substitutions).sort_literals()
    if isinstance(node, tuple):
        return tuple(_substitute_literals(child, substitutions) for child in node)
    if isinstance(node, tree.Sum | tree.Product | tree.Negative | tree.Power):
        children = tuple(getattr(node, field.name) for field in fields(node))
        return type(node)(*_substitute_literals(children, substitutions))
    return node


@cache
def _parse_constraint(name: str, text: str, quantum: Range, classical: Range = ZERO) -> Constraint:
    expression = parse_expression(text)
    # Every constraint is multilinear, so its extremes lie on vertices of the unit cube.
    questions = dict.fromkeys(tree.iterate_questions(expression))
    vertices = dict(zip(questions, np.indices((2,) * len(questions), dtype=float), strict=True))
    values = evaluate_expression(expression, vertices.__getitem__)
    bounds = float(values.min()), float(values.max())
    return Constraint(name, expression, classical, quantum, bounds)


_IDENTITY_RANGES = {
    **dict.fromkeys(("Z1", "Z2", "Z9", "Z12", "Z13", "Z14"), _ORDER_RANGE),
    **dict.fromkeys(("Z3", "Z4", "Z5", "Z6", "Z7"), (-1 / 4, 1 / 2)),
    "Z8": (-1 / 2, 0.820881),  # rounded up from an algebraic number
    **dict.fromkeys(("Z10", "Z11"), (-1 / 2, 1 / 2)),
    **dict.fromkeys(("Z15", "Z16"), (-1 / 4, _MAX_ORDER_EFFECT)),
    **dict.fromkeys(("Z17", "Z18"), (-_MAX_ORDER_EFFECT, 1 / 2)),
}
IDENTITIES = tuple(
    _parse_constraint(name, text, _IDENTITY_RANGES[name]) for name, text in named.IDENTITIES.items()
)

COMPLEMENTARITY = _parse_constraint("complementarity", named.COMPLEMENTARITY, ZERO)
CONDITIONAL_SUM = _parse_constraint("complementarity", named.CONDITIONAL_COMPLEMENTARITY, ZERO)
DE_MORGAN = _parse_constraint("complementarity", named.DE_MORGAN, ZERO)
QQ = _parse_constraint("QQ equality", named.QQ, ZERO)
ORDER_EFFECT = _parse_constraint("order effect", named.ORDER_EFFECT, _ORDER_RANGE)
OR_ORDER_EFFECT = _parse_constraint("order effect", named.DISJUNCTION_ORDER_EFFECT, _ORDER_RANGE)
TOTAL_PROBABILITY = _parse_constraint("total probability", named.TOTAL_PROBABILITY, (-1 / 2, 1 / 2))

_FALLACIES = {
    tree.Connective.AND: (FALLACY_SIZE_NAMES[0], named.CONJUNCTION_FALLACY),
    tree.Connective.OR: (FALLACY_SIZE_NAMES[1], named.DISJUNCTION_FALLACY),
    tree.Connective.THEN: (FALLACY_SIZE_NAMES[0], *named.ORDERED_CONJUNCTION_FALLACIES),
    tree.Connective.OR_THEN: (FALLACY_SIZE_NAMES[1], *named.ORDERED_DISJUNCTION_FALLACIES),
}


@lru_cache(maxsize=1024)
def build_fallacy_constraints(question: Question) -> tuple[Constraint, Constraint]:
    """Return the fallacy size of a two-literal `question` relative to its first and second literal.

    Projectors allow an excess of 1/3, but none over the event that is asked first.
    """
    name, second_text, *first_text = _FALLACIES[question.connective]
    second_constraint = _parse_constraint(name, second_text, (-1.0, MAX_FALLACY), NON_POSITIVE)
    first_constraint, first_literals = second_constraint, question.literals[::-1]
    if not question.unordered:
        first_constraint = _parse_constraint(name, first_text[0], NON_POSITIVE, NON_POSITIVE)
        first_literals = question.literals
    return first_constraint.substitute_events(*first_literals), second_constraint.substitute_events(
        *question.literals
    )
