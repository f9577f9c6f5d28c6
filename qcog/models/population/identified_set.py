"""The range of a quantity over all states and projectors whose deviance is within a limit.

These problems are not convex. Each endpoint is attained by a model that the search found, so a
range is an inner bound.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from qcog.arrays import FloatArray, IndexArray
from qcog.models.population.matrices import compute_purity
from qcog.models.population.sequences import Prediction, SequenceModel
from qcog.optimize import levenberg_marquardt
from qcog.optimize.levenberg_marquardt import Loss, QuadraticModel, split_into_batches

#: Weights of the quantity in the objective, in deviance per observation.
PENALTY_WEIGHTS = (1e-2, 1e-3, 1e-4, 1e-6, 1e-8)
INITIAL_PENALTY_WEIGHT = 1.0
BARRIER_WEIGHTS = (3e-2, 3e-3, 3e-4, 2e-5)  # each bounds the remaining distance to the endpoint
TIE_TOLERANCE = 1e-9  # in deviance per observation

Quantities = Callable[[Prediction], tuple[FloatArray, FloatArray]]


@dataclass(frozen=True)
class RangeSearch:
    """A search for the minimum and maximum of each quantity of each state.

    Attributes:
        model: The states and projectors.
        expand_deviance: Returns the deviance of a prediction, with its derivatives.
        compute_quantities: Returns values, (batch, state, quantity), and their gradients, which
            have the last axis of a compact Jacobian.
        sample_size: The number of observations of each state, which scales the deviance.
    """

    model: SequenceModel
    expand_deviance: Callable[[Prediction], QuadraticModel]
    compute_quantities: Quantities
    sample_size: float

    def find_optimal_ranges(self, optima: FloatArray) -> FloatArray:
        """Return the ranges, (state, quantity, 2), at the deviance of the best of `optima`.

        `optima` has shape (point, parameter). Each quantity is added to the deviance with a weight
        that decreases until the deviance is minimal again.
        """
        origins = np.resize(optima, (max(len(optima), 2), optima.shape[1]))
        points, targets, signs = self._build_starts(origins)
        # A large initial weight traverses plateaus but can end in a local minimum, so it applies
        # to only half of the starts.
        half_slice = slice(len(points) // 2)
        first_half = points[half_slice], targets[half_slice], signs[half_slice]
        points[half_slice] = self._minimize_penalized(*first_half, INITIAL_PENALTY_WEIGHT)
        for weight in PENALTY_WEIGHTS:
            points = self._minimize_penalized(points, targets, signs, weight)
        min_deviance = self.expand_deviance(self.model.compute_prediction(optima)).value.min()
        deviance_limit = min_deviance + TIE_TOLERANCE * self.sample_size
        return self._compute_attained_ranges(np.concatenate([optima, points]), deviance_limit)

    def find_ranges_within(self, origins: FloatArray, limit: float) -> FloatArray:
        """Return the ranges, (state, quantity, 2), over deviances up to `limit`.

        `origins`, of shape (point, parameter), must have deviances below `limit`.
        """
        points, targets, signs = self._build_starts(origins)
        jitter_scale = 0.3 / np.sqrt(self.sample_size * self.model.size)
        jittered_points = points + np.random.default_rng(0).normal(0, jitter_scale, points.shape)
        is_feasible = (
            self.expand_deviance(self.model.compute_prediction(jittered_points)).value < limit
        )
        points[is_feasible] = jittered_points[is_feasible]

        def expand_loss(weight: float, batch: FloatArray, rows: IndexArray) -> QuadraticModel:
            """Expand sign × quantity - weight × log(limit - deviance) at (batch, parameter)."""
            deviance, value, gradient = self._expand_terms(batch, targets[rows])
            is_feasible = deviance.value < limit
            slack = np.where(is_feasible, limit - deviance.value, 1)
            barrier_gradient = deviance.gradient / slack[:, None, None]
            return QuadraticModel(
                np.where(is_feasible, signs[rows] * value - weight * np.log(slack), np.inf),
                signs[rows, None, None] * gradient + weight * barrier_gradient,
                weight * deviance.hessian / slack[:, None, None, None],
                rank_one_term=np.sqrt(weight) * barrier_gradient,
            )

        for weight in BARRIER_WEIGHTS:
            loss = partial(expand_loss, weight)
            points = self._minimize_loss(loss, points, tolerance=1e-8, damping=1e-3)
        return self._compute_attained_ranges(np.concatenate([origins, points]), limit)

    def _build_starts(self, origins: FloatArray) -> tuple[FloatArray, IndexArray, FloatArray]:
        """Repeat each of `origins`, (point, parameter), for both endpoints of every quantity.

        Returns:
            The starts, (start, parameter); their targets, (start, 2), as indices of a state and a
            quantity; and their signs, (start,), which are 1 to minimize and -1 to maximize.
        """
        shape = self.compute_quantities(self.model.compute_prediction(origins[:1]))[0].shape[1:]
        rows, *targets, is_upper = np.indices((len(origins), *shape, 2)).reshape(4, -1)
        starts = self.model.normalize_factors(origins)[rows]
        return starts, np.transpose(targets), np.where(is_upper, -1.0, 1.0)

    def _minimize_penalized(
        self, starts: FloatArray, targets: IndexArray, signs: FloatArray, weight: float
    ) -> FloatArray:
        """Minimize deviance + weight × sign × quantity. Shapes are those of `_build_starts`."""
        weights = signs * weight * self.sample_size

        def expand_loss(points: FloatArray, rows: IndexArray) -> QuadraticModel:
            deviance, value, gradient = self._expand_terms(points, targets[rows])
            loss = deviance.value + weights[rows] * value
            gradient = deviance.gradient + weights[rows, None, None] * gradient
            return QuadraticModel(loss, gradient, deviance.hessian)

        # A zero eigenvalue is a stationary point of the factor, so the starts need a jitter.
        jitter = np.random.default_rng(0).normal(0, min(weight**0.5, 0.1), starts.shape)
        starts = self.model.normalize_factors(starts) + jitter
        tolerance = max(1e-7 * weight, 1e-14) * self.sample_size
        return self._minimize_loss(expand_loss, starts, tolerance=tolerance, damping=weight**0.5)

    def _minimize_loss(
        self, loss: Loss, starts: FloatArray, *, tolerance: float, damping: float
    ) -> FloatArray:
        """Return the local minimizers of `loss`, with the shape of `starts`, (start, parameter)."""
        element_count = self.model.elements_per_point
        return levenberg_marquardt.minimize_levenberg_marquardt(
            loss, starts, tolerance=tolerance, damping=damping, elements_per_start=element_count
        ).values

    def _expand_terms(
        self, points: FloatArray, targets: IndexArray
    ) -> tuple[QuadraticModel, FloatArray, FloatArray]:
        """Return the deviance at `points`, (batch, parameter), and each target and its gradient."""
        prediction = self.model.compute_prediction(points)
        deviance = self.expand_deviance(prediction)
        values, gradients = self.compute_quantities(prediction)
        indices, gradient = (np.arange(len(points)), *targets.T), np.zeros_like(deviance.gradient)
        gradient[indices[:2]] = gradients[indices]
        return deviance, values[indices], gradient

    def _compute_attained_ranges(self, points: FloatArray, limit: float) -> FloatArray:
        """Return the ranges, (state, quantity, 2), over the `points` with a deviance ≤ `limit`."""
        batches = []
        for batch in split_into_batches(len(points), self.model.elements_per_point):
            prediction = self.model.compute_prediction(points[batch])
            is_feasible = self.expand_deviance(prediction).value <= limit
            batches.append(self.compute_quantities(prediction)[0][is_feasible])
        values = np.concatenate(batches)
        return np.stack([values.min(axis=0), values.max(axis=0)], axis=-1)


def compute_purity_with_gradient(prediction: Prediction) -> tuple[FloatArray, FloatArray]:
    """Return each state's purity as the one quantity of a `RangeSearch`, with ∂/∂T = 4ρT."""
    purities, model = compute_purity(prediction.densities), prediction.model
    factor_gradient = 4 * prediction.densities @ prediction.factors
    gradients = np.zeros((*purities.shape, 1, model.block_size))
    gradients[..., 0, : model.state_size] = prediction.compute_state_gradient(factor_gradient)
    return purities[..., None], gradients
