"""The maximum-likelihood state for known effects: a convex problem, solved with a certificate.

With weights w = n/Σn, the state minimizes f(ρ) = tr ρ - Σ w log tr(Eρ) over ρ ≥ 0, and the
gradient of f is 1 - R with R = Σ wE/tr(Eρ). For any state, G² lies within 2(Σn)(λmax(R) - 1) of
its minimum. A primal-dual interior-point method runs until that bound is small.

A Hermitian matrix H of size d is packed as the real vector Re H + Im H, of shape (d²,), which
preserves inner products.
"""

from typing import NamedTuple

import numpy as np
lazy from qutip import Qobj

from qcog.arrays import FloatArray
from qcog.jit import compile_kernel
from qcog.models.population.matrices import Matrices
from qcog.quantum.validation import TensorDims, create_qobj

GAP_TOLERANCE = 1e-5  # in G²
MAX_ITERATIONS = 100
#: The Hessian is reused until a probability changes by this proportion, in the first iterations.
MAX_RELATIVE_CHANGE = 0.1
HESSIAN_REUSE_ITERATIONS = 20


class _StateAndGap(NamedTuple):
    density: Matrices
    gap: float


class Tomogram(_StateAndGap):
    """A pair of a state, `density`, and `gap`, which bounds the distance of G² from its minimum."""

    converged: bool = True
    dims: TensorDims = None  # the tensor factors of the effects
    basis: tuple[str, ...] = ()  # the labels of the basis vectors, if the effects had any

    @property
    def rho(self) -> Qobj:
        """The state, as a QuTiP object."""
        return create_qobj(self.density, self.dims)


def estimate_state(effects: Matrices, counts: FloatArray) -> Tomogram:
    """Maximize the likelihood of `counts`, (cell,), for `effects`, (cell, d, d).

    >>> effects = np.array([np.diag([1.0, 0.0]), np.diag([0.0, 1.0])])
    >>> estimate_state(effects, np.array([30.0, 10.0])).density.real.round(4)
    array([[0.75, 0.  ],
           [0.  , 0.25]])
    """
    packed_effects = (effects.real + effects.imag).reshape(len(effects), -1)
    density, gap, converged = _run_interior_point(
        packed_effects, np.asarray(counts, dtype=float), effects.shape[-1], MAX_ITERATIONS
    )
    tomogram = Tomogram(density, gap)
    tomogram.converged = converged
    return tomogram


@compile_kernel
def _run_interior_point(
    effects: FloatArray, counts: FloatArray, dimension: int, max_iterations: int
) -> tuple[Matrices, float, bool]:
    """Apply Newton's method to 1 - R = Z and ρZ = μ, while μ decreases to 0.

    `effects` is (cell, d²) and `counts` is (cell,). Return ρ, the gap, and whether it converged.
    R is defined in the module's docstring, Z is the dual variable and μ the barrier weight.
    """
    total_count = max(counts.sum(), 1e-300)
    identity = np.eye(dimension).ravel()
    state, dual = identity / dimension, identity / 4
    tolerance, centring = max(GAP_TOLERANCE / (2 * max(total_count, 1e3)), 1e-13), 0.1
    factor = np.empty((dimension, dimension), np.complex128)
    weights, reference_probabilities, hessian = (
        counts / total_count,
        np.zeros(len(effects)),
        np.empty((0, 0)),
    )
    for iteration in range(max_iterations):
        probabilities, is_stale = effects @ state, iteration > HESSIAN_REUSE_ITERATIONS
        for cell in range(len(effects)):
            probabilities[cell] = probabilities[cell] if weights[cell] > 0 else 1.0
            change = abs(probabilities[cell] - reference_probabilities[cell])
            is_stale |= change > MAX_RELATIVE_CHANGE * reference_probabilities[cell]
        ratio = (weights / probabilities) @ effects
        ratio_at_unit_trace = ratio * (state @ identity)
        converged = _factor_cholesky((1 + tolerance) * identity - ratio_at_unit_trace, factor)
        if converged or iteration == max_iterations - 1:
            break
        if is_stale:
            reference_probabilities, hessian = (
                probabilities,
                _compute_hessian(effects, weights, probabilities),
            )
        _factor_cholesky(state, factor)
        inverse = _invert_from_factor(factor)
        target = centring * (state @ dual) / dimension * (inverse.real + inverse.imag).ravel()
        system = _add_barrier_term(hessian, inverse, _unpack_matrix(dual, dimension))
        step = _solve_in_place(system, ratio - identity + target)
        dual_step = identity - ratio + hessian @ step - dual
        step_length = 1.0
        while step_length > 1e-12 and not (
            _factor_cholesky(state + 1.01 * step_length * step, factor)
            and _factor_cholesky(dual + 1.01 * step_length * dual_step, factor)
        ):
            step_length *= 0.9
        state, dual = state + step_length * step, dual + step_length * dual_step
        centring = max(0.02, (1 - step_length) ** 2)
    max_eigenvalue = np.linalg.eigvalsh(_unpack_matrix(ratio_at_unit_trace, dimension))[-1]
    density = _unpack_matrix(state / (state @ identity), dimension)
    return density, 2 * total_count * max(max_eigenvalue - 1, 0.0), converged


@compile_kernel
def _compute_hessian(
    effects: FloatArray, weights: FloatArray, probabilities: FloatArray
) -> FloatArray:
    """Return the Hessian of f, (d², d²), for `effects`, (cell, d²), and vectors over cells."""
    scaled_effects = np.empty_like(effects)
    for cell in range(len(effects)):
        curvature = weights[cell] / probabilities[cell] ** 2
        for entry in range(effects.shape[1]):
            scaled_effects[cell, entry] = effects[cell, entry] * curvature
    return effects.T @ scaled_effects


@compile_kernel
def _add_barrier_term(hessian: FloatArray, inverse_state: Matrices, dual: Matrices) -> FloatArray:
    """Return `hessian`, (d², d²), plus the upper triangle of the map X → (SXZ + ZXS)/2.

    S is `inverse_state` and Z is `dual`, both (d, d). Row (i, j) and column (k, m) index the
    entries of packed matrices.
    """
    system, dimension = hessian.copy(), len(inverse_state)
    for i in range(dimension):
        for j in range(dimension):
            for k in range(i, dimension):
                for m in range(dimension):
                    real_term = inverse_state[j, m] * dual[k, i] + inverse_state[i, k] * dual[m, j]
                    imaginary_term = (
                        inverse_state[i, m] * dual[k, j] - inverse_state[j, k] * dual[m, i]
                    )
                    system[i * dimension + j, k * dimension + m] += (
                        real_term.real + imaginary_term.imag
                    ) / 2
    return system


@compile_kernel
def _solve_in_place(system: FloatArray, right_side: FloatArray) -> FloatArray:
    """Factor the upper triangle of `system`, (n, n), as UᵀU, and return the solution, (n,).

    The step is 0 where a pivot is below the rounding error. The innermost loop updates a row
    instead of summing one, so that it vectorizes.
    """
    row_count = len(right_side)
    inverse_pivots = np.empty(row_count)
    for i in range(row_count):
        row, min_pivot = system[i, i:].copy(), 1e-15 * system[i, i]
        for k in range(i):
            multiplier, source = system[k, i], system[k, i:]
            right_side[i] -= multiplier * right_side[k]
            for j in range(len(row)):
                row[j] -= multiplier * source[j]
        inverse_pivots[i] = 1 / np.sqrt(row[0]) if row[0] > min_pivot else 0.0
        right_side[i] *= inverse_pivots[i]
        for j in range(len(row)):
            system[i, i + j] = row[j] * inverse_pivots[i]
    for i in range(row_count - 1, -1, -1):
        for j in range(i + 1, row_count):
            right_side[i] -= system[i, j] * right_side[j]
        right_side[i] *= inverse_pivots[i]
    return right_side


@compile_kernel
def _unpack_matrix(vector: FloatArray, dimension: int) -> Matrices:
    """Return the Hermitian matrix, (d, d), that is packed in `vector`, (d²,)."""
    matrix = np.empty((dimension, dimension), np.complex128)
    for i in range(dimension):
        for j in range(dimension):
            entry, transposed = vector[i * dimension + j], vector[j * dimension + i]
            matrix[i, j] = complex((entry + transposed) / 2, (entry - transposed) / 2)
    return matrix


@compile_kernel
def _factor_cholesky(vector: FloatArray, factor: Matrices) -> bool:
    """Return whether the packed `vector` is positive definite, and write its L to `factor`.

    Only the lower triangle of `factor`, (d, d), is written, and LL† is the matrix.
    """
    matrix = _unpack_matrix(vector, len(factor))
    for i in range(len(factor)):
        for j in range(i + 1):
            residual = matrix[i, j]
            for k in range(j):
                residual -= factor[i, k] * factor[j, k].conjugate()
            if j < i:
                factor[i, j] = residual * (1 / factor[j, j].real)
            elif residual.real > 0:
                factor[i, i] = np.sqrt(residual.real)
            else:
                return False
    return True


@compile_kernel
def _invert_from_factor(factor: Matrices) -> Matrices:
    """Return (LL†)⁻¹, of shape (d, d), where L is the lower triangle of `factor`."""
    inverse = np.zeros_like(factor)
    for i in range(len(factor)):
        inverse[i, i] = 1 / factor[i, i].real
        for j in range(i):
            for k in range(j, i):
                inverse[i, j] -= factor[i, k] * inverse[k, j] * inverse[i, i]
    return np.asarray(inverse.conj().T @ inverse)
