"""The sharp bounds on fallacies and order effects"""

import sympy

import qcog
from derivations.interference import (
    EXCESS_OF_B,
    INTERFERENCE,
    A,
    B,
    build_sequence_operator,
    reduce_operator,
)
from derivations.steps import Step, build_equation, print_steps
from qcog.language import named

MAX_FALLACY = sympy.Rational(1, 3)
MAX_ORDER_EFFECT = 2 * sympy.sqrt(3) / 9
MAX_TOTAL_PROBABILITY_ERROR = sympy.Rational(1, 2)


def build_ray_projector(*entries: object) -> sympy.Matrix:
    """Return the projector onto the real vector with these `entries`."""
    vector = sympy.Matrix(entries)
    return vector * vector.T / vector.dot(vector)


def evaluate_exactly(expression: str, state: list[object], **events: sympy.Matrix) -> sympy.Expr:
    """Return the exact value of `expression` for a pure `state` and the projectors `events`."""
    return sympy.simplify(qcog.probability(expression, sympy.Matrix(state), events))


def derive_steps() -> list[Step]:
    """Verify each bound and a model that attains it, and return the steps.

    The operators are written in v = A - B and t = (A + B - 1)².
    """
    factor, factor_adjoint = 1 - 2 * A + B + B * A, 1 - 2 * A + B + A * B
    assert reduce_operator(
        factor_adjoint * factor / 3
    ) == MAX_FALLACY + B - build_sequence_operator(A, B)
    projector_a = build_ray_projector(1, 1, 0)
    projector_b = build_ray_projector(1, 1, 1)
    state = [1, 1, -1]
    assert (
        evaluate_exactly("P(A then B) - P(B)", state, A=projector_a, B=projector_b) == MAX_FALLACY
    )
    identity = sympy.eye(3)
    assert (
        evaluate_exactly(
            "P(B) - P(A or then B)", state, A=identity - projector_a, B=identity - projector_b
        )
        == MAX_FALLACY
    )

    assert reduce_operator((A - B) - (A - B) ** 3) == INTERFERENCE
    v = sympy.Symbol("v", real=True)
    candidates = [-1, 1, *sympy.solve(sympy.diff(v - v**3), v)]
    assert max(candidate - candidate**3 for candidate in candidates) == MAX_ORDER_EFFECT
    optimal_state = [sympy.sqrt(2), 1 - sympy.sqrt(3)]
    assert (
        evaluate_exactly(
            named.ORDER_EFFECT,
            optimal_state,
            A=build_ray_projector(1, 0),
            B=build_ray_projector(sympy.sqrt(2), 1),
        )
        == MAX_ORDER_EFFECT
    )

    t = (A + B - 1) ** 2
    assert reduce_operator(EXCESS_OF_B**2) == reduce_operator(t * (1 - t))
    assert (
        reduce_operator(EXCESS_OF_B**2 + (t - sympy.S.Half) ** 2) == MAX_TOTAL_PROBABILITY_ERROR**2
    )
    assert (
        evaluate_exactly(
            named.TOTAL_PROBABILITY,
            [1, 1],
            A=build_ray_projector(1, 0),
            B=build_ray_projector(1, 1),
        )
        == MAX_TOTAL_PROBABILITY_ERROR
    )
    return [
        Step(
            r"**The conjunction fallacy.** $\tfrac13 + B - ABA = X^\dagger X / 3$, which is "
            "never negative, for",
            build_equation("X", factor),
        ),
        Step(
            r"With $A$ the ray $(1, 1, 0)$, $B$ the ray $(1, 1, 1)$ and $\psi = (1, 1, -1)$, "
            "which lie in one plane, the bound is attained. Their complements do the same for "
            "the disjunction fallacy.",
            build_equation(r"\max P(A \text{ then } B) - P(B)", MAX_FALLACY),
        ),
        Step(
            r"**The order effect** is $\langle v - v^3 \rangle$ with $v = A - B$, whose "
            r"eigenvalues lie in $[-1, 1]$. There $v - v^3$ peaks at $1/\sqrt3$. The rays "
            r"$(1, 0)$ and $(\sqrt2, 1)$ attain this with $\psi = (\sqrt2, 1 - \sqrt3)$.",
            build_equation(r"\max \mathrm{Int}", MAX_ORDER_EFFECT),
        ),
        Step(
            r"**Total probability** fails by $\langle d_B \rangle$. With $t = (A + B - 1)^2$, "
            r"$d_B^2 = t(1 - t) = \tfrac14 - (t - \tfrac12)^2$. The rays $(1, 0)$ and $(1, 1)$ "
            r"attain the bound with $\psi = (1, 1)$.",
            build_equation(r"\max d_B", MAX_TOTAL_PROBABILITY_ERROR),
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
