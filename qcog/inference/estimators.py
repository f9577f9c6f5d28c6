"""The interface between a model and the inference that all models share.

A `Predictor` maps parameter values to probabilities, a `Likelihood` scores those, and an optimizer
sees only the resulting objective. Cross-validation, the bootstrap and recovery studies need only
an `Estimator`, so a model with a specialised solver implements that protocol directly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self

import numpy as np
lazy from scipy.stats import qmc

from qcog.arrays import BoolArray, FloatArray
from qcog.inference.parameters import Parameter, get_bounds
from qcog.optimize.multistart import minimize_multistart
from qcog.optimize.result import OptimizationResult

type Seed = int | tuple[int, ...]
"""The seed of `numpy.random.default_rng`. A fold or a replicate appends its index to the run's."""

_GRADIENT_STEP = 1e-6  # as a proportion of a parameter's local scale
_CONTRACTIONS = 0.25 ** np.arange(16)  # of the starts' distances from a centre


class Dataset(Protocol):
    """Observations in independent units, such as participants."""

    def select_units(self, mask: BoolArray, /) -> Self:
        """Return the units where `mask`, of shape (unit,), is true, in their present order."""


class SizedDataset(Dataset, Protocol):
    """A data set that knows its number of units."""

    @property
    def unit_count(self) -> int:
        """The number of independent units."""


class FittedModel[Data](Protocol):
    """A model with estimated parameters."""

    @property
    def converged(self) -> bool:
        """Whether the optimizer or the sampler converged."""

    def compute_losses(self, data: Data, /) -> FloatArray:
        """Return the loss of each unit of `data`, such as -2 log L, of shape (..., unit)."""


class Estimator[Data, Fit](Protocol):
    """A way to fit one model. `Fit` is its `FittedModel`."""

    def fit_data(self, data: Data, /, *, seed: Seed) -> Fit:
        """Estimate the parameters from `data`."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model that gives the probability of each cell of a design.

    Attributes:
        parameters: The continuous parameters, in the order of their values.
        predict_probabilities: Maps values, (batch, parameter), to probabilities (batch, ..., cell).
    """

    parameters: Sequence[Parameter]
    predict_probabilities: Callable[[FloatArray], FloatArray]

    def compute_local_scales(self, values: FloatArray) -> FloatArray:
        """Return the units of finite differences at `values`. Both are (..., parameter).

        They scale with the magnitude of each value, because a range may be far wider than the
        region in which the probabilities vary. A fixed parameter has 0.
        """
        scales = [
            min(parameter.scale, parameter.high - parameter.low) for parameter in self.parameters
        ]
        return np.asarray(np.minimum(scales, np.hypot(values, 1)))


class Likelihood[Data](Protocol):
    """The distribution of the data, given a predictor's probabilities."""

    def compute_total_loss(self, probabilities: FloatArray, data: Data, /) -> FloatArray:
        """Return -2 log L up to a constant, (batch,), for probabilities (batch, ..., cell)."""

    def compute_losses(
        self, probabilities: FloatArray, data: Data, training_size: float, /
    ) -> FloatArray:
        """Return -2 log L, (unit,), of probabilities (..., cell) fit to `training_size` units."""

    def simulate_data(
        self, probabilities: FloatArray, design: Data, rng: np.random.Generator, /
    ) -> Data:
        """Draw data with the sample sizes of `design`, from probabilities (..., cell)."""


@dataclass(frozen=True, eq=False)
class MaximumLikelihood[Data: SizedDataset]:
    """The estimator of any predictor: L-BFGS-B from a Latin hypercube of `start_count` starts.

    One further start is nearer to the centre of the bounds, or to 0.
    """

    predictor: Predictor
    likelihood: Likelihood[Data]
    start_count: int = 8
    max_iterations: int = 1000

    def fit_data(self, data: Data, /, *, seed: Seed) -> MaximumLikelihoodFit[Data]:
        """Minimise the loss of `data` within the bounds of the parameters."""
        bounds = get_bounds(self.predictor.parameters).T
        sampler = qmc.LatinHypercube(len(bounds), rng=np.random.default_rng(seed))
        start_points = bounds[:, 0] + sampler.random(self.start_count) * np.ptp(bounds, axis=1)
        start_points = np.vstack(
            [start_points, self._find_central_start(data, bounds, start_points)]
        )
        objective = partial(self._compute_loss_and_gradient, data, bounds)
        minima = minimize_multistart(
            objective, start_points, bounds, max_iterations=self.max_iterations
        )
        return MaximumLikelihoodFit(self, minima.select_best(), data.unit_count)

    def simulate_data(self, design: Data, values: FloatArray, rng: np.random.Generator) -> Data:
        """Draw data with the sample sizes of `design`, at `values` of shape (parameter,)."""
        probabilities = self.predictor.predict_probabilities(values[np.newaxis])[0]
        return self.likelihood.simulate_data(probabilities, design, rng)

    def _find_central_start(
        self, data: Data, bounds: FloatArray, start_points: FloatArray
    ) -> FloatArray:
        """Contract `start_points`, (start, parameter), and return the best point, (parameter,).

        Within wide bounds most points have probabilities of 0 and 1, and so no gradient.
        """
        centres = np.array([bounds.mean(axis=1), np.clip(0, *bounds.T)])[:, None, None]
        points = centres + _CONTRACTIONS[:, None, None] * (start_points - centres)
        points = np.clip(points.reshape(-1, len(bounds)), *bounds.T)
        probabilities = self.predictor.predict_probabilities(points)
        return np.asarray(points[self.likelihood.compute_total_loss(probabilities, data).argmin()])

    def _compute_loss_and_gradient(
        self, data: Data, bounds: FloatArray, values: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the loss at `values` and its finite-difference gradient, both arrays (parameter,).

        The steps are clipped to `bounds`, of shape (parameter, 2).
        """
        steps = np.diag(_GRADIENT_STEP * self.predictor.compute_local_scales(values))
        forward_points, backward_points = np.clip([values + steps, values - steps], *bounds.T)
        probabilities = self.predictor.predict_probabilities(
            np.vstack([values, forward_points, backward_points])
        )
        losses = self.likelihood.compute_total_loss(probabilities, data)
        forward_losses, backward_losses = losses[1:].reshape(2, -1)
        widths = np.diag(forward_points - backward_points)  # 0 for a fixed parameter
        return float(losses[0]), (forward_losses - backward_losses) / np.where(widths, widths, 1)


@dataclass(frozen=True, eq=False)
class MaximumLikelihoodFit[Data: SizedDataset]:
    """The fitted model of `MaximumLikelihood`."""

    estimator: MaximumLikelihood[Data]
    optimum: OptimizationResult
    unit_count: int  # of the fitted data

    @property
    def values(self) -> FloatArray:
        """The estimates, of shape (parameter,)."""
        return self.optimum.values

    @property
    def converged(self) -> bool:
        """Whether the optimizer converged."""
        return self.optimum.converged

    def compute_losses(self, data: Data, /) -> FloatArray:
        """Return -2 log L of each unit of `data`, of shape (unit,)."""
        probabilities = self.estimator.predictor.predict_probabilities(self.values[np.newaxis])[0]
        return self.estimator.likelihood.compute_losses(probabilities, data, self.unit_count)
