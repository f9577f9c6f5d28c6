import pytest
import sympy

import qcog
from qcog.language import named
from tests.proofs.models import (
    CHSH,
    CHSH_PAIRS,
    format_commutes,
    format_correlation,
    is_satisfied_exactly,
    parse_model,
)

INTERFERENCE = f"({named.TOTAL_PROBABILITY})"
PENTAGON = ("AB", "BC", "CD", "DE", "EA")
EXCLUSIVE = format_commutes(*PENTAGON) + [
    f"P({first} then {second}) == 0" for first, second in PENTAGON
]
HARDY = [
    *format_commutes(*CHSH_PAIRS),
    "P(A then ~D) == 0",
    "P(~B then C) == 0",
    "P(B then D) == 0",
]


def join_statement(*formulas):
    return "; ".join(formulas)


# Each is a claim, then its assumptions, separated by semicolons.
SHARED_LAWS = [
    "P(A then B) <= P(A)",
    "P(A) > P(B); P(A then B) > P(B)",
    "P(A or then B) >= P(A)",
    "P(B then A) < P(A); P(A then B) > P(B)",
    f"{named.QQ} == 0",
    f"2*({named.ORDER_EFFECT}) == (P(A) - P(B then A) - P(~B then A)) - {INTERFERENCE}",
    "P(B) == P(B | A)*P(A) + P(B | ~A)*P(~A); commute(A, B)",
    "P(A then B) == P(B); P(A) == 1",
    f"{INTERFERENCE}*{INTERFERENCE} <= 4*P(A then B)*P(~A then B)",
    f"{named.ORDER_EFFECT} < 385/1000",
    "P(B) >= 16/25; P(A) >= 9/10; P(B | A) >= 9/10",
    "P(A then B then C) - P(C) <= 488/1000",
    "P(A and B) + P(~A or ~B) == 1",
    f"{named.ORDER_EFFECT} <= 0.38490018",  # 2*sqrt(3)/9 = 0.3849001794...
    f"({named.ORDER_EFFECT})^2 <= 4/27",
    "0 <= P(A then B then C) <= P(A then B) <= P(A) <= 1",
    "P(A and B) <= P(A); P(A) >= P(B)",
    "P(B | A) < 1; P(B) == 0",
    "P(A | B) - P(B | A) < 1",
    "P(A | B) > P(A); P(B | A) > P(B); commute(A, B)",
    "P(A then B then C) <= P(C); commute(A, C); commute(B, C)",
    "P(A then B)^2 <= P(A)*P(A then B then A)",
    "P(A)^3 + P(B)^3 + P(C)^3 >= 3*P(A)*P(B)*P(C)",
    "1/(P(A) - P(B)) > 1; P(A) > P(B) > 0",
    "P(A | B) + P(B | C) + P(C | D) + P(D | E) + P(E | A) <= 5",
    "P(A then B) - P(B) < 1/3 + 1e-15",
    f"P({' then '.join('ABCDEFGHIJKL')}) <= P(A)",
]
CLASSICAL_LAWS = [
    "P(A then B) <= P(B)",
    "P(A then B) == P(B then A)",
    "P(B or then A) >= P(A); P(A) >= P(B)",
    "P(A then B) == P(B then A); P(A) == P(B)",
    "P(B) == P(A then B) + P(~A then B); P(A then B) == P(B then A)",
    "P(A then B then A) == P(A then B)",
    "P(A | B)/P(B | A) == P(A)/P(B)",
    "P(A then B) - P(B) <= 1/3 - 1/1000",
    "P(A then B then C then D) - P(D) <= 1/2",
    join_statement(f"{CHSH} <= 2", *format_commutes(*CHSH_PAIRS)),
    "P(A and B) <= P(A)",
    "P(A then B) - P(B) < 1/3",
    f"{named.ORDER_EFFECT} <= 0.384900179",
    "P(B) > 1/2; P(B | A) > 1/2; P(B | ~A) > 1/2",
    "P(~A | ~B) == 1; P(B | A) == 1",
    "P(A then B then C) <= P(C); commute(A, B); commute(B, C)",
    join_statement("P(A then C) == 0", *HARDY),
    join_statement("P(A) + P(B) + P(C) + P(D) + P(E) < sqrt(5)", *EXCLUSIVE),
]
FALSE_CLAIMS = [
    "P(A then B) >= P(A)*P(B)",
    "0 < P(A then B) < 1",
    "P(C | A) > P(C); P(B | A) > P(B); P(C | B) > P(C)",
    "P(A then B) < 1/2; P(A)^2 == 1/2",
    "1/(P(A) - P(B)) > 0",
]
# The quantum minimum and maximum, then the classical ones.
RANGES = {
    "P(A then B) - P(B)": "-1, 1/3, -1, 0",
    named.ORDER_EFFECT: "-2*sqrt(3)/9, 2*sqrt(3)/9, 0, 0",
    "P(B) - P(A or then B)": "-1, 1/3, -1, 0",
    named.TOTAL_PROBABILITY: "-1/2, 1/2, 0, 0",
    "P(A then B then ~A)": "0, 1/4, 0, 0",
    f"{named.ORDER_EFFECT}; P(A) == P(B)": "-1/4, 1/4, 0, 0",
    "P(B | A); P(A) >= 4/5; P(B) <= 1/5": "0, 16/25, 0, 1/4",
    "{} + {} - {}".format(
        *(format_correlation(*pair) for pair in ("AB", "BC", "AC"))
    ): "-3, 3/2, -3, 1",
    join_statement(CHSH, *format_commutes(*CHSH_PAIRS)): "-2*sqrt(2), 2*sqrt(2), -2, 2",
    join_statement("P(A) + P(B) + P(C) + P(D) + P(E)", *EXCLUSIVE): "0, sqrt(5), 0, 2",
    named.IDENTITIES["Z1"]: "-2*sqrt(3)/9, 2*sqrt(3)/9, 0, 0",
    join_statement("P(A then C)", *HARDY): "0, (5*sqrt(5) - 11)/2, 0, 0",
    "P(A then B then ~A then ~B)": "0, 4/27, 0, 0",  # t²(1 - t) peaks at t = 2/3
    "P(A)*P(~A)": "0, 1/4, 0, 1/4",
    "-2*P(~B | ~A) - 3*P(A | B)": "-5, 0, -5, 0",
}


@pytest.mark.parametrize("theory", ["quantum", "classical"])
@pytest.mark.parametrize("text", SHARED_LAWS + CLASSICAL_LAWS + FALSE_CLAIMS)
def test_prove_returns_known_verdict_with_valid_evidence(text, theory):
    claim, *given = text.split("; ")
    result = qcog.prove(claim, given=given, theory=theory)
    laws = SHARED_LAWS + CLASSICAL_LAWS * (theory == "classical")
    assert result.verdict == ("proved" if text in laws else "refuted")
    assert qcog.verify(result.document()).valid
    if result.verdict == "refuted":
        model = parse_model(result.document()["counterexample"])
        assert all(is_satisfied_exactly(assumption, *model) for assumption in given)
        assert not is_satisfied_exactly(claim, *model)


@pytest.mark.parametrize("theory", ["quantum", "classical"])
@pytest.mark.parametrize("text", RANGES)
def test_bound_is_sharp_and_attained_for_known_range(text, theory):
    expression, *given = text.split("; ")
    result = qcog.bound(expression, given=given, theory=theory)
    extrema = sympy.sympify(RANGES[text])[2 * (theory == "classical") :]
    assert result.verdict == "sharp" and qcog.verify(result.document()).valid
    for key, expected in zip(("min", "max"), extrema, strict=False):
        enclosure = result.document()[key]
        assert (
            sympy.sympify(enclosure["lower"])
            == sympy.sympify(enclosure["upper"])
            == expected.expand()
        )
        attained_value = qcog.probability(expression, *parse_model(enclosure["model"]))
        assert sympy.expand(attained_value - expected) == 0


def test_bound_encloses_quartic_root_narrowly():
    root = max(sympy.Poly([27, 32, -48, 24, -4], sympy.Symbol("x")).real_roots())
    result = qcog.bound("P(A then B) + P(B then A) - 2*P(B)")
    assert result.verdict == "enclosed"
    assert root - 1e-5 < result.max.lower < root < result.max.upper < root + 1e-5


@pytest.mark.parametrize(
    ("expression", "given"),
    [("P(B | A)", ["P(B) == 0"]), ("P(B | A) - P(B)", []), ("P(A | B) - P(B | A)", [])],
)
def test_unattained_supremum_is_exact_and_approached(expression, given):
    result = qcog.bound(expression, given=given)
    assert 0.999 < result.max.lower < result.max.upper == 1
    assert result.reason is None


def test_unbounded_ratio_has_infinite_upper_bound():
    maximum = qcog.bound("P(A then B)/P(B)").max
    assert maximum.upper == sympy.oo and maximum.lower > 1000


@pytest.mark.parametrize(
    "given",
    [
        ["P(A) > 0.6", "P(A) < 0.5"],
        ["P(A then B) > P(B)", "P(B then A) > P(A)"],
        ["P(A then B) > P(B)", "commute(A, B)"],
        ["P(A)*P(B) > 1/2", "P(A) < 1/2"],
        ["P(B | A) > 0", "P(A) == 0"],
    ],
)
def test_contradictory_assumptions_give_vacuous_result(given):
    for result in (qcog.prove("P(A) > 2", given=given), qcog.bound("P(A)", given=given)):
        assert result.vacuous and "contradict each other" in str(result)


def test_ratings_with_only_quantum_model_are_classically_vacuous():
    ratings = ["P(A) == 0.8", "P(B) == 0.3", "P(B | A) == 0.5"]
    result = qcog.prove("P(A then B) <= P(B)", given=ratings)
    assert (result.verdict, result.classically) == ("refuted", "vacuous")


def test_claim_at_tie_must_hold_in_both_orders():
    results = [
        qcog.prove(f"P(A and B) == P({order})", given="P(A) == P(B)")
        for order in ("A then B", "B then A")
    ]
    assert [result.verdict for result in results] == ["refuted", "refuted"]
    assert [bool(result.counterexample.reversed_ties) for result in results] == [False, True]
    assert "against the usual rule" in str(results[1])


def test_counterexample_provides_qutip_objects():
    counterexample = qcog.prove("P(A then B) - P(B) < 1/3").counterexample
    value = qcog.probability("P(A then B) - P(B)", counterexample.state, counterexample.projectors)
    assert value == pytest.approx(1 / 3) and counterexample.dimension == 2
