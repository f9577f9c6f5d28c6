"""Evaluation of the language on a matrix of ratings, or of a model's predictions of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcog.arrays import FloatArray
from qcog.constraints.catalogue import Constraint
from qcog.constraints.findings import Finding
from qcog.constraints.statistics import compute_nan_mean, divide_or_nan, estimate_sum_of_means
from qcog.inference.sampling_error import SampleEstimate, estimate_mean
from qcog.language import tree
from qcog.language.tree import Expression, Question, evaluate_expression
from qcog.tables.data import Judgments


@dataclass(frozen=True, eq=False)
class RatingMatrix:
    """Probabilities from 0 to 1, of shape (participant, question), with NaN where missing."""

    questions: Sequence[Question]
    values: FloatArray

    @classmethod
    def from_judgments(
        cls, judgments: Judgments, ratings: FloatArray | None = None
    ) -> RatingMatrix:
        """Average each participant's ratings of each question.

        `ratings`, of shape (rating,) and on the same scale, replaces the observed ratings.
        """
        shape = len(judgments.participants), len(judgments.questions)
        indices = judgments.participant_indices, judgments.question_indices
        cells = np.ravel_multi_index(indices, shape)
        values = judgments.scale.to_proportions(judgments.rating if ratings is None else ratings)
        totals = np.bincount(cells, values, math.prod(shape))
        counts = np.bincount(cells, minlength=len(totals))
        return cls(judgments.questions, divide_or_nan(totals, counts).reshape(shape))

    @cached_property
    def columns_by_wording(self) -> dict[Question, FloatArray]:
        """The column, of shape (participant,), of each question as it was worded."""
        return dict(zip(self.questions, np.ascontiguousarray(self.values.T), strict=True))

    @cached_property
    def columns_by_question(self) -> dict[Question, FloatArray]:
        """The column of each question, with the two wordings of an `and` or an `or` averaged."""
        wordings = defaultdict(list)
        for question, column in self.columns_by_wording.items():
            wordings[question.sort_literals()].append(column)
        return {question: compute_nan_mean(columns) for question, columns in wordings.items()}

    @cached_property
    def pairs(self) -> list[tuple[str, ...]]:
        """The pairs of events that share a question, in natural order."""
        event_sets = {tree.list_events([question]) for question in self.questions}
        pairs = (events for events in event_sets if len(events) == 2)
        return sorted(pairs, key=lambda pair: list(map(tree.get_event_key, pair)))

    def get_column(self, question: Question) -> FloatArray:
        """Return the values, (participant,), of `question` in either wording; NaN if not asked."""
        column = self.columns_by_question.get(question.sort_literals())
        return np.full(len(self.values), np.nan) if column is None else column

    def estimate_expression(
        self, expression: Expression, *, worded: bool = False
    ) -> SampleEstimate | None:
        """Estimate the mean of `expression`, or return None if the data lack a question of it.

        If fewer than two participants answered all its questions, a linear expression is estimated
        between participants. With `worded`, the wordings of a question are not averaged.
        """
        questions = dict.fromkeys(tree.iterate_questions(expression))
        available_columns = self.columns_by_wording if worded else self.columns_by_question
        if any(
            (question if worded else question.sort_literals()) not in available_columns
            for question in questions
        ):
            return None
        get_column = self.columns_by_wording.__getitem__ if worded else self.get_column
        estimate = estimate_mean(evaluate_expression(expression, get_column))
        if estimate.sample_size < 2 and _is_linear(expression):
            constant = evaluate_expression(expression, lambda _: 0.0)
            weights = [
                evaluate_expression(expression, question.__eq__) - constant
                for question in questions
            ]
            terms = np.transpose(list(map(get_column, questions))) * weights
            estimate = estimate_sum_of_means(terms + constant / len(weights))
        return None if math.isnan(estimate.value) else estimate

    def check_constraints(
        self, constraints: Iterable[Constraint], *, worded: bool = False
    ) -> list[Finding]:
        """Test the mean over participants of each of `constraints` whose questions were asked."""
        return [
            constraint.build_finding(estimate)
            for constraint in constraints
            if (estimate := self.estimate_expression(constraint.expression, worded=worded))
        ]


def _is_linear(expression: Expression) -> bool:
    if isinstance(expression, tree.Product):
        return len(list(tree.iterate_questions(expression))) < 2 and not expression.divisors
    children = tree.get_children(expression)
    return not isinstance(expression, tree.Power) and all(map(_is_linear, children))
