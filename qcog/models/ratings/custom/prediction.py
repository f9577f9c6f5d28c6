"""The distribution of ratings that a state and projectors predict for each question."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from qcog import display
from qcog.models.ratings.observation_model import ParticipantData
from qcog.models.ratings.problem import Problem
from qcog.models.ratings.specification import describe_options
from qcog.results import Result
from qcog.tables.data import Scale


@dataclass(frozen=True, kw_only=True, eq=False)
class RatingPrediction(Result):
    """`distributions` has a row for each rating and a column for each question.

    `summary` has each question's subjective `probability`, the `mean` and `sd` of its ratings,
    and the ratings `low` and `high` that enclose the central 95%.
    """

    kind: ClassVar[str] = "rating-prediction"

    parameters: dict[str, float]
    time: float
    scale: Scale
    summary: pd.DataFrame
    distributions: pd.DataFrame

    @classmethod
    def of(cls, problem: Problem, parameters: Mapping[str, float], time: float) -> RatingPrediction:
        """Predict the ratings of a `problem` whose only `parameters` are those of the response."""
        fixed_parameters = [
            parameter_spec.fix_value(parameters[parameter_spec.name])
            for parameter_spec in problem.parameters
        ]
        values = np.array([parameter.low for parameter in fixed_parameters])
        data, ratings = ParticipantData.create_unrated(len(problem.questions)), problem.scale.values
        masses = problem.compute_distributions(values, replace(data, time=data.time * time))
        means, question_texts = ratings @ masses, list(map(str, problem.questions))
        cumulative_masses = masses.cumsum(axis=0)
        low, high = (ratings[(cumulative_masses < level).sum(axis=0)] for level in (0.025, 0.975))
        summary = {
            "question": question_texts,
            "probability": problem.compute_probabilities(values),
            "mean": means,
            "sd": np.sqrt((np.subtract.outer(ratings, means) ** 2 * masses).sum(axis=0)),
            "low": low,
            "high": high,
        }
        return cls(
            parameters=dict(parameters),
            time=time,
            scale=problem.scale,
            summary=pd.DataFrame(summary),
            distributions=pd.DataFrame(masses, pd.Index(ratings, name="rating"), question_texts),
        )

    def __str__(self) -> str:
        summary = self.summary
        table = display.format_table(list(summary.columns), summary.to_numpy(), decimals=2)
        return f"Predicted ratings, with {self._parameter_text}.\n\n{table}"

    def document(self) -> dict[str, Any]:
        return {
            "parameters": self.parameters,
            "time": self.time,
            "questions": self.summary.to_dict("records"),
            "distributions": self.distributions.reset_index(),
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"summary": self.summary, "distributions": self.distributions.reset_index()}

    def methods(self) -> str:
        return (
            "Each question's probability followed from a state and projectors by Lüders' rule. A "
            "Markov response process (Huang et al., 2023) turned it into a distribution of "
            f"ratings, with {self._parameter_text}. "
        ) + describe_options(self.scale, {}, None, use_times=False)

    @property
    def _parameter_text(self) -> str:
        values = self.parameters | {"time": self.time}
        return ", ".join(f"{name} {value:g}" for name, value in values.items())
