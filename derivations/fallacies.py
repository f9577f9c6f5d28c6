"""Huang et al.'s Eqs. 1-4, and why no conjunction fallacy is double"""

import sympy

import qcog
from derivations.interference import (
    EXCESS_OF_A,
    EXCESS_OF_B,
    INTERFERENCE,
    A,
    B,
    build_sequence_operator,
    reduce_operator,
)
from derivations.steps import Step, build_equation, print_steps
from qcog.language import named


def derive_steps() -> list[Step]:
    """Verify Eqs. 1-4 and the impossibility of a double fallacy, and return the steps."""
    return [
        *_derive_interference(),
        *_derive_conjunction_fallacy(),
        *_derive_disjunction_fallacy(),
        *_derive_order_assumption(),
        *_derive_no_double_fallacy(),
    ]


def _is_proved(claim: str, *assumptions: str) -> bool:
    """Return whether `claim` is proved under satisfiable assumptions `assumptions`."""
    result = qcog.prove(claim, given=assumptions)
    return result.verdict == "proved" and not result.vacuous


def _compute_maximum(expression: str, *assumptions: str) -> sympy.Expr:
    """Return the sharp maximum of `expression` under the assumptions `assumptions`."""
    maximum = qcog.bound(expression, given=assumptions).max
    assert maximum and maximum.sharp
    return maximum.upper


def _derive_interference() -> list[Step]:
    """Verify Eq. 1 and return its steps."""
    excess = _compute_maximum(named.TOTAL_PROBABILITY, f"{named.ORDER_EFFECT} == 0")
    assert excess == 2 * sympy.sqrt(3) / 9
    negated_order_effect = build_sequence_operator(A, 1 - B) - build_sequence_operator(1 - B, A)
    assert reduce_operator(negated_order_effect) == reduce_operator((EXCESS_OF_A + EXCESS_OF_B) / 2)
    assumptions = (f"{named.ORDER_EFFECT} == 0", "P(A then ~B) == P(~B then A)")
    assert _is_proved("P(~A then B) == P(B then ~A)", *assumptions)
    assert _is_proved("P(~A then ~B) == P(~B then ~A)", *assumptions)
    return [
        Step(
            r"**Eq. 1** defines the interference term, $P(A \text{ then } B) = "
            r"P(B \text{ then } A) + \langle \mathrm{Int} \rangle$, with",
            build_equation(r"\mathrm{Int}", INTERFERENCE),
        ),
        Step(
            "Zero interference does not make a state classical. Total probability can still "
            "fail, by up to",
            build_equation(r"\max d_B", excess),
        ),
        Step(
            r"Both orders give the same table exactly when the order effect of $A$ with $\neg B$, "
            "which is $(d_A + d_B)/2$, is zero as well."
        ),
    ]


def _derive_conjunction_fallacy() -> list[Step]:
    """Verify Eq. 2 and return its steps."""
    fallacy = build_sequence_operator(A, B) - B
    assert reduce_operator(INTERFERENCE - build_sequence_operator(B, 1 - A)) == fallacy
    assert _is_proved("P(B then A) <= P(B)") and _is_proved("P(A then B) <= P(A)")
    assert _is_proved("P(A) > P(B)", "P(A then B) > P(B)")
    assert qcog.prove("P(B) <= P(A then B)", given="P(A) >= P(B)").verdict == "refuted"
    return [
        Step(
            r"**Eq. 2**, $P(B \text{ then } A) \le P(B) \le P(A \text{ then } B) \le P(A)$, "
            "describes a conjunction fallacy and is not a law. Its outer links always hold. "
            "The middle link, read strictly, is the fallacy. It forces $P(A) > P(B)$, and occurs "
            r"exactly when $\langle \mathrm{Int} \rangle > P(B \text{ then } \neg A)$, because",
            build_equation(r"\mathrm{Int} - B(1 - A)B", fallacy),
        )
    ]


def _derive_disjunction_fallacy() -> list[Step]:
    """Verify Eq. 3 and return its steps."""
    fallacy = reduce_operator(A - (1 - build_sequence_operator(1 - B, 1 - A)))
    assert reduce_operator(INTERFERENCE - build_sequence_operator(1 - A, B)) == fallacy
    assert _is_proved("P(B or then A) >= P(B)") and _is_proved("P(A or then B) >= P(A)")
    assert _is_proved("P(A) > P(B)", "P(B or then A) < P(A)")
    return [
        Step(
            r"**Eq. 3** is the same for disjunctions. $P(B \text{ or then } A) \ge P(B)$ and "
            r"$P(A \text{ or then } B) \ge P(A)$ always hold. The fallacy "
            r"$P(B \text{ or then } A) < P(A)$ forces $P(A) > P(B)$, so it needs the less likely "
            r"event first. It occurs exactly when $\langle \mathrm{Int} \rangle > "
            r"P(\neg A \text{ then } B)$, because its size is the expectation of",
            build_equation(r"\mathrm{Int} - (1 - A)B(1 - A)", fallacy),
        )
    ]


def _derive_order_assumption() -> list[Step]:
    """Bound the discontinuity that Eq. 4 implies, and return its step."""
    discontinuity = _compute_maximum(named.ORDER_EFFECT, "P(A) == P(B)")
    assert discontinuity == sympy.Rational(1, 4)
    return [
        Step(
            "**Eq. 4**, that the more likely event is asked first, is an assumption. It is "
            "ambiguous where $P(A) = P(B)$, and there predictions jump by up to",
            build_equation(r"\max \mathrm{Int}", discontinuity),
        )
    ]


def _derive_no_double_fallacy() -> list[Step]:
    """Verify that a conjunction cannot exceed both marginals, and return the steps."""
    assert reduce_operator(A * (1 - B) * (1 - B) * A) == A - build_sequence_operator(A, B)
    assert _is_proved("P(B then A) < P(A)", "P(A then B) > P(B)")
    assert _is_proved("P(A and B) <= P(A)", "P(A and B) > P(B)")
    return [
        Step(
            "**No double conjunction fallacy.** A sequence is never more likely than its first "
            r"event, since with $K = (1 - B)A$",
            build_equation(r"K^\dagger K", A - build_sequence_operator(A, B)),
        ),
        Step(
            r"Nor can both orders be fallacies, for then $P(A) \ge P(A \text{ then } B) > P(B) "
            r"\ge P(B \text{ then } A) > P(A)$."
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
