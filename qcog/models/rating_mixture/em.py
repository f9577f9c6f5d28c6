"""Expectation-maximisation with a line search and momentum.

Plain EM converges slowly along a ridge on which a stronger drift compensates for less extreme
beliefs. So each iteration starts with a line search along that ridge, and then extrapolates
successive updates until the likelihood falls. The M-step of the beliefs uses only the loss series,
(term, class, cell), so its cost does not depend on the number of participants.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qcog.arrays import FloatArray, IndexArray
from qcog.jit import compile_kernel
from qcog.models.rating_mixture import likelihood
from qcog.models.rating_mixture.belief_models import BeliefModel
from qcog.models.rating_mixture.design import GATE_WIDTH, RatingData
from qcog.models.rating_mixture.likelihood import EStep, Mixture
from qcog.models.rating_mixture.response_styles import StyleSpace
from qcog.models.ratings.chebyshev import compute_transform_derivative, transform_probability
from qcog.optimize.levenberg_marquardt import QuadraticModel, minimize_levenberg_marquardt

TOLERANCE = 0.008  # the decrease of the deviance per rater in one iteration
MAX_ITERATIONS = 30
UPDATES_PER_ITERATION = 7
INTERPOLATION_TOLERANCE = 0.01  # the error of the interpolated deviance per rater
MAX_NODE_COUNT = 96
_JACOBIAN_RADIUS = 0.1  # a style that moves further than this gets a new Jacobian
_LINE_SEARCH_STEP = 0.06  # in log drift


@dataclass(frozen=True, eq=False)
class EMResult:
    """A mixture, its deviance per rater, and whether EM stopped at its tolerance."""

    mixture: Mixture
    deviance: float
    converged: bool


def run_em(
    data: RatingData,
    model: BeliefModel,
    initial_mixture: Mixture,
    *,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> EMResult:
    """Run EM from `initial_mixture`, and return the best mixture with its interpolated deviance."""
    m_step, best_e_step = _MStep(data, model, initial_mixture), EStep(data, model, initial_mixture)
    for _ in range(max_iterations):
        initial_objective = best_e_step.objective
        ridge_e_step = EStep(data, model, m_step.search_ridge(best_e_step))
        best_e_step = min(best_e_step, ridge_e_step, key=lambda e_step: e_step.objective)
        updated_mixture = best_e_step.mixture
        for step in range(UPDATES_PER_ITERATION):
            previous_mixture, updated_mixture = updated_mixture, m_step.update_mixture(best_e_step)
            extrapolated_mixture = _extrapolate_mixture(
                previous_mixture, updated_mixture, step / (step + 2), m_step.space
            )
            trial_e_step = EStep(data, model, extrapolated_mixture)
            if (decrease := best_e_step.objective - trial_e_step.objective) > 0:
                best_e_step = trial_e_step
            if decrease < tolerance / (4 * UPDATES_PER_ITERATION):
                break
        if step == 0 and decrease < -tolerance and m_step.shrink_radius():
            continue
        if initial_objective - best_e_step.objective < tolerance:
            return EMResult(best_e_step.mixture, best_e_step.deviance, converged=True)
    return EMResult(best_e_step.mixture, best_e_step.deviance, converged=False)


def run_em_to_tolerance(data: RatingData, model: BeliefModel, initial_mixture: Mixture) -> EMResult:
    """Run EM from `initial_mixture`, and return the result with its exact deviance.

    Double the node count and repeat, until the interpolated deviance is within
    `INTERPOLATION_TOLERANCE` of the exact one or the count reaches `MAX_NODE_COUNT`.
    """
    while True:
        result = run_em(data, model, initial_mixture, max_iterations=MAX_ITERATIONS)
        deviances = likelihood.compute_deviances(data, model, result.mixture)
        exact_deviance = float(np.average(deviances, weights=data.weight))
        is_accurate = abs(exact_deviance - result.deviance) <= INTERPOLATION_TOLERANCE
        if is_accurate or initial_mixture.node_count >= MAX_NODE_COUNT:
            return replace(result, deviance=exact_deviance)
        initial_mixture = replace(result.mixture, node_count=2 * initial_mixture.node_count)


class _MStep:
    """The M-step. It caches the styles' Jacobians, which are expensive."""

    def __init__(self, data: RatingData, model: BeliefModel, start: Mixture) -> None:
        self.space = StyleSpace(data.link, start.node_count)
        self._model, self._radius = model, 1.0
        self._cached_styles = np.full_like(start.styles, np.inf)
        self._jacobian = np.empty((*start.styles.shape, data.outcome_count * start.node_count))

    def update_mixture(self, e_step: EStep) -> Mixture:
        """Return the mixture of `e_step` with its beliefs, styles and weights updated."""
        styles = e_step.mixture.styles
        if (is_stale := np.abs(styles - self._cached_styles).max(axis=1) > _JACOBIAN_RADIUS).any():
            self._cached_styles[is_stale] = styles[is_stale]
            self._jacobian[is_stale] = self.space.compute_jacobian(
                styles[is_stale], e_step.table[is_stale]
            )
        loss_series, node_counts = e_step.compute_statistics()
        expected_counts = e_step.responsibilities.sum(axis=0, dtype=float)
        return replace(
            self._update_beliefs(e_step.mixture, loss_series, step_count=2)[0],
            weights=likelihood.estimate_weights(expected_counts.sum(axis=0)),
            styles=self.space.take_scoring_step(styles, self._jacobian, node_counts, self._radius),
            style_weights=likelihood.estimate_weights(expected_counts.sum(axis=1)),
        )

    def search_ridge(self, e_step: EStep) -> Mixture:
        """Scale all drifts by the minimiser of a parabola through three refits of the beliefs."""
        styles, space, step = e_step.mixture.styles, self.space, _LINE_SEARCH_STEP
        tables = [
            space.compute_table(space.scale_drift(styles, log_step)) for log_step in (-step, step)
        ]
        series, lower_series, upper_series = e_step.compute_loss_series([e_step.table, *tables])
        centre_mixture, centre_loss = self._update_beliefs(e_step.mixture, series)
        lower_mixture, lower_loss = self._update_beliefs(centre_mixture, lower_series)
        upper_mixture, upper_loss = self._update_beliefs(centre_mixture, upper_series)
        difference = lower_loss - upper_loss
        curvature = max(lower_loss + upper_loss - 2 * centre_loss, abs(difference) / 10, 1e-9)
        log_factor = step * difference / (2 * curvature)
        if abs(log_factor) < step / 20:
            return centre_mixture
        nearest_mixture = (
            centre_mixture
            if abs(log_factor) <= step / 2
            else upper_mixture
            if log_factor > 0
            else lower_mixture
        )
        styles = space.scale_drift(styles, log_factor)
        (series,) = e_step.compute_loss_series([space.compute_table(styles)])
        return replace(self._update_beliefs(nearest_mixture, series)[0], styles=styles)

    def shrink_radius(self) -> bool:
        """Shrink the styles' trust radius, and return whether it is still above its minimum."""
        self._radius /= 4
        self._cached_styles += np.inf
        return self._radius > 0.01

    def _update_beliefs(
        self, initial_mixture: Mixture, loss_series: FloatArray, step_count: int = 3
    ) -> tuple[Mixture, float]:
        """Take `step_count` steps on `loss_series`, (term, class, cell), from `initial_mixture`.

        Returns:
            The updated mixture and its total loss.
        """
        starts = initial_mixture.local[None], initial_mixture.shared[None]
        local, shared, losses = minimize_belief_loss(
            self._model, loss_series, *starts, step_count=step_count, damping=0.03
        )
        return replace(initial_mixture, local=local[0], shared=shared[0]), losses.sum()


def _extrapolate_mixture(
    previous: Mixture, current: Mixture, momentum: float, space: StyleSpace
) -> Mixture:
    """Return current + momentum × (current - previous), with the weights on a log scale."""

    def extrapolate_values(previous_values: FloatArray, current_values: FloatArray) -> FloatArray:
        return current_values + momentum * (current_values - previous_values)

    def extrapolate_weights(previous_values: FloatArray, current_values: FloatArray) -> FloatArray:
        weights = current_values * (current_values / previous_values) ** momentum
        return np.asarray(weights / weights.sum())

    return replace(
        current,
        local=extrapolate_values(previous.local, current.local),
        shared=extrapolate_values(previous.shared, current.shared),
        weights=extrapolate_weights(previous.weights, current.weights),
        styles=space.clip_to_bounds(extrapolate_values(previous.styles, current.styles)),
        style_weights=extrapolate_weights(previous.style_weights, current.style_weights),
    )


class BeliefCandidates(NamedTuple):
    """A batch of parameters. `losses` is (start, class), or (start, 1) if any is shared."""

    local: FloatArray
    shared: FloatArray
    losses: FloatArray

    def select_best(self, candidate_count: int) -> BeliefCandidates:
        """Return the `candidate_count` starts with the lowest total loss, in ascending order."""
        order = np.argsort(self.losses.sum(axis=1))[:candidate_count]
        return BeliefCandidates(*(array[order] for array in self))


def minimize_belief_loss(
    model: BeliefModel,
    loss_series: FloatArray,
    local: FloatArray,
    shared: FloatArray,
    *,
    step_count: int,
    gate_width: float = GATE_WIDTH,
    damping: float = 0.1,
) -> BeliefCandidates:
    """Take up to `step_count` Levenberg-Marquardt steps on `loss_series` from each start.

    `local` is (start, class, local) and `shared` is (start, shared). Without shared parameters,
    each class is an independent problem. `loss_series` is (term, class, cell).

    Returns:
        The parameters and losses that each start reached.
    """
    start_count, class_count, local_size = local.shape
    block_count = class_count if shared.shape[-1] else 1
    offset = block_count * local_size

    def expand_loss(points: FloatArray, rows: IndexArray) -> QuadraticModel:
        blocks, angles = points[:, :offset].reshape(-1, block_count, local_size), points[:, offset:]
        probabilities, jacobian = model.linearize_probabilities(blocks, angles, gate_width)
        classes = (rows[:, None] * block_count + np.arange(block_count)) % class_count
        return _expand_loss_series(loss_series, classes, probabilities, jacobian)

    starts = model.normalize_parameters(local).reshape(-1, offset)
    minima = minimize_levenberg_marquardt(
        expand_loss,
        np.hstack([starts, shared]) if shared.shape[-1] else starts,
        max_iterations=step_count,
        tolerance=1e-3,
        damping=damping,
        elements_per_start=block_count * model.elements_per_class,
    )
    return BeliefCandidates(
        model.normalize_parameters(minima.values[:, :offset].reshape(local.shape)),
        minima.values[:, offset:].reshape(shared.shape),
        minima.losses.reshape(start_count, -1),
    )


def _expand_loss_series(
    loss_series: FloatArray, classes: IndexArray, probabilities: FloatArray, jacobian: FloatArray
) -> QuadraticModel:
    """Expand the loss of `classes`, (batch, block), at `probabilities`, (batch, block, cell).

    `jacobian` is (batch, block, cell, parameter) and `loss_series` is (term, class, cell).

    Returns:
        The loss, its gradient and a positive semidefinite approximation of its Hessian.
    """
    derivatives = np.empty((3, classes.size, probabilities.shape[-1]))
    positions = transform_probability(probabilities).reshape(derivatives.shape[1:])
    evaluate_chebyshev_series(loss_series, classes.ravel(), positions, derivatives)
    values, first_derivative, second_derivative = derivatives.reshape(3, *probabilities.shape)
    scale = compute_transform_derivative(probabilities)
    # Lapses make a loss concave far from its minimum. This bound keeps a step there within half
    # of the scale.
    curvature = np.maximum(np.abs(second_derivative), np.abs(first_derivative)) * scale**2
    return QuadraticModel(
        values.sum(axis=(1, 2)),
        ((first_derivative * scale)[..., None, :] @ jacobian)[..., 0, :],
        jacobian.mT @ (curvature[..., None] * jacobian),
    )


@compile_kernel
def evaluate_chebyshev_series(
    coefficients: FloatArray, rows: IndexArray, x: FloatArray, out: FloatArray
) -> None:
    """Set out[:, b, j] to f = Σₘ coefficients[m, rows[b], j] Tₘ(x[b, j]), df/dx and d²f/dx².

    Tₘ is the Chebyshev polynomial of degree m, b indexes the batch and j the cells. `coefficients`
    is (term, class, cell), `rows` is (batch,), `x` is (batch, cell) and `out` is (3, batch, cell).
    This is Clenshaw's recurrence, differentiated twice.
    """
    for b in range(len(x)):
        for j in range(x.shape[1]):
            point = x[b, j]
            f = df = d2f = last_f = last_df = last_d2f = 0.0
            for m in range(len(coefficients) - 1, 0, -1):
                d2f, last_d2f = 4 * df + 2 * point * d2f - last_d2f, d2f
                df, last_df = 2 * f + 2 * point * df - last_df, df
                f, last_f = coefficients[m, rows[b], j] + 2 * point * f - last_f, f
            out[0, b, j] = coefficients[0, rows[b], j] + point * f - last_f
            out[1, b, j] = f + point * df - last_df
            out[2, b, j] = 2 * df + point * d2f - last_d2f
