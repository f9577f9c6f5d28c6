"""A mixture of belief classes and response styles: its likelihood, E-step and simulation.

    L(rater) = Σₖ Σₛ wₖ vₛ Π over the rater's ratings of L(rating; pₖ(question), style s)

Log likelihoods and responsibilities have shape (rater, style, class). A `loss_series`, of shape
(term, class, cell), is the Chebyshev series of the expected -log L of a class's ratings of a cell,
as a function of that cell's probability.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from qcog.arrays import Float32Array, FloatArray, IndexArray
from qcog.jit import compile_kernel
from qcog.language.tree import Question
from qcog.models.rating_mixture.belief_models import BeliefModel
from qcog.models.rating_mixture.design import RatingData
from qcog.models.rating_mixture.response_styles import StyleSpace
from qcog.models.ratings.chebyshev import build_expansion_matrix, evaluate_polynomials
from qcog.models.ratings.observation_model import UNTIMED, ObservationModel

NODE_COUNT = 24
PSEUDOCOUNT = 0.5  # participants added to each class and each style, so that no weight is 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Mixture:
    """The local and shared belief parameters, the styles, their weights, and the table's size."""

    local: np.ndarray
    shared: np.ndarray
    weights: np.ndarray
    styles: np.ndarray
    style_weights: np.ndarray
    node_count: int = NODE_COUNT

    def sort_by_weight(self) -> Mixture:
        """Return this mixture with its classes and styles in descending order of weight."""
        class_order, style_order = np.argsort(-self.weights), np.argsort(-self.style_weights)
        return replace(
            self,
            local=self.local[class_order],
            weights=self.weights[class_order],
            styles=self.styles[style_order],
            style_weights=self.style_weights[style_order],
        )

    def compute_posterior(self, log_likelihoods: Float32Array) -> tuple[FloatArray, Float32Array]:
        """Compute the posterior from `log_likelihoods`, (rater, style, class).

        Returns:
            The marginal log likelihoods, (rater,), and the responsibilities, (rater, style, class).
        """
        log_prior = np.log(np.outer(self.style_weights, self.weights)).astype(np.float32)
        log_joint = log_likelihoods + log_prior
        maxima = log_joint.max(axis=(1, 2), keepdims=True)
        log_joint -= maxima
        # A lower floor would produce subnormal numbers, which are slow.
        responsibilities = np.exp(np.maximum(log_joint, -40, out=log_joint), out=log_joint)
        totals = responsibilities.sum(axis=(1, 2), keepdims=True)
        responsibilities /= totals
        return np.ravel(maxima + np.log(totals, dtype=float)), responsibilities


def compute_log_likelihoods(data: RatingData, model: BeliefModel, mixture: Mixture) -> Float32Array:
    """Return the log likelihoods, (rater, style, class), without interpolation."""
    evaluate_styles = StyleSpace(data.link, mixture.node_count).compute_log_likelihoods
    tables = (
        np.concatenate(
            [
                evaluate_styles(mixture.styles, probabilities).swapaxes(0, 1)
                for probabilities in (beliefs, 1 - beliefs)
            ]
        )
        for beliefs in np.clip(
            model.predict_probabilities(mixture.local, mixture.shared).T, 0, 1
        ).copy()
    )
    return _sum_by_rater(data, tables, mixture)


def compute_deviances(data: RatingData, model: BeliefModel, mixture: Mixture) -> FloatArray:
    """Return the exact -2 log L, of shape (rater,)."""
    return -2 * mixture.compute_posterior(compute_log_likelihoods(data, model, mixture))[0]


def estimate_weights(counts: FloatArray) -> FloatArray:
    """Return mixture weights from the expected `counts` of raters. Both are (component,)."""
    return np.asarray((counts + PSEUDOCOUNT) / (counts + PSEUDOCOUNT).sum())


class EStep:
    """The E-step at `mixture`, on the interpolated likelihood.

    `responsibilities` include the case weights. `deviance` is the mean over raters, and
    `objective` adds the weights' prior to it.
    """

    def __init__(self, data: RatingData, model: BeliefModel, mixture: Mixture) -> None:
        self._data, self.mixture = data, mixture
        self.table = StyleSpace(data.link, mixture.node_count).compute_table(mixture.styles)
        self._coded_table = _index_by_code(self.table)
        probabilities = model.predict_probabilities(mixture.local, mixture.shared)
        self._basis = evaluate_basis(probabilities, mixture.node_count)
        cell_tables = (self._coded_table @ basis.T.copy() for basis in self._basis)
        conditional_log_likelihoods = _sum_by_rater(data, cell_tables, mixture)
        log_likelihoods, self.responsibilities = mixture.compute_posterior(
            conditional_log_likelihoods
        )
        self.responsibilities *= data.weight.astype(np.float32)[:, None, None]
        self.deviance = float(-2 * np.average(log_likelihoods, weights=data.weight))
        log_weights = np.log(mixture.weights).sum() + np.log(mixture.style_weights).sum()
        self.objective = self.deviance - 2 * (PSEUDOCOUNT * log_weights) / data.weight.sum()

    def compute_statistics(self) -> tuple[FloatArray, FloatArray]:
        """Return the sufficient statistics of the M-step, as `compute_sufficient_statistics`."""
        data, table = self._data, self._coded_table
        return compute_sufficient_statistics(data, self.responsibilities, self._basis, table)

    def compute_loss_series(self, tables: Sequence[FloatArray]) -> list[FloatArray]:
        """Return the loss series under each of `tables`, (style, outcome, term), in one pass."""
        rows = np.hstack([_index_by_code(table) for table in tables]).T
        series = [rows @ counts for counts in _count_by_cell(self._data, self.responsibilities)]
        return np.split(-np.stack(series, axis=-1).astype(float), len(tables))


def evaluate_basis(probabilities: FloatArray, node_count: int) -> Float32Array:
    """Return the Chebyshev polynomials, (cell, class, term), at `probabilities`, (class, cell)."""
    return evaluate_polynomials(probabilities.T, node_count).astype(np.float32, order="C")


def compute_sufficient_statistics(
    data: RatingData, responsibilities: Float32Array, basis: Float32Array, table: Float32Array
) -> tuple[FloatArray, FloatArray]:
    """Return the beliefs' loss series and the styles' node counts, (style, outcome, node).

    `responsibilities` is (rater, style, class), `basis` is (cell, class, term), and `table` is
    (code × style, term). The loss series is (term, class, cell).
    """
    cell_count, class_count, term_count = basis.shape
    loss_series, moments = np.empty((term_count, class_count, cell_count)), np.zeros_like(table)
    for cell, counts in enumerate(_count_by_cell(data, responsibilities)):
        loss_series[..., cell] = -(table.T @ counts)
        moments += counts @ basis[cell]
    direct_moments, complement_moments = moments.reshape(2, data.outcome_count, -1, term_count)
    totals = (direct_moments + _reflect_series(complement_moments)).swapaxes(0, 1)
    return loss_series, totals @ build_expansion_matrix(term_count).T


class SimulatedRatings(NamedTuple):
    """A wide table of ratings, and the class of each of its participants."""

    table: pd.DataFrame
    classes: IndexArray


def simulate_ratings(
    observation_model: ObservationModel,
    mixture: Mixture,
    questions: Sequence[Question],
    probabilities: FloatArray,
    participant_count: int,
    rng: np.random.Generator,
) -> SimulatedRatings:
    """Draw each participant's class, style and ratings. `probabilities` is (class, question)."""
    classes = rng.choice(len(mixture.weights), participant_count, p=mixture.weights)
    styles = rng.choice(len(mixture.styles), participant_count, p=mixture.style_weights)
    parameters = StyleSpace(observation_model, mixture.node_count).to_parameters(mixture.styles)
    uniform_draws = rng.random((len(questions), participant_count))
    outcomes = np.empty(uniform_draws.shape, dtype=np.intp)
    for class_index, style in np.unique([classes, styles], axis=1).T:
        members = np.flatnonzero((classes == class_index) & (styles == style))
        beliefs = probabilities[class_index].copy()
        masses = observation_model.compute_distributions(parameters[[style]], beliefs, UNTIMED)
        for question, cumulative_masses in enumerate(np.cumsum(masses[0, 0].T[:, :-1], axis=1)):
            outcomes[question, members] = np.searchsorted(
                cumulative_masses, uniform_draws[question, members]
            )
    table = pd.DataFrame(
        observation_model.scale.values[outcomes.T], columns=list(map(str, questions))
    )
    table.insert(0, "participant", [f"simulated{index + 1}" for index in range(participant_count)])
    return SimulatedRatings(table, classes)


def _reflect_series(series: FloatArray | Float32Array) -> FloatArray:
    """Return the Chebyshev `series`, (..., term), of the complementary probability.

    Reflection negates the coefficients of odd degree.
    """
    return np.asarray(series * (-1.0) ** np.arange(series.shape[-1]))


def _index_by_code(table: FloatArray) -> Float32Array:
    """Convert `table`, (style, outcome, term), to (code × style, term), with its complements."""
    table_by_code = np.concatenate([table, _reflect_series(table)], axis=1).swapaxes(0, 1)
    return table_by_code.astype(np.float32, order="C").reshape(-1, table.shape[-1])


def _count_by_cell(data: RatingData, responsibilities: Float32Array) -> Iterator[Float32Array]:
    """Yield each cell's expected rating counts, (code × style, class).

    `responsibilities` has shape (rater, style, class).
    """
    for raters, codes in data.ratings_by_cell:
        counts = np.zeros((2 * data.outcome_count, responsibilities[0].size), np.float32)
        _add_rows(counts, codes, responsibilities.reshape(len(responsibilities), -1), raters)
        yield counts.reshape(-1, responsibilities.shape[-1])


def _sum_by_rater(data: RatingData, tables: Iterable[np.ndarray], mixture: Mixture) -> Float32Array:
    """Sum the entries of each cell's table, (code, style, class), to (rater, style, class)."""
    sums = np.zeros((data.rater_count, len(mixture.styles) * len(mixture.weights)), np.float32)
    for table, (raters, codes) in zip(tables, data.ratings_by_cell, strict=True):
        rows = np.ascontiguousarray(table, np.float32).reshape(-1, sums.shape[1])
        _add_rows(sums, raters, rows, codes)
    return sums.reshape(-1, len(mixture.styles), len(mixture.weights))


@compile_kernel
def _add_rows(
    target: Float32Array, target_rows: IndexArray, source: Float32Array, source_rows: IndexArray
) -> None:
    """Add source[source_rows[i]] to target[target_rows[i]] for each i. Both are (row, column)."""
    for i in range(len(target_rows)):
        target_row, source_row = target[target_rows[i]], source[source_rows[i]]
        for column in range(len(source_row)):
            target_row[column] += source_row[column]
