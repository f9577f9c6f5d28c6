"""One participant's G² as a function of all parameters, and its surrogate around a point."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import asinh
from threading import Lock

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from qcog.arrays import BoolArray, Float32Array, FloatArray, IndexArray
from qcog.inference.parameters import Parameter, get_bounds
from qcog.models.ratings import chebyshev
from qcog.models.ratings.design import Design
from qcog.models.ratings.kernels import surrogate as kernels
from qcog.models.ratings.kernels.evolution import GRID_SCALE, MAX_RATING_LOSS, LossGrid
from qcog.models.ratings.kernels.surrogate import BLOCK_SIZE, EPSILON, INCOHERENCE_PENALTY
from qcog.models.ratings.observation_model import ObservationModel, ParticipantData, RatingModel

_GRID_NODE_COUNT = 16
_MAX_BASIN_SIZE = 512
_GRID_LOCK = Lock()
_DIFFERENCE_STEP = 1e-4  # in the search's coordinates
_HESSIAN_RADIUS = 0.2  # the `compute_distance` beyond which the Hessian is recomputed


@dataclass(frozen=True)
class ResponseSpace:
    """The parameters of an observation model, some of which may be fixed.

    A free continuous parameter takes relative steps above its scale. An integer parameter is
    searched by evaluating candidate values.
    """

    observation_model: ObservationModel
    parameters: tuple[Parameter, ...]

    @cached_property
    def continuous_indices(self) -> IndexArray:
        """The indices of the free continuous parameters."""
        return np.flatnonzero(
            [parameter.is_free and not parameter.is_integer for parameter in self.parameters]
        )

    @cached_property
    def integer_indices(self) -> IndexArray:
        """The indices of the free integer parameters."""
        return np.flatnonzero(
            [parameter.is_free and parameter.is_integer for parameter in self.parameters]
        )

    @property
    def is_feasible(self) -> bool:
        """Whether any start is feasible under the fixed parameter values."""
        return len(self.select_feasible(self.observation_model.build_starts())) > 0

    @property
    def grid(self) -> tuple[FloatArray, LossGrid]:
        """Starts, (basin, start, parameter), and G², (compound, outcome, node, basin, start)."""
        with _GRID_LOCK:
            return _build_shared_grid(self)

    def compute_step_limits(self, values: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Return the steps, (2, continuous), from `values`, (parameter,), to a bound or to zero.

        Also return a mask, (continuous,), of the parameters at zero that allow either sign.
        """
        indices = self.continuous_indices
        limits, is_zero = np.empty((2, len(indices))), np.empty(len(indices), dtype=bool)
        kernels.compute_step_limits(self._axes, indices, values, limits, is_zero)
        return limits, is_zero

    def apply_steps(self, values: FloatArray, steps: FloatArray) -> FloatArray:
        """Return `values`, (parameter,), after each row of `steps`, as (row, parameter)."""
        new_values = np.empty((len(steps), len(values)))
        kernels.apply_steps(self._axes, self.continuous_indices, values, steps, new_values)
        return new_values

    def compute_distance(self, first: FloatArray, second: FloatArray) -> float:
        """Return the maximum difference in asinh(value/scale) of two vectors, (parameter,)."""
        triples = zip(first.tolist(), second.tolist(), self._axes[:, 2].tolist(), strict=True)
        differences = (
            asinh(first_value / scale) - asinh(second_value / scale)
            for first_value, second_value, scale in triples
        )
        return max(map(abs, differences), default=0)

    def draw_interior_point(self, rng: np.random.Generator) -> FloatArray:
        """Draw values, (parameter,), that are far from the bounds."""
        scales = self._axes[:, 2]
        low, high = np.arcsinh(get_bounds(self.parameters) / scales)
        coordinates = low + rng.uniform(0.4, 0.7, len(low)) * (high - low)
        return self._round_integers(scales * np.sinh(coordinates))

    def select_feasible(self, candidates: FloatArray) -> FloatArray:
        """Clip `candidates`, (candidate, parameter), and return the distinct feasible ones."""
        clipped_candidates = self._round_integers(
            np.clip(candidates, self._axes[:, 0], self._axes[:, 1])
        )
        distinct_candidates = np.array(
            list(dict.fromkeys(map(tuple, clipped_candidates.tolist()))), float
        )
        return np.asarray(
            distinct_candidates[self.observation_model.response.is_feasible(distinct_candidates)]
        )

    def _round_integers(self, values: FloatArray) -> FloatArray:
        """Return `values`, (..., parameter), with the integer parameters rounded."""
        return np.where(
            [parameter.is_integer for parameter in self.parameters], np.rint(values), values
        )

    @cached_property
    def _axes(self) -> FloatArray:
        """The low bound, high bound, scale and `is_linear` of each parameter, (parameter, 4)."""
        rows = [
            (parameter.low, parameter.high, parameter.scale, parameter.is_linear)
            for parameter in self.parameters
        ]
        return np.array(rows, float).reshape(-1, 4)


@lru_cache(maxsize=4)
def _build_shared_grid(space: ResponseSpace) -> tuple[FloatArray, LossGrid]:
    """Return `ResponseSpace.grid` for `space`. The result is cached for all participants."""
    model = space.observation_model
    feasible_starts = space.select_feasible(model.build_starts())
    labels = model.response.label_basins(feasible_starts[:, : len(model.response.parameters)])
    basins = [feasible_starts[labels == label] for label in np.unique(labels)]
    # Small basins repeat starts and large ones are subsampled, so that all have one size.
    basin_size = min(max(map(len, basins)), _MAX_BASIN_SIZE)
    starts = np.array([basin[np.arange(basin_size) * len(basin) // basin_size] for basin in basins])
    contexts = np.unique(model.response.compute_contexts(np.array([False, True]), np.ones(2)))
    nodes = np.linspace(0, 1, _GRID_NODE_COUNT)
    outcome_count = model.encode_ratings(np.array([model.scale.high]))[0] + 1
    grid = np.empty((len(contexts), outcome_count, len(nodes), len(basins), basin_size), np.uint16)
    for basin_index, basin in enumerate(starts):
        likelihoods = model.compute_likelihoods(basin, nodes, contexts).astype(np.float32)
        losses = np.clip(-2 * np.log(likelihoods + EPSILON), 0, MAX_RATING_LOSS)
        grid[:, :, :, basin_index] = np.moveaxis(losses * GRID_SCALE, 0, -1)
    return starts, grid


@dataclass(frozen=True, eq=False)
class Point:
    """Unit-cube coordinates of the beliefs, the rows that they give, and the response's values."""

    coordinates: FloatArray
    rows: FloatArray
    response: FloatArray


@dataclass(frozen=True, eq=False)
class Surrogate:
    """G² for any beliefs, to second order in the response parameters around `point`.

    Attributes:
        point: The centre of the expansion.
        loss: The interpolated G² at `point`.
        offset: The constant that the kernel's losses omit.
        arrays: The cells' rows, and the polynomial pieces of G² and of its derivatives.
        step_limits: The lower and upper limits of a response step, (2, continuous parameter).
        series: The Chebyshev series of G², its gradient and its Hessian, (order, cell, term).
        gradient: The gradient at `point`, (continuous parameter,).
        hessian_centre: The response values at which the Hessian was computed.
    """

    point: Point
    loss: float
    offset: float
    arrays: tuple[IndexArray, Float32Array, Float32Array]
    step_limits: FloatArray
    series: FloatArray
    gradient: FloatArray
    hessian_centre: FloatArray

    @property
    def node_count(self) -> int:
        """The number of Chebyshev nodes."""
        return int(self.series.shape[2])


class Objective:
    """The G² of one participant's ratings."""

    def __init__(self, space: ResponseSpace, design: Design, data: ParticipantData) -> None:
        self.space, self.design, self.data = space, design, data
        self._model = space.observation_model
        self._rating_model = RatingModel(self._model, design, data)
        self._contexts, context_indices = self._rating_model.index_contexts()
        cells, is_flipped = design.cell_indices[data.question], design.is_complement[data.question]
        outcomes = self._model.encode_ratings(data.rating)
        columns = np.array([cells, is_flipped, context_indices, outcomes])
        # Sorting makes the order independent of the names and order of the questions.
        self.ratings = np.ascontiguousarray(columns.T[np.lexsort(columns[::-1])])

    def compute_exact_loss(self, point: Point) -> float:
        """Compute G² at `point` without interpolation."""
        probabilities = self.design.expand_cells(point.rows[self.design.cell_rows])
        losses = self._rating_model.compute_losses(point.response, probabilities)
        return float(np.sort(losses).sum() + INCOHERENCE_PENALTY * point.rows[-1])

    def build_surrogate(
        self, point: Point, node_count: int = 2 * BLOCK_SIZE, previous: Surrogate | None = None
    ) -> Surrogate:
        """Build the surrogate at `point`, from the likelihoods at `node_count` probabilities.

        The Hessian of `previous` is reused if its centre is within `_HESSIAN_RADIUS` of `point`.

        A likelihood may be non-differentiable where a parameter, such as the Markov bias, is 0. A
        surrogate covers one side of zero, and at zero itself the side on which the loss decreases.
        """
        space, response = self.space, point.response
        if previous and space.compute_distance(previous.hessian_centre, response) > _HESSIAN_RADIUS:
            previous = None
        limits, is_zero = space.compute_step_limits(response)
        if not is_zero.any():
            return self._expand_loss(point, limits, node_count, previous)
        upward_limits = np.where(is_zero, limits * [[0], [1]], limits)
        surrogate = self._expand_loss(point, upward_limits, node_count, previous)
        if (is_increasing := is_zero & (surrogate.gradient > 0)).any():
            limits = np.where(is_increasing, limits * [[1], [0]], upward_limits)
            return self._expand_loss(point, limits, node_count, surrogate)
        return surrogate

    def _expand_loss(
        self, point: Point, limits: FloatArray, node_count: int, previous: Surrogate | None
    ) -> Surrogate:
        """Build a surrogate by one-sided differences within the step `limits`, (2, parameter)."""
        parameter_count, cell_rows = limits.shape[1], self.design.cell_rows
        offsets, weights = _build_stencil(parameter_count, with_hessian=previous is None)
        steps = np.where(limits[1] > -limits[0], _DIFFERENCE_STEP, -_DIFFERENCE_STEP)
        stencil = self.space.apply_steps(point.response, offsets * steps)
        nodes = chebyshev.compute_nodes(node_count)
        likelihoods = self._model.compute_likelihoods(stencil, nodes, self._contexts)
        series = np.zeros(
            (
                1 + parameter_count + parameter_count * (parameter_count + 1) // 2,
                len(cell_rows),
                node_count,
            )
        )
        if previous:
            series[1 + parameter_count :, :, : previous.node_count] = previous.series[
                1 + parameter_count :
            ]
        pieces = np.empty((len(cell_rows), node_count // BLOCK_SIZE, BLOCK_SIZE), np.float32)
        derivatives = np.empty((len(series) - 1, len(cell_rows), BLOCK_SIZE), np.float32)
        totals, bases = np.zeros(len(series)), _build_bases(node_count)
        weights = weights / (steps**offsets).prod(axis=1, keepdims=True)
        outputs, cells = (series, pieces, derivatives, totals), point.rows[cell_rows]
        kernels.expand_deviance(likelihoods, self.ratings, weights, bases, cells, outputs)
        loss = totals[0] + INCOHERENCE_PENALTY * point.rows[-1]
        arrays, gradient = (cell_rows, pieces, derivatives), totals[1 : 1 + parameter_count]
        centre = previous.hessian_centre if previous else point.response
        return Surrogate(point, loss, totals[0], arrays, limits, series, gradient, centre)


@cache
def _build_stencil(parameter_count: int, *, with_hessian: bool) -> tuple[FloatArray, FloatArray]:
    """Return forward-difference offsets, (offset, parameter), and weights, (derivative, offset).

    The offsets are also the orders of the derivatives ∂/∂j and ∂²/∂j∂k, for parameters j and k.
    """
    unit_vectors, origin = np.eye(parameter_count), np.zeros(parameter_count)
    pairs = list(zip(*np.tril_indices(parameter_count * with_hessian), strict=True))
    offsets = np.array(
        [origin, *unit_vectors, *(unit_vectors[j] + unit_vectors[k] for j, k in pairs)]
    )
    (centre,), first_order_rows, second_order_rows = np.split(
        np.eye(len(offsets)), [1, 1 + parameter_count]
    )
    hessian_weights = [
        second_order_rows[i] - first_order_rows[j] - first_order_rows[k] + centre
        for i, (j, k) in enumerate(pairs)
    ]
    return offsets, np.array([centre, *(first_order_rows - centre), *hessian_weights])


@cache
def _build_bases(node_count: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return contiguous copies of the matrices that `expand_deviance` takes."""
    to_series = chebyshev.build_expansion_matrix(node_count).copy()
    return to_series, _build_piece_matrix(node_count), _build_piece_matrix(BLOCK_SIZE)


def _build_piece_matrix(term_count: int) -> FloatArray:
    """Return the matrix, (term, term), from Chebyshev coefficients to those of T₈ₘ(x)·xᵏ.

    Here x is the transformed probability, m the block index and k the index within the block.
    """
    x = chebyshev.transform_probability(chebyshev.compute_nodes(term_count))
    series, powers = chebvander(x, term_count - 1), np.vander(x, BLOCK_SIZE, increasing=True)
    pieces = series[:, ::BLOCK_SIZE, np.newaxis] * powers[:, np.newaxis]
    return np.linalg.solve(pieces.reshape(term_count, -1), series).T.astype(np.float64, order="C")
