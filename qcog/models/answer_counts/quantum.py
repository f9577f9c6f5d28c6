"""Maximum-likelihood fits of one quantum model to counts, and its refits to resampled counts."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from qcog import limits
from qcog.arrays import FloatArray, IndexArray
from qcog.errors import InputError
from qcog.inference.estimators import Seed
from qcog.inference.multinomial import PROBABILITY_FLOOR
from qcog.inference.resampling import compute_monte_carlo_p, draw_bootstrap_weights, run_replicates
from qcog.models.answer_counts.data import AnswerCounts, Cell, Options
from qcog.models.answer_counts.estimators import LIKELIHOOD, TIE_TOLERANCE, Score
from qcog.models.population.matrices import Matrices
from qcog.models.population.projectors import ProjectorParameterization
from qcog.models.population.sequences import Prediction, SequenceModel
from qcog.optimize.levenberg_marquardt import QuadraticModel, minimize_levenberg_marquardt
from qcog.optimize.result import LocalMinima
from qcog.parallel import Workers
from qcog.quantum.validation import HilbertSpace
lazy from qcog.models.answer_counts.tomography import estimate_state

MAX_ITERATIONS = 300
STARTS_PER_ROUND = 20
MAX_ROUNDS = 4
MIN_STARTS_AT_BEST = 3  # rounds of starts continue until this many have reached the best fit
MAX_OPTIMA = 6
RELATIVE_TOLERANCE = 1e-3  # the error in a G² above its target, as a proportion of the excess

REFIT_JITTER = 0.02  # lets a state leave the boundary, where the gradient of its factor is 0
REFIT_TOLERANCE = 1e-3  # in G²
NULL_RESTART_COUNT = 3

_run_batches = partial(run_replicates, batch_size=125)


@dataclass(frozen=True, kw_only=True, eq=False)
class QuantumFit:
    """A fitted model: projectors of given ranks, and states of at most `rank`.

    `optima`, of shape (optimum, parameter), fit equally well. `best_start_count` of `start_count`
    starts ended at their G². With known projectors, `gap` bounds the distance from the minimum G².
    """

    parameterization: ProjectorParameterization
    rank: int
    score: Score
    optima: np.ndarray
    start_count: int = 1
    best_start_count: int = 1
    gap: float | None = None
    converged: bool = True
    unit_count: int | None = None  # of the fitted data; a stored result may lack it

    @property
    def has_known_projectors(self) -> bool:
        """Whether the user gave the projectors."""
        return self.gap is not None

    @property
    def dimension(self) -> int:
        """The dimension of the space."""
        return self.parameterization.dimension

    @property
    def projector_ranks(self) -> dict[str, tuple[int, ...]]:
        """The rank of each answer's projector, by question."""
        stacks = self.parameterization.split_by_question(self.parameterization.reference_projectors)
        return {
            name: tuple(round(projector.trace().real) for projector in stack)
            for name, stack in stacks.items()
        }

    @property
    def state_description(self) -> str:
        """The restriction on the rank of the states, as text."""
        return {1: "pure", self.dimension: "any"}.get(self.rank, f"rank {self.rank}")

    def build_model(self, data: AnswerCounts, extra_cells: Iterable[Cell] = ()) -> SequenceModel:
        """Build the model of `optima` for the cells of `data`, followed by `extra_cells`."""
        return build_model(data, self.parameterization, self.rank, extra_cells)

    def embed_at_full_rank(self, data: AnswerCounts) -> tuple[SequenceModel, FloatArray]:
        """Return the model with states of any rank, and `optima` as its (optimum, parameter)."""
        model = build_model(data, self.parameterization, self.dimension)
        return model, model.join_parameters(*self.build_model(data).split_parameters(self.optima))

    def predict_cells(self, data: AnswerCounts) -> FloatArray:
        """Return the fitted probabilities, (group, cell), of the cells of `data`."""
        return self.build_model(data).predict_probabilities(self.optima[0])

    def compute_losses(self, data: AnswerCounts, /) -> FloatArray:
        """Return -2 log L of each unit of `data`, of shape (unit,)."""
        return LIKELIHOOD.compute_losses(self.predict_cells(data), data, self.unit_count or np.inf)

    def refine_optima(self, data: AnswerCounts) -> QuantumFit:
        """Minimize to full accuracy, and drop the optima that then have a higher G²."""
        model = self.build_model(data)
        minima = minimize_deviance(data, model, self.optima, tolerance=1e-11, damping=1e-5)
        best_minimum, order = (
            minima.select_best(tie_tolerance=TIE_TOLERANCE),
            np.argsort(minima.losses),
        )
        # With a singular Hessian this tolerance may be unreachable, and the search's is sufficient.
        is_confirmed = self.converged and self.score.g2 - best_minimum.loss < TIE_TOLERANCE
        return replace(
            self,
            score=Score.from_deviance(data, best_minimum.loss, self.score.k),
            optima=minima.values[order[minima.losses[order] < best_minimum.loss + 1e-5]],
            converged=best_minimum.converged or is_confirmed,
        )


def build_model(
    data: AnswerCounts,
    parameterization: ProjectorParameterization,
    rank: int,
    extra_cells: Iterable[Cell] = (),
) -> SequenceModel:
    """Build a model with a state for each group, for the cells of `data` and `extra_cells`."""
    get_index, cells = parameterization.get_event_index, (*data.cells, *extra_cells)
    sequences = tuple(tuple(map(get_index, *cell, strict=True)) for cell in cells)
    return SequenceModel(parameterization, sequences, len(data.groups), rank)


def is_too_large(model: SequenceModel) -> bool:
    """Return whether `model` exceeds the limits on the number of parameters."""
    return model.block_size > limits.GROUP_PARAMETERS or model.size > limits.POPULATION_PARAMETERS


def validate_size(model: SequenceModel) -> None:
    """Raise an `InputError` if `model` is too large."""
    if is_too_large(model):
        raise InputError(
            f"A fit of counts has at most {limits.GROUP_PARAMETERS:,} raw parameters for one group "
            f"and {limits.POPULATION_PARAMETERS:,} in all, found {model.block_size:,} and "
            f"{model.size:,}. Lower --dimension, or fit the groups separately with --by."
        )


def expand_deviance(
    data: AnswerCounts, prediction: Prediction, counts: FloatArray | None = None
) -> QuadraticModel:
    """Return G² of a batch of predictions, with each group's gradient and Hessian.

    `counts`, of shape (batch, group, cell), replaces the observed counts.
    """
    counts = data.counts if counts is None else counts
    probabilities = prediction.probabilities[..., : len(data.cells)]
    jacobian = prediction.compact_jacobian[..., : len(data.cells), :]
    floored = probabilities + PROBABILITY_FLOOR
    sample_sizes, ratio = data.sum_multinomials(counts), counts / floored
    # The mean of the expected and the observed information is exact for an empty cell too.
    weights = (sample_sizes + ratio) / floored
    return QuadraticModel(
        data.compute_deviance(probabilities, counts).sum(axis=-1),
        (2 * (sample_sizes - ratio)[..., None, :] @ jacobian)[..., 0, :],
        (jacobian.mT * weights[..., None, :]) @ jacobian,
    )


def minimize_deviance(
    data: AnswerCounts,
    model: SequenceModel,
    starts: FloatArray,
    counts: FloatArray | None = None,
    *,
    tolerance: float,
    damping: float = 1e-1,
    target_loss: float = math.inf,
) -> LocalMinima:
    """Minimize G² from `starts`, (start, parameter), by Levenberg-Marquardt.

    `counts`, of shape (start, group, cell), gives each start a separate table.
    """

    def expand_loss(points: FloatArray, rows: IndexArray) -> QuadraticModel:
        tables = None if counts is None else counts[rows]
        return expand_deviance(data, model.compute_prediction(points), tables)

    minima = minimize_levenberg_marquardt(
        expand_loss,
        starts,
        tolerance=max(tolerance, 1e-15 * data.sequence_count),
        max_iterations=MAX_ITERATIONS,
        damping=damping,
        elements_per_start=model.elements_per_point,
        target_loss=target_loss,
    )
    return replace(minima, values=model.normalize_factors(minima.values))


def fit_free_projectors(
    data: AnswerCounts, model: SequenceModel, *, seed: Seed, target_loss: float
) -> QuantumFit:
    """Fit projectors and states from random starts. A G² above `target_loss` is approximate."""
    reduced_model, rng, rounds = _reduce_rank(data, model), np.random.default_rng(seed), []
    for _ in range(MAX_ROUNDS):
        starts = reduced_model.draw_parameters(rng, STARTS_PER_ROUND)
        minima = minimize_deviance(
            data, reduced_model, starts, tolerance=1e-6, target_loss=target_loss
        )
        rounds.append(minima)
        deviances = np.concatenate([minima.losses for minima in rounds])
        tie_tolerance = max(TIE_TOLERANCE, RELATIVE_TOLERANCE * (deviances.min() - target_loss))
        is_best = deviances < deviances.min() + tie_tolerance
        if is_best.sum() >= MIN_STARTS_AT_BEST:
            break
    best_indices = np.argsort(deviances)[: min(is_best.sum(), MAX_OPTIMA)]
    optima = np.concatenate([minima.values for minima in rounds])[best_indices]
    return QuantumFit(
        parameterization=model.parameterization,
        rank=model.rank,
        score=Score.from_deviance(data, deviances.min(), model.count_parameters(data.is_observed)),
        optima=model.join_parameters(*reduced_model.split_parameters(optima)),
        unit_count=data.unit_count,
        start_count=len(deviances),
        best_start_count=int(is_best.sum()),
        converged=bool(np.concatenate([minima.converged for minima in rounds])[is_best].any()),
    )


def _reduce_rank(data: AnswerCounts, model: SequenceModel) -> SequenceModel:
    """Return `model` with the lowest rank of state that attains the same probabilities.

    Any m linear functionals of a state are also those of a state whose rank r has r² ≤ m, or
    r(r + 1)/2 ≤ m if it is real (Barvinok; Pataki). Rank r + 1 leaves no spurious local minimum.
    """
    functional_count = len(data.cells) - len(data.orders) + 1
    sufficient_rank = (
        (math.isqrt(8 * functional_count + 1) - 1) // 2
        if model.parameterization.real
        else math.isqrt(functional_count)
    )
    return replace(model, rank=min(model.rank, sufficient_rank + 1))


@dataclass(frozen=True, eq=False)
class KnownProjectorEstimator:
    """The quantum model with fixed projectors, in `space`, for every question of `options`."""

    parameterization: ProjectorParameterization
    options: Options
    space: HilbertSpace

    @classmethod
    def from_projectors(
        cls, projectors: Mapping[str, Any], options: Options, *, real: bool = False
    ) -> KnownProjectorEstimator:
        """Validate `projectors` against the questions and answers of a table, `options`.

        A question's name denotes its first answer, and "name=label" any answer. One answer may be
        omitted. Any other name defines a yes/no question that can be predicted.

        >>> known = {"A": np.diag([1, 0])}
        >>> estimator = KnownProjectorEstimator.from_projectors(known, {"A": ("yes", "no")})
        >>> estimator.parameterization.reference_projectors[1].real
        array([[0., 0.],
               [0., 1.]])
        """
        space = HilbertSpace()
        matrices = {
            str(name): space.read_projector(projector, f"Projector {name}")
            for name, projector in projectors.items()
        }
        if not 2 <= (space.dimension or 0) <= limits.POPULATION_DIMENSION:
            raise InputError(
                f"--projectors must have 2 to {limits.POPULATION_DIMENSION} dimensions, "
                f"found {space.dimension or 'no projector'}."
            )
        if real and any(map(np.iscomplexobj, matrices.values())):
            raise InputError("--real needs real projectors, found complex entries. Omit it.")
        pop_question = partial(_pop_question_projectors, matrices, space)
        stacks = {question: pop_question(question, options[question]) for question in options}
        unobserved_options: Options = dict.fromkeys(matrices, ("yes", "no"))
        stacks |= {
            question: pop_question(question, ("yes", "no")) for question in unobserved_options
        }
        parameterization = ProjectorParameterization.from_projectors(stacks, real=real)
        return cls(parameterization, options | unobserved_options, space)

    def fit_data(self, data: AnswerCounts, /, *, seed: Seed = 0) -> QuantumFit:
        """Find the states, with a certificate of global optimality. `seed` has no effect."""
        model = build_model(data, self.parameterization, self.parameterization.dimension)
        validate_size(model)
        traces = np.trace(model.reference_effects, axis1=1, axis2=2).real
        for cell, observed_count, trace in zip(
            data.cells, data.counts.sum(axis=0), traces, strict=True
        ):
            if observed_count and trace <= PROBABILITY_FLOOR:
                questions, answers = data.format_cell(cell)
                raise InputError(
                    f"With these projectors no state gives the answers {answers} to {questions}, "
                    f"found a count of {observed_count:.0f}. Check the projectors."
                )
        optima, gap, converged = _estimate_states(model, data.counts[None])
        deviance = data.compute_deviance(model.predict_probabilities(optima[0])).sum()
        return QuantumFit(
            parameterization=self.parameterization,
            rank=model.rank,
            score=Score.from_deviance(data, deviance, model.count_parameters(data.is_observed)),
            optima=optima,
            unit_count=data.unit_count,
            gap=gap,
            converged=converged,
        )


def _pop_question_projectors(
    matrices: dict[str, Matrices], space: HilbertSpace, question: str, labels: tuple[str, ...]
) -> list[Matrices]:
    """Remove the projectors of `question` from `matrices`, and return one, (d, d), per label.

    An omitted projector is the identity minus the sum of the others.
    """
    names = [f"{question}={label}" for label in labels]
    if question in matrices:
        names[0] = question
    missing_count = sum(name not in matrices for name in names)
    if missing_count > 1:
        required_names = question if len(labels) == 2 else f"all but one of {', '.join(names)}"
        raise InputError(
            f"Question {question} has too few known projectors: give {required_names}."
        )
    remainder = np.eye(space.dimension or 0) - sum(matrices.get(name, 0) for name in names)
    error = np.abs(remainder @ remainder - remainder if missing_count else remainder).max()
    if error > len(labels) * space.tolerance:
        raise InputError(
            f"The projectors of {question} must be orthogonal and sum to the identity, "
            f"found an error of {error:.3g}."
        )
    return [matrices.pop(name, remainder) for name in names]


def _estimate_states(model: SequenceModel, tables: FloatArray) -> tuple[FloatArray, float, bool]:
    """Fit `tables`, (table, group, cell), with fixed projectors.

    Returns:
        The parameters, (table, parameter), the summed optimality gap, and whether all converged.
    """
    effects = model.reference_effects
    states = [estimate_state(effects, counts) for table in tables for counts in table]
    densities = np.reshape(
        [tomogram.density for tomogram in states], (*tables.shape[:2], *effects.shape[1:])
    )
    eigenvalues, eigenvectors = np.linalg.eigh(
        densities.real if model.parameterization.real else densities
    )
    factors = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :]
    optima = model.join_parameters(factors, np.empty((len(tables), 0)))
    return (
        optima,
        sum(tomogram.gap for tomogram in states),
        all(tomogram.converged for tomogram in states),
    )


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Refits of the model of `fit` to tables with the design of `data`."""

    data: AnswerCounts
    fit: QuantumFit

    def refit_resamples(self, resample_count: int, *, seed: int, workers: Workers) -> FloatArray:
        """Refit resamples of `data`, and return the parameters, (resample, parameter)."""
        if not resample_count:
            return self.fit.optima[:0]
        return _run_batches(self._refit_batch, resample_count, seed=seed, workers=workers)

    def run_likelihood_ratio_test(
        self, alternative: QuantumFit, resample_count: int, *, seed: int, workers: Workers
    ) -> tuple[float, float]:
        """Return the difference in G², and its p value by a parametric bootstrap from `fit`."""
        run_batch = partial(self._simulate_likelihood_ratios, Bootstrap(self.data, alternative))
        label = "Drawing from the null"
        null_statistics = _run_batches(
            run_batch, resample_count, seed=seed, workers=workers, label=label
        )
        statistic = self.fit.score.g2 - alternative.score.g2
        threshold = statistic / self.data.design_effect - 10 * REFIT_TOLERANCE
        return statistic, compute_monte_carlo_p(threshold, null_statistics)

    def _refit_batch(self, rng: np.random.Generator, resample_count: int) -> FloatArray:
        """Resample participants, or else answer sequences, and return (resample, parameter).

        The empty cells of an order share one pseudo-count, unless the model gives them probability
        0. Without it, unanimous answers would have an interval of width 0.
        """
        data, model = self.data, self.fit.build_model(self.data)
        if data.trials is None:
            max_probabilities = model.predict_probabilities(model.draw_generic_points()).max(axis=0)
            empty_indicator = 1.0 * ((max_probabilities > PROBABILITY_FLOOR) & (data.counts == 0))
            pseudo_counts = empty_indicator / np.maximum(data.sum_multinomials(empty_indicator), 1)
            tables = data.draw_counts(data.counts + pseudo_counts, rng, resample_count)
        else:
            weights = draw_bootstrap_weights(data.unit_count, resample_count, rng)
            tables = np.array([data.sum_units(row) for row in weights])
        return self._refit_tables(self.fit.optima[0], tables, rng)

    def _simulate_likelihood_ratios(
        self, alternative: Bootstrap, rng: np.random.Generator, resample_count: int
    ) -> FloatArray:
        """Return the differences in G², (resample,), of tables that are drawn from `fit`."""
        tables = self.data.draw_counts(self.fit.predict_cells(self.data), rng, resample_count)
        return self._minimize_deviances(tables, rng) - alternative._minimize_deviances(tables, rng)

    def _minimize_deviances(self, tables: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the minimum G², (table,), of `tables`, (table, group, cell)."""
        fit, model = self.fit, self.fit.build_model(self.data)
        # These tables may be far from the alternative's optimum, so random starts are added.
        restarts = model.draw_parameters(rng, 0 if fit.has_known_projectors else NULL_RESTART_COUNT)
        refits = np.array(
            [self._refit_tables(origin, tables, rng) for origin in (fit.optima[0], *restarts)]
        )
        deviances = self.data.compute_deviance(model.predict_probabilities(refits), tables)
        return np.asarray(deviances.sum(axis=-1).min(axis=0))

    def _refit_tables(
        self, origin: FloatArray, tables: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Fit `tables`, (table, group, cell), and return the parameters, (table, parameter).

        The starts are random perturbations of `origin`, (parameter,).
        """
        data, model = self.data, self.fit.build_model(self.data)
        if self.fit.has_known_projectors:
            return _estimate_states(model, tables)[0]
        reduced_model, (factors, angles) = _reduce_rank(data, model), model.split_parameters(origin)
        jitter = rng.normal(0, REFIT_JITTER, (len(tables), reduced_model.size))
        starts = reduced_model.join_parameters(factors[..., : reduced_model.rank], angles) + jitter
        minima = minimize_deviance(
            data, reduced_model, starts, tables, tolerance=REFIT_TOLERANCE, damping=1e-2
        )
        return model.join_parameters(*reduced_model.split_parameters(minima.values))
