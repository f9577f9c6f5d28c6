"""The maximum-likelihood density matrix for known measurements, without baselines or intervals."""

from typing import Any

import numpy as np

from qcog import limits
from qcog.arrays import FloatArray
from qcog.errors import InputError
from qcog.models.answer_counts.tomography import Tomogram, estimate_state
from qcog.models.population.matrices import Matrices, compute_adjoint
from qcog.quantum.validation import SINGLE_EPSILON, Axis, HilbertSpace

_SINGLE_PRECISION = (np.dtype(np.float32), np.dtype(np.complex64))


def most_likely_state(effects: Any, counts: Any) -> Tomogram:
    """Find the ρ that maximises Σ n log tr(Eρ), with a certificate of global optimality.

    The result has `rho` (a QuTiP object with the tensor `dims` of the effects), `density` (its
    array), `converged`, and `gap`, an upper bound on its G² minus the minimum G². Where several
    states fit equally well it is one of them; `fit_population(projectors=...)` adds the range of
    purity, the baseline models and the intervals.

    >>> most_likely_state([np.diag([1, 0]), np.diag([0, 1])], [30, 10]).density.real.round(4)
    array([[0.75, 0.  ],
           [0.  , 0.25]])

    Args:
        effects: A matrix or QuTiP object E for every outcome of every measurement, observed or
            not. A sequence of answers has E = K†K with K = Pₙ ⋯ P₁.
        counts: The count of each outcome. If both arguments are dicts or Series, they are aligned
            by label, and otherwise by position.
    """
    outcomes, space = Axis(), HilbertSpace()
    operators = _stack_effects(outcomes.align_values(effects, "effects"), space)
    _validate_effects(operators, space.tolerance)
    observed_counts = _validate_counts(outcomes.align_values(counts, "counts"), len(operators))
    is_impossible = (observed_counts > 0) & (np.einsum("cii->c", operators).real < 1e-12)
    if is_impossible.any():
        index = int(is_impossible.argmax())
        raise InputError(
            f"counts must be 0 where the effect is 0, found {observed_counts[index]:g} for outcome "
            f"{outcomes.labels[index] if outcomes.labels else index + 1}."
        )
    tomogram = estimate_state(operators, observed_counts)
    tomogram.dims, tomogram.basis = space.dims, space.axis.labels or ()
    return tomogram


def _stack_effects(effects: Any, space: HilbertSpace) -> Matrices:
    """Return `effects` as an array, (outcome, d, d); record dims and precision in `space`."""
    try:
        if not isinstance(effects, np.ndarray) or effects.dtype == object:
            effects = _read_effects(effects, space)
        elif effects.dtype in _SINGLE_PRECISION:
            space.epsilon = SINGLE_EPSILON
        return np.ascontiguousarray(effects, dtype=complex)
    except InputError:
        raise
    except TypeError, ValueError, OverflowError:
        message = "effects must be a list of matrices or QuTiP objects of one size."
        raise InputError(message) from None


def _read_effects(effects: Any, space: HilbertSpace) -> Matrices:
    """Stack a list of effects, as (outcome, d, d), with their basis labels aligned.

    `space.read_array` is slower than the fit itself, so it reads only the effects that can change
    `space`: a labelled one, the first with each `dims`, and one with single-precision values.
    """
    effects, arrays, previous_dims = list(effects), [], None
    for index, effect in enumerate(effects):
        dims = getattr(effect, "dims", previous_dims)
        if dims != previous_dims or not (hasattr(effect, "full") or isinstance(effect, np.ndarray)):
            arrays.append(space.read_array(effect, f"effects[{index}]")[0])
        else:
            arrays.append(effect.full() if hasattr(effect, "full") else effect)
        previous_dims = dims
    stack = np.array(arrays, dtype=complex)
    with np.errstate(over="ignore"):
        is_single_precision = (stack == stack.astype(np.complex64)).all(
            axis=tuple(range(1, stack.ndim))
        )
    for index in np.flatnonzero(is_single_precision).tolist():
        space.read_array(effects[index], f"effects[{index}]")
    return stack


def _validate_effects(effects: Matrices, tolerance: float) -> None:
    """Validate that `effects`, (outcome, d, d), are a union of complete measurements."""
    dimension = effects.shape[-1]
    if (
        effects.shape[1:] != (dimension, dimension)
        or not 2 <= dimension <= limits.POPULATION_DIMENSION
    ):
        raise InputError(
            f"effects must be square matrices of size 2 to {limits.POPULATION_DIMENSION}, "
            f"found shape {effects.shape}."
        )
    if not np.vdot(effects, effects).real < 1e100:
        raise InputError("effects must hold finite numbers.")
    identity, effect_sum, skew_part = (
        np.eye(dimension),
        effects.sum(axis=0),
        effects - compute_adjoint(effects),
    )
    measurement_count = effect_sum[0, 0].real
    if (
        measurement_count < tolerance
        or np.abs(effect_sum / measurement_count - identity).max() > dimension * tolerance
    ):
        raise InputError(
            "effects must sum to the identity for each measurement. "
            "List every outcome, with a count of 0 if it was not observed."
        )
    if np.vdot(skew_part, skew_part).real > effects.size * tolerance**2:
        raise InputError(
            f"effects must be Hermitian, found a deviation of {np.abs(skew_part).max():.3g}. "
            "For a product of projectors K, give K†K."
        )
    try:
        np.linalg.cholesky(effects + tolerance * identity)
    except np.linalg.LinAlgError:
        min_eigenvalue = np.linalg.eigvalsh(effects).min()
        raise InputError(
            f"effects must have no negative eigenvalue, found {min_eigenvalue:.3g}."
        ) from None


def _validate_counts(counts: Any, outcome_count: int) -> FloatArray:
    """Return `counts` as an array of shape (outcome_count,)."""
    try:
        observed_counts = np.array(counts, dtype=float)
    except TypeError, ValueError, OverflowError:
        raise InputError("counts must be a list of numbers, one for each effect.") from None
    if observed_counts.shape != (outcome_count,):
        raise InputError(
            f"counts must have a value for each of {outcome_count} effects, "
            f"found shape {observed_counts.shape}."
        )
    minimum, maximum = observed_counts.min(), observed_counts.max()
    if not (minimum >= 0 and 0 < maximum <= limits.COUNT):
        raise InputError(
            f"counts must be from 0 to {limits.COUNT:,} and not all 0, "
            f"found {minimum:g} to {maximum:g}."
        )
    return observed_counts
