"""Classes of belief states, and what their density matrix predicts"""

import sympy
from sympy import Matrix, Rational, cos, diag, exp, simplify, sin, symbols

from derivations.steps import Step, build_equation, print_steps

TERMS = forward, backward, x, y = symbols("J_XY J_YX P_X P_Y", positive=True)
GATE_WIDTH = Rational(1, 50)
GATE = 1 / (1 + exp((y - x) / GATE_WIDTH))
GATED_CONJUNCTION = GATE * forward + (1 - GATE) * backward


def compute_gradient(gate: sympy.Expr = GATE) -> Matrix:
    """Return the 4 × 1 gradient of the gated conjunction in `TERMS`, in terms of `gate`."""
    gate_term = gate * (1 - gate) * (forward - backward) / GATE_WIDTH
    return Matrix([gate, 1 - gate, gate_term, -gate_term])


def derive_steps() -> list[Step]:
    """Verify the gradient, linearity in ρ and the bias equivalence, and return the steps."""
    assert simplify(
        Matrix([GATED_CONJUNCTION.diff(term) for term in TERMS]) - compute_gradient()
    ).is_zero_matrix

    first_weight, first_angle, second_angle = symbols("w a b", real=True)
    states = [Matrix([cos(angle), sin(angle)]) for angle in (first_angle, second_angle)]
    weights = (first_weight, 1 - first_weight)
    rho = sum(
        (weight * psi * psi.T for weight, psi in zip(weights, states, strict=True)), sympy.zeros(2)
    )
    operator = Matrix(2, 2, symbols("K_1:3(1:3)", real=True))
    mean_probability = sum(
        weight * (operator * psi).dot(operator * psi)
        for weight, psi in zip(weights, states, strict=True)
    )
    assert sympy.expand(mean_probability - (operator * rho * operator.T).trace()) == 0

    joint_projector, marginal_projector = diag(1, 0, 0), diag(1, 1, 0)
    classes = [Matrix([1, 0, 0]), Matrix([0, 1, sympy.sqrt(3)]) / 2]
    joint_probabilities, marginals = (
        [(psi.T * p * psi)[0] for psi in classes] for p in (joint_projector, marginal_projector)
    )
    mean_conditional = (
        sum(
            joint / marginal for joint, marginal in zip(joint_probabilities, marginals, strict=True)
        )
        / 2
    )
    density_conditional = sum(joint_probabilities) / sum(marginals)
    assert (mean_conditional, density_conditional) == (Rational(1, 2), Rational(4, 5))

    p, drift, bias = symbols("p alpha k", positive=True)
    shifted_belief = (p * drift + bias) / (drift + bias)
    rates = Matrix([p * drift + 1 + bias, (1 - p) * drift + 1])
    unbiased_rates = Matrix([shifted_belief, 1 - shifted_belief]) * (drift + bias) + sympy.ones(
        2, 1
    )
    assert simplify(rates - unbiased_rates).is_zero_matrix
    return [
        Step(
            "A conjunction takes the more likely event first, by a logistic gate of width 0.02.",
            build_equation("P(X \\wedge Y)", GATED_CONJUNCTION),
        ),
        Step(
            "Its slopes in $J_{XY}$, $J_{YX}$, $P_X$ and $P_Y$ need only the gate $g$:",
            compute_gradient(symbols("g")),
        ),
        Step(
            "A sequence of answers, with $K = P_n \\cdots P_1$, is linear in the state. So the "
            "classes' mean belief in it is $\\operatorname{tr}(K \\rho K^\\dagger)$, where",
            build_equation("\\rho", rho),
        ),
        Step(
            "A conditional is not linear. Let half the people be sure of $A$ and $B$, and half "
            "give $A$ a quarter and rule out $B$. Their mean $P(B \\mid A)$ and $\\rho$'s are",
            Matrix([[mean_conditional, density_conditional]]),
        ),
        Step(
            "A response bias $k > 0$ gives the same rates up and down as no bias, the drift "
            "$\\alpha + k$ and another belief. Only tied questions tell the two apart.",
            build_equation("p'", shifted_belief),
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
