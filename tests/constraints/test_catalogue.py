import pytest

from qcog import bound
from qcog.constraints import catalogue
from qcog.constraints.count_constraints import compute_cycle_limit
from qcog.language.parser import parse_question

FALLACIES = [
    constraint
    for text in ("A and B", "A or ~B", "~A then B", "B or then A")
    for constraint in catalogue.build_fallacy_constraints(parse_question(text))
]
NAMED_CONSTRAINTS = [
    value for value in vars(catalogue).values() if isinstance(value, catalogue.Constraint)
]


@pytest.mark.parametrize(
    "constraint",
    [*catalogue.IDENTITIES, *FALLACIES, *NAMED_CONSTRAINTS],
    ids=lambda constraint: str(constraint.expression),
)
def test_constraint_ranges_match_proved_bounds(constraint):
    for theory, expected in ("classical", constraint.classical), ("quantum", constraint.quantum):
        proved_bounds = bound(str(constraint.expression), theory=theory)
        assert expected == pytest.approx(
            (float(proved_bounds.min.lower), float(proved_bounds.max.upper)), abs=1e-6
        )


@pytest.mark.parametrize(("events", "commuting"), [("ABC", 0), ("ABCD", 0), ("ABCDE", 1)])
def test_cycle_limits_match_proved_bounds(events, commuting):
    edges = list(zip(events, events[1:] + events[0], strict=True))
    products = [
        f"(1 - 2*P({first_event} then ~{second_event}) - 2*P(~{first_event} then {second_event}))"
        for first_event, second_event in edges
    ]
    text = f"{' + '.join(products[1:])} - {products[0]}"
    assumptions = [
        f"commute({first_event}, {second_event})"
        for first_event, second_event in edges
        if commuting
    ]
    limit = compute_cycle_limit(len(events), commuting=commuting)
    assert float(bound(text, given=assumptions).max.upper) == pytest.approx(limit, abs=1e-6)
    assert bound(text, theory="classical").max.upper == len(events) - 2
