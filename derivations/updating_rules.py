"""Sequences, mixtures, urns and rating noise"""

import sympy
from sympy import Matrix, cos, diff, factor, log, simplify, sin, sqrt, symbols

from derivations.steps import Step, build_equation, print_steps

angle, step_count = symbols("theta n", positive=True)
ball_count, colour_count, mass, support = symbols("N m M h", positive=True)
kappa, variance_ratio, point_count = symbols("kappa c N", positive=True)


def compute_max_joint_probability() -> sympy.Expr:
    """Return the joint probability of n equal steps through the angle θ = arccos B."""
    assert simplify(diff(log(cos(angle)), angle, 2) + 1 / cos(angle) ** 2) == 0
    start_angle, step_angle = symbols("x y", real=True)
    initial_state, final_state = (
        Matrix([cos(direction), sin(direction)])
        for direction in (start_angle, start_angle + step_angle)
    )
    return simplify(initial_state.dot(final_state)).subs(step_angle, angle / step_count) ** (
        2 * step_count
    )


def compute_friedman_retention() -> sympy.Expr:
    """Return the expected fraction of a colour's distance from 1/m left after one draw."""
    proportion = symbols("p", positive=True)
    expected_proportion = (ball_count * proportion + (1 - proportion) / (colour_count - 1)) / (
        ball_count + 1
    )
    return factor((expected_proportion - 1 / colour_count) / (proportion - 1 / colour_count))


def compute_dempster_weight() -> sympy.Expr:
    """Return the belief in {k} after combining mass M on its group with support h for {k}."""
    agreement, conflict = support * mass, support * (1 - mass)
    return agreement / sympy.expand(1 - conflict)


def solve_for_precision() -> sympy.Expr:
    """Solve for the Dirichlet-multinomial precision κ, given `variance_ratio` and `point_count`.

    The variance ratio is M (1 - M) / S², for a proportion with mean M and variance S².
    """
    (solution,) = sympy.solve(
        variance_ratio * (point_count + kappa) / (point_count * (1 + kappa)) - 1, kappa
    )
    return solution


def derive_steps() -> list[Step]:
    """Verify the closed forms, and return the steps.

    The mixture has two components, with weights w, evidence probabilities r and posteriors q.
    """
    (w1, w2), (r1, r2), (q1, q2) = (symbols(f"{name}1:3", positive=True) for name in "wrq")
    images = [sqrt(r) * Matrix([sqrt(q), sqrt(1 - q)]) for r, q in ((r1, q1), (r2, q2))]
    updated_density = w1 * images[0] * images[0].T + w2 * images[1] * images[1].T
    pooled_posterior = updated_density[0, 0] / sympy.expand(updated_density.trace())
    mean_q, mean_r = w1 * q1 + w2 * q2, w1 * r1 + w2 * r2
    covariance = w1 * (r1 - mean_r) * (q1 - mean_q) + w2 * (r2 - mean_r) * (q2 - mean_q)
    assert simplify((pooled_posterior - mean_q - covariance / mean_r).subs(w2, 1 - w1)) == 0
    assert (
        simplify(
            compute_friedman_retention() - (ball_count - 1 / (colour_count - 1)) / (ball_count + 1)
        )
        == 0
    )
    assert (
        simplify(solve_for_precision() - (variance_ratio - 1) / (1 - variance_ratio / point_count))
        == 0
    )
    return [
        Step(
            r"A step through the angle $x$ between $\sqrt p$ and $\sqrt q$ has probability at most "
            r"$\cos^2 x$. The angles of $n$ steps sum to at least $\theta = \arccos B$, and "
            r"$\log\cos$ is concave, so equal steps are best:",
            build_equation(r"P(\mathrm{all\ evidence})", compute_max_joint_probability()),
        ),
        Step(
            r"Lüders' rule on a mixture of people weights each by their P(evidence). That is the "
            r"mean posterior plus $\mathrm{Cov}(r, q) / \mathrm{mean}(r)$:",
            build_equation(r"q_{\mathrm{pooled}}", pooled_posterior),
        ),
        Step(
            "In Friedman's urn each draw adds a ball, spread over the other colours. The expected "
            "shares move towards the uniform ones, and keep this part of their distance:",
            build_equation("1 - z", compute_friedman_retention()),
        ),
        Step(
            "Dempster's rule discards the mass that conflicts, and leaves the favoured hypothesis",
            build_equation("z", compute_dempster_weight()),
        ),
        Step(
            r"A Dirichlet-multinomial share of $N$ points has variance "
            r"$S^2 = M(1 - M)(N + \kappa) / (N(1 + \kappa))$. With $c = M(1 - M)/S^2$,",
            build_equation(kappa, solve_for_precision()),
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
