"""Batched operations on Hermitian matrices, and the purity tr ρ² of a density matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcog.arrays import FloatArray
from qcog.errors import QcogError
lazy from qcog.optimize import conic

Matrices = NDArray[Any]  # real or complex, in the last two axes


def compute_adjoint(matrices: Matrices) -> Matrices:
    """Return the conjugate transposes, (..., n, m), of `matrices`, (..., m, n)."""
    return matrices.conj().mT


def flatten_matrices(matrices: Matrices) -> FloatArray:
    """Flatten `matrices`, (..., m, n), to real vectors, (..., entry), with x · y = Re tr(X†Y)."""
    entries = np.ascontiguousarray(matrices).view(np.float64)
    return entries.reshape(*entries.shape[:-2], entries.shape[-2] * entries.shape[-1])


def compute_purity(densities: Matrices) -> FloatArray:
    """Return tr ρ², of shape (...), for `densities` of shape (..., d, d). It is from 1/d to 1.

    >>> compute_purity(np.array([np.eye(2) / 2, np.ones((2, 2)) / 2]))
    array([0.5, 1. ])
    """
    entries = flatten_matrices(densities)
    return np.asarray(np.vecdot(entries, entries))


def minimize_purity(effects: Matrices, density: Matrices) -> float:
    """Return the minimum purity of the states that match `density`, (d, d), on every tr(Eρ).

    `effects` has shape (effect, d, d). The problem is convex, so the minimum is global.

    >>> round(minimize_purity(np.array([np.diag([1.0, 0.0])]), np.ones((2, 2)) / 2), 6)
    0.5
    """
    directions = find_unobserved_directions(effects.astype(density.dtype))
    if not len(directions):
        return float(compute_purity(density))
    # A state on the boundary may be the only feasible one; the solver requires strict feasibility.
    solution = conic.solve_program(
        2 * flatten_matrices(directions) @ flatten_matrices(density),
        [conic.build_semidefinite_cone(directions, density + 1e-10 * np.eye(len(density)))],
        quadratic=2 * np.eye(len(directions)),
    )
    if not solution.converged:
        raise QcogError(f"The minimization of purity ended with status {solution.status}.")
    return float(compute_purity(density) + solution.value)


def find_unobserved_directions(effects: Matrices) -> Matrices:
    """Return an orthonormal basis, (direction, d, d), of the changes to ρ that are unobservable.

    They preserve tr ρ and tr(Eρ) for each of `effects`, (effect, d, d), and are real if those are.

    >>> len(find_unobserved_directions(np.array([np.diag([1.0, 0.0])], dtype=complex)))
    2
    """
    dimension = effects.shape[-1]
    basis = _build_hermitian_basis(dimension, real=not np.iscomplexobj(effects))
    observables = np.concatenate([effects, [np.eye(dimension)]])
    traces = flatten_matrices(observables) @ flatten_matrices(basis).T
    _, singular_values, rows = np.linalg.svd(traces, full_matrices=len(observables) < len(basis))
    return np.tensordot(rows[np.sum(singular_values > 1e-9 * singular_values[0]) :], basis, 1)


def _build_hermitian_basis(dimension: int, *, real: bool) -> Matrices:
    """Build an orthonormal basis, (element, d, d), of the Hermitian or real symmetric matrices."""
    matrix_units = np.eye(dimension**2).reshape(dimension, dimension, dimension, dimension)
    upper_triangular_units = matrix_units[np.triu_indices(dimension)]
    if not real:
        upper_triangular_units = np.concatenate(
            [upper_triangular_units, 1j * matrix_units[np.triu_indices(dimension, 1)]]
        )
    basis = upper_triangular_units + compute_adjoint(upper_triangular_units)
    return np.asarray(basis / np.sqrt(compute_purity(basis))[:, None, None])
