"""Starting points for pairwise beliefs, from an exhaustive search of a lattice.

Given the marginals and the interference, each pair's parameter can be optimised separately. So the
best of some ten million lattice points takes about a hundred thousand table look-ups. That finds
what a random search misses: the optima of `qss` often lie in narrow regions beside a tie of two
marginals, where asking the more likely event first makes the likelihood discontinuous.
"""

from functools import cache, lru_cache
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from qcog.arrays import FloatArray, IndexArray
from qcog.jit import compile_kernel, compute_alignment_offset
from qcog.models.ratings.chebyshev import evaluate_polynomials
from qcog.models.ratings.design import Design
from qcog.models.ratings.kernels import probabilities
from qcog.models.ratings.search.objective import Surrogate

# Losses are integers, whose low bits record the minimizer.
type Int32Array = NDArray[np.int32]

_OPTION_BITS, _POSITION_BITS = 4, 13
_VECTOR_WIDTH = 16  # the number of interleaved tables, which one vector load reads

# The lattice is defined in unit-cube coordinates.
_LOW_MARGINALS = np.array([0, 0.06, 0.145, 0.22, 0.29, 0.355, 0.41, 0.46, 0.497])
_MARGINALS = np.concatenate([_LOW_MARGINALS, 1 - _LOW_MARGINALS[::-1]])
_MAGNITUDES = np.array(
    [5e-5, 2e-4, 0.005, 0.015, 0.03, 0.05, 0.08, 0.12, 0.17, 0.24, 0.33, 0.45, 0.6, 0.8, 1]
)
_INTERFERENCES = (1 + np.cbrt(np.concatenate([-_MAGNITUDES[::-1], [0], _MAGNITUDES]))) / 2
_OPTIONS = np.linspace(0, 1, 12)  # of a pair's parameter
_TIE_OFFSET = 1e-4
_STEPS = np.array([-0.35, -0.15, 0, 0.25, 0.6])  # of the first response parameter
_NODE_COUNT = 64
_REGION_COUNT = 48  # three marginals have 8 choices of sides, and 6 orders of extremeness
_MAX_LOSS = 2**31 - 1
_LOSS_SCALE = 32  # fixed-point units in one unit of G²
_LEVEL_COUNT = len(_MARGINALS)
_DEPTHS = np.minimum(np.arange(_LEVEL_COUNT), np.arange(_LEVEL_COUNT)[::-1])  # 0 at either bound
_TIES = np.flatnonzero(_DEPTHS[:, np.newaxis] == _DEPTHS)
_ENTRY_COUNT = _LEVEL_COUNT**2 + len(_TIES)
_MIRRORS = np.arange(_LEVEL_COUNT**2)  # the other side of a tie has an entry after all the others
_MIRRORS[_TIES] = np.arange(_LEVEL_COUNT**2, _ENTRY_COUNT)


class Lattice:
    """The losses of the lattice for one participant, near the response values of a surrogate."""

    def __init__(self, family: int, design: Design, bounds: FloatArray, centre: Surrogate) -> None:
        self._design, self._event_count = design, len(design.literals)
        self._interferences, offsets = _build_lookup(family, tuple(bounds[:, -1]))
        losses = _tabulate_row_losses(design, centre)
        self._marginal_losses = losses[: self._event_count, _find_marginal_nodes()]
        tables = losses[self._event_count : -1].reshape(len(design.pairs), -1, *losses.shape[1:])
        # A question that states its order is counted with the conjunction of the same literals.
        tables[:, 4:8] += tables[:, 8:12] + tables[:, 12:]
        self._pair_losses: list[Int32Array] = []
        for start in range(0, len(tables), 3):
            self._pair_losses.extend(_tabulate_pair_losses(offsets, tables[start : start + 3, :8]))

    def find_starts(
        self, centre: FloatArray, triple: tuple[int, ...], start_count: int
    ) -> FloatArray:
        """Return the lowest-loss points of `start_count` regions, as (parameter, start).

        Only the marginals of the events in `triple` differ from those of `centre`, (parameter,).
        """
        nearest_levels = np.abs(centre[: self._event_count, np.newaxis] - _MARGINALS).argmin(axis=1)
        shape = _REGION_COUNT, len(self._interferences), len(_STEPS)
        losses = np.full(shape, _MAX_LOSS, np.int32)
        edges = self._build_edges(triple, nearest_levels)
        _minimize_over_triples(edges, _label_regions(), losses.reshape(_REGION_COUNT, -1))
        minima = losses.min(axis=2)
        # Of adjacent values of the interference, only a local minimum is a separate optimum.
        optima = minima.copy()
        optima[:, 1:][minima[:, 1:] >= minima[:, :-1]] = _MAX_LOSS
        optima[:, :-1][minima[:, :-1] > minima[:, 1:]] = _MAX_LOSS
        ranking = np.argsort(optima, axis=None, kind="stable")[: (optima < _MAX_LOSS).sum()]
        selected_indices = np.unravel_index(np.resize(ranking, start_count), minima.shape)
        levels = np.repeat(nearest_levels[:, np.newaxis], start_count, axis=1)
        triple_levels = np.unravel_index(
            minima[selected_indices] % 2**_POSITION_BITS, (_LEVEL_COUNT,) * 3
        )
        levels[list(triple)] = triple_levels[: len(triple)]
        return self._build_points(
            levels, selected_indices[1], losses[selected_indices].argmin(axis=1), len(centre)
        )

    def _build_edges(self, triple: tuple[int, ...], nearest_levels: IndexArray) -> Int32Array:
        """Return the losses, (3, level, level, column), of the three pairs within `triple`.

        They include all other terms, with the other events at their `nearest_levels`, (event,).
        """
        interference_count, all_levels = len(self._interferences), np.arange(_LEVEL_COUNT)
        column_count = interference_count * len(_STEPS)
        unary_losses = np.zeros((4, _LEVEL_COUNT, column_count), np.int32)  # the last stays zero
        unary_losses[: len(triple)] = np.tile(
            self._marginal_losses[list(triple)], interference_count
        )
        other_events = [event for event in range(self._event_count) if event not in triple]
        unary_losses[0] += np.tile(
            self._marginal_losses[other_events, nearest_levels[other_events]].sum(axis=0),
            interference_count,
        )
        pairwise_losses = [np.zeros((_ENTRY_COUNT, column_count), np.int32)] * 3
        for pair, losses in zip(self._design.pairs[:, :2].tolist(), self._pair_losses, strict=True):
            indices = [triple.index(event) for event in pair if event in triple]
            if len(indices) == 2:
                pairwise_losses[sum(indices) - 1] = losses
                continue
            first_level, second_level = (
                all_levels if event in triple else nearest_levels[event] for event in pair
            )
            entry = first_level * _LEVEL_COUNT + second_level
            best_side = np.minimum(losses[entry], losses[_MIRRORS[entry]])
            unary_losses[sum(indices)] += best_side >> _OPTION_BITS
        edges = np.empty((3, _LEVEL_COUNT, _LEVEL_COUNT, column_count), np.int32)
        for edge, (row, column) in enumerate([(0, 1), (3, 2), (3, 3)]):
            _add_marginal_losses(
                pairwise_losses[edge],
                _MIRRORS,
                unary_losses[row],
                unary_losses[column],
                edges[edge],
            )
        return edges

    def _build_points(
        self, levels: IndexArray, interference: IndexArray, step: IndexArray, parameter_count: int
    ) -> FloatArray:
        """Return coordinates, (parameter, point), with each pair's best option and side of a tie.

        `levels` is (event, point), and the indices `interference` and `step` are (point,).
        """
        points, shifts = np.empty((parameter_count, len(step))), np.zeros(levels.shape)
        points[-1], column = self._interferences[interference], interference * len(_STEPS) + step
        for pair, (first_event, second_event, _) in enumerate(self._design.pairs):
            entry, losses = (
                levels[first_event] * _LEVEL_COUNT + levels[second_event],
                self._pair_losses[pair],
            )
            direct_losses, mirrored_losses = losses[entry, column], losses[_MIRRORS[entry], column]
            is_tied = _MIRRORS[entry] != entry
            shifts[first_event] += is_tied & (direct_losses <= mirrored_losses)
            shifts[second_event] += is_tied & (direct_losses > mirrored_losses)
            option = np.minimum(direct_losses, mirrored_losses) % 2**_OPTION_BITS
            points[self._event_count + pair] = _OPTIONS[option]
        points[: self._event_count] = _shift_inward(_MARGINALS[levels], shifts)
        return points


def list_triples(event_count: int) -> list[tuple[int, ...]]:
    """List overlapping sets of three consecutive events that cover all events."""
    if event_count <= 3:
        return [tuple(range(event_count))]
    windows = (range(first_event, first_event + 3) for first_event in range(event_count))
    return [tuple(sorted(event % event_count for event in window)) for window in windows]


def _shift_inward(marginals: FloatArray, shifts: FloatArray | int = 1) -> FloatArray:
    """Move `marginals` towards 1/2 by `shifts` tie offsets. The two arrays have one shape."""
    return np.asarray(marginals + _TIE_OFFSET * shifts * np.sign(0.5 - marginals))


def _tabulate_row_losses(design: Design, surrogate: Surrogate) -> Int32Array:
    """Return fixed-point G² above each row's minimum, (row, node, step of the response)."""
    steps, orders = 0 * _STEPS, [0]
    if continuous_count := len(surrogate.gradient):
        low, high = surrogate.step_limits[:, 0]
        steps = np.clip(_STEPS * min(max(-low, 0.15), 1), low, high)  # smaller near the lower bound
        orders += [1, 1 + continuous_count]  # the two derivatives in the first response parameter
    series, powers = surrogate.series[orders], np.array([steps**0, steps, steps**2 / 2])
    derivatives = series @ _tabulate_polynomials(series.shape[2])
    values = np.moveaxis(derivatives, 0, -1) @ powers[: len(orders)]
    values -= values.min(axis=(1, 2), keepdims=True)
    losses = np.zeros((design.row_count, _NODE_COUNT, len(steps)), np.int32)
    losses[design.cell_rows] = np.minimum(values * _LOSS_SCALE, 2**20)
    return losses


def _tabulate_pair_losses(offsets: NDArray[np.uint16], tables: Int32Array) -> Int32Array:
    """Minimise `tables`, (pair, 8, node, step), of up to three pairs over each pair's parameter.

    Return (pair, entry, column). An entry is two marginals, and a column is (interference, step).
    """
    interleaved_tables = np.zeros((8, _NODE_COUNT, _VECTOR_WIDTH), np.int32)
    column_count = len(tables) * len(_STEPS)
    interleaved_tables[:, :, :column_count] = (
        np.moveaxis(tables, 0, 2).reshape(8, -1, column_count) << _OPTION_BITS
    )
    losses = np.empty((len(tables), len(offsets), len(_STEPS)), np.int32)
    _minimize_over_options(offsets, interleaved_tables.ravel(), losses)
    return losses.reshape(len(tables), _ENTRY_COUNT, -1)


@cache
def _tabulate_polynomials(term_count: int) -> FloatArray:
    """Return the Chebyshev polynomials at the lattice's nodes, (term, node)."""
    return evaluate_polynomials(np.linspace(0, 1, _NODE_COUNT), term_count).T


@cache
def _find_marginal_nodes() -> IndexArray:
    """Return the node that is nearest to each level of a marginal, (level,)."""
    values, bounds = np.empty((1, _LEVEL_COUNT)), np.array([[0.0], [1.0]])
    no_pairs, coordinates = np.empty((0, 3), np.intp), _MARGINALS[np.newaxis]
    probabilities.decode_coordinates(probabilities.COHERENT, no_pairs, bounds, coordinates, values)
    return np.asarray(np.rint(values[0] * (_NODE_COUNT - 1)), np.intp)


@lru_cache(maxsize=16)
def _build_lookup(
    family: int, last_bounds: tuple[float, float]
) -> tuple[FloatArray, NDArray[np.uint16]]:
    """Return the interferences, and each row's table offset, (entry·interference, option, 8).

    Ties come first with P(A) nearer to 1/2, and again at the end with P(B) nearer.
    """
    has_interference = family == probabilities.CLIPPED and last_bounds[0] < last_bounds[1]
    interferences = _INTERFERENCES if has_interference else np.zeros(1)
    pa, pb = np.array(list(product(_MARGINALS, repeat=2))).T
    pa, pb = np.r_[_shift_inward(pa), pa[_TIES]], np.r_[pb, _shift_inward(pb[_TIES])]
    axes = pa[:, None, None], pb[:, None, None], _OPTIONS, interferences[:, None]
    parameter_count = 3 if family == probabilities.COHERENT else 4
    coordinates = np.array(np.broadcast_arrays(*axes)).reshape(4, -1)[:parameter_count]
    bounds = np.array(
        [(1e-4, 1 - 1e-4), (1e-4, 1 - 1e-4), (0, 1), last_bounds][:parameter_count]
    ).T.copy()
    pairs, values = np.array([[0, 1, 1]]), np.empty_like(coordinates)
    rows = np.empty((2 + probabilities.PAIR_ROW_COUNT + 1, values.shape[1]))
    probabilities.decode_coordinates(family, pairs, bounds, coordinates, values)
    probabilities.compute_rows(family, pairs, values, rows)
    nodes = np.rint(rows[2:10].T * (_NODE_COUNT - 1))
    offsets = _VECTOR_WIDTH * (nodes + _NODE_COUNT * np.arange(8))
    return interferences, offsets.astype(np.uint16, order="C").reshape(-1, len(_OPTIONS), 8)


@cache
def _label_regions() -> IndexArray:
    """Label three marginals, (level, level, level), by their sides of 1/2 and order of depth."""
    levels = np.indices((_LEVEL_COUNT,) * 3)
    bits = [level >= _LEVEL_COUNT // 2 for level in levels]
    bits += [_DEPTHS[first] > _DEPTHS[second] for first, second in combinations(levels, 2)]
    codes = sum(2**index * bit for index, bit in enumerate(bits))
    return np.unique(codes, return_inverse=True)[1].reshape(levels.shape[1:])


@compile_kernel
def _minimize_over_options(
    offsets: NDArray[np.uint16], tables: Int32Array, out: Int32Array
) -> None:
    """Fill out[pair, entry, step] with the minimum over options of option + Σ t[offset + k].

    t is `tables`, flattened, and k indexes a pair and a step. `offsets` is (entry, option, 8), and
    holds the offsets a to h of the eight rows. The tables hold multiples of 2^_OPTION_BITS, so a
    result's remainder is the best option.
    """
    buffer = np.empty(len(tables) + _VECTOR_WIDTH, np.int32)
    minima = np.empty(_VECTOR_WIDTH, np.int32)
    t = buffer[compute_alignment_offset(buffer) :]
    for index in range(len(tables)):
        t[index] = tables[index]
    for entry in range(len(offsets)):
        minima[:] = 2**31 - 1
        for option in range(offsets.shape[1]):
            a, b = offsets[entry, option, 0], offsets[entry, option, 1]
            c, d = offsets[entry, option, 2], offsets[entry, option, 3]
            e, f = offsets[entry, option, 4], offsets[entry, option, 5]
            g, h = offsets[entry, option, 6], offsets[entry, option, 7]
            for k in range(np.uintp(_VECTOR_WIDTH)):
                total = t[a + k] + t[b + k] + t[c + k] + t[d + k]
                total += t[e + k] + t[f + k] + t[g + k] + t[h + k]
                minima[k] = min(minima[k], np.int32(total + option))
        for pair in range(len(out)):
            for step in range(out.shape[2]):
                out[pair, entry, step] = minima[pair * out.shape[2] + step]


@compile_kernel
def _add_marginal_losses(
    losses: Int32Array,
    mirrors: IndexArray,
    first_losses: Int32Array,
    second_losses: Int32Array,
    out: Int32Array,
) -> None:
    """Fill `out`, (level a, level b, column j), with the summed losses minus their minimum.

    `losses` is (entry, j), and the lower of an entry and its entry in `mirrors` is used.
    `first_losses` and `second_losses` are (level, j). The low bits are cleared for a position, and
    the sum of three such tables cannot overflow.
    """
    level_count, minimum = len(out), np.int32(2**31 - 1)
    for a in range(level_count):
        for b in range(level_count):
            entry = a * level_count + b
            direct_losses, mirrored_losses, total = losses[entry], losses[mirrors[entry]], out[a, b]
            for j in range(len(total)):
                pair_loss = min(direct_losses[j], mirrored_losses[j]) >> _OPTION_BITS
                total[j] = pair_loss + first_losses[a, j] + second_losses[b, j]
                minimum = min(minimum, total[j])
    flat_losses = out.reshape(-1)
    for j in range(len(flat_losses)):
        flat_losses[j] = min(flat_losses[j] - minimum, 2 ** (29 - _POSITION_BITS)) << _POSITION_BITS


@compile_kernel
def _minimize_over_triples(edges: Int32Array, regions: IndexArray, out: Int32Array) -> None:
    """Fill out[region, j] with the minimum of edges[0, a, b] + edges[1, a, c] + edges[2, b, c].

    `edges` is (3, level, level, column j). `regions`, (level, level, level), gives the region of
    the levels (a, b, c), whose flat index is stored in the low bits of the result.
    """
    level_count = len(regions)
    for a in range(level_count):
        for b in range(level_count):
            for c in range(level_count):
                region, position = regions[a, b, c], (a * level_count + b) * level_count + c
                for j in range(out.shape[1]):
                    total = edges[0, a, b, j] + edges[1, a, c, j] + edges[2, b, c, j]
                    out[region, j] = min(out[region, j], np.int32(total + position))
