"""What counts can tell about a density matrix."""

import sympy
from sympy import I, Matrix, cos, exp, eye, sin, symbols

from derivations.steps import Step, build_equation, print_steps

x, y, z, angle = symbols("x y z theta", real=True)
first_eigenvalue, second_eigenvalue = symbols("l_a l_b", real=True)
p_a, p_b = symbols("p_A p_B", real=True)


def build_qubit_model() -> tuple[Matrix, Matrix, Matrix]:
    """Return the state with Bloch vector (x, y, z), and two projectors at `angle`; all 2 × 2."""
    state = Matrix([[1 + z, x - I * y], [x + I * y, 1 - z]]) / 2
    rotated_projector = Matrix([[1 + cos(angle), sin(angle)], [sin(angle), 1 - cos(angle)]]) / 2
    return state, sympy.diag(1, 0), rotated_projector


def compute_min_qubit_purity() -> sympy.Expr:
    """Return a qubit's minimum purity, given P(A), P(B) and the angle between the questions."""
    state, projector_a, projector_b = build_qubit_model()
    constraints = [
        (projector_a * state).trace().expand() - p_a,
        (projector_b * state).trace().expand() - p_b,
    ]
    purity = (state * state).trace().expand().subs(sympy.solve(constraints, [x, z]))
    assert sympy.simplify(purity - purity.subs(y, 0) - y**2 / 2) == 0
    return sympy.simplify(purity.subs(y, 0))


def compute_tangent_weight() -> sympy.Expr:
    """Return the weight of entry (a, b) of a generator in dU U†, in the exponent's eigenbasis."""
    time, eigenvalue_gap = symbols("s"), symbols("g", positive=True)
    integral = sympy.integrate(exp(I * time * eigenvalue_gap), (time, 0, 1))
    closed_form = exp(I * eigenvalue_gap / 2) * sin(eigenvalue_gap / 2) / (eigenvalue_gap / 2)
    assert sympy.simplify((integral - closed_form).rewrite(exp)) == 0
    return closed_form.subs(eigenvalue_gap, first_eigenvalue - second_eigenvalue)


def compute_purification_error() -> sympy.Expr:
    """Return ‖KT‖² - ‖(K ⊗ 1) vec T‖², for symbolic 2 × 2 matrices K and T."""
    operator, factor = (Matrix(2, 2, symbols(f"{name}:4")) for name in "kt")
    mixed_image = operator * factor
    purified_image = sympy.kronecker_product(operator, eye(2)) * factor.reshape(4, 1)
    return sympy.expand(
        (mixed_image.H * mixed_image).trace() - (purified_image.H * purified_image)[0]
    )


def derive_steps() -> list[Step]:
    """Verify the purification, qubit and duality-gap results, and return the steps."""
    assert compute_purification_error() == 0
    state, projector_a, projector_b = build_qubit_model()
    # Every product of A and B is real, so every effect is real and its probability is free of y.
    assert all(
        not ((operator.T * operator) * state).trace().expand().has(y)
        for operator in (
            projector_b * projector_a,
            projector_a * projector_b,
            projector_a * projector_b * projector_a,
        )
    )
    ratio = symbols("r", positive=True)
    slack = ratio - 1 - sympy.log(ratio)
    assert sympy.solve(slack.diff(ratio)) == [1] and slack.subs(ratio, 1) == 0
    assert slack.diff(ratio, 2).is_positive
    participant_count, max_eigenvalue = symbols(r"n \lambda_{\max}(R)")
    return [
        Step(
            r"Write $\rho = TT^\dagger$. For any chain of projectors $K$, "
            r"$\|KT\|^2 = \|(K \otimes 1)\,\mathrm{vec}\,T\|^2$: a pure state in more dimensions "
            "gives the same answers. A population is mixed only relative to a dimension."
        ),
        Step(
            "Two yes/no questions about a qubit have real projectors in some basis, so no "
            "sequence of answers depends on the Bloch coordinate $y$.",
            build_equation(r"\rho", sympy.ImmutableMatrix(state)),
        ),
        Step(
            r"$P(A)$ and $P(B)$ fix $x$ and $z$, and $y$ adds $y^2/2$ to the purity. So purity "
            "runs from this value up to 1, with equal fit.",
            build_equation(r"\min \operatorname{tr} \rho^2", compute_min_qubit_purity()),
        ),
        Step(
            r"For a frame $U = e^X$, $dU\,U^\dagger = \int_0^1 e^{sX}\,dX\,e^{-sX}\,ds$. "
            r"If $X$ has eigenvalues $i l_a$, entry $(a, b)$ of $dX$ in that basis is scaled by",
            build_equation(r"\Psi_{ab}", compute_tangent_weight()),
        ),
        Step(
            r"For known effects let $R = \sum_c n_c E_c / (n\,p_c)$. Since $\log r \le r - 1$, any "
            r"state $\sigma$ with probabilities $q_c$ gains $2 \sum_c n_c \log(q_c / p_c) \le "
            r"2n(\operatorname{tr} R\sigma - 1)$ in $G^2$, and this is at most the certificate",
            build_equation(
                r"\text{gap}", sympy.Mul(2, participant_count, max_eigenvalue - 1, evaluate=False)
            ),
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
