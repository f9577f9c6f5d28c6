"""Cromwell's rule for commuting evidence"""

import sympy
from sympy import Matrix, diag, expand, simplify, sqrt, symbols

from derivations.steps import Step, build_equation, print_steps

p = symbols("p1:4", positive=True)
likelihoods = symbols("l1:4", positive=True)


def compute_posterior() -> Matrix:
    """Return the 3 × 1 Lüders posterior for evidence that commutes with rank-2 hypotheses."""
    blocks = []
    for likelihood in likelihoods:
        off_diagonal = sqrt(likelihood) * sqrt(1 - likelihood)
        blocks.append(Matrix([[likelihood, off_diagonal], [off_diagonal, 1 - likelihood]]))
    evidence = diag(*blocks)
    assert (evidence**2 - evidence).expand().is_zero_matrix
    image = evidence * Matrix([entry for probability in p for entry in (sqrt(probability), 0)])
    joint_probabilities = Matrix(
        [expand(image[2 * index] ** 2 + image[2 * index + 1] ** 2) for index in range(len(p))]
    )
    return joint_probabilities / sum(joint_probabilities)


def derive_steps() -> list[Step]:
    """Verify that commuting evidence gives Bayes' rule, and return the steps."""
    entries = Matrix(3, 3, symbols("F_1:4(1:4)"))
    first_projector = diag(1, 0, 0)
    (solution,) = sympy.solve(
        first_projector * entries - entries * first_projector, list(entries), dict=True
    )
    commuting_matrix, zero_prior_state = entries.subs(solution), Matrix([0, sqrt(p[1]), sqrt(p[2])])
    assert (commuting_matrix * zero_prior_state)[0] == 0

    joint_probabilities = Matrix(
        [probability * likelihood for probability, likelihood in zip(p, likelihoods, strict=True)]
    )
    assert simplify(
        compute_posterior() - joint_probabilities / sum(joint_probabilities)
    ).is_zero_matrix
    return [
        Step(
            "Evidence that commutes with the first hypothesis joins it to no other.",
            build_equation("F", commuting_matrix),
        ),
        Step(
            "So a prior of zero stays zero, which is Cromwell's rule:",
            build_equation(r"F\psi", commuting_matrix * zero_prior_state),
        ),
        Step(
            "Without commutation the others feed the first amplitude, and can lift a zero.",
            build_equation(r"(F\psi)_1", (entries * zero_prior_state)[0]),
        ),
        Step(
            r"If $F$ commutes with every $E_i$, then $r q_i = \|F E_i \psi\|^2 = l_i p_i$ "
            r"with $0 \le l_i \le 1$. Hypotheses of rank two admit any such likelihoods, "
            "and Lüders' rule is Bayes' rule:",
            build_equation("q", compute_posterior()),
        ),
        Step(
            r"As $l_i = r q_i / p_i \le 1$, Bayes' rule allows just $0 < r \le \min_i p_i / q_i$."
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
