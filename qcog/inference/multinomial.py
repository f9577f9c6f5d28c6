"""Counts from independent multinomials, and their likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from qcog.arrays import BoolArray, FloatArray, IndexArray
from qcog.errors import InputError
from qcog.inference.resampling import draw_bootstrap_weights

#: Added to every probability, so that an impossible answer has a finite loss.
PROBABILITY_FLOOR = 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class CountData:
    """Counts by group and cell. In each group, a run of consecutive cells is one multinomial.

    The independent unit is the participant where there are `trials`, and otherwise one observation.

    Attributes:
        counts: The counts, of shape (group, cell).
        multinomial_of_cell: The ascending index of each cell's multinomial, of shape (cell,).
        trials: Rows of (participant, group, cell, count), if participants gave several trials.
    """

    counts: FloatArray
    multinomial_of_cell: IndexArray
    trials: IndexArray | None = None

    @cached_property
    def first_cells(self) -> IndexArray:
        """The index of each multinomial's first cell."""
        return np.flatnonzero(np.diff(self.multinomial_of_cell, prepend=-1))

    @cached_property
    def sample_sizes(self) -> FloatArray:
        """The size of each cell's multinomial, of shape (group, cell)."""
        return self.sum_multinomials(self.counts)

    @cached_property
    def unit_rows(self) -> IndexArray:
        """Rows of (unit, group, cell, count)."""
        if self.trials is not None:
            return self.trials
        indices = np.indices(self.counts.shape).reshape(2, -1)
        groups, cells = np.repeat(indices, self.counts.astype(np.intp).ravel(), axis=1)
        return np.column_stack([np.arange(len(cells)), groups, cells, np.ones_like(cells)])

    @property
    def unit_count(self) -> int:
        """The number of independent units."""
        return round(self.counts.sum()) if self.trials is None else int(self.trials[:, 0].max()) + 1

    def validate_independence(self, method: str) -> None:
        """Raise an `InputError` about `method` if participants gave several trials each."""
        if self.trials is not None:
            raise InputError(
                f"{method} needs independent answers, found {self.unit_count:,} participants with "
                "repeated trials. Resample them with draw_resample, or treat every trial as "
                "independent with dataclasses.replace(data, trials=None)."
            )

    def sum_multinomials(self, counts: FloatArray) -> FloatArray:
        """Replace each entry of `counts`, (..., cell), by the sum over its multinomial."""
        return np.add.reduceat(counts, self.first_cells, axis=-1)[..., self.multinomial_of_cell]

    def sum_units(self, weights: FloatArray) -> FloatArray:
        """Return the counts, (group, cell), in which the units have `weights`, (unit,)."""
        units, groups, cells, counts = self.unit_rows.T
        flat_cells = np.ravel_multi_index((groups, cells), self.counts.shape)
        totals = np.bincount(flat_cells, weights[units] * counts, self.counts.size)
        return totals.reshape(self.counts.shape).astype(float)

    def select_units(self, mask: BoolArray, /) -> Self:
        """Return the units where `mask`, of shape (unit,), is true."""
        trials = None if self.trials is None else self.trials[mask[self.trials[:, 0]]]
        if trials is not None:
            trials[:, 0] = np.cumsum(mask)[trials[:, 0]] - 1
        return replace(self, counts=self.sum_units(mask.astype(float)), trials=trials)

    def draw_counts(
        self, weights: FloatArray, rng: np.random.Generator, table_count: int
    ) -> FloatArray:
        """Draw `table_count` tables, (table, group, cell), with these sample sizes.

        Within a multinomial, probabilities are proportional to `weights`, (group, cell).
        """
        proportions = weights / np.maximum(self.sum_multinomials(weights), PROBABILITY_FLOOR)
        multinomial_sizes = self.sample_sizes[:, self.first_cells].round().astype(int).T
        proportion_blocks = np.split(proportions, self.first_cells[1:], axis=-1)
        shape = table_count, len(self.counts)
        tables = [
            rng.multinomial(sample_size, block, shape)
            for sample_size, block in zip(multinomial_sizes, proportion_blocks, strict=True)
        ]
        return np.concatenate(tables, axis=-1, dtype=float)

    def draw_resample(self, rng: np.random.Generator, /) -> Self:
        """Resample the participants, or without `trials` the observations of each multinomial."""
        if self.trials is None:
            return replace(self, counts=self.draw_counts(self.counts, rng, 1)[0])
        weights = draw_bootstrap_weights(self.unit_count, 1, rng)[0]
        # Each copy of a participant is a separate unit.
        drawn_participants = np.repeat(np.arange(self.unit_count), weights.astype(np.intp))
        blocks = [
            self.trials[self.trials[:, 0] == participant] for participant in drawn_participants
        ]
        trials = np.concatenate(blocks)
        trials[:, 0] = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
        return replace(self, counts=self.sum_units(weights), trials=trials)

    def compute_deviance(
        self, probabilities: FloatArray, counts: FloatArray | None = None
    ) -> FloatArray:
        """Return G² = 2 Σ n log(n / Np) of each group, (..., group).

        `probabilities` and `counts`, by default the observed ones, are (..., group, cell).
        n is a cell's count, p its probability and N the size of its multinomial.
        """
        counts = self.counts if counts is None else counts
        expected_counts = self.sum_multinomials(counts) * (probabilities + PROBABILITY_FLOOR)
        ratio = np.divide(
            counts, expected_counts, out=np.ones_like(expected_counts), where=counts > 0
        )
        # The linear terms sum to 0, and they prevent a negative G² from rounding error.
        return np.asarray(2 * np.sum(counts * np.log(ratio) + expected_counts - counts, axis=-1))


class MultinomialLikelihood:
    """The `Likelihood` of `CountData`. Probabilities without a group axis apply to every group."""

    def compute_total_loss(self, probabilities: FloatArray, data: CountData, /) -> FloatArray:
        """Return G², of shape (batch,), for probabilities of shape (batch, [group,] cell)."""
        group_probabilities = probabilities.reshape(len(probabilities), -1, probabilities.shape[-1])
        return np.asarray(data.compute_deviance(group_probabilities).sum(axis=-1))

    def compute_losses(
        self, probabilities: FloatArray, data: CountData, training_size: float, /
    ) -> FloatArray:
        """Return -2 log L of each unit, (unit,), for probabilities p of shape ([group,] cell).

        A multinomial of m cells is scored at p + (1/m - p)/(n + 1), which adds one uniform unit to
        the n = `training_size` fitted ones. Otherwise a cell that was empty in training would have
        an arbitrary loss, which would dominate a comparison of models.
        """
        units, groups, cells, counts = data.unit_rows.T
        uniform_probabilities = 1 / data.sum_multinomials(np.ones(data.counts.shape))
        smoothed_probabilities = probabilities + (uniform_probabilities - probabilities) / (
            training_size + 1
        )
        losses = -2 * counts * np.log(smoothed_probabilities[groups, cells] + PROBABILITY_FLOOR)
        return np.bincount(units, losses).astype(float)

    def simulate_data[Data: CountData](
        self, probabilities: FloatArray, design: Data, rng: np.random.Generator, /
    ) -> Data:
        """Draw independent observations from probabilities of shape ([group,] cell)."""
        design.validate_independence("A simulation")
        group_probabilities = np.broadcast_to(probabilities, design.counts.shape)
        return replace(design, counts=design.draw_counts(group_probabilities, rng, 1)[0])
