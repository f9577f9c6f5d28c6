"""Equations 8 to 21 of Basieva et al."""

import sympy
from sympy import Matrix, Rational, diag, expand, sqrt

from derivations.steps import Step, build_equation, print_steps
from qcog.published import basieva

# The vectors f of Eqs. 12 and 16, as printed in the in-press version.
PRINTED_VECTORS = {
    1: "1.012 1.066 6.217 1.118 2.978 2.408 4.265 3.99 4.396 1.966",
    2: "6.779 0.971 1.238 1.189 2.328 2.277 4.062 3.761 4.732 1.942",
}
BOX_I_DIAGONAL = "1.024 1.137 38.651 1.250 8.868 5.798 18.190 15.920 19.325 3.865"

STATE = Matrix([sqrt(Rational(tenths, 10)) for tenths in (0, 5, 2, 2, 1)])


def build_equation_9_projector() -> Matrix:
    """Return the 5 × 5 projector printed as Eq. 9."""
    entry_13, entry_14, entry_34 = -3 * sqrt(Rational(3, 2)) / 16, -3 * sqrt(2) / 16, -sqrt(3) / 8
    upper_block = [
        [Rational(23, 32), Rational(-9, 32), entry_13, entry_14],
        [Rational(-9, 32), Rational(23, 32), entry_13, entry_14],
        [entry_13, entry_13, Rational(13, 16), entry_34],
        [entry_14, entry_14, entry_34, Rational(3, 4)],
    ]
    return diag(Matrix(upper_block), 0)


def compute_evidence() -> sympy.Expr:
    """Return P(data) under Eq. 9."""
    return expand((STATE.T * build_equation_9_projector() * STATE)[0])


def compute_posterior() -> Matrix:
    """Return the posterior under Eq. 9, as a 5 × 1 matrix."""
    return (build_equation_9_projector() * STATE).applyfunc(
        lambda amplitude: expand(amplitude**2)
    ) / compute_evidence()


def derive_steps() -> list[Step]:
    """Verify the paper's equations and return the steps."""
    return [
        *_derive_five_suspect_example(),
        *_derive_experiment(1),
        *_derive_experiment(2),
        *_derive_bayes_violation(),
    ]


def _derive_five_suspect_example() -> list[Step]:
    """Verify Eqs. 8-10 and 18-20, and return their steps."""
    projector, image = build_equation_9_projector(), (build_equation_9_projector() * STATE).expand()
    null_vector = Matrix([3 * sqrt(2) / 8, 3 * sqrt(2) / 8, sqrt(3) / 4, Rational(1, 2), 0])
    assert STATE.norm() == 1 == null_vector.norm()
    assert projector == diag(1, 1, 1, 1, 0) - null_vector * null_vector.T == (projector**2).expand()
    assert compute_evidence() == (215 - 16 * sqrt(3) - 24 * sqrt(5) - 12 * sqrt(15)) / 320
    assert _is_close(compute_evidence(), "0.272330486", 1e-9) and _is_close(
        compute_posterior()[0], "0.648227283", 1e-9
    )
    assert max(map(abs, image - _parse_column("-0.42 0.29 0.1 0.05 0"))) < 0.005
    assert max(map(abs, compute_posterior() - _parse_column("0.65 0.3 0.04 0.01 0"))) < 0.005
    assert image[0] < 0 < image[1]
    return [
        Step(
            "**Eq. 8** is a unit vector. The text later cites it as (7).",
            build_equation(r"\psi_0", STATE),
        ),
        Step(
            r"**Eq. 9** is a projector of rank 3: it is $\mathrm{diag}(1,1,1,1,0) - vv^\top$ for "
            "the unit vector",
            build_equation("v", null_vector),
        ),
        Step(
            "**Eq. 20** is right to its two decimals.", build_equation(r"F\psi_0", image.evalf(9))
        ),
        Step(
            f"Its squared norm is P(data) = {float(compute_evidence()):.9f}, printed as 0.27.",
            build_equation(r"P(\mathrm{data})", compute_evidence()),
        ),
        Step(
            "**Eq. 10** has the right probabilities. *Misprint:* its first amplitude must be "
            "negative, as in Eq. 20.",
            build_equation("q", compute_posterior().evalf(9)),
        ),
        Step(
            "*Misprint:* after Eq. 20 the posterior is given as 0.42/0.27, which is "
            f"{0.42 / 0.27:.2f}. The numerator must be squared.",
            build_equation(
                "q_1", sympy.UnevaluatedExpr(expand(image[0] ** 2)) / compute_evidence()
            ),
        ),
        Step(
            "*Misprint:* P(data | Chad) is given as 0. That is the joint probability, and the "
            "conditional is 0/0. From the state in which Chad is certain it is",
            build_equation("F_{11}", projector[0, 0]),
        ),
        Step(
            "**Eqs. 18 and 19** are classical identities, and Eq. 9 breaks both. Asking for the "
            f"thief first gives P(data) = {float(_compute_total_probability(projector)):.6f}. "
            "For Chad, one order has "
            "the joint probability 0 and the other",
            build_equation(
                r"P(\mathrm{data}) P(\mathrm{Chad} \mid \mathrm{data})", (image[0] ** 2).evalf(6)
            ),
        ),
    ]


def _derive_experiment(experiment_number: int) -> list[Step]:
    """Verify Eqs. 11-14 (Experiment 1) or 15-17 (Experiment 2), and return their steps."""
    experiment = basieva.experiment(experiment_number)
    printed_vector = _parse_column(PRINTED_VECTORS[experiment_number]) / 10
    prior_state, posterior_state = (
        _parse_column(" ".join(map(str, means))).applyfunc(sqrt) / 10
        for means in (experiment.prior, experiment.posterior)
    )
    prior_equation, vector_equation, posterior_equation = (
        (11, 12, 14) if experiment_number == 1 else (15, 16, 17)
    )
    printed_matrix = printed_vector * printed_vector.T
    squared_norm = printed_vector.dot(printed_vector)
    idempotency_error = max(map(abs, printed_matrix**2 - printed_matrix))
    assert (
        _is_close(squared_norm, "1.14028758" if experiment_number == 1 else "1.17256513", 1e-8)
        and idempotency_error > 0.05
    )
    assert max(map(abs, (printed_matrix * prior_state - posterior_state).evalf())) < 1e-4
    assert (
        max(
            map(
                abs,
                (printed_vector - posterior_state / sqrt(posterior_state.dot(prior_state))).evalf(),
            )
        )
        < 1e-4
    )
    assert experiment.hypotheses[6:8] == ("cleaner", "gardener")
    if experiment_number == 1:
        assert (
            max(map(abs, printed_matrix.diagonal().T - _parse_column(BOX_I_DIAGONAL) / 100)) < 1e-5
        )
    projector = printed_matrix / squared_norm
    assert projector**2 == projector
    evidence_probability = float(
        (prior_state.T * projector * prior_state)[0] / prior_state.dot(prior_state)
    )
    suspect_index = experiment.hypotheses.index(experiment.suspect)
    return [
        Step(
            f"**Eqs. {prior_equation} and {posterior_equation}** are the means of "
            f"Table {experiment_number}, with squared norms "
            f"{float(prior_state.dot(prior_state)):.3f} and "
            f"{float(posterior_state.dot(posterior_state)):.3f} from rounding. "
            + (
                "*Misprint:* the text makes $e_7$ the gardener and $e_8$ the cleaner, but the "
                "numbers follow the table, where the cleaner comes first."
                if experiment_number == 1
                else "*Misprint:* the text after Eq. 17 cites Table 1."
            )
        ),
        Step(
            f"*Error:* with $f$ from **Eq. {vector_equation}**, $F = ff^\\top$"
            + (" (**Eq. 13**, Box I)" if experiment_number == 1 else "")
            + f" gives Eq. {posterior_equation} but is no projector: $F^2 - F$ has an entry of "
            f"{float(idempotency_error):.4f}. The normalisation of the posterior was put into $f$.",
            build_equation(r"\|f\|^2", squared_norm.evalf(9)),
        ),
        Step(
            f"Normalising $f$ repairs it. The projector then predicts "
            f"P(I) = {evidence_probability:.4f} and "
            f"P(I | {experiment.suspect}) = {float(projector[suspect_index, suspect_index]):.3f}, "
            "where people reported "
            f"{experiment.evidence} and {experiment.reverse}. Matching those too takes rank 2."
        ),
    ]


def _derive_bayes_violation() -> list[Step]:
    """Verify Eq. 21 for both experiments, and return its steps."""
    steps = []
    for experiment_number in (1, 2):
        experiment = basieva.experiment(experiment_number)
        suspect_index = experiment.hypotheses.index(experiment.suspect)
        left_side = experiment.prior[suspect_index] / 100 * experiment.reverse
        right_side = experiment.evidence * experiment.posterior[suspect_index] / 100
        assert right_side > 10 * left_side
        steps.append(
            Step(
                f"**Eq. 21** holds in Experiment {experiment_number}: "
                f"P(Je) P(I | Je) = {left_side:.5f}, "
                f"while P(I) P(Je | I) = {right_side:.4f}."
            )
        )
    return steps


def _compute_total_probability(projector: Matrix) -> sympy.Expr:
    """Return the right side of Eq. 18, and assert that it differs from P(data)."""
    total_probability = sum(projector[i, i] * STATE[i] ** 2 for i in range(len(STATE)))
    assert total_probability != compute_evidence()
    return total_probability


def _parse_column(text: str) -> Matrix:
    """Parse space-separated decimals into an exact column vector."""
    return Matrix([Rational(number) for number in text.split()])


def _is_close(value: sympy.Expr, expected: str, tolerance: float) -> bool:
    """Return whether `value` is within `tolerance` of the decimal `expected`."""
    return bool(abs(value - Rational(expected)).evalf(20) < tolerance)


if __name__ == "__main__":
    print_steps(derive_steps())
