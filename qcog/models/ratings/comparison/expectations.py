"""The distribution of ratings that a fitted model predicts, response noise included."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qcog.arrays import FloatArray
from qcog.constraints.rating_constraints import FALLACY_KINDS, compute_fallacy_rates
from qcog.constraints.rating_matrix import RatingMatrix
from qcog.constraints.statistics import compute_nan_mean
from qcog.language.parser import parse_question
from qcog.models.ratings.observation_model import ObservationModel
from qcog.tables.data import Judgments, Scale

#: The subjective probabilities whose response distributions are shown.
CURVE_PROBABILITIES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])

_TARGET_RATING_COUNT, _MAX_REPLICATES = 50_000, 50  # of the simulated fallacy rates


@dataclass(frozen=True, eq=False)
class Expectation:
    """The predicted rating distributions and fallacy rates of a fit.

    Attributes:
        proportions: The proportion of all ratings at each point of the scale, of shape (point,).
        curves: The distributions at the median parameters, (each of `CURVE_PROBABILITIES`, point).
        fallacies: Each participant's fallacy rates.
    """

    proportions: FloatArray
    curves: FloatArray
    fallacies: pd.DataFrame


def rebuild_judgments(predictions: pd.DataFrame, scale: Scale) -> Judgments:
    """Rebuild the ratings of a fit, in the order of the rows of `predictions`."""
    participant_indices, participants = predictions["participant"].factorize()
    question_indices, questions = predictions["question"].factorize()
    return Judgments(
        participants=tuple(participants),
        questions=tuple(map(parse_question, questions)),
        participant_indices=participant_indices,
        question_indices=question_indices,
        rating=predictions["rating"].to_numpy(float),
        time=predictions["time"].to_numpy(float) if "time" in predictions else None,
        group=None,
        covariates=pd.DataFrame(index=participants),
        scale=scale,
    )


def compute_participant_fallacy_rates(
    data: Judgments, replicates: FloatArray | None = None
) -> pd.DataFrame:
    """Compute participants' fallacy rates in `data`, or in `replicates`, (replicate, rating)."""
    ratings = [None] if replicates is None else replicates
    matrices = [RatingMatrix.from_judgments(data, replicate).values for replicate in ratings]
    rates = compute_fallacy_rates(RatingMatrix(data.questions, np.vstack(matrices)))
    names = (name for kind in FALLACY_KINDS if (name := f"{kind} fallacy") in rates)
    means = {
        column: compute_nan_mean(list(rates[column].reshape(len(matrices), -1))) for column in names
    }
    return pd.DataFrame(means, index=pd.Index(data.participants, name="participant"))


def compute_expectation(
    observation_model: ObservationModel, fits: pd.DataFrame, predictions: pd.DataFrame, seed: int
) -> Expectation:
    """Compute the `Expectation` of the tables `fits` and `predictions`.

    The response of `observation_model` must have a likelihood.
    """
    data, rng = rebuild_judgments(predictions, observation_model.scale), np.random.default_rng(seed)
    keys = [name for name in ("participant", "group") if name in fits]
    values = fits[[parameter.name for parameter in observation_model.parameters]].to_numpy(float)
    fit_index, rating_index = (
        pd.MultiIndex.from_frame(table[keys]) for table in (fits, predictions)
    )
    rows = fit_index.get_indexer(rating_index)
    is_compound = np.array([len(question.literals) > 1 for question in data.questions])[
        data.question_indices
    ]
    times = np.ones(len(rows)) if data.time is None else data.time
    contexts = observation_model.response.compute_contexts(is_compound, times)
    probabilities = predictions["probability"].to_numpy(float).round(12)

    replicate_count = int(np.clip(_TARGET_RATING_COUNT // len(rows), 1, _MAX_REPLICATES))
    proportions, replicates = (
        np.zeros(observation_model.scale.point_count),
        np.empty((replicate_count, len(rows))),
    )
    for indices in pd.Series(rows).groupby(rows).indices.values():
        unique_contexts, context_indices = np.unique(contexts[indices], return_inverse=True)
        unique_probabilities, probability_indices = np.unique(
            probabilities[indices], return_inverse=True
        )
        masses = observation_model.compute_distributions(
            values[rows[indices[:1]]], unique_probabilities, unique_contexts
        )
        masses = masses[0, context_indices, :, probability_indices]
        proportions += masses.sum(axis=0) / len(rows)
        is_below = masses[:, :-1].cumsum(axis=1) <= rng.random((replicate_count, len(indices), 1))
        replicates[:, indices] = observation_model.scale.values[is_below.sum(axis=2)]

    medians = np.quantile(values, [0.5], axis=0, method="inverted_cdf")
    marginal_context = observation_model.response.compute_contexts(
        np.zeros(1, dtype=bool), np.ones(1)
    )
    curves = observation_model.compute_distributions(
        medians, CURVE_PROBABILITIES, marginal_context
    )[0, 0].T
    return Expectation(proportions, curves, compute_participant_fallacy_rates(data, replicates))
