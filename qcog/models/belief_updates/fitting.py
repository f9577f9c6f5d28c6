"""The estimator of every rule of updating, under either loss, and the rules' held-out scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qcog.arrays import FloatArray
from qcog.inference.estimators import Seed
from qcog.inference.resampling import cross_validate
from qcog.inference.sampling_error import ROUNDING_ERROR, SampleEstimate, compare_scores
from qcog.models.belief_updates.data import UpdateData, compute_concentrations
from qcog.models.belief_updates.rules import PROBABILITY_FLOOR, Bounds, Prediction, Rule
from qcog.optimize.multistart import minimize_multistart
from qcog.optimize.result import LocalMinima
from qcog.parallel import Workers
lazy from qcog.models.belief_updates.dirichlet import compute_log_likelihoods

MIN_LAPSE = 1e-3
LOG_KAPPA_BOUNDS = (math.log(0.05), math.log(1e4))
MAX_SQUARED_ERROR = 2.0  # between two distributions that are each certain

FOLD_COUNT = 5
START_COUNT = 16
SCREENING_ITERATIONS = 20
MAX_ITERATIONS = 1000
SUBSAMPLE_SIZE = 400  # the number of updates on which the starts are optimized


class LossTerms(NamedTuple):
    """The `losses`, (update,), and the gradients of their sum."""

    losses: FloatArray
    prediction_gradient: Prediction
    parameter_gradient: FloatArray  # in the parameters of the loss


@dataclass(frozen=True)
class Deviance:
    """-2 log P(points), which are Dirichlet-multinomial with α = κ ((1 - ε) q + ε/m).

    Its parameters are the log precision, log κ, and the lapse rate ε. q is the predicted posterior
    over m hypotheses.
    """

    is_likelihood = True

    def select_usable(self, data: UpdateData) -> UpdateData:
        """Return the updates that this loss can score."""
        return data.select_rows(data.has_posterior)

    def count_parameters(self, rule: Rule, data: UpdateData) -> int:
        """Count the identified parameters of `rule` and this loss together."""
        rule_count = rule.count_parameters(data.hypothesis_count, has_evidence=False)
        return rule_count + 2 - rule.absorbs_lapses

    def get_start_and_bounds(self, rule: Rule, data: UpdateData) -> tuple[FloatArray, Bounds]:
        """Return the initial values, (parameter,), and the bounds of this loss's parameters."""
        max_lapse = MIN_LAPSE if rule.absorbs_lapses else 1.0
        bounds = [LOG_KAPPA_BOUNDS, (MIN_LAPSE, max_lapse)]
        return np.array([np.log(8), min(0.1, max_lapse)]), bounds

    def compute_terms(
        self, values: FloatArray, prediction: Prediction, data: UpdateData
    ) -> LossTerms:
        """Compute the deviance of each update, at this loss's `values`, of shape (2,)."""
        kappa, lapse = np.exp(values[0]), values[1]
        concentrations = compute_concentrations(prediction.posteriors, kappa, lapse)
        log_likelihoods, gradients = compute_log_likelihoods(concentrations, data.points)
        uniform_term = gradients.sum() / data.hypothesis_count
        lapse_gradient = kappa * (uniform_term - np.vdot(gradients, prediction.posteriors))
        prediction_gradient = Prediction(-2 * kappa * (1 - lapse) * gradients)
        parameter_gradient = -2 * np.array([np.vdot(gradients, concentrations), lapse_gradient])
        return LossTerms(-2 * log_likelihoods, prediction_gradient, parameter_gradient)


@dataclass(frozen=True)
class SquaredError:
    """‖q̂ - q‖², plus the squared error of each reported P(evidence) and P(evidence | hypothesis).

    A rule that does not define those predicts constants, which are this loss's parameters.
    """

    is_likelihood = False

    def select_usable(self, data: UpdateData) -> UpdateData:
        """Return the updates that this loss can score."""
        return data.select_rows(data.has_posterior | np.isfinite(data.evidence_reports).any(axis=1))

    def count_parameters(self, rule: Rule, data: UpdateData) -> int:
        """Count the identified parameters of `rule` and this loss together."""
        column_count = int(np.isfinite(data.evidence_reports).any(axis=0).sum())
        prediction, _ = rule.predict_updates(rule.build_starts(data, 1)[0], data.priors)
        rule_count = rule.count_parameters(data.hypothesis_count, has_evidence=column_count > 0)
        return rule_count + column_count * (prediction.evidence is None)

    def get_start_and_bounds(self, rule: Rule, data: UpdateData) -> tuple[FloatArray, Bounds]:
        """Return the initial values, (parameter,), and the bounds of this loss's parameters."""
        return np.full(data.hypothesis_count + 1, 0.5), [(0.0, 1.0)] * (data.hypothesis_count + 1)

    def compute_terms(
        self, values: FloatArray, prediction: Prediction, data: UpdateData
    ) -> LossTerms:
        """Compute the squared error of each update, at `values` of shape (1 + hypothesis,)."""
        residuals = _compute_residuals(prediction.posteriors, data.posteriors)
        if prediction.evidence is None or prediction.reverse is None:
            reports = _compute_residuals(values, data.evidence_reports)
            losses = np.vecdot(residuals, residuals) + np.vecdot(reports, reports)
            return LossTerms(losses, Prediction(2 * residuals), 2 * reports.sum(axis=0))
        evidence = _compute_residuals(prediction.evidence, data.evidence)
        reverse = _compute_residuals(prediction.reverse, data.reverse)
        # Evidence of probability 0 predicts no posterior. It equals m × `PROBABILITY_FLOOR`.
        threshold = PROBABILITY_FLOOR * (data.hypothesis_count + 1)
        is_impossible = data.has_posterior & (prediction.evidence < threshold)
        residuals[is_impossible] = 0
        losses = np.vecdot(residuals, residuals) + MAX_SQUARED_ERROR * is_impossible
        losses += evidence**2 + np.vecdot(reverse, reverse)
        gradient = Prediction(2 * residuals, 2 * evidence, 2 * reverse.sum(axis=0))
        return LossTerms(losses, gradient, np.zeros_like(values))


Loss = Deviance | SquaredError
LOSSES: dict[str, Loss] = {"likelihood": Deviance(), "squares": SquaredError()}


def _compute_residuals(predicted: FloatArray, reported: FloatArray) -> FloatArray:
    """Return `predicted - reported` with the shape of `reported`, and 0 where that is NaN."""
    return np.where(np.isnan(reported), 0.0, predicted - reported)


@dataclass(frozen=True, eq=False)
class RuleOptimum:
    """The best parameters, at which `best_start_count` of `start_count` full searches ended."""

    rule_values: FloatArray
    loss_values: FloatArray
    mean_loss: float  # per update
    best_start_count: int
    start_count: int
    converged: bool = True


@dataclass(frozen=True, eq=False)
class RuleFit:
    """The fitted model of a `RuleEstimator`."""

    rule: Rule
    loss: Loss
    optimum: RuleOptimum

    @property
    def converged(self) -> bool:
        """Whether the optimizer converged."""
        return self.optimum.converged

    def compute_losses(self, data: UpdateData, /) -> FloatArray:
        """Return the summed loss of each participant of `data`, of shape (unit,)."""
        prediction, _ = self.rule.predict_updates(self.optimum.rule_values, data.priors)
        losses = self.loss.compute_terms(self.optimum.loss_values, prediction, data).losses
        return np.bincount(data.unit_indices, losses).astype(np.float64)


@dataclass(frozen=True)
class RuleEstimator:
    """Minimizes the mean loss of a rule by L-BFGS-B. A projector's loss has local minima."""

    rule: Rule
    loss: Loss
    start_count: int = START_COUNT

    def fit_data(self, data: UpdateData, /, *, seed: Seed = 0) -> RuleFit:
        """Fit `data`. The starts depend only on the ratings, so `seed` has no effect.

        The starts with the lowest loss run a few iterations, and the best quarter then continue.
        A large data set is subsampled for this, and only the two best minima are refitted to it.
        """
        subsample = data.take_subsample(SUBSAMPLE_SIZE)
        loss_start, _ = self.loss.get_start_and_bounds(self.rule, data)
        rule_starts = self.rule.build_starts(subsample, self.start_count)
        starts = np.array(
            [np.concatenate([initial_values, loss_start]) for initial_values in rule_starts]
        )
        if len(starts) > 2:
            objective = partial(self.compute_objective, subsample, len(rule_starts[0]))
            losses = np.array([objective(initial_values)[0] for initial_values in starts])
            distinct_indices = np.unique_all(np.log(losses + 1e-12).round(4)).indices[
                : self.start_count
            ]
            screened_minima = self._minimize_loss(
                subsample, starts[distinct_indices], SCREENING_ITERATIONS
            )
            starts = screened_minima.values[: math.ceil(self.start_count / 4)]
        minima = self._minimize_loss(subsample, starts, MAX_ITERATIONS)
        tie_tolerance = 1e-5 * minima.losses[0] + 1e-9
        best_start_count = int(np.sum(minima.losses - minima.losses[0] <= tie_tolerance))
        start_count = len(minima.losses)
        if len(subsample) < len(data):
            refit_starts = np.concatenate([minima.values[:1], minima.values[best_start_count:][:1]])
            minima = self._minimize_loss(data, refit_starts, MAX_ITERATIONS)
        minimum = minima.select_best(tie_tolerance=tie_tolerance)
        rule_values, loss_values = np.split(minimum.values, [-len(loss_start)])
        optimum = RuleOptimum(
            rule_values, loss_values, minimum.loss, best_start_count, start_count, minimum.converged
        )
        return RuleFit(self.rule, self.loss, optimum)

    def compute_objective(
        self, data: UpdateData, rule_parameter_count: int, values: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the mean loss and its gradient at `values`, of shape (parameter,).

        The first `rule_parameter_count` values belong to the rule, and the others to the loss.
        """
        prediction, pullback = self.rule.predict_updates(values[:rule_parameter_count], data.priors)
        terms = self.loss.compute_terms(values[rule_parameter_count:], prediction, data)
        gradient = np.concatenate([pullback(terms.prediction_gradient), terms.parameter_gradient])
        return terms.losses.sum() / len(data), gradient / len(data)

    def _minimize_loss(
        self, data: UpdateData, starts: FloatArray, max_iterations: int
    ) -> LocalMinima:
        """Return the minima from `starts`, (start, parameter), in ascending order of loss."""
        rule_bounds = self.rule.get_bounds(data.hypothesis_count)
        bounds = np.array(rule_bounds + self.loss.get_start_and_bounds(self.rule, data)[1])
        objective = partial(self.compute_objective, data, len(rule_bounds))
        return minimize_multistart(objective, starts, bounds, max_iterations=max_iterations)


@dataclass(frozen=True, eq=False)
class RuleScore:
    """A rule's `optimum` for all data, and each participant's held-out loss, of shape (unit,).

    `rank` is None for a classical rule.
    """

    name: str
    rank: int | None
    parameter_count: int
    optimum: RuleOptimum
    held_out_losses: FloatArray
    folds_converged: bool = True

    @property
    def converged(self) -> bool:
        """Whether the fits to all data and to every fold converged."""
        return self.optimum.converged and self.folds_converged

    @property
    def mean_loss(self) -> float:
        """The held-out loss per participant."""
        return float(self.held_out_losses.mean())

    def compare_losses(self, baseline: RuleScore) -> SampleEstimate:
        """Estimate the mean paired difference of the held-out losses from those of `baseline`."""
        return compare_scores(self.held_out_losses, baseline.held_out_losses)

    def exceeds_baseline(self, baseline: RuleScore, *, standard_errors: float) -> bool:
        """Return whether the loss exceeds that of `baseline` by more than `standard_errors`."""
        difference = self.compare_losses(baseline)
        return difference.value > standard_errors * difference.standard_error + ROUNDING_ERROR


def score_rules(
    rules: Sequence[Rule], loss: Loss, data: UpdateData, workers: Workers
) -> list[RuleScore]:
    """Score every rule, and refit the selected projector from four times as many starts."""
    scores = workers.map(partial(_score_rule, loss, data), rules, label="Scoring rules of updating")
    index = scores.index(select_projector(scores))
    optimum = RuleEstimator(rules[index], loss, 4 * START_COUNT).fit_data(data).optimum
    if optimum.mean_loss <= scores[index].optimum.mean_loss * (1 + 1e-5):
        scores[index] = replace(scores[index], optimum=optimum)
    return scores


def _score_rule(loss: Loss, data: UpdateData, rule: Rule) -> RuleScore:
    estimator = RuleEstimator(rule, loss)
    held_out_result = cross_validate(estimator, data, data.assign_folds(FOLD_COUNT), seed=0)
    parameter_count, optimum = loss.count_parameters(rule, data), estimator.fit_data(data).optimum
    return RuleScore(
        rule.name,
        rule.rank,
        parameter_count,
        optimum,
        held_out_result.losses,
        held_out_result.converged,
    )


def select_projector(scores: Sequence[RuleScore]) -> RuleScore:
    """Return the projector with the fewest parameters within one standard error of the best."""
    projector_scores = [score for score in scores if score.rank]
    best_score = min(projector_scores, key=lambda score: score.mean_loss)
    tied_scores = [
        score
        for score in projector_scores
        if not score.exceeds_baseline(best_score, standard_errors=1)
    ]
    return min(tied_scores, key=lambda score: (score.parameter_count, score.mean_loss))


@dataclass(frozen=True)
class RankSelectionEstimator:
    """Selects one of `projectors` by cross-validation. Cross-validating it is nested validation."""

    projectors: Sequence[Rule]
    loss: Loss
    workers: Workers

    def fit_data(self, data: UpdateData, /, *, seed: Seed) -> RuleFit:
        """Return the fit of the selected rank. The last entry of `seed` labels the outer fold."""
        label = f"Choosing the rank without fold {np.atleast_1d(seed)[-1] + 1}"
        score_rule = partial(_score_rule, self.loss, data)
        scores = self.workers.map(score_rule, self.projectors, label=label)
        best_score = select_projector(scores)
        optimum = replace(best_score.optimum, converged=all(score.converged for score in scores))
        return RuleFit(self.projectors[scores.index(best_score)], self.loss, optimum)
