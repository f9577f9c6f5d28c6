"""Tsirelson's bound"""

import itertools

import sympy

from derivations.steps import Step, build_equation, print_steps

a, b, c, d = sympy.symbols("a b c d", commutative=False)
BOUND = 2 * sympy.sqrt(2)


def _reduce_operator(operator: sympy.Expr) -> sympy.Expr:
    """Simplify `operator`, given that each observable squares to 1 and a, b commute with c, d."""
    rules = [(first**2, 1) for first in (a, b, c, d)] + [
        (second * first, first * second) for first in (a, b) for second in (c, d)
    ]
    return sympy.expand(sympy.expand(operator).subs(rules))


def _build_chsh_operator(a, b, c, d):
    """Return the CHSH sum ac + ad + bc - bd."""
    return a * c + a * d + b * c - b * d


def derive_steps() -> list[Step]:
    """Verify the classical bound 2 and the sharp quantum bound 2√2, and return the steps."""
    classical_maximum = max(
        _build_chsh_operator(*answers) for answers in itertools.product([1, -1], repeat=4)
    )
    assert classical_maximum == 2
    sqrt_2 = sympy.sqrt(2)
    residuals = (a - (c + d) / sqrt_2, b - (c - d) / sqrt_2)
    sum_of_squares = sum(residual**2 for residual in residuals) / sqrt_2
    assert _reduce_operator(sum_of_squares + _build_chsh_operator(a, b, c, d)) == BOUND

    pauli_z, pauli_x, identity = sympy.diag(1, -1), sympy.Matrix([[0, 1], [1, 0]]), sympy.eye(2)
    first_observables = [
        sympy.kronecker_product(observable, identity) for observable in (pauli_z, pauli_x)
    ]
    second_observables = [
        sympy.kronecker_product(identity, observable / sqrt_2)
        for observable in (pauli_z + pauli_x, pauli_z - pauli_x)
    ]
    assert all(
        observable**2 == sympy.eye(4) for observable in first_observables + second_observables
    )
    state = sympy.Matrix([1, 0, 0, 1]) / sqrt_2
    assert state.dot(_build_chsh_operator(*first_observables, *second_observables) * state) == BOUND
    return [
        Step(
            r"Score each answer $\pm 1$, as $a = 2A - 1$ and so on. Let $a$ and $b$ commute with "
            "$c$ and $d$. The CHSH sum is the expectation of",
            build_equation("S", _build_chsh_operator(a, b, c, d)),
        ),
        Step(
            "If all four answers exist at once, the 16 ways to give them show that",
            build_equation(r"\max S", classical_maximum),
        ),
        Step(
            "For projectors the gap below is a sum of squares of self-adjoint operators, and so "
            "is never negative:",
            build_equation(BOUND - sympy.Symbol("S"), sum_of_squares),
        ),
        Step(
            r"On two qubits take $a = Z \otimes 1$, $b = X \otimes 1$ and "
            r"$c, d = 1 \otimes (Z \pm X)/\sqrt2$. Both squares vanish on "
            r"$\psi = (1, 0, 0, 1)/\sqrt2$, so",
            build_equation(r"\max S", BOUND),
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
