"""The result types of the optimizers."""

from dataclasses import dataclass

import numpy as np

from qcog.arrays import BoolArray, FloatArray


@dataclass(frozen=True, eq=False)
class OptimizationResult:
    """The best point of a search.

    Attributes:
        values: The parameter values, of shape (parameter,).
        loss: The objective at `values`.
        converged: Whether the search stopped at its tolerance, and not at its iteration limit.
        evaluation_count: The number of points at which the objective was evaluated.
        start_losses: The final loss of each start, of shape (start,).
    """

    values: FloatArray
    loss: float
    converged: bool
    evaluation_count: int
    start_losses: FloatArray


@dataclass(frozen=True, eq=False)
class LocalMinima:
    """The final iterate of a local search from each of several starts.

    Attributes:
        values: The parameter values, of shape (start, parameter).
        losses: The objective at `values`, of shape (start,).
        converged: Whether each search stopped at its tolerance, of shape (start,).
        evaluation_count: The number of points at which the objective was evaluated, in total.
    """

    values: FloatArray
    losses: FloatArray
    converged: BoolArray
    evaluation_count: int

    def select_best(self, *, tie_tolerance: float = 1e-6) -> OptimizationResult:
        """Return the lowest minimum. It has converged if any start within `tie_tolerance` has."""
        best_index = int(np.nanargmin(self.losses))
        values, loss = self.values[best_index], float(self.losses[best_index])
        converged = bool(self.converged[self.losses <= loss + tie_tolerance].any())
        return OptimizationResult(values, loss, converged, self.evaluation_count, self.losses)
