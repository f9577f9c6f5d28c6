"""Polynomial surrogates of G²: their construction, and their evaluation for many candidates.

A surrogate is a polynomial in each cell's probability and a quadratic in the response parameters,
so each candidate is scored at its own best response within a trust region. Single precision doubles
the vector width, and G² is still accurate to about 1e-4.

A step in a response parameter is relative to hypot(value, scale). A row of `axes` is (low, high,
scale, is_linear). A linear parameter steps along the value, and any other along asinh(value/scale).
"""

from math import asinh, cosh, hypot, log, sinh
from typing import Any

import numpy as np

from qcog.arrays import BoolArray, Float32Array, FloatArray, IndexArray
from qcog.jit import compile_kernel, compile_short_kernel, compile_subroutine, register_inline
from qcog.models.ratings.chebyshev import SOFTENING, STRETCH, transform_probability

EPSILON = 2.220446049250313e-16  # Huang et al. add this to every likelihood
BLOCK_SIZE = 8  # the coefficients of one polynomial piece
INCOHERENCE_PENALTY = 1e4  # G² for each unit of incoherence
SCRATCH_ROWS = 5  # the rows of `work` that precede those of the derivatives

_TOTAL, _X, _T8, _CURRENT, _PREVIOUS = range(SCRATCH_ROWS)
_SOFTENING, _STRETCH = np.float32(SOFTENING), np.float32(STRETCH)
_ONE, _TWO = np.float32(1), np.float32(2)
_MIN_CURVATURE = np.float32(0.01)  # below it, the trust region determines the step
_TRUSTED_DECREASE, _EXCESS_WEIGHT = 15.0, 0.2  # a decrease counts in full, then at this weight
_SNAP_TOLERANCE = 1e-6  # steps are single precision, so a step to a bound has rounding error

#: The cells' rows, the pieces of G² and of its derivatives, and the step limits, (2, parameter).
type SurrogateArrays = tuple[IndexArray, Float32Array, Float32Array, Float32Array]

register_inline(transform_probability)


@compile_short_kernel
def compute_step_limits(
    axes: FloatArray, indices: IndexArray, values: FloatArray, out: FloatArray, is_zero: BoolArray
) -> None:
    """Fill `out`, (2, index), with the signed steps from `values` to each bound or to zero.

    `is_zero`, (index,), marks the parameters that are zero, with bounds of both signs.
    """
    for column, index in enumerate(indices):
        value, scale = values[index], axes[index, 2]
        is_zero[column] = value == 0 and axes[index, 0] * axes[index, 1] < 0
        for side in range(2):
            limit = 0.0 if axes[index, side] * value < 0 else axes[index, side]
            if axes[index, 3]:
                out[side, column] = (limit - value) / hypot(value, scale)
            else:
                out[side, column] = asinh(limit / scale) - asinh(value / scale)


@compile_short_kernel
def apply_steps(
    axes: FloatArray, indices: IndexArray, values: FloatArray, steps: FloatArray, out: FloatArray
) -> None:
    """Fill `out`, (row, parameter), with `values` after each row of `steps`, (row, index)."""
    for row in range(len(steps)):
        for index in range(len(values)):
            out[row, index] = values[index]
        for column, index in enumerate(indices):
            old_value, step_scale = values[index], hypot(values[index], axes[index, 2])
            step = steps[row, column]
            new_value = (
                old_value + step_scale * step
                if axes[index, 3]
                else old_value * cosh(step) + step_scale * sinh(step)
            )
            new_value = 0.0 if abs(new_value) < _SNAP_TOLERANCE * step_scale else new_value
            new_value = (
                axes[index, 0]
                if new_value < axes[index, 0] + _SNAP_TOLERANCE * step_scale
                else new_value
            )
            is_at_high = new_value > axes[index, 1] - _SNAP_TOLERANCE * step_scale
            out[row, index] = axes[index, 1] if is_at_high else new_value


@compile_subroutine
def _accumulate_deviance(likelihoods: FloatArray, ratings: IndexArray, out: FloatArray) -> None:
    """Add -2 Σ log(likelihood + ε) over each cell's ratings to `out`, (offset, cell, node).

    `likelihoods` is (offset, context, outcome, node). A row of `ratings` is (cell, flipped,
    context, outcome), sorted by cell. The nodes are symmetric about 1/2, so a question whose
    probability is 1 - p reads them in reverse.
    """
    node_count = likelihoods.shape[3]
    product = np.ones(node_count)
    for offset in range(len(likelihoods)):
        for row in range(len(ratings)):
            cell, is_flipped, context, outcome = ratings[row]
            for node in range(node_count):
                source_node = node_count - 1 - node if is_flipped else node
                product[node] *= likelihoods[offset, context, outcome, source_node] + EPSILON
            # Logarithms dominate the time, and a product of sixteen factors cannot underflow.
            if row % 16 == 15 or row == len(ratings) - 1 or ratings[row + 1, 0] != cell:
                for node in range(node_count):
                    out[offset, cell, node] -= 2 * log(product[node])
                    product[node] = 1.0


@compile_subroutine
def _add_product(left: FloatArray, right: FloatArray, out: FloatArray) -> None:
    """Add the matrix product of `left`, (i, k), and `right`, (k, j), to `out`, (i, j).

    Rows of `left` beyond `len(out)`, and its columns beyond `len(right)`, are ignored.
    """
    for i in range(len(out)):
        for k in range(len(right)):
            weight = left[i, k]
            if weight != 0:
                for j in range(right.shape[1]):
                    out[i, j] += weight * right[k, j]


@compile_kernel
def expand_deviance(
    likelihoods: FloatArray,
    ratings: IndexArray,
    weights: FloatArray,
    bases: tuple[FloatArray, FloatArray, FloatArray],
    p: FloatArray,
    outputs: tuple[FloatArray, Float32Array, Float32Array, FloatArray],
) -> None:
    """Expand each cell's G² and its derivatives in the response parameters as polynomials.

    Args:
        likelihoods: Values on a finite-difference stencil, (offset, context, outcome, node).
        ratings: Rows of (cell, flipped, context, outcome).
        weights: Each derivative's finite-difference weights, (order, offset).
        bases: The matrices from values to series, from series to pieces, and to a first piece.
        p: The probabilities at the centre, (cell,).
        outputs: The Chebyshev series, (order, cell, term k), which are added to; the pieces of G²,
            (cell, piece, 8); the derivatives' first pieces, (order - 1, cell, 8); and the sums
            over cells at `p`, (order,).
    """
    series, pieces, derivatives, totals = outputs
    order_count, cell_count, term_count = series.shape
    deviances = np.zeros((len(likelihoods), cell_count, term_count))
    _accumulate_deviance(likelihoods, ratings, deviances)
    differences = np.zeros((len(weights), cell_count * term_count))
    _add_product(weights, deviances.reshape(len(deviances), cell_count * term_count), differences)
    rows = series.reshape(order_count * cell_count, term_count)
    _add_product(differences.reshape(-1, term_count), bases[0], rows[: len(weights) * cell_count])
    all_pieces = np.zeros((cell_count, term_count))
    first_pieces = np.zeros(((order_count - 1) * cell_count, BLOCK_SIZE))
    _add_product(rows, bases[1], all_pieces)
    _add_product(rows[cell_count:], bases[2], first_pieces)
    polynomials = np.ones(term_count)
    for cell in range(cell_count):
        polynomials[1] = transform_probability(p[cell])
        for k in range(2, term_count):
            polynomials[k] = 2 * polynomials[1] * polynomials[k - 1] - polynomials[k - 2]
        for order in range(order_count):
            leading_sum = trailing_sum = 0.0
            for k in range(term_count):
                term = series[order, cell, k] * polynomials[k]
                leading_sum, trailing_sum = (
                    (leading_sum + term, trailing_sum)
                    if k < BLOCK_SIZE
                    else (leading_sum, trailing_sum + term)
                )
            totals[order] += leading_sum + trailing_sum
            if order:  # a derivative keeps only its first piece, shifted to be exact at p
                row = (order - 1) * cell_count + cell
                first_pieces[row, 0] += trailing_sum
                for k in range(BLOCK_SIZE):
                    derivatives[order - 1, cell, k] = first_pieces[row, k]
            else:  # G² is shifted to zero at p, so that single precision resolves differences
                all_pieces[cell, 0] -= leading_sum + trailing_sum
                for k in range(term_count):
                    pieces[cell, k // BLOCK_SIZE, k % BLOCK_SIZE] = all_pieces[cell, k]


@register_inline
def _load_piece(table: Float32Array, j: int, k: int) -> tuple[float, ...]:
    """Return the eight coefficients table[j, k] as a tuple, which stays in registers."""
    first_half = table[j, k, 0], table[j, k, 1], table[j, k, 2], table[j, k, 3]
    return first_half + (table[j, k, 4], table[j, k, 5], table[j, k, 6], table[j, k, 7])  # noqa: RUF005


@register_inline
def _evaluate_piece(c: tuple[float, ...], x: float) -> float:
    """Return the polynomial Σ c[k]·xᵏ with the eight coefficients `c`, by Horner's rule."""
    high_order_terms = c[4] + x * (c[5] + x * (c[6] + x * c[7]))
    return c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * high_order_terms)))


@register_inline
def _double_degree(polynomial: Any) -> Any:
    """Return T₂ₙ(x) from the value of the Chebyshev `polynomial` Tₙ(x)."""
    return _TWO * polynomial * polynomial - _ONE


@compile_subroutine
def _sum_cells(
    cell_rows: IndexArray,
    pieces: Float32Array,
    derivatives: Float32Array,
    rows: FloatArray,
    work: Float32Array,
) -> None:
    """Write Σ T₈ₘ(x)·pieceₘ(x) over cells and m, and the sums of the derivatives, into `work`.

    `rows` holds the probabilities p, (row, candidate), x is the transform of p, and Tₙ is the
    Chebyshev polynomial of degree n. `pieces` is (cell, m, 8), `derivatives` is (order, cell, 8),
    and `work` is (`SCRATCH_ROWS` + order, candidate).
    """
    candidate_count = work.shape[1]
    work[:] = 0.0
    for cell in range(len(cell_rows)):
        row = np.uintp(cell_rows[cell])
        first_piece, second_piece = _load_piece(pieces, cell, 0), _load_piece(pieces, cell, 1)
        for i in range(candidate_count):
            p = np.float32(rows[row, i])
            x = (np.sqrt(p + _SOFTENING) - np.sqrt(_ONE + _SOFTENING - p)) * _STRETCH
            t8 = _double_degree(_double_degree(_double_degree(x)))
            work[_X, i], work[_T8, i] = x, t8
            work[_TOTAL, i] += _evaluate_piece(first_piece, x) + t8 * _evaluate_piece(
                second_piece, x
            )
        for m in range(2, pieces.shape[1]):
            piece = _load_piece(pieces, cell, m)
            for i in range(candidate_count):
                t8, current, previous = work[_T8, i], work[_CURRENT, i], work[_PREVIOUS, i]
                current, previous = t8 if m == 2 else current, _ONE if m == 2 else previous
                work[_PREVIOUS, i], work[_CURRENT, i] = current, _TWO * t8 * current - previous
                work[_TOTAL, i] += work[_CURRENT, i] * _evaluate_piece(piece, work[_X, i])
        for order in range(len(derivatives)):
            piece = _load_piece(derivatives, order, cell)
            for i in range(candidate_count):
                work[SCRATCH_ROWS + order, i] += _evaluate_piece(piece, work[_X, i])


@register_inline
def _get_hessian_row(parameter_count: int, j: int, k: int) -> int:
    """Return the row of `work` that holds the second derivative in parameters `j` and `k`."""
    return SCRATCH_ROWS + parameter_count + max(j, k) * (max(j, k) + 1) // 2 + min(j, k)


@compile_subroutine
def _minimize_quadratic(limits: Float32Array, work: Float32Array, steps: Float32Array) -> None:
    """Minimise Σ gⱼ·sⱼ + ½ Σ Hⱼₖ·sⱼ·sₖ within `limits`, by coordinate descent.

    The gradient g and the Hessian H are rows of `work`, (row, candidate). `limits` is
    (2, parameter), and the minimizer s is written to `steps`, (parameter, candidate).
    """
    steps[:] = 0.0
    parameter_count, residual = len(steps), np.empty(steps.shape[1], np.float32)
    for _ in range(3):
        for j in range(parameter_count):
            for i in range(len(residual)):
                residual[i] = -work[SCRATCH_ROWS + j, i]
            for k in range(parameter_count):
                if k != j:
                    cross_term = work[_get_hessian_row(parameter_count, j, k)]
                    for i in range(len(residual)):
                        residual[i] -= cross_term[i] * steps[k, i]
            low, high = limits[0, j], limits[1, j]
            curvature = work[_get_hessian_row(parameter_count, j, j)]
            for i in range(len(residual)):
                curvature[i] = max(curvature[i], _MIN_CURVATURE)
                steps[j, i] = min(max(residual[i] / curvature[i], low), high)


@compile_kernel
def score_on_surrogate(
    surrogate: SurrogateArrays,
    rows: FloatArray,
    work: Float32Array,
    steps: Float32Array,
    losses: FloatArray,
) -> None:
    """Fill `losses`, (candidate,), with G² less a constant, from `rows`, (row, candidate).

    `steps`, (parameter j, candidate), receives the step in the response that attains each loss.
    """
    cell_rows, pieces, derivatives, limits = surrogate
    _sum_cells(cell_rows, pieces, derivatives, rows, work)
    _minimize_quadratic(limits, work, steps)
    losses[:] = 0
    for j in range(len(steps)):
        for i in range(len(losses)):
            losses[i] += steps[j, i] * work[SCRATCH_ROWS + j, i]
        for k in range(j + 1):
            hessian, weight = work[_get_hessian_row(len(steps), j, k)], 0.5 if k == j else 1.0
            for i in range(len(losses)):
                losses[i] += weight * hessian[i] * steps[j, i] * steps[k, i]
    for i in range(len(losses)):
        # A large predicted decrease is usually an overestimate, so its excess is discounted.
        discounted_change = _EXCESS_WEIGHT * (losses[i] + _TRUSTED_DECREASE) - _TRUSTED_DECREASE
        change = max(losses[i], discounted_change)
        losses[i] = work[_TOTAL, i] + change + INCOHERENCE_PENALTY * rows[len(rows) - 1, i]
