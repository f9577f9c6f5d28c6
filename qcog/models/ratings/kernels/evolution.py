"""Differential evolution on islands, arranged so that every loop vectorizes.

Column `member·island_count + island` holds one candidate. Partners are the population rotated by a
multiple of the number of islands, so they are read in order and never leave their island.

Candidates are scored on a surrogate, or on a grid of response values that all participants share.
The grid holds G² in 16-bit fixed point, because reading it dominates the time.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from qcog.arrays import Float32Array, FloatArray, IndexArray
from qcog.jit import compile_kernel, compile_short_kernel
from qcog.models.ratings.kernels import surrogate
from qcog.models.ratings.kernels.probabilities import compute_rows, decode_coordinates
from qcog.models.ratings.kernels.surrogate import INCOHERENCE_PENALTY, SCRATCH_ROWS

type LossGrid = NDArray[np.uint16]

GRID_SCALE = 256  # fixed-point units in one unit of G²
MAX_RATING_LOSS = 73  # the G² of one rating, which ε bounds


@compile_kernel
def accumulate_grid(shared_grid: LossGrid, ratings: IndexArray, shift: int, out: LossGrid) -> None:
    """Add each rating's losses, divided by 2^`shift`, to `out`, (basin, cell, node, start).

    `shared_grid` is (compound, outcome, node, basin, start), and a row of `ratings` is (cell,
    flipped, compound, outcome).
    """
    node_count, bit_count = out.shape[2], np.uint16(shift & 15)
    for row in range(len(ratings)):
        cell, is_flipped, compound, outcome = ratings[row]
        for node in range(node_count):
            losses = shared_grid[compound, outcome, node_count - 1 - node if is_flipped else node]
            for basin in range(len(out)):
                for start_index in range(out.shape[3]):
                    out[basin, cell, node, start_index] += losses[basin, start_index] >> bit_count


@compile_kernel
def _score_on_grid(
    grid: LossGrid,
    resolution: float,
    cell_rows: IndexArray,
    rows: FloatArray,
    best_starts: Float32Array,
    losses: FloatArray,
) -> None:
    """Fill `losses` and `best_starts`, (candidate,), with the minimum over each island's basin.

    `grid` is (basin, cell, node, start) in units of `resolution`, and `rows` is (row, candidate).
    """
    basin_count, cell_count, node_count, start_count = grid.shape
    total_losses = np.empty(start_count, np.uint16)
    indices = np.empty((cell_count, len(losses)), np.uint32)
    for cell in range(cell_count):
        probabilities = rows[cell_rows[cell]]
        for i in range(len(losses)):
            node = np.int32(min(max(probabilities[i], 0.0), 1.0) * (node_count - 1) + 0.5)
            indices[cell, i] = cell * node_count + node
    for basin in range(basin_count):
        table = grid[basin].reshape(cell_count * node_count, start_count)
        for i in range(basin, len(losses), basin_count):
            total_losses[:] = 0
            for cell in range(0, cell_count - 2, 3):  # three at a time, to store less often
                first_row, second_row, third_row = (
                    indices[cell, i],
                    indices[cell + 1, i],
                    indices[cell + 2, i],
                )
                for start_index in range(start_count):
                    total_losses[start_index] += (
                        table[first_row, start_index]
                        + table[second_row, start_index]
                        + table[third_row, start_index]
                    )
            for cell in range(cell_count - cell_count % 3, cell_count):
                first_row = indices[cell, i]
                for start_index in range(start_count):
                    total_losses[start_index] += table[first_row, start_index]
            packed_minimum = np.int32(2**31 - 1)
            for start_index in range(start_count):
                packed_minimum = min(
                    packed_minimum,
                    np.int32(np.int32(total_losses[start_index]) * 1024 + start_index),
                )
            best_starts[i] = packed_minimum % 1024
            losses[i] = (
                packed_minimum // 1024 * resolution + INCOHERENCE_PENALTY * rows[len(rows) - 1, i]
            )


@compile_kernel
def _propose_trials(
    parents: FloatArray, island_count: int, noise: FloatArray, rng_state: int, trials: FloatArray
) -> int:
    """Set random coordinates of `trials`, (axis, candidate), to x + K·(leader - x) + F·(a - b).

    x is the parent, a and b are random members, and K and F are random scale factors. The leader
    is the best of the members x0, x1 and x2, whose losses are c0, c1 and c2. `parents`, (axis + 1,
    2·candidate), holds the coordinates and then the losses, with each row repeated so that a
    rotation is a slice. `noise` is a vector of uniform numbers. Return the next `rng_state`.
    """
    candidate_count = trials.shape[1]
    island_size, shifts = candidate_count // island_count, np.empty(8 + len(trials), np.intp)
    for index in range(len(shifts)):
        rng_state = rng_state * 48271 % 2147483647
        if index < 5:
            shifts[index] = island_count * (rng_state % island_size)
        else:
            shifts[index] = rng_state % (len(noise) - candidate_count)
    separation = island_count * (1 + shifts[4] // island_count % (island_size - 1))
    shifts[4] = (shifts[3] + separation) % candidate_count
    losses = parents[len(trials)]
    c0, c1, c2 = losses[shifts[0] :], losses[shifts[1] :], losses[shifts[2] :]
    k_noise, f_noise, crossover_noise = noise[shifts[5] :], noise[shifts[6] :], noise[shifts[7] :]
    # With several islands, a move covers only part of the distance to a bound. Otherwise an island
    # could converge to a vertex of the cube, where all difference vectors are zero.
    margin = 0.3 if island_count > 1 else 0.0
    for axis in range(len(trials)):
        x, out, axis_noise = parents[axis], trials[axis], noise[shifts[8 + axis] :]
        x0, x1, x2 = x[shifts[0] :], x[shifts[1] :], x[shifts[2] :]
        a, b = x[shifts[3] :], x[shifts[4] :]
        for i in range(candidate_count):
            first, second, third, parent = x0[i], x1[i], x2[i], x[i]
            leader = first if c0[i] < c1[i] else second
            leader = third if c2[i] < min(c0[i], c1[i]) else leader
            mutant = parent + (0.3 + 0.7 * k_noise[i]) * (leader - parent)
            mutant += (0.3 + 0.6 * f_noise[i]) * (a[i] - b[i])
            mutant = min(max(mutant, margin * parent), 1 - margin * (1 - parent))
            out[i] = mutant if axis_noise[i] < 0.4 + 0.8 * crossover_noise[i] else parent
    return rng_state


@compile_kernel
def _select_survivors(trials: FloatArray, losses: FloatArray, parents: FloatArray) -> None:
    """Replace each column of `parents` by its trial, unless the trial's loss is higher.

    `trials` is (axis, candidate), `losses` is (candidate,), and `parents` is (axis + 1,
    2·candidate), with the losses in the last row.
    """
    candidate_count, parent_losses = len(losses), parents[len(trials)]
    for axis in range(len(parents)):  # the losses come last, because every row compares with them
        trial_row = trials[axis] if axis < len(trials) else losses
        parent_row, copy_row = parents[axis], parents[axis, candidate_count:]
        for i in range(candidate_count):
            trial, parent = trial_row[i], parent_row[i]
            copy_row[i] = trial if losses[i] <= parent_losses[i] else parent
        for i in range(candidate_count):
            parent_row[i] = copy_row[i]


@compile_kernel
def evolve_population(
    fill_rows: Callable[[FloatArray, FloatArray], None] | None,
    built_in: tuple[int, IndexArray, FloatArray],
    arrays: surrogate.SurrogateArrays,
    grid: tuple[LossGrid, float],
    schedule: tuple[int, int, int],
    noise: FloatArray,
    members: FloatArray,
    outputs: tuple[FloatArray, Float32Array, FloatArray],
) -> None:
    """Improve `members`, (parameter, candidate), in place.

    Args:
        fill_rows: Writes the rows of given coordinates. It needs the uncompiled form of this loop.
        built_in: The family, pairs and bounds of the beliefs, if `fill_rows` is None.
        arrays: The surrogate that scores the candidates, if `grid` is empty.
        grid: A participant's loss grid and its resolution.
        schedule: The numbers of islands and of generations, and the generator's state.
        noise: A vector of uniform numbers.
        members: Coordinates in the unit cube.
        outputs: Receives the final losses, response steps and rows, with a column for each member.
    """
    (island_count, generation_count, rng_state), (losses, steps, rows) = schedule, outputs
    parameter_count, candidate_count = members.shape
    values = np.empty((parameter_count, candidate_count))
    workspace = np.empty((SCRATCH_ROWS + len(arrays[2]), candidate_count), np.float32)
    parents = np.full((parameter_count + 1, 2 * candidate_count), 1e300)
    for generation in range(generation_count + 2):
        if fill_rows is None:
            decode_coordinates(built_in[0], built_in[1], built_in[2], members, values)
            compute_rows(built_in[0], built_in[1], values, rows)
        else:
            fill_rows(members, rows)
        if len(grid[0]):
            _score_on_grid(grid[0], grid[1], arrays[0], rows, steps[0], losses)
        else:
            surrogate.score_on_surrogate(arrays, rows, workspace, steps, losses)
        _select_survivors(members, losses, parents)
        if generation < generation_count:
            rng_state = _propose_trials(parents, island_count, noise, rng_state, members)
        else:
            for axis in range(parameter_count):
                for i in range(candidate_count):
                    members[axis, i] = parents[axis, i]


@compile_short_kernel
def rank_islands(
    losses: FloatArray, rows: FloatArray, cell_rows: IndexArray, tolerance: float, out: IndexArray
) -> None:
    """Fill `out`, (island,), with the column of each island's best member, in order of `losses`.

    A member is ranked after all others if it duplicates a better one: if the root mean square
    difference between their `rows`, (row, candidate), is below `tolerance`.
    """
    island_count = len(out)
    best_columns, minima = np.empty(island_count, np.intp), np.empty(island_count)
    for i in range(len(losses)):
        if i < island_count or losses[i] < minima[i % island_count]:
            best_columns[i % island_count], minima[i % island_count] = i, losses[i]
    is_duplicate = np.zeros(island_count, np.intp)
    for island in range(island_count):
        for other_island in range(island * (tolerance > 0)):
            squared_distance = 0.0
            for row in cell_rows:
                squared_distance += (
                    rows[row, best_columns[island]] - rows[row, best_columns[other_island]]
                ) ** 2
            if squared_distance < tolerance * tolerance * len(cell_rows):
                is_duplicate[island if minima[other_island] <= minima[island] else other_island] = 1
        out[island] = best_columns[island]  # so that every entry is a column, whatever the losses
    for island in range(island_count):
        rank, loss, duplicate_flag = 0, minima[island], is_duplicate[island]
        for other_island in range(island_count):
            is_better = minima[other_island] < loss or (
                minima[other_island] == loss and other_island < island
            )
            rank += is_duplicate[other_island] < duplicate_flag or (
                is_duplicate[other_island] == duplicate_flag and is_better
            )
        out[rank] = best_columns[island]


@compile_short_kernel
def apply_offsets(
    centre: FloatArray, marginal_count: int, valley: FloatArray, members: FloatArray
) -> None:
    """Convert `members`, (axis, candidate), from offsets around `centre` to unit-cube coordinates.

    Less extreme marginals with a larger drift give nearly the same loss. Random offsets rarely
    sample that direction, so every fourth member lies along it: its marginals move towards 1/2 by
    `valley[0]` times their distance from the bound, plus `valley[1]`.
    """
    for axis in range(len(centre)):
        value = centre[axis]
        distance, inward_sign = min(value, 1 - value), (value < 0.5) - 1.0 * (value > 0.5)
        for i in range(members.shape[1]):
            if axis < marginal_count and i % 4 == 1:
                members[axis, i] = inward_sign * (distance * valley[0, i // 4] + valley[1, i // 4])
            members[axis, i] = min(max(members[axis, i] + value, 0.0), 1.0)
