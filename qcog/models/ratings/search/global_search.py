"""The stages of the search: find the response's basin, explore the beliefs, and refine the best.

Every stage works on tables and surrogates, and the last is checked against the exact likelihood.
The constants trade time against missed optima; `python -m benchmarks fits` measures both.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle, product
from math import inf
from random import Random
from typing import Any

import numpy as np

from qcog.arrays import Float32Array, FloatArray, IndexArray
from qcog.jit import get_python_function
from qcog.models.ratings.beliefs import Beliefs
from qcog.models.ratings.kernels import evolution as kernels
from qcog.models.ratings.search.lattice import Lattice, list_triples
from qcog.models.ratings.search.objective import Objective, Point, Surrogate

MAX_ITERATIONS = 200  # of the final trust-region refinement

_ISLAND_SIZE = 16
_TRUST_RADIUS = 0.7  # the initial one, and the distance at which two basins are distinct
_MAX_NODE_COUNT = 128
_MIN_POPULATION = 64  # fills the vector units
_EMPTY_GRID = np.empty((0, 0, 0, 0), np.uint16), 0.0
_EMPTY_SURROGATE = tuple(np.empty((0,) * ndim, np.float32) for ndim in (3, 3, 2))
_STREAM_COUNT = 16  # random arrays of each shape, before they repeat
_RADII = np.r_[0, np.geomspace(0.01, 1, _MIN_POPULATION - 1)]
_RADII[1::4] = 0  # these members lie along the valley
_INWARD = np.r_[np.geomspace(0.02, 0.9, 8), np.zeros(8)]
_OUTWARD = np.r_[1 - _INWARD[:8], 0.5, 0.8, 1.2, 1.6, 2.5, 4, 8, 16]
_VALLEY = np.array([_OUTWARD - 1, _INWARD / 2])


@dataclass(frozen=True)
class _Budget:
    """The extent of a search. A round's length is in generations, and margins are in G²."""

    grid_island_size: int
    grid_rounds: tuple[int, ...]
    rounds: tuple[int, ...]
    grid_margin: float
    max_basins: int
    basin_margin: float


_DEFAULT_BUDGET = _Budget(
    16, (10, 24), (8, 12, 16, 25), grid_margin=10, max_basins=4, basin_margin=1
)
_LARGE_BUDGET = _Budget(
    32, (20, 30), (12, 16, 20, 25), grid_margin=35, max_basins=7, basin_margin=6
)


class GlobalSearch:
    """Minimises one participant's G². `bounds` are those of the beliefs, (2, parameter).

    After `find_minimum`, `converged` is whether the last refinement stopped at its tolerance, and
    `start_losses` holds the interpolated G² of each basin that was refined.
    """

    def __init__(
        self, objective: Objective, beliefs: Beliefs, bounds: FloatArray, seed: int
    ) -> None:
        self._objective, self._space, self._design = objective, objective.space, objective.design
        self._beliefs, self._bounds = beliefs, bounds
        self.evolution = DifferentialEvolution(objective, beliefs, bounds, seed)
        self.converged, self.start_losses = False, np.empty(0)
        # The Markov process can start at the ends of the scale, and concentrates sharply there. So
        # ratings that lie at the ends, or that avoid the middle, give many separate optima.
        scale = self._space.observation_model.scale
        deviations = np.abs(scale.to_proportions(objective.data.rating) - 0.5)
        is_extreme = np.mean(deviations > 0.475) > 0.03 or np.mean(deviations < 0.105) < 0.02
        self._budget = _LARGE_BUDGET if is_extreme else _DEFAULT_BUDGET

    def find_minimum(self) -> Point:
        """Run all stages, and return the point with the lowest G²."""
        basins = self._find_basins()
        self.start_losses = np.array([basin.loss for basin in basins])
        incumbent = self._search_integers(self._explore_basins(basins))
        return self._refine_optimum(
            incumbent, 0.1, MAX_ITERATIONS, tolerance=1e-3, accuracy=0.03
        ).point

    def _find_basins(self) -> list[Surrogate]:
        """Search beliefs and response together on the shared grid, and refine the best basins."""
        budget, basins, visited_responses = self._budget, list[Surrogate](), list[FloatArray]()
        schedule = budget.grid_island_size, budget.grid_rounds
        population, responses = self.evolution.evolve_on_grid(*schedule)
        min_loss, max_decrease = inf, 0.0
        for column in population.rank_islands().tolist():
            loss, response = population.losses[column], responses[column]
            # The grid is coarse, so refinement may lower this loss as much as any so far.
            is_dominated = loss - max_decrease - budget.grid_margin > min_loss
            if is_dominated or len(basins) == budget.max_basins:
                break
            if self._find_min_distance(response, visited_responses) > _TRUST_RADIUS:
                initial_surrogate = self._objective.build_surrogate(
                    population.get_point(column, response)
                )
                refined_surrogate = self._refine_optimum(
                    initial_surrogate, 0.7, 6, tolerance=0.5, accuracy=0.5, cutoff=min_loss + 6
                )
                basins.append(refined_surrogate)
                visited_responses += [response, refined_surrogate.point.response]
                min_loss, max_decrease = (
                    min(min_loss, refined_surrogate.loss),
                    max(max_decrease, loss - refined_surrogate.loss),
                )
        return sorted(basins, key=lambda basin: basin.loss)

    def _explore_basins(self, basins: list[Surrogate]) -> Surrogate:
        """Search the beliefs in each basin within `basin_margin` of the lowest loss."""
        incumbent, visited_responses = basins[0], list[FloatArray]()
        for candidate in basins:
            while (
                candidate.loss <= incumbent.loss + self._budget.basin_margin
                and len(visited_responses) < 5
            ):
                if self._find_min_distance(candidate.point.response, visited_responses) < 0.5:
                    break
                visited_responses.append(candidate.point.response)
                candidate = self._explore_beliefs(
                    candidate
                )  # repeated if that moved the response far
                incumbent = _select_better(incumbent, candidate)
        return incumbent

    def _find_min_distance(self, response: FloatArray, others: list[FloatArray]) -> float:
        """Return the distance from `response` to the nearest of `others`, each (parameter,)."""
        return min((self._space.compute_distance(response, other) for other in others), default=inf)

    def _explore_beliefs(self, incumbent: Surrogate) -> Surrogate:
        """Search all beliefs, with the response near the values of `incumbent`."""
        beliefs, bounds, evolution = self._beliefs, self._bounds, self.evolution
        is_covered, budget = not bounds.size, self._budget
        if beliefs.has_separable_pairs and beliefs.family is not None and len(self._design.pairs):
            lattice = Lattice(beliefs.family, self._design, bounds, incumbent)
            island_count, rounds = (32, budget.rounds) if beliefs.is_nonsmooth else (8, (15, 25))
            for triple in list_triples(len(self._design.literals)):
                starts = lattice.find_starts(incumbent.point.coordinates, triple, island_count - 1)
                centres = np.column_stack([incumbent.point.coordinates, starts])
                members = evolution.draw_islands(centres, _ISLAND_SIZE, 0.06)
                incumbent = self._run_successive_halving(incumbent, members, rounds)
            is_covered = bool((bounds[0] < bounds[1]).all())  # the lattice ignores fixed beliefs
        if not is_covered:
            members = evolution.draw_global_candidates(32 * _ISLAND_SIZE)
            members[:, 0] = incumbent.point.coordinates
            incumbent = self._run_successive_halving(incumbent, members, (25, 25, 30))
        return incumbent

    def _run_successive_halving(
        self, centre: Surrogate, members: FloatArray, round_lengths: tuple[int, ...]
    ) -> Surrogate:
        """Evolve `members`, (parameter, candidate), and drop the worse islands after each round.

        Refine up to 3 distinct optima, and return the best of them and `centre`.
        """
        for generation_count in round_lengths:
            island_count = members.shape[1] // _ISLAND_SIZE
            population = self.evolution.evolve_on_surrogate(
                members, island_count, generation_count, centre, _TRUST_RADIUS / 2
            )
            ranking = population.rank_islands(duplicate_tolerance=0.02)
            members = population.select_islands(ranking[: island_count // 2])
        incumbent, ranking, refined_cells = centre, population.rank_islands(), list[FloatArray]()
        for column in ranking.tolist():
            if (
                population.losses[column] > population.losses[ranking[0]] + 1
                or len(refined_cells) == 3
            ):
                break
            cells = population.rows[self._design.cell_rows, column]
            if all(np.abs(cells - other_cells).max() > 0.05 for other_cells in refined_cells):
                refined_cells.append(cells)
                initial_surrogate = self._take_step(centre, population, column)
                refined_surrogate = self._refine_optimum(
                    initial_surrogate, 0.2, 6, tolerance=0.02, cutoff=incumbent.loss + 0.1
                )
                incumbent = _select_better(incumbent, refined_surrogate)
        return incumbent

    def _search_integers(self, incumbent: Surrogate) -> Surrogate:
        """Run a pattern search over the integer parameters, with strides that shrink to 1."""
        indices = self._space.integer_indices
        if not len(indices):
            return incumbent
        signs = product((1, -1, 0), repeat=len(indices))
        moves = np.array([move for move in signs if any(move) and min(move) * max(move) >= 0])
        visited_integers, relative_stride = {tuple(incumbent.point.response[indices])}, 0.3
        while True:
            current_point = incumbent.point
            strides = np.maximum(np.rint(relative_stride * current_point.response[indices]), 1)
            candidates = np.tile(current_point.response, (len(moves), 1))
            candidates[:, indices] += moves * strides
            for response in self._space.select_feasible(candidates):
                if (
                    tuple(response[indices]) not in visited_integers
                    and incumbent.point is current_point
                ):
                    visited_integers.add(tuple(response[indices]))
                    point = Point(current_point.coordinates, current_point.rows, response)
                    initial_surrogate = self._objective.build_surrogate(
                        point, incumbent.node_count, incumbent
                    )
                    refined_surrogate = self._refine_optimum(
                        initial_surrogate,
                        0.3,
                        4,
                        tolerance=0.01,
                        accuracy=0.3,
                        cutoff=incumbent.loss,
                    )
                    incumbent = _select_better(incumbent, refined_surrogate)
            if incumbent.point is current_point:
                if strides.max() == 1:
                    return incumbent
                relative_stride /= 2.5

    def _refine_optimum(
        self,
        incumbent: Surrogate,
        belief_radius: float,
        max_iterations: int,
        tolerance: float,
        accuracy: float = inf,
        cutoff: float = inf,
    ) -> Surrogate:
        """Take trust-region steps in the response, and evolve the beliefs locally at each step.

        Stop once the predicted decrease is below `tolerance`, or is too small to reach `cutoff`.
        Then, if the interpolation error exceeds `accuracy`, continue with twice as many nodes.
        """
        radius, generation_count = _TRUST_RADIUS, 15 if belief_radius > 0.5 else 25
        self.converged = False
        for _ in range(max_iterations):
            members = self.evolution.draw_locally(incumbent.point.coordinates, belief_radius)
            population = self.evolution.evolve_on_surrogate(
                members, 1, generation_count, incumbent, radius
            )
            column = int(population.losses.argmin())
            predicted_decrease = incumbent.loss - incumbent.offset - population.losses[column]
            self.converged = bool(predicted_decrease < tolerance)
            if self.converged or incumbent.loss - 3 * predicted_decrease > cutoff:
                break
            trial = self._take_step(incumbent, population, column)
            ratio = (incumbent.loss - trial.loss) / predicted_decrease
            next_radius = min(2 * radius, 1.5) if ratio > 0.75 else radius
            radius = radius / 3 if ratio < 0.25 else next_radius
            incumbent = _select_better(incumbent, trial)
        if (
            accuracy == inf
            or incumbent.node_count >= _MAX_NODE_COUNT
            or incumbent.loss >= cutoff + 1
        ):
            return incumbent
        if abs(self._objective.compute_exact_loss(incumbent.point) - incumbent.loss) > accuracy:
            finer_surrogate = self._objective.build_surrogate(
                incumbent.point, 2 * incumbent.node_count, incumbent
            )
            stopping_rule = max_iterations, tolerance, accuracy, cutoff
            return self._refine_optimum(finer_surrogate, belief_radius, *stopping_rule)
        return incumbent

    def _take_step(
        self, centre: Surrogate, population: CandidatePopulation, column: int
    ) -> Surrogate:
        """Build the surrogate at one member, after its step from the response of `centre`."""
        steps = population.steps[np.newaxis, :, column].astype(float)
        response = self._space.apply_steps(centre.point.response, steps)[0]
        point = population.get_point(column, response)
        return self._objective.build_surrogate(point, centre.node_count, centre)


def _select_better(first: Surrogate, second: Surrogate) -> Surrogate:
    return second if second.loss < first.loss else first


@dataclass(frozen=True, eq=False)
class CandidatePopulation:
    """Evolved coordinates with their losses, response steps and rows. Each member is a column."""

    members: FloatArray
    losses: FloatArray
    steps: Float32Array
    rows: FloatArray
    island_count: int
    cell_rows: IndexArray

    def rank_islands(self, *, duplicate_tolerance: float = 0.0) -> IndexArray:
        """Return the column of each island's best member, (island,), with duplicates last."""
        columns = np.empty(self.island_count, np.intp)
        kernels.rank_islands(self.losses, self.rows, self.cell_rows, duplicate_tolerance, columns)
        return columns

    def select_islands(self, columns: IndexArray) -> FloatArray:
        """Return all members, (parameter, member), of the islands that contain `columns`."""
        offsets = np.arange(0, len(self.losses), self.island_count)[:, np.newaxis]
        return self.members.take((offsets + columns % self.island_count).ravel(), axis=1)

    def get_point(self, column: int, response: FloatArray) -> Point:
        """Return one member, with the `response` values, (parameter,)."""
        return Point(self.members[:, column].copy(), self.rows[:, column].copy(), response)


class DifferentialEvolution:
    """Draws and evolves one participant's candidates, as arrays of (parameter, candidate).

    The random numbers depend on the seed alone. `evaluation_count` counts the candidates scored.
    """

    def __init__(
        self, objective: Objective, beliefs: Beliefs, bounds: FloatArray, seed: int
    ) -> None:
        self._objective, self._design, self._beliefs = objective, objective.design, beliefs
        self._bounds, self._parameter_count = bounds, bounds.shape[1]
        self._marginal_count = 0 if beliefs.family is None else len(self._design.literals)
        self._seed, self._rng, self._streams = seed, Random(seed), cycle(range(_STREAM_COUNT))
        self.evaluation_count = 0

    def draw_global_candidates(self, candidate_count: int) -> FloatArray:
        """Draw candidates from the whole unit cube, a few of them on its boundary."""
        return np.clip(0.5 + 0.6 * self._draw_uniform(candidate_count), 0, 1)

    def draw_locally(self, centre: FloatArray, radius: float) -> FloatArray:
        """Return `centre`, (parameter,), and candidates at every distance up to `radius`."""
        members: FloatArray = self._draw_uniform(_MIN_POPULATION) * (radius * _RADII)
        kernels.apply_offsets(centre, self._marginal_count, _VALLEY, members)
        return members

    def draw_islands(self, centres: FloatArray, island_size: int, radius: float) -> FloatArray:
        """Draw `island_size` members within `radius` of each of `centres`, (parameter, island).

        Half of each island preserves ties between marginals. Return (parameter, candidate).
        """
        offsets = radius * self._draw_uniform(island_size, centres.shape[1])
        offsets[:, 0] = 0
        marginals = centres[: self._marginal_count]
        tied_offsets = offsets[: self._marginal_count, : island_size // 2]
        depths, inward_signs = (
            np.minimum(marginals, 1 - marginals).round(2),
            np.sign(0.5 - marginals),
        )
        first_tied = (depths[:, np.newaxis] == depths).argmax(axis=0)[:, np.newaxis]
        tied_offsets[:] = np.take_along_axis(tied_offsets, first_tied, axis=0)
        tied_offsets *= inward_signs[:, np.newaxis]
        return np.clip(centres[:, np.newaxis] + offsets, 0, 1).reshape(self._parameter_count, -1)

    def evolve_on_surrogate(
        self,
        members: FloatArray,
        island_count: int,
        generation_count: int,
        centre: Surrogate,
        radius: float,
    ) -> CandidatePopulation:
        """Evolve `members` on the surrogate `centre`, with response steps of at most `radius`."""
        limits = np.minimum(np.maximum(centre.step_limits, -radius), radius).astype(np.float32)
        scoring = (*centre.arrays, limits), _EMPTY_GRID
        return self._run_generations(
            members, island_count, generation_count, scoring, limits.shape[1]
        )

    def evolve_on_grid(
        self, island_size: int, round_lengths: tuple[int, ...]
    ) -> tuple[CandidatePopulation, FloatArray]:
        """Evolve an island for each basin of the shared grid, and drop the worse half each round.

        Return the population, and each member's response values, (member, parameter).
        """
        design, (starts, shared_grid) = self._design, self._objective.space.grid
        ratings = self._objective.ratings.copy()
        cell_contexts = np.zeros(len(design.cell_rows), np.intp)
        cell_contexts[design.cell_indices] = design.is_compound * (len(shared_grid) - 1)
        ratings[:, 2] = cell_contexts[ratings[:, 0]]
        grid = np.zeros((len(starts), len(design.cell_rows), *shared_grid.shape[2::2]), np.uint16)
        # The shift keeps every sum within 16 bits.
        shift = (len(ratings) * kernels.MAX_RATING_LOSS * kernels.GRID_SCALE >> 16).bit_length()
        kernels.accumulate_grid(shared_grid, ratings, shift, grid)
        members = self.draw_global_candidates(
            len(starts) * max(island_size, _MIN_POPULATION // len(starts))
        )
        for round_number, generation_count in enumerate(round_lengths, start=1):
            scoring = (design.cell_rows, *_EMPTY_SURROGATE), (grid, 2.0**shift / kernels.GRID_SCALE)
            population = self._run_generations(members, len(starts), generation_count, scoring, 1)
            if round_number < len(round_lengths):
                columns = population.rank_islands()[: (len(starts) + 1) // 2]
                members, basins = population.select_islands(columns), columns % len(starts)
                starts, grid = starts[basins], grid[basins]
        basins = np.arange(members.shape[1]) % len(starts)
        return population, starts[basins, population.steps[0].astype(np.intp)]

    def _fill_rows(self, coordinates: FloatArray, rows: FloatArray) -> None:
        """Fill `rows`, (row, candidate), from `coordinates`, for beliefs that have no kernel."""
        values = self._beliefs.decode_coordinates(self._design, self._bounds, coordinates)
        rows[:] = self._beliefs.compute_rows(self._design, values)

    def _draw_uniform(self, *shape: int) -> FloatArray:
        """Return the next shared array of numbers in [-1, 1], of shape (parameter, *shape)."""
        return _draw_shared_uniform(self._seed, next(self._streams), self._parameter_count, *shape)

    def _run_generations(
        self,
        members: FloatArray,
        island_count: int,
        generation_count: int,
        scoring: Any,
        step_count: int,
    ) -> CandidatePopulation:
        """Run the evolution kernel on `members`. `scoring` is its surrogate and its grid."""
        design, family, (parameter_count, candidate_count) = (
            self._design,
            self._beliefs.family,
            members.shape,
        )
        steps = np.empty((step_count, candidate_count), np.float32)
        outputs = np.empty(candidate_count), steps, np.empty((design.row_count, candidate_count))
        # A larger model needs more generations, and one with no belief parameters needs none.
        generation_count = generation_count * max(parameter_count, 7) // 7 if parameter_count else 0
        self.evaluation_count += (generation_count + 2) * candidate_count
        schedule = island_count, generation_count, self._rng.randrange(1, 2**31 - 1)
        built_in, noise = (family, design.pairs, self._bounds), _draw_shared_noise(self._seed)
        arguments: Any = built_in, *scoring, schedule, noise, members, outputs
        if family is None:
            get_python_function(kernels.evolve_population)(self._fill_rows, *arguments)
        else:
            kernels.evolve_population(None, *arguments)
        return CandidatePopulation(members, *outputs, island_count, design.cell_rows)


@lru_cache(maxsize=4)
def _draw_shared_noise(seed: int) -> FloatArray:
    """Draw the vector of numbers in [0, 1) that the kernel reads at random offsets."""
    return np.random.default_rng(seed).random(2**13)


@lru_cache(maxsize=256)
def _draw_shared_uniform(seed: int, stream: int, *shape: int) -> FloatArray:
    """Draw numbers in [-1, 1], which all participants share."""
    return np.random.default_rng([seed, stream]).uniform(-1, 1, shape)
