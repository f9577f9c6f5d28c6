"""The Markov response: conservation and the stationary law"""

from sympy import Matrix, Max, ones, simplify, symbols, zeros

from derivations.steps import Step, build_equation, print_steps

up, down, alpha, p = symbols("u d alpha p", positive=True)
k = symbols("k", real=True)
RATES = {up: p * alpha + 1 + Max(k, 0), down: (1 - p) * alpha + 1 + Max(-k, 0)}


def build_generator(point_count: int) -> Matrix:
    """Return the square generator K, whose column i holds the transition rates from point i."""
    rates = zeros(point_count)
    for index in range(point_count - 1):
        rates[index + 1, index], rates[index, index + 1] = up, down
    return rates - Matrix.diag(*ones(1, point_count) * rates)


def compute_stationary_distribution(point_count: int) -> Matrix:
    """Return the stationary distribution, as a `point_count` × 1 matrix."""
    weights = Matrix([(up / down) ** index for index in range(point_count)])
    return weights / sum(weights)


def derive_steps() -> list[Step]:
    """Verify conservation, stationarity and uniformisation, and return the steps."""
    example_generator = build_generator(4)
    for point_count in range(2, 7):  # a longer scale only repeats the middle rows and columns
        assert (ones(1, point_count) * build_generator(point_count)).is_zero_matrix
        assert simplify(
            build_generator(point_count) * compute_stationary_distribution(point_count)
        ).is_zero_matrix
    total_rate = (up + down).subs(RATES).expand()
    assert not total_rate.has(p)
    jump_matrix = simplify(Matrix.eye(4) + example_generator / (up + down))
    assert all(entry.is_nonnegative for entry in jump_matrix)
    transposed_column_sums = simplify(ones(1, 4) * example_generator.T)
    assert not transposed_column_sums.is_zero_matrix
    return [
        Step(
            "A rating walks up and down the scale at rates set by the subjective probability $p$, "
            r"the drift $\alpha$ and the bias $k$ (Huang et al.'s Eqs. 7 and 8):",
            build_equation("(u, d)", Matrix([[RATES[up], RATES[down]]])),
        ),
        Step(
            r"Its distribution is $\phi(t) = e^{Kt}\phi(0)$. Both ends reflect. On four points,",
            build_equation("K", example_generator),
        ),
        Step(
            r"Every column sums to zero, so $\frac{d}{dt}\sum_i \phi_i = 0$: probability is "
            "conserved. The paper's Eq. 6 prints the transpose, which would not conserve it:",
            build_equation(r"1^T K^T", transposed_column_sums),
        ),
        Step(
            r"The flows between neighbours balance when $u\,\pi_i = d\,\pi_{i+1}$. So $K\pi = 0$ "
            "for the geometric law",
            build_equation(
                r"\pi / \pi_0",
                simplify(
                    compute_stationary_distribution(4) / compute_stationary_distribution(4)[0]
                ),
            ),
        ),
        Step("The total rate is the same for every question:", build_equation("u + d", total_rate)),
        Step(
            r"Hence $e^{Kt} = \sum_n \mathrm{Poisson}(n; (u + d)t)\,J^n$, with weights that all "
            "questions share and a matrix of jumps with no negative entry. qcog sums this series.",
            build_equation("J", jump_matrix),
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
