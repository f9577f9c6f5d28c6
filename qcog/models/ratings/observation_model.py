"""The likelihood of ratings given subjective probabilities: a response, its modifiers, a scale."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from qcog.arrays import BoolArray, FloatArray, IndexArray
from qcog.inference.parameters import Parameter
from qcog.models.ratings.chebyshev import build_expansion_matrix, compute_nodes
from qcog.models.ratings.design import Design
from qcog.models.ratings.kernels.surrogate import EPSILON
from qcog.models.ratings.responses import Response
from qcog.tables.data import Scale

#: The single context of a Markov response that does not use response times.
UNTIMED = np.ones(1)

type ModelMethod = Callable[[FloatArray, FloatArray, FloatArray], FloatArray]


class ResponseModifier(ABC):
    """A linear map of a response's distributions, which the manual calls a layer."""

    name: str
    description: str  # a sentence for a methods section
    parameters: tuple[Parameter, ...]
    initial_values: tuple[float, ...]

    @abstractmethod
    def transform_masses(self, values: FloatArray, masses: FloatArray) -> FloatArray:
        """Transform `masses`, (candidate, context, point, p), in place, and return them.

        `values` is (candidate, parameter).
        """

    @abstractmethod
    def draw_typical_values(self, rng: np.random.Generator) -> dict[str, float]:
        """Draw parameter values by name, from distributions that approximate empirical fits."""


@dataclass(frozen=True)
class Rounding(ResponseModifier):
    """Moves a proportion of ratings to the midpoint, and a proportion of the rest to round values.

    The round values are the tenths of the scale: on 0 to 100, the multiples of 10. A rating half
    way between two goes to either with equal probability.
    """

    name = "rounding"
    description = "A share of ratings was moved to round values, and a share to the midpoint."
    parameters = (
        Parameter("rounding", 0, 0.9999, scale=0.1),
        Parameter("midpoint", 0, 0.9999, scale=0.02),
    )
    initial_values = (0.1, 0.05)

    def transform_masses(self, values: FloatArray, masses: FloatArray) -> FloatArray:
        point_count, (rounding, midpoint) = masses.shape[2], values.T.reshape(2, -1, 1, 1, 1)
        round_points, rounding_matrix = _build_rounding_matrix(point_count)
        rounded_masses = rounding_matrix @ masses
        masses *= (1 - midpoint) * (1 - rounding)
        masses[:, :, round_points] += (1 - midpoint) * rounding * rounded_masses
        # On a scale with no middle point, the two central points share its mass.
        central_points = slice((point_count - 1) // 2, point_count // 2 + 1)
        masses[:, :, central_points] += midpoint / (2 - point_count % 2)
        return masses

    def draw_typical_values(self, rng: np.random.Generator) -> dict[str, float]:
        return {"rounding": rng.beta(1.2, 6), "midpoint": rng.beta(1, 20)}


@cache
def _build_rounding_matrix(point_count: int) -> tuple[IndexArray, FloatArray]:
    """Return the round points, and each point's probability of going to each, (round, point)."""
    tenths = np.linspace(0, point_count - 1, 11)
    round_points = np.unique(np.rint([tenths, point_count - 1 - tenths])).astype(np.intp)
    distances = np.abs(round_points[:, np.newaxis] - np.arange(point_count))
    is_nearest = distances == distances.min(axis=0)
    return round_points, is_nearest / is_nearest.sum(axis=0)


@dataclass(frozen=True)
class Lapses(ResponseModifier):
    """Draws a proportion of ratings uniformly from the scale, independently of the question."""

    name = "lapses"
    description = "A share of ratings was treated as uniformly random lapses."
    parameters = (Parameter("lapse", 0, 0.9999, scale=0.01),)
    initial_values = (0.03,)

    def transform_masses(self, values: FloatArray, masses: FloatArray) -> FloatArray:
        lapse = values.reshape(-1, 1, 1, 1)
        masses *= 1 - lapse
        masses += lapse / masses.shape[2]
        return masses

    def draw_typical_values(self, rng: np.random.Generator) -> dict[str, float]:
        return {"lapse": rng.beta(1, 15)}


@dataclass(frozen=True)
class ObservationModel:
    """A response with its modifiers, on a scale.

    Its methods take `values` of shape (candidate, parameter), and the vectors `p` of subjective
    probabilities and `contexts`.
    """

    response: Response
    modifiers: tuple[ResponseModifier, ...]
    scale: Scale

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The response's parameters, and then each modifier's."""
        return sum((modifier.parameters for modifier in self.modifiers), self.response.parameters)

    def build_starts(self) -> FloatArray:
        """Return the initial values of the response and modifiers, (candidate, parameter)."""
        starts = self.response.build_starts(self.scale.point_count)
        modifier_values = [
            value for modifier in self.modifiers for value in modifier.initial_values
        ]
        return np.column_stack([starts, np.tile(modifier_values, (len(starts), 1))])

    def compute_distributions(
        self, values: FloatArray, p: FloatArray, contexts: FloatArray
    ) -> FloatArray:
        """Return the probability of each point of the scale, (candidate, context, point, p)."""
        response, point_count = self.response, self.scale.point_count
        if not self.modifiers:
            return response.compute_distributions(values, p, contexts, point_count)
        # Candidates that differ only in a modifier share the response's distributions.
        end_column, index_by_row = len(response.parameters), dict[tuple[float, ...], int]()
        rows = map(tuple, values[:, :end_column].tolist())
        inverse = [index_by_row.setdefault(row, len(index_by_row)) for row in rows]
        distinct_values = np.array(list(index_by_row)).reshape(len(index_by_row), end_column)
        masses = response.compute_distributions(distinct_values, p, contexts, point_count)[inverse]
        for modifier in self.modifiers:
            start_column, end_column = end_column, end_column + len(modifier.parameters)
            masses = modifier.transform_masses(values[:, start_column:end_column], masses)
        return masses

    def compute_likelihoods(
        self, values: FloatArray, p: FloatArray, contexts: FloatArray
    ) -> FloatArray:
        """Return the likelihood of each point or bin, (candidate, context, outcome, p)."""
        masses = self.compute_distributions(values, p, contexts)
        return masses if self._binning_matrix is None else self._binning_matrix @ masses

    def encode_ratings(self, ratings: FloatArray) -> IndexArray:
        """Return the index of each rating's point or bin, in the shape of `ratings`."""
        points = self.scale.find_indices(ratings)
        return points if self._binning_matrix is None else self.scale.bins[points]

    def compute_means(self, values: FloatArray, p: FloatArray, contexts: FloatArray) -> FloatArray:
        """Return the expected rating in the scale's units, (candidate, context, p)."""
        if self.response.is_least_squares:
            proportions = self.response.compute_means(values, p, contexts)
            return self.scale.low + proportions * (self.scale.high - self.scale.low)
        return self.scale.values @ self.compute_distributions(values, p, contexts)

    def expand_log_likelihoods(
        self, values: FloatArray, node_count: int, contexts: FloatArray
    ) -> FloatArray:
        """Expand log(likelihood + ε) in Chebyshev polynomials, (candidate, context, outcome, term).

        Multiply by `evaluate_polynomials(p, node_count)` to interpolate. Sharp responses and lapses
        need more nodes, so check a result against the exact likelihoods, and double them if needed.
        """
        likelihoods = self.compute_likelihoods(values, compute_nodes(node_count), contexts)
        return np.log(likelihoods + EPSILON) @ build_expansion_matrix(node_count)

    @cached_property
    def _binning_matrix(self) -> FloatArray | None:
        if self.scale.bin is None or self.response.is_least_squares:
            return None
        bins = self.scale.bins
        return np.asarray(np.arange(bins[-1] + 1)[:, np.newaxis] == bins, dtype=float)


@dataclass(frozen=True, eq=False)
class ParticipantData:
    """For each rating: the index of its question, its value, and its time over the median time."""

    question: IndexArray
    rating: FloatArray
    time: FloatArray

    @classmethod
    def create_unrated(cls, question_count: int) -> ParticipantData:
        """Create one missing rating of each of `question_count` questions, at the median time."""
        return cls(
            np.arange(question_count), np.full(question_count, np.nan), np.ones(question_count)
        )

    def __len__(self) -> int:
        return len(self.question)

    def select_units(self, mask: BoolArray, /) -> ParticipantData:
        """Return the ratings where `mask`, (rating,), is true."""
        return ParticipantData(self.question[mask], self.rating[mask], self.time[mask])


@dataclass(frozen=True, eq=False)
class RatingModel:
    """An observation `model` applied to one participant's `data`, whose questions are in `design`.

    Its methods take `values`, (response parameter,), and subjective probabilities `p`, (question,).
    """

    model: ObservationModel
    design: Design
    data: ParticipantData

    def index_contexts(self) -> tuple[FloatArray, IndexArray]:
        """Return the distinct contexts, (context,), and each rating's index into them."""
        is_compound = self.design.is_compound[self.data.question]
        contexts = self.model.response.compute_contexts(is_compound, self.data.time)
        return np.unique(contexts, return_inverse=True)

    def apply_method(self, method: ModelMethod, values: FloatArray, p: FloatArray) -> FloatArray:
        """Evaluate a `method` of `model` at the distinct contexts and `p`, as (rating, ...)."""
        contexts, context_indices = self.index_contexts()
        unique_p, inverse = np.unique(p[self.data.question], return_inverse=True)
        return method(values[np.newaxis], unique_p, contexts)[0, context_indices, ..., inverse]

    def compute_likelihoods(self, values: FloatArray, p: FloatArray) -> FloatArray:
        """Return each rating's distribution over outcomes, (rating, outcome)."""
        return self.apply_method(self.model.compute_likelihoods, values, p)

    def compute_losses(self, values: FloatArray, p: FloatArray) -> FloatArray:
        """Return -2·log(likelihood + ε), (rating,)."""
        rows, outcomes = np.arange(len(self.data)), self.model.encode_ratings(self.data.rating)
        likelihoods: FloatArray = self.compute_likelihoods(values, p)[rows, outcomes]
        return -2 * np.log(likelihoods + EPSILON)
