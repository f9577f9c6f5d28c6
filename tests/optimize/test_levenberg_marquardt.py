import numpy as np
import pytest

from qcog.optimize.levenberg_marquardt import (
    MAX_BATCH_ELEMENTS,
    QuadraticModel,
    minimize_levenberg_marquardt,
)


def expand_rosenbrock(points, start_indices):
    """Return the Gauss-Newton model of 100(y - x²)² + (1 - x)² at `points`, (batch, 2)."""
    x, y = points.T
    residuals = np.stack([10 * (y - x**2), 1 - x], axis=-1)
    jacobian = np.array([[[-20 * value, 10], [-1, 0]] for value in x])
    gradient = 2 * np.vecmat(residuals, jacobian)
    return QuadraticModel(np.sum(residuals**2, axis=-1), gradient, 2 * jacobian.mT @ jacobian)


def test_every_start_reaches_rosenbrock_minimum_for_any_batch_size():
    starts = np.random.default_rng(0).normal(0, 2, (9, 2))
    single_batch_minima, multi_batch_minima = (
        minimize_levenberg_marquardt(
            expand_rosenbrock, starts, tolerance=1e-14, elements_per_start=element_count
        )
        for element_count in (1, MAX_BATCH_ELEMENTS // 2)
    )
    np.testing.assert_allclose(single_batch_minima.values, 1, atol=1e-6)
    np.testing.assert_array_equal(single_batch_minima.values, multi_batch_minima.values)
    assert single_batch_minima.converged.all()


def test_start_at_iteration_limit_is_reported_as_unconverged():
    starts = np.array([[-3.0, -4.0], [1.0, 1.0]])
    minima = minimize_levenberg_marquardt(expand_rosenbrock, starts, max_iterations=3)
    assert minima.converged.tolist() == [False, True]
    assert minima.evaluation_count == (1 + 3) + (1 + 2)
    assert minima.select_best().converged


@pytest.mark.parametrize("has_rank_one", [False, True])
def test_one_step_solves_block_quadratic(has_rank_one):
    rng = np.random.default_rng(1)
    indices = np.array([[0, 1, 6, 7], [2, 3, 6, 7], [4, 5, 6, 7]])
    selectors = np.eye(8)[indices]
    hessian_factors, linear_coefficients = rng.normal(size=(3, 4, 4)), rng.normal(size=(3, 4))
    blocks, term = hessian_factors @ hessian_factors.mT, has_rank_one * rng.normal(size=(3, 4))
    full_term, full_coefficients = (
        np.einsum("pi,pik->k", block_vectors, selectors)
        for block_vectors in (term, linear_coefficients)
    )
    hessian = np.sum(selectors.mT @ blocks @ selectors, axis=0) + np.outer(full_term, full_term)

    def expand_quadratic(points, start_indices):
        (point,) = points
        gradient = (
            linear_coefficients + np.matvec(blocks, point[indices]) + term * (full_term @ point)
        )
        value = full_coefficients @ point + point @ hessian @ point / 2
        rank_one_term = term[None] if has_rank_one else None
        return QuadraticModel(value[None], gradient[None], blocks[None], rank_one_term)

    minima = minimize_levenberg_marquardt(
        expand_quadratic, np.zeros((1, 8)), max_iterations=1, damping=1e-12
    )
    np.testing.assert_allclose(
        minima.values[0], -np.linalg.solve(hessian, full_coefficients), rtol=1e-6
    )
