"""Fallacies and the equalities of probability theory, in a matrix of ratings or of predictions.

A conjunction fallacy is a conjunction rated above a conjunct, and a disjunction fallacy is a
disjunction rated below a disjunct. It is double when that holds for both. No projectors give a
double fallacy, or one of more than 1/3.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import stats

from qcog.arrays import BoolArray, FloatArray
from qcog.constraints import catalogue, statistics
from qcog.constraints.catalogue import ANY_DIFFERENCE, NON_POSITIVE, ZERO, Constraint
from qcog.constraints.findings import Finding
from qcog.constraints.rating_matrix import RatingMatrix
from qcog.constraints.statistics import compare_with_ranges, summarize_probabilities
from qcog.inference.sampling_error import ROUNDING_ERROR, compute_proportion_interval, estimate_mean
from qcog.language import tree
from qcog.language.tree import Literal, Question, evaluate_expression
from qcog.tables.names import sort_names

FALLACY_KINDS = ("conjunction", "disjunction")
_MAX_LEVEL_COUNT = 10  # a numeric covariate with more values is binned into quintiles


def check_identities(ratings: RatingMatrix) -> list[Finding]:
    """Test each of Zhu et al.'s identities that the design allows, for each pair of events.

    >>> from qcog.language.parser import parse_question
    >>> questions = [parse_question(text) for text in ("A", "B", "A and B", "B or A")]
    >>> (z1,) = check_identities(RatingMatrix(questions, np.array([[0.5, 0.5, 0.5, 0.75]])))
    >>> z1.name, z1.events, z1.estimate
    ('Z1', ('A', 'B'), -0.25)
    """
    cases = product(ratings.pairs, catalogue.IDENTITIES)
    return ratings.check_constraints(identity.substitute_events(*pair) for pair, identity in cases)


def check_complements(ratings: RatingMatrix) -> list[Finding]:
    """Test whether each question and its negation sum to 1, as both theories require."""
    constraints = []
    for question in ratings.columns_by_question:
        literals = question.literals + question.given
        if question.connective == tree.Connective.AND:
            constraints.append(catalogue.DE_MORGAN.substitute_events(*literals))
        elif len(question.literals) == 1 and literals[0].affirmed and len(literals) <= 2:
            template = catalogue.CONDITIONAL_SUM if question.given else catalogue.COMPLEMENTARITY
            constraints.append(template.substitute_events(*literals))
    return ratings.check_constraints(constraints)


def check_wordings(ratings: RatingMatrix) -> list[Finding]:
    """Test P(A and B) - P(B and A), and the same with `or`.

    Participants may take the wording as the order, so projectors are allowed a full order effect.
    """
    constraints, template = [], replace(catalogue.ORDER_EFFECT, name="wording order")
    for question in ratings.columns_by_question:
        if question.unordered:
            reversed_term = tree.Negative(Question(question.literals[::-1], question.connective))
            constraints.append(replace(template, expression=tree.Sum((question, reversed_term))))
    return ratings.check_constraints(constraints, worded=True)


def check_stated_orders(ratings: RatingMatrix) -> list[Finding]:
    """Test order effects, the QQ equality and total probability, where questions state an order."""
    pairs = dict.fromkeys(
        tree.list_events([question])
        for question in ratings.questions
        if len(question.literals) == 2 and not question.unordered and not question.given
    )
    constraints = []
    for first, second in (map(Literal, pair) for pair in pairs):
        effects = catalogue.ORDER_EFFECT, catalogue.OR_ORDER_EFFECT
        for effect, *literals in product(effects, (first, ~first), (second, ~second)):
            constraints.append(effect.substitute_events(*literals))
        constraints.append(catalogue.QQ.substitute_events(first, second))
        for first_literal, second_literal in permutations((first, second)):
            for answer in (second_literal, ~second_literal):
                constraints.append(
                    catalogue.TOTAL_PROBABILITY.substitute_events(first_literal, answer)
                )
    return ratings.check_constraints(constraints)


def check_fallacy_sizes(ratings: RatingMatrix) -> Iterator[Finding]:
    """Test the mean size of each fallacy. Unlike a rate, it does not grow with response noise."""
    for question, constraints, fallacy_sizes in _compute_fallacy_sizes(ratings):
        yield from ratings.check_constraints(constraints)
        if (double_fallacy_mean := estimate_mean(fallacy_sizes.min(axis=0))).sample_size:
            test = compare_with_ranges(
                double_fallacy_mean, NON_POSITIVE, NON_POSITIVE, ANY_DIFFERENCE
            )
            name, events = f"double {constraints[0].name}", tree.list_events([question])
            yield Finding(name=name, subject=str(question), events=events, **test)


def compute_fallacy_rates(ratings: RatingMatrix) -> dict[str, FloatArray]:
    """Return the proportion of questions with each type of fallacy, of shape (participant,).

    >>> from qcog.language.parser import parse_question
    >>> questions = [parse_question(text) for text in ("teller", "feminist", "teller and feminist")]
    >>> values = np.array([[0.1, 0.8, 0.4], [0.1, 0.8, 0.5]])
    >>> rates = compute_fallacy_rates(RatingMatrix(questions, values))
    >>> rates["conjunction fallacy"], rates["conjunction fallacy beyond projectors"]
    (array([1., 1.]), array([0., 1.]))
    """
    indicators = defaultdict(list)
    for _, name, indicator in _detect_fallacies(ratings):
        indicators[name].append(indicator)
    rates = {name: statistics.compute_nan_mean(columns) for name, columns in indicators.items()}
    return {name: rate for name, rate in rates.items() if not np.isnan(rate).all()}


def estimate_mean_rates(rates: dict[str, FloatArray]) -> list[Finding]:
    """Estimate the mean of each of the `rates`, of shape (participant,)."""
    return [_estimate_rate(name, rate) for name, rate in rates.items()]


def estimate_question_rates(ratings: RatingMatrix) -> Iterator[Finding]:
    """Estimate the proportion of participants with a single and a double fallacy, by question."""
    for question, name, indicator in _detect_fallacies(ratings):
        if name.endswith("fallacy") and not np.isnan(indicator).all():
            events = tree.list_events([question])
            yield _estimate_rate(name, indicator, subject=str(question), events=events)


def estimate_rates_by_covariate(
    rates: dict[str, FloatArray], covariate: pd.Series[Any]
) -> list[Finding]:
    """Estimate the single and double `rates` at each level of `covariate`. Both are (participant,).

    A numeric covariate is also tested by Spearman's correlation, and any other by Kruskal-Wallis.
    """
    is_numeric = pd.to_numeric(covariate, errors="coerce").count() == covariate.count()
    values = covariate.to_numpy(float, na_value=np.nan) if is_numeric else None
    levels = _split_labels(covariate) if values is None else _bin_values(values)
    column, details, findings = str(covariate.name), {"covariate": str(covariate.name)}, []
    for name, rate in rates.items():
        if name.endswith("projectors"):
            continue
        masks = {level: mask & ~np.isnan(rate) for level, mask in levels.items()}
        samples = {level: rate[mask] for level, mask in masks.items() if mask.any()}
        for level, sample in samples.items():
            finding = _estimate_rate(name, sample, subject=f"{column} = {level}")
            findings.append(replace(finding, details=finding.details | details | {"level": level}))
        is_included = np.any(list(masks.values()), axis=0)
        if (
            len(samples) < 2
            or is_included.sum() <= 2
            or np.ptp(rate[is_included]) <= ROUNDING_ERROR
        ):
            continue
        test: dict[str, Any] = {"subject": column, "n": int(is_included.sum()), "details": details}
        if values is None:
            statistic, p = stats.kruskal(*(sample.round(12) for sample in samples.values()))
            estimate = np.ptp([sample.mean() for sample in samples.values()])
            test |= {"test": "H", "statistic": float(statistic), "df": len(samples) - 1}
        else:
            estimate, p = stats.spearmanr(rate[is_included].round(12), values[is_included])
            test |= {"test": "Spearman"}
        test |= {"estimate": float(estimate), "p": float(p)}
        findings.append(Finding(name=f"{name} by covariate", **test))
    return findings


def _compute_fallacy_sizes(
    ratings: RatingMatrix,
) -> Iterator[tuple[Question, tuple[Constraint, ...], FloatArray]]:
    """Yield each two-literal question, its constraints and their values, (literal, participant)."""
    columns = ratings.columns_by_question
    questions = [
        candidate for candidate in columns if len(candidate.literals) == 2 and not candidate.given
    ]
    for question in sorted(questions, key=lambda candidate: FALLACY_KINDS.index(candidate.kind)):
        constraints = catalogue.build_fallacy_constraints(question)
        expressions = [constraint.expression for constraint in constraints]
        fallacy_sizes = [
            evaluate_expression(expression, ratings.get_column) for expression in expressions
        ]
        yield question, constraints, np.array(fallacy_sizes)


def _detect_fallacies(ratings: RatingMatrix) -> Iterator[tuple[Question, str, FloatArray]]:
    """Yield each question and type of fallacy with its indicator, (participant,), or NaN."""
    for question, constraints, fallacy_sizes in _compute_fallacy_sizes(ratings):
        limits = np.array([[constraint.quantum[1]] for constraint in constraints])
        for template, fallacy_size in (
            ("{} fallacy", np.fmax(*fallacy_sizes)),
            ("double {} fallacy", fallacy_sizes.min(axis=0)),
            (
                "{} fallacy beyond projectors",
                np.fmax.reduce([*(fallacy_sizes - limits), fallacy_sizes.min(0)]),
            ),
        ):
            yield (
                question,
                template.format(question.kind),
                np.heaviside(fallacy_size - ROUNDING_ERROR, 0),
            )


def _estimate_rate(name: str, rate: FloatArray, **fields: Any) -> Finding:
    """Estimate the mean of `rate`, (participant,), with a t interval, or Wilson's if binary."""
    rate = rate[~np.isnan(rate)]
    sample_size, mean, low, high = summarize_probabilities(rate)
    if np.isnan(low) or np.isin(rate, (0, 1)).all():
        low, high = compute_proportion_interval(rate.sum(), sample_size)
    return Finding(
        name=name,
        estimate=mean,
        interval=(float(low), float(high)),
        n=sample_size,
        classical=ZERO,
        quantum=(0.0, 1.0) if name.removesuffix(" fallacy") in FALLACY_KINDS else ZERO,
        details={"count": int(np.count_nonzero(rate))},
        **fields,
    )


def _split_labels(covariate: pd.Series[Any]) -> dict[str, BoolArray]:
    """Return the mask, (participant,), of each label of `covariate`, in natural order."""
    labels = covariate.astype("string")
    levels = sort_names(labels.dropna())
    return {level: labels.eq(level).to_numpy(bool, na_value=False) for level in levels}


def _bin_values(values: FloatArray) -> dict[str, BoolArray]:
    """Return the mask of each distinct value, or each quintile, of `values`, (participant,)."""
    distinct_values = np.unique(values[~np.isnan(values)])
    if len(distinct_values) <= _MAX_LEVEL_COUNT:
        return {f"{value:g}": values == value for value in distinct_values}
    quintiles = np.searchsorted(np.nanquantile(values, [0.2, 0.4, 0.6, 0.8]), values)
    masks = filter(np.any, ((quintiles == index) & ~np.isnan(values) for index in range(5)))
    return {f"{values[mask].min():g} to {values[mask].max():g}": mask for mask in masks}
