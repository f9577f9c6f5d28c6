"""One state and a projector for every event, from the tables of pairs of events.

Pairs that are each realisable need not be so together. Take the vectors v = (ψ, X₁ψ, ..., Xₙψ).
Each event X splits their Gram matrix into ⟨vᵢ, X vⱼ⟩ and ⟨vᵢ, (1 - X) vⱼ⟩, both positive
semidefinite, and every cell is linear in those. Conversely any such splits come from a real model
of dimension 2n. So one small semidefinite program decides.

`tables` maps each pair of events to its cells, of shape (8,). Pairs may be omitted, and so may
cells, as NaN. A vector of `moments` has shape (moment,), with the constant 1 first.
"""

from collections.abc import Mapping
from functools import cache
from itertools import combinations, combinations_with_replacement, groupby, product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qcog.arrays import FloatArray
from qcog.constraints.pair_projectors import TOLERANCE, Pair, compute_model_cells
from qcog.errors import InputError
from qcog.language.tree import get_event_key
from qcog.optimize import conic
from qcog.optimize.result import OptimizationResult
from qcog.quantum.model import HilbertModel

Tables = Mapping[Pair, ArrayLike]

_TARGET_ERROR, _REFINEMENT_COUNT = 1e-10, 4
_MAX_REFINED_DISTANCE = 1e-4  # refinement is skipped above this distance
_MIN_CENTRE_WEIGHT = 1e-13


class _MomentMatrices(NamedTuple):
    """Gram matrices as linear functions of the moments.

    Attributes:
        grams: Of shape (event, answer, moment, vector, vector). `grams[x, 0]` is the Gram matrix
            of X v, and `grams[x, 1]` that of (1 - X) v.
        cones: The same without the vector Xψ, which X repeats and 1 - X annihilates, of shape
            (cone, moment, vector - 1, vector - 1).
        centre: The moments of independent events of probability 1/2.
    """

    grams: FloatArray
    cones: FloatArray
    centre: FloatArray


def minimize_joint_distance(tables: Tables) -> OptimizationResult:
    """Minimise the largest change of a cell after which one model gives all `tables`.

    A and B always agree, and so do A and C, but B and C never do:

    >>> same, opposite = [0.5, 0, 0, 0.5] * 2, [0, 0.5, 0.5, 0] * 2
    >>> tables = {("A", "B"): same, ("A", "C"): same, ("B", "C"): opposite}
    >>> round(minimize_joint_distance(tables).loss, 6)
    0.125
    """
    _, matrices, residuals = _build_program(tables)
    return _minimize_max_residual(residuals, matrices.cones)


def compute_joint_distance(tables: Tables) -> float:
    """Return the minimum distance that `minimize_joint_distance` finds for `tables`."""
    return minimize_joint_distance(tables).loss


def fit_joint_model(tables: Tables) -> tuple[HilbertModel, bool]:
    """Return the real model nearest to `tables`, and whether the solver converged."""
    names, matrices, residuals = _build_program(tables)
    result = _minimize_max_residual(residuals, matrices.cones)
    moments = result.values
    for _ in range(_REFINEMENT_COUNT if result.loss < _MAX_REFINED_DISTANCE else 0):
        moments = _move_to_interior(matrices, moments, _MIN_CENTRE_WEIGHT)
        if (error := np.abs(residuals @ moments).max()) <= _TARGET_ERROR:
            break
        moments = _refine_moments(residuals, matrices, moments, error)
    moments = _move_to_interior(matrices, moments, _MIN_CENTRE_WEIGHT)

    # Column i of an event's frame is vᵢ, in a basis whose first half spans that event. Each Gram
    # matrix of n + 1 vectors has rank n, so its smallest eigenvalue is dropped.
    eigenvalues, vectors = np.linalg.eigh(np.einsum("m,xamij->xaij", moments, matrices.grams))
    roots = (vectors * np.sqrt(np.abs(eigenvalues))[..., np.newaxis, :]).mT[..., 1:, :]
    frames = roots.reshape(len(names), 2 * len(names), -1)
    # All frames have one Gram matrix, so a rotation maps each onto the first.
    left_vectors, _, right_vectors = np.linalg.svd(frames[0] @ frames.mT)
    bases, state = (left_vectors @ right_vectors)[..., : len(names)], frames[0, :, 0]
    projectors = dict(zip(names, bases @ bases.mT, strict=True))
    return HilbertModel(state / np.linalg.norm(state), projectors), result.converged


def build_joint_model(tables: Tables) -> HilbertModel:
    """Build a real pure state and projectors that give `tables` within 1e-6, or raise an error."""
    model, _ = fit_joint_model(tables)
    if (error := compute_max_error(model, tables)) > TOLERANCE:
        raise InputError(
            f"No one state and projectors give the tables of {', '.join(model.projector_arrays)}: "
            f"the nearest miss a cell by {error:.3g}."
        )
    return model


def compute_max_error(model: HilbertModel, tables: Tables) -> float:
    """Return the largest absolute difference between a cell of `tables` and that of `model`."""
    fitted_cells = [compute_model_cells(model, pair) for pair in tables]
    return float(np.nanmax(np.abs(np.ravel(fitted_cells) - np.ravel(list(tables.values())))))


def _build_program(tables: Tables) -> tuple[list[str], _MomentMatrices, FloatArray]:
    """Return the events, their matrices, and the cells' residuals as a map, (cell, moment)."""
    names = sorted({name for pair in tables for name in pair}, key=get_event_key)
    matrices, rows = _build_moment_matrices(len(names)), []
    psi, *projected_states = np.eye(len(names) + 1)
    # In the basis v, the state after each event's two answers.
    states = [(vector, psi - vector) for vector in projected_states]
    for first_event, second_event in (map(names.index, pair) for pair in tables):
        answers = list(product((0, 1), repeat=2))
        rows += [
            matrices.grams[second_event, j] @ states[first_event][i] @ states[first_event][i]
            for i, j in answers
        ]
        rows += [
            matrices.grams[first_event, i] @ states[second_event][j] @ states[second_event][j]
            for i, j in answers
        ]
    residuals = np.array(rows)
    residuals[:, 0] -= np.ravel(list(tables.values()))
    return names, matrices, residuals[~np.isnan(residuals[:, 0])]


def _minimize_max_residual(residuals: FloatArray, cones: FloatArray) -> OptimizationResult:
    """Minimise max |residuals @ moments| subject to Σ moments·cone ⪰ 0 for each of `cones`.

    `residuals` has shape (cell, moment) and `cones` (cone, moment, n, n).
    """
    cost = np.eye(residuals.shape[1])[-1]  # the variables are the free moments, then the distance
    signed_residuals = np.r_[residuals, -residuals]
    coefficients = np.c_[signed_residuals[:, 1:], np.ones(len(signed_residuals))]
    constraints = [conic.build_nonnegative_cone(coefficients, signed_residuals[:, 0])]
    for cone in np.concatenate([cones, 0 * cones[:, :1]], axis=1):
        constraints.append(conic.build_semidefinite_cone(cone[1:], cone[0]))
    solution = conic.solve_program(cost, constraints)
    moments, distance = np.r_[1, solution.x[:-1]], max(solution.value, 0.0)
    # On the boundary the solver can stall at a distance that is already negligible.
    converged = solution.status == "optimal" or distance <= TOLERANCE
    return OptimizationResult(moments, distance, converged, 1, np.array([distance]))


def _refine_moments(
    residuals: FloatArray, matrices: _MomentMatrices, moments: FloatArray, error: float
) -> FloatArray:
    """Return refined `moments`, (moment,), given `residuals`, (cell, moment), of size `error`.

    On the boundary of the quantum region the solver stalls at six digits. It gains six more
    when the program is solved again around its last solution, in coordinates in which every cone is
    the identity there and the residuals are of size 1.
    """
    initial_moments = _move_to_interior(matrices, moments, error)
    whitening = np.linalg.inv(
        np.linalg.cholesky(np.einsum("m,cmij->cij", initial_moments, matrices.cones))
    )
    cones = whitening[:, np.newaxis] @ matrices.cones @ whitening.mT[:, np.newaxis]
    jacobian = np.r_[
        np.moveaxis(cones, 1, -1).reshape(-1, len(initial_moments)), residuals / error
    ][:, 1:]
    inverse_factor = np.linalg.inv(np.linalg.qr(jacobian, mode="r"))
    transform = np.c_[
        initial_moments, np.r_[0 * inverse_factor[:1], inverse_factor]
    ]  # from the new coordinates to the moments
    cones = np.einsum("cmij,mv->cvij", cones, transform, optimize=True)
    result = _minimize_max_residual(residuals @ transform / error, cones)
    return np.asarray(transform @ result.values)


def _move_to_interior(matrices: _MomentMatrices, moments: FloatArray, margin: float) -> FloatArray:
    """Return `moments`, (moment,), mixed with `matrices.centre` until strictly feasible.

    The weight of the centre is the minimum feasible weight plus `margin`.

    Clipping a negative eigenvalue ε instead would add an error of √ε to the probabilities.
    """
    current_grams, centre_grams = np.einsum(
        "pm,cmij->pcij", [moments, matrices.centre], matrices.cones
    )
    weight = (
        max(-np.linalg.eigvals(np.linalg.solve(centre_grams, current_grams)).real.min(), 0) + margin
    )
    return np.asarray((moments + weight * matrices.centre) / (1 + weight))


@cache
def _build_moment_matrices(event_count: int) -> _MomentMatrices:
    """Build the Gram matrices over the words yxz of up to three events, where 0 is the identity."""
    letters = range(1, event_count + 1)
    words: list[tuple[int, ...]] = [(), *combinations(letters, 1), *combinations(letters, 2)]
    for x in letters:
        other_letters = [y for y in letters if y != x]
        words += [(y, x, z) for y, z in combinations_with_replacement(other_letters, 2)]
    word_indices = {word: index for index, word in enumerate(words)}

    def get_moment_index(*word: int) -> int:
        reduced_word = tuple(letter for letter, _ in groupby(filter(None, word)))
        return word_indices[min(reduced_word, reduced_word[::-1])]

    grams = np.zeros((event_count, 2, len(words), event_count + 1, event_count + 1))
    for x, y, z in np.ndindex(event_count, event_count + 1, event_count + 1):
        grams[x, :, get_moment_index(y, x + 1, z), y, z] += 1, -1
        grams[x, 1, get_moment_index(y, z), y, z] += 1
    cones = [np.delete(np.delete(split, x, -1), x, -2) for x, split in enumerate(grams, 1)]
    centre = np.array([0.5 ** len(set(word)) for word in words])
    return _MomentMatrices(grams, np.concatenate(cones), centre)
