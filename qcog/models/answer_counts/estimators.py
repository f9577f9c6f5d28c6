"""The score of any model of answer counts, and estimators of classical and user-defined models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from qcog import limits
from qcog.arguments import validate_integer
from qcog.arrays import FloatArray
from qcog.errors import InputError
from qcog.inference import sampling_error
from qcog.inference.estimators import MaximumLikelihood, MaximumLikelihoodFit, Predictor, Seed
from qcog.inference.identifiability import compute_jacobian, compute_rank
from qcog.inference.multinomial import PROBABILITY_FLOOR, MultinomialLikelihood
from qcog.inference.parameters import Parameter, get_bounds
from qcog.models.answer_counts.data import AnswerCounts
lazy from qcog.inference import profile

LIKELIHOOD = MultinomialLikelihood()
TIE_TOLERANCE = 1e-3  # values of G² or BIC that differ by less are equal
EM_TOLERANCE = 1e-6  # in G²


@dataclass(frozen=True, kw_only=True)
class Score:
    """G² against the saturated model, with k parameters, AIC = G² + 2k and BIC = G² + k log n.

    For repeated trials, p, AIC and BIC use G² and n divided by the design effect.
    """

    k: int
    g2: float
    df: int
    p: float | None
    aic: float
    bic: float

    @classmethod
    def from_deviance(cls, data: AnswerCounts, deviance: float, parameter_count: int) -> Score:
        """Score a fit to `data` that has the G² `deviance`."""
        deviance, df = max(float(deviance), 0.0), data.free_cell_count - parameter_count
        corrected_deviance = deviance / data.design_effect
        effective_sample_size = data.sequence_count / data.design_effect
        criteria = sampling_error.compute_information_criteria(
            corrected_deviance, parameter_count, effective_sample_size
        )
        p_value = sampling_error.compute_chi_square_p(corrected_deviance, df) if df > 0 else None
        aic, bic = float(criteria["aic"]), float(criteria["bic"])
        return cls(k=parameter_count, g2=deviance, df=df, p=p_value, aic=aic, bic=bic)

    @property
    def is_rejected(self) -> bool:
        """Whether G² is significant at 5%."""
        return self.p is not None and self.p < sampling_error.SIGNIFICANCE

    @property
    def is_adequate(self) -> bool:
        """Whether the model can be tested, and is not rejected."""
        return self.p is not None and not self.is_rejected


@dataclass(frozen=True, eq=False)
class ClassicalFit:
    """The fitted cell `probabilities`, (group, cell), of a `ClassicalEstimator`."""

    probabilities: FloatArray
    score: Score
    converged: bool
    unit_count: int  # of the fitted data

    def compute_losses(self, data: AnswerCounts, /) -> FloatArray:
        """Return -2 log L of each unit of `data`, of shape (unit,)."""
        return LIKELIHOOD.compute_losses(self.probabilities, data, self.unit_count)


@dataclass(frozen=True)
class ClassicalEstimator:
    """The classical model: each group has one joint distribution of answers for all orders."""

    max_iterations: int = 2000

    def fit_data(self, data: AnswerCounts, /, *, seed: Seed = 0) -> ClassicalFit:
        """Find the global maximum of the likelihood. It is concave, so `seed` has no effect."""
        incidence = _build_incidence(data)
        joints, gaps = zip(*(self._run_em(incidence, row) for row in data.counts), strict=True)
        probabilities = np.array([incidence @ joint for joint in joints])
        gram = incidence @ incidence.T
        parameter_count = sum(
            max(int(np.linalg.matrix_rank(gram[mask][:, mask], hermitian=True)) - 1, 0)
            for mask in data.is_observed
        )
        deviance = data.compute_deviance(probabilities).sum()
        score = Score.from_deviance(data, deviance, parameter_count)
        tolerance = max(TIE_TOLERANCE, 1e-12 * data.sequence_count)
        return ClassicalFit(probabilities, score, bool(max(gaps) < tolerance), data.unit_count)

    def _run_em(self, incidence: FloatArray, counts: FloatArray) -> tuple[FloatArray, float]:
        """Run EM, accelerated by Varadhan and Roland's SQUAREM, on `counts` of shape (cell,).

        Returns:
            The distribution over the columns of `incidence`, (cell, joint answer), and an upper
            bound on the distance of its G² from the minimum.
        """
        is_used = (counts > 0) & incidence.any(axis=1)
        joint = np.full(incidence.shape[1], 1 / incidence.shape[1])
        if not is_used.any():
            return joint, 0.0
        incidence, weights = incidence[is_used], counts[is_used] / counts[is_used].sum()
        floor, total_count, gap = PROBABILITY_FLOOR**2, counts.sum(), math.inf

        def compute_multipliers(joint: FloatArray) -> FloatArray:
            return np.asarray(weights / (incidence @ joint + floor) @ incidence)

        def compute_log_likelihood(joint: FloatArray) -> float:
            return float(weights @ np.log(incidence @ joint + floor))

        for _ in range(self.max_iterations):
            multipliers = compute_multipliers(joint)
            # By concavity, G² is within 2n(largest multiplier - 1) of its minimum.
            if (gap := 2 * total_count * (multipliers.max() - 1)) < max(
                EM_TOLERANCE, 2e-14 * total_count
            ):
                break
            first_iterate = joint * multipliers
            second_iterate = first_iterate * compute_multipliers(first_iterate)
            step, curvature = first_iterate - joint, second_iterate - 2 * first_iterate + joint
            step_length = np.linalg.norm(step) / (np.linalg.norm(curvature) + floor)
            # An entry of 0 is absorbing in EM, so extrapolation reduces one at most tenfold.
            trial_iterate = joint + 2 * step_length * step + step_length**2 * curvature
            trial_iterate = np.maximum(trial_iterate, second_iterate / 10)
            trial_iterate *= compute_multipliers(trial_iterate)
            joint = max(second_iterate, trial_iterate, key=compute_log_likelihood)
        return joint, gap


def _build_incidence(data: AnswerCounts) -> FloatArray:
    """Return the incidence matrix, (cell, joint answer): 1 where the two agree, and else 0."""
    shape = tuple(data.option_counts.values())
    if math.prod(shape) * len(data.cells) > limits.CLASSICAL_TABLE:
        raise InputError(
            f"The classical model takes at most {limits.CLASSICAL_TABLE:,} cells × joint answers, "
            f"found {len(data.cells):,} × {math.prod(shape):,}. Keep fewer questions."
        )
    joint_answers = dict(zip(data.options, np.indices(shape).reshape(len(shape), -1), strict=True))
    rows = [
        np.all([joint_answers[name] == answer for name, answer in zip(*cell, strict=True)], axis=0)
        for cell in data.cells
    ]
    return np.array(rows, dtype=float)


@dataclass(frozen=True, eq=False)
class AnswerModel:
    """A user-defined model of answer counts, which is also its maximum-likelihood estimator.

    Attributes:
        function: `function(questions, answers, **values)` returns the probability of the labels
            `answers` to `questions`, asked in that order. Each parameter is passed by name, as an
            array of shape (batch,), so the function uses numpy's elementwise operations.
        parameters: The continuous parameters. All groups share their values.
        start_count: The number of starts of the optimizer.
        max_iterations: The iteration limit of each start.
    """

    function: Callable[..., ArrayLike]
    parameters: Sequence[Parameter]
    start_count: int = 8
    max_iterations: int = 1000

    def __post_init__(self) -> None:
        names = [parameter.name for parameter in self.parameters]
        if not names or len(set(names)) < len(names):
            raise InputError(f"parameters must have one or more distinct names, found {names}.")
        if integers := [
            parameter.name
            for parameter in self.parameters
            if parameter.is_integer and parameter.is_free
        ]:
            raise InputError(
                f"parameters must be continuous, found the integers {integers}. "
                "Fit a model for each value, with Parameter.fix_value."
            )
        validate_integer("start_count", self.start_count, low=1, high=limits.RESAMPLES)

    def fit_data(self, data: AnswerCounts, /, *, seed: Seed = 0) -> AnswerModelFit:
        """Maximize the likelihood of `data` within the bounds of the parameters."""
        return AnswerModelFit(self, data, self._build_estimator(data).fit_data(data, seed=seed))

    def simulate_data(
        self, design: AnswerCounts, values: ArrayLike, rng: np.random.Generator
    ) -> AnswerCounts:
        """Draw counts with the sample sizes of `design`, at `values` of shape (parameter,)."""
        return self._build_estimator(design).simulate_data(design, np.asarray(values), rng)

    def predict_cells(self, design: AnswerCounts, values: ArrayLike) -> FloatArray:
        """Map `values`, (..., parameter), to the probabilities, (..., cell), of `design`."""
        columns, names = (
            np.asarray(values, dtype=float),
            [parameter.name for parameter in self.parameters],
        )
        if columns.shape[-1:] != (len(names),):
            raise InputError(f"values must have an entry for each of {names}, found {values!r}.")
        arguments = dict(zip(names, np.moveaxis(columns, -1, 0), strict=True))
        probabilities = np.empty((*columns.shape[:-1], len(design.cells)))
        for index, cell in enumerate(design.cells):
            probabilities[..., index] = self.function(cell[0], design.get_labels(cell), **arguments)
        totals = design.sum_multinomials(probabilities)
        is_valid = (probabilities > -1e-9) & (np.abs(totals - 1) < 1e-6)
        if not is_valid.all():
            *row, index = invalid_index = tuple(np.argwhere(~is_valid)[0])
            questions, answers = design.format_cell(design.cells[index])
            raise InputError(
                f"function must return probabilities that sum to 1 over the answers to {questions}"
                f", found {probabilities[invalid_index]:g} for {answers} and the sum "
                f"{totals[invalid_index]:g} "
                f"at {dict(zip(names, columns[*row].tolist(), strict=True))}."
            )
        return np.maximum(probabilities, 0)

    def _build_estimator(self, design: AnswerCounts) -> MaximumLikelihood[AnswerCounts]:
        predictor = Predictor(self.parameters, partial(self.predict_cells, design))
        return MaximumLikelihood(predictor, LIKELIHOOD, self.start_count, self.max_iterations)


@dataclass(frozen=True, eq=False)
class AnswerModelFit:
    """The maximum-likelihood fit of `model` to `data`."""

    model: AnswerModel
    data: AnswerCounts
    _fit: MaximumLikelihoodFit[AnswerCounts]

    @property
    def values(self) -> FloatArray:
        """The estimates, of shape (parameter,)."""
        return self._fit.values

    @property
    def converged(self) -> bool:
        """Whether the optimizer converged, to values at which every observed answer is possible.

        An answer of probability 0 has no gradient, so the final values are then arbitrary.
        """
        is_impossible = self.model.predict_cells(self.data, self.values) < PROBABILITY_FLOOR
        return self._fit.converged and not self.data.counts[:, is_impossible].any()

    @property
    def estimates(self) -> dict[str, float]:
        """The estimates by name."""
        names = (parameter.name for parameter in self.model.parameters)
        return dict(zip(names, self.values.tolist(), strict=True))

    @cached_property
    def score(self) -> Score:
        """G², AIC and BIC. As in the built-in models, k is the Jacobian's generic rank."""
        predictor, (lower, upper) = self._fit.estimator.predictor, get_bounds(self.model.parameters)
        widths, rank = upper - lower, 0
        if widths.any():
            points = lower + np.random.default_rng(0).uniform(0.1, 0.9, (3, len(lower))) * widths
            # Wide bounds may saturate the probabilities, so points near the estimates are added.
            proportions = predictor.compute_local_scales(self.values) / np.where(widths, widths, 1)
            for point in [*points, *self.values + (points - self.values) * proportions]:
                scales = predictor.compute_local_scales(point)
                jacobian = compute_jacobian(predictor.predict_probabilities, point, 1e-5 * scales)
                rank = max(rank, compute_rank(jacobian * scales[scales > 0]))
        return Score.from_deviance(self.data, self._fit.optimum.loss, rank)

    def compute_profile_interval(self, name: str, *, seed: Seed = 0) -> tuple[float, float]:
        """Return the 95% likelihood-ratio interval of the parameter `name`."""
        if name not in (names := list(self.estimates)):
            raise InputError(f"name must be one of {names}, found {name!r}.")
        self.data.validate_independence("A profile interval")
        return profile.compute_profile_interval(self._fit, self.data, names.index(name), seed=seed)

    def compute_losses(self, data: AnswerCounts, /) -> FloatArray:
        """Return -2 log L of each unit of `data`, of shape (unit,)."""
        probabilities = self.model.predict_cells(data, self.values)
        return LIKELIHOOD.compute_losses(probabilities, data, self.data.unit_count)
