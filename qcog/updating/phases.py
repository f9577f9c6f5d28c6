"""Phases u_i with Σ a_i u_i = s and |u_i| = 1, for given `lengths` a_i and `target` s.

Complex phases have a closed form. Real phases are signs, which makes it a subset-sum problem.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qcog.arrays import ComplexArray, FloatArray, IndexArray
from qcog.updating.bounds import compute_modulus_range, compute_remainder_range

MAX_EXHAUSTIVE_TERMS = 40  # two tables of 2^20 sums
SAMPLED_TERM_COUNT, ATTEMPT_COUNT = 34, 24
SUM_TOLERANCE = 2e-11  # a signed sum this near √r gives r to within 1e-10


class SignedSum(NamedTuple):
    """A choice of signs, of shape (term,), and its value of Σ ±a_i."""

    signs: FloatArray
    value: float


def compute_phase(number: ArrayLike) -> ComplexArray:
    """Return z / |z| for each entry of `number`, and 1 for 0. A real z gives exactly ±1."""
    number = np.asarray(number, dtype=np.complex128)
    sign = np.where(number.real < 0, -1, 1)
    return np.where(number.imag == 0, sign, np.exp(1j * np.angle(number)))


def solve_triangle(target: ArrayLike, length: ArrayLike, remainder: ArrayLike) -> ComplexArray:
    """Return the phase u with |s - a·u| = t, or the nearest feasible one.

    s, a and t are `target`, `length` and `remainder`. The result has their broadcast shape.
    The half-angle form of the law of cosines stays accurate for degenerate triangles.

    >>> complex(solve_triangle(4, 3, 5).round(12))
    1j
    """
    s, a, t = np.broadcast_arrays(target, length, remainder)
    roots = np.sqrt(np.maximum([t - (s - a), t + (s - a), s + a + t, s + a - t], 0.0))
    return compute_phase(roots[2] * roots[3] + 1j * roots[0] * roots[1]) ** 2


def solve_phases(lengths: FloatArray, target: ArrayLike) -> ComplexArray:
    """Return phases, (..., term), for `lengths`, (..., term), and a feasible `target`, (...).

    The terms before some j have phase -1 and those after j share one phase, which leaves a
    triangle with sides s + Σ_{i<j} a_i, a_j and Σ_{i>j} a_i. The index j is `pivot_index`.

    >>> lengths = np.array([3.0, 4.0, 2.0, 1.0])
    >>> float((lengths @ solve_phases(lengths, 1.5)).real.round(12))
    1.5
    """
    low, high = (bound[..., np.newaxis] for bound in compute_modulus_range(lengths))
    target_sum, indices = np.asarray(target)[..., np.newaxis], np.arange(lengths.shape[-1])
    pivot_index = np.argmax(
        lengths.cumsum(axis=-1) > (high - target_sum) / 2, axis=-1, keepdims=True
    )
    prefix_sum = target_sum + lengths.sum(axis=-1, where=indices < pivot_index, keepdims=True)
    pivot_length = np.take_along_axis(lengths, pivot_index, axis=-1)
    suffix_sum = lengths.sum(axis=-1, where=indices > pivot_index, keepdims=True)
    pivot_phase = solve_triangle(prefix_sum, pivot_length, suffix_sum)
    phases = np.where(
        indices < pivot_index,
        -1,
        np.where(
            indices == pivot_index,
            pivot_phase,
            compute_phase(prefix_sum - pivot_length * pivot_phase),
        ),
    )
    # At either end of the range the terms are collinear, and the solution is exactly real.
    is_longest = indices == np.argmax(lengths, axis=-1, keepdims=True)
    phases = np.where((target_sum <= low) & (low > 0), np.where(is_longest, 1, -1), phases)
    return np.where((target_sum >= high) | (lengths == 0), 1, phases)


def draw_phases(lengths: FloatArray, target: float, rng: np.random.Generator) -> ComplexArray:
    """Draw phases, (term,), for `lengths`, (term,). Any solution can occur, though not uniformly.

    In ascending order of length, each phase is drawn such that the remaining sum is feasible.
    """
    phases: ComplexArray = np.exp(2j * np.pi * rng.random(len(lengths)))
    order = np.argsort(lengths)[np.count_nonzero(lengths == 0) :]
    residual = complex(target)
    for step, index in enumerate(order[:-1]):
        low, high = compute_remainder_range(abs(residual), lengths[order[step:]], 0)
        phase = solve_triangle(abs(residual), lengths[index], low + rng.random() * (high - low))
        phases[index] = compute_phase(residual) * (phase if rng.random() < 0.5 else phase.conj())
        residual -= lengths[index] * phases[index]
    phases[order[-1:]] = compute_phase(residual)
    return phases


def is_exhaustive(lengths: FloatArray) -> bool:
    """Return whether `find_nearest_sums` covers every choice of signs for `lengths`, (term,)."""
    return len(_find_significant_terms(lengths)) <= MAX_EXHAUSTIVE_TERMS


def find_nearest_sums(lengths: FloatArray, target: float) -> list[SignedSum]:
    """Return the signed sums of `lengths`, (term,), on either side of `target`, nearer first.

    The search is meet-in-the-middle. Above 40 terms some signs are fixed greedily, so the sums are
    only the nearest found.

    >>> [signed_sum.value for signed_sum in find_nearest_sums(np.array([4.0, 2.0, 1.0]), 3.5)]
    [3.0, 5.0]
    """
    term_indices, negative_total = _find_significant_terms(lengths), (lengths.sum() - target) / 2
    if is_exhaustive(lengths):
        sums = _search_subsets(lengths, negative_total, free=term_indices, greedy=term_indices[:0])
    else:
        sums, rng = [], np.random.default_rng(0)
        short_count = np.sum(lengths[term_indices] <= negative_total + SUM_TOLERANCE)
        eligible_indices = term_indices[: max(SAMPLED_TERM_COUNT, short_count)]
        for attempt in range(ATTEMPT_COUNT):
            # Short terms give the densest sums, so the candidate set grows only as attempts fail.
            candidate_count = SAMPLED_TERM_COUNT + attempt * len(eligible_indices) // (
                ATTEMPT_COUNT // 2
            )
            free = rng.choice(eligible_indices[:candidate_count], SAMPLED_TERM_COUNT, replace=False)
            sums += _search_subsets(
                lengths, negative_total, free, term_indices[~np.isin(term_indices, free)]
            )
            if any(abs(value - target) <= SUM_TOLERANCE for _, value in sums):
                break
    sums.sort(key=lambda signed_sum: abs(signed_sum.value - target))
    opposite_sums = [
        candidate_sum
        for candidate_sum in sums
        if (candidate_sum.value > target) != (sums[0].value > target)
    ]
    return sums[:1] + opposite_sums[:1]


def _find_significant_terms(lengths: FloatArray) -> IndexArray:
    """Return the indices of the terms that exceed the sum's rounding error, shortest first."""
    order = np.argsort(lengths, kind="stable")
    return np.asarray(order[lengths[order].cumsum() > np.spacing(lengths.sum())])


def _search_subsets(
    lengths: FloatArray, negative_total: float, free: IndexArray, greedy: IndexArray
) -> list[SignedSum]:
    """Return the signs whose negative terms sum nearest to `negative_total`, from below and above.

    `lengths` has shape (term,). The terms at the indices `free` are searched exhaustively.
    """
    fixed_signs = np.ones(len(lengths))
    centre = lengths[free].sum() / 2  # the subset sums of the free terms are densest here
    for index in greedy[::-1]:
        if negative_total - lengths[index] >= centre:
            fixed_signs[index] = -1
            negative_total -= float(lengths[index])
    halves = free[::2], free[1::2]
    left_sums, right_sums = (_compute_subset_sums(lengths[half_indices]) for half_indices in halves)
    left_order, right_order = np.argsort(-left_sums), np.argsort(right_sums)
    required_sums, sorted_right_sums = (
        negative_total - left_sums[left_order],
        right_sums[right_order],
    )
    insertion_indices, sums = np.searchsorted(sorted_right_sums, required_sums), []
    for partner_indices in (insertion_indices - 1, insertion_indices):
        valid_indices = np.flatnonzero(
            (partner_indices >= 0) & (partner_indices < len(sorted_right_sums))
        )
        if len(valid_indices):
            best_index = valid_indices[
                np.argmin(
                    np.abs(
                        sorted_right_sums[partner_indices[valid_indices]]
                        - required_sums[valid_indices]
                    )
                )
            ]
            signs, subsets = (
                fixed_signs.copy(),
                (left_order[best_index], right_order[partner_indices[best_index]]),
            )
            for half_indices, subset in zip(halves, subsets, strict=True):
                signs[half_indices] = 1 - 2 * (subset >> np.arange(len(half_indices)) & 1)
            sums.append(SignedSum(signs, float(signs @ lengths)))
    return sums


def _compute_subset_sums(lengths: FloatArray) -> FloatArray:
    """Return shape (2^term,), where entry n is the sum of `lengths` at the set bits of n."""
    sums = np.zeros(1)
    for length in lengths:
        sums = np.concatenate([sums, sums + length])
    return sums
