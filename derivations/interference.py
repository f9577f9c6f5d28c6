"""The interference term and the QQ equality"""

import sympy

from derivations.steps import Step, build_equation, print_steps

A, B = sympy.symbols("A B", commutative=False)


def reduce_operator(operator: sympy.Expr) -> sympy.Expr:
    """Return the normal form of `operator`: expanded, with AA = A and BB = B."""
    while True:
        reduced_operator = sympy.expand(operator).replace(
            lambda term: term.is_Pow and term.base in (A, B), lambda term: term.base
        )
        if reduced_operator == operator:
            return operator
        operator = reduced_operator


def build_sequence_operator(first: sympy.Expr, second: sympy.Expr) -> sympy.Expr:
    """Return the operator whose expectation is P(first then second)."""
    return reduce_operator(first * second * first)


INTERFERENCE = build_sequence_operator(A, B) - build_sequence_operator(B, A)
EXCESS_OF_B = reduce_operator(B - build_sequence_operator(A, B) - build_sequence_operator(1 - A, B))
EXCESS_OF_A = reduce_operator(A - build_sequence_operator(B, A) - build_sequence_operator(1 - B, A))
DISAGREEMENT = reduce_operator(
    build_sequence_operator(A, 1 - B) + build_sequence_operator(1 - A, B)
)


def derive_steps() -> list[Step]:
    """Verify the operator identities in u = A + B - 1 and v = A - B, and return the steps."""
    u, v = A + B - 1, A - B
    assert reduce_operator(u * u + v * v) == 1
    assert reduce_operator(u * v + v * u) == 0
    assert reduce_operator(v - v**3) == INTERFERENCE
    assert reduce_operator(A * B * (1 - A) + (1 - A) * B * A) == EXCESS_OF_B
    assert reduce_operator((EXCESS_OF_A - EXCESS_OF_B) / 2) == INTERFERENCE
    assert (
        DISAGREEMENT
        == reduce_operator(build_sequence_operator(B, 1 - A) + build_sequence_operator(1 - B, A))
        == reduce_operator(v * v)
    )
    assert (
        reduce_operator(
            build_sequence_operator(1 - B, 1 - A) - build_sequence_operator(1 - A, 1 - B)
        )
        == INTERFERENCE
    )
    return [
        Step(
            r"Events are projectors, so $A^2 = A$ and $B^2 = B$. By Lüders' rule "
            r"$P(A \text{ then } B) = \lVert BA\psi \rVert^2 = \langle ABA \rangle$. The "
            "interference term is the order effect, the expectation of",
            build_equation(r"\mathrm{Int}", INTERFERENCE),
        ),
        Step(
            "With $u = A + B - 1$ and $v = A - B$, the two rules give $u^2 + v^2 = 1$ and "
            r"$uv = -vu$, and $\mathrm{Int} = v - v^3$."
        ),
        Step(
            r"It differs from the failure of total probability, $P(B) - P(A \text{ then } B) - "
            r"P(\neg A \text{ then } B)$, which is the expectation of",
            build_equation("d_B", EXCESS_OF_B),
        ),
        Step(r"Exchange the events to get $d_A$. Then $\mathrm{Int} = (d_A - d_B)/2$."),
        Step(
            r"The answers disagree with probability $P(A \text{ then } \neg B) + "
            r"P(\neg A \text{ then } B)$, the expectation of",
            build_equation("v^2", DISAGREEMENT),
        ),
        Step(
            "This is symmetric in the two events, so disagreement is equally likely in both "
            "orders, in every state and dimension. That is the QQ equality. Equivalently, the "
            "order effect on no-no is minus that on yes-yes."
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
