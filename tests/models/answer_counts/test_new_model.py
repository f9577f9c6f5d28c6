"""A model that is defined only in this file supports all shared inference. Data are simulated."""

from dataclasses import replace
from functools import partial
from itertools import product
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import qcog
from qcog.inference.parameters import Parameter
from qcog.inference.recovery import run_recovery_study, summarize_recovery
from qcog.inference.resampling import (
    compare_estimators,
    compute_percentile_interval,
    cross_validate,
    refit_replicates,
)
from qcog.models.answer_counts.data import AnswerCounts
from qcog.models.answer_counts.estimators import AnswerModel, ClassicalEstimator
from qcog.models.answer_counts.selection import QuantumEstimator


def predict_carry_over(questions, answers, *, rate_a, rate_b, carry_a, carry_b):
    """Return P(answers) if the second answer copies the first with probability `carry`."""
    rates, carry = {"A": rate_a, "B": rate_b}, carry_a if questions[0] == "A" else carry_b
    first_probability, second_probability = (
        rates[question] if answer == "yes" else 1 - rates[question]
        for question, answer in zip(questions, answers, strict=True)
    )
    return first_probability * (
        carry * (answers[0] == answers[1]) + (1 - carry) * second_probability
    )


PARAMETERS = [Parameter(name, 0, 1) for name in ("rate_a", "rate_b", "carry_a", "carry_b")]
MODEL = AnswerModel(predict_carry_over, PARAMETERS, start_count=2)

# At these values the cells are yes-yes, yes-no, no-yes and no-no, for A then B and for B then A.
TRUE_VALUES = [0.6, 0.3, 0.5, 0.1]
TRUE_CELLS = np.array([0.39, 0.21, 0.06, 0.34, 0.192, 0.108, 0.378, 0.322])
# A qubit with P(A) = 0.9, P(B) = 0.3 and tr(AB) = 0.2, and one joint distribution for both orders.
QUBIT_CELLS = np.array([0.18, 0.72, 0.08, 0.02, 0.06, 0.24, 0.56, 0.14])
CLASSICAL_CELLS = np.array([0.1, 0.5, 0.3, 0.1, 0.1, 0.3, 0.5, 0.1])


def read_counts(counts):
    """Read 4 counts for the order A B, or 8 for both orders, as a user's table."""
    cells = product(["A B", "B A"], ["yes yes", "yes no", "no yes", "no no"])
    table = pd.DataFrame(cells, columns=["questions", "answers"])[: len(counts)]
    return AnswerCounts.from_table(qcog.read(table.assign(count=counts)).levels["all"])


def draw_counts(cells, sample_size):
    rng = np.random.default_rng(0)
    return read_counts(rng.multinomial(sample_size, cells.reshape(2, 4)).ravel())


def compare_with_built_in_models(data):
    estimators = {
        "carry-over": MODEL,
        "quantum": QuantumEstimator(dimension=4),
        "classical": ClassicalEstimator(),
    }
    table = compare_estimators(estimators, data, seed=0)
    bics = [estimator.fit_data(data, seed=0).score.bic for estimator in estimators.values()]
    return table.assign(bic=bics)


def test_fit_to_expected_counts_returns_true_values_and_score():
    fit = MODEL.fit_data(read_counts((1000 * TRUE_CELLS).round()))
    assert fit.converged
    assert list(fit.estimates.values()) == pytest.approx(TRUE_VALUES, abs=1e-5)
    assert (fit.score.k, fit.score.df) == (4, 2)
    assert (fit.score.aic, fit.score.bic) == pytest.approx((8, 4 * np.log(2000)), abs=1e-6)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(st.tuples(*[st.integers(60, 200), st.integers(5, 50)] * 2))
def test_fit_to_one_order_matches_closed_form(counts):
    yes_yes, yes_no, no_no, no_yes = counts
    fit = MODEL.fit_data(read_counts([yes_yes, yes_no, no_yes, no_no]))
    rate_after_yes, rate_after_no = yes_yes / (yes_yes + yes_no), no_yes / (no_yes + no_no)
    carry = rate_after_yes - rate_after_no
    expected = [(yes_yes + yes_no) / sum(counts), rate_after_no / (1 - carry), carry]
    assert fit.values[:3] == pytest.approx(expected, abs=1e-4)
    assert fit.score.k == 3  # one order does not identify carry_b


@pytest.mark.parametrize("estimator", [MODEL, ClassicalEstimator(), QuantumEstimator(dimension=4)])
@pytest.mark.parametrize("counts", [np.array([6, 2, 3, 5]), np.array([7, 1, 3, 5])])
def test_leave_one_out_losses_of_saturated_model_match_closed_form(estimator, counts):
    held_out = cross_validate(estimator, read_counts(counts), np.arange(16), seed=0)
    assert held_out.converged
    assert held_out.losses == pytest.approx(
        np.repeat(-2 * np.log((counts - 1 + 1 / 4) / 16), counts), abs=1e-3
    )


def test_comparison_selects_new_model_if_it_is_true():
    table = compare_with_built_in_models(draw_counts(TRUE_CELLS, 5000))
    assert table["converged"].all()
    assert table["mean"].idxmin() == table["bic"].idxmin() == "carry-over"
    baselines = table.drop("carry-over")
    assert (baselines["difference"] > 3 * baselines["standard_error"]).all()
    # The expected loss of the true model is twice the entropy. The best classical model pools the
    # orders, so it exceeds that by twice the divergence from the pooled table.
    orders = np.array([TRUE_CELLS[:4], TRUE_CELLS[[4, 6, 5, 7]]])
    entropy = stats.entropy(orders, axis=1).mean()
    divergence = stats.entropy(orders, orders.mean(axis=0, keepdims=True), axis=1).mean()
    assert table.loc["carry-over", "mean"] == pytest.approx(2 * entropy, abs=0.03)
    difference, standard_error = table.loc["classical", ["difference", "standard_error"]]
    assert difference == pytest.approx(2 * divergence, abs=3 * standard_error)


@pytest.mark.parametrize(
    ("cells", "expected"), [(QUBIT_CELLS, "quantum"), (CLASSICAL_CELLS, "classical")]
)
def test_comparison_rejects_new_model_if_it_is_false(cells, expected):
    data = draw_counts(cells, 2000)
    table = compare_with_built_in_models(data)
    assert table["bic"].idxmin() == expected
    assert table.loc["carry-over", "difference"] > 3 * table.loc["carry-over", "standard_error"]
    assert MODEL.fit_data(data).score.is_rejected


def test_bootstrap_interval_matches_binomial_quantiles():
    data = read_counts([195, 105, 30, 170])
    replicates = refit_replicates(MODEL, data.draw_resample, attrgetter("values"), 200, seed=0)
    expected = stats.binom.ppf([0.025, 0.975], 500, 0.6) / 500
    assert compute_percentile_interval(replicates.statistics)[0] == pytest.approx(
        expected, abs=0.012
    )


def test_recovery_error_matches_fisher_information():
    design, true_values = read_counts([500] * 8), np.tile(TRUE_VALUES, (100, 1))
    simulate_data = partial(MODEL.simulate_data, design)
    estimates = run_recovery_study(MODEL, simulate_data, PARAMETERS, true_values, seed=0)
    steps = 1e-6 * np.eye(4)
    jacobian = (MODEL.predict_cells(design, true_values[0] + steps) - TRUE_CELLS) / 1e-6
    covariance = np.linalg.inv(2000 * jacobian / TRUE_CELLS @ jacobian.T)
    assert estimates["converged"].all()
    errors = summarize_recovery(estimates)["rmse"].to_numpy()
    assert errors == pytest.approx(np.sqrt(covariance.diagonal()), rel=0.2)


def test_comparison_reports_failure_to_converge():
    limited_model = AnswerModel(predict_carry_over, PARAMETERS, max_iterations=1)
    table = compare_estimators(
        {"full": MODEL, "limited": limited_model}, draw_counts(TRUE_CELLS, 100), seed=0
    )
    assert table["converged"].to_dict() == {"full": True, "limited": False}


@pytest.mark.parametrize("probability", [0.3, np.nan])
def test_fit_rejects_function_that_is_not_a_distribution(probability):
    model = AnswerModel(lambda *_, **__: probability, PARAMETERS)
    with pytest.raises(qcog.InputError, match=rf"function .* A B, found {probability}"):
        model.fit_data(read_counts([1, 2, 3, 4]))


def test_answer_counts_reject_another_kind_of_table():
    with pytest.raises(qcog.InputError, match=r"table .* Judgments"):
        AnswerCounts.from_table(qcog.read(pd.DataFrame({"P(A)": [60, 70]})).levels["all"])


def predict_from_logits(questions, answers, **logits):
    """Return the probability of independent answers."""
    signs = [1 if answer == "yes" else -1 for answer in answers]
    return np.prod(
        [
            special.expit(sign * logits[question])
            for question, sign in zip(questions, signs, strict=True)
        ],
        0,
    )


@pytest.mark.parametrize("bounds", [(-5, 5), (-100, 100), (-1e6, 1e6), (-3, 1000)])
@pytest.mark.parametrize("seed", range(3))
def test_fit_and_parameter_count_do_not_depend_on_width_of_bounds(bounds, seed):
    model = AnswerModel(predict_from_logits, [Parameter(name, *bounds) for name in "AB"], 2)
    fit = model.fit_data(read_counts([180, 420, 120, 280]), seed=seed)
    assert fit.values == pytest.approx(special.logit([0.6, 0.3]), abs=1e-4)
    assert fit.converged and fit.score.k == 2


def test_fit_that_rules_out_observed_answers_has_not_converged():
    model = AnswerModel(predict_from_logits, [Parameter(name, 100, 200) for name in "AB"])
    assert not model.fit_data(read_counts([1, 2, 3, 4])).converged


@pytest.mark.parametrize(
    ("parameters", "start_count", "expected"),
    [
        ([], 1, "parameters"),
        (PARAMETERS * 2, 1, "rate_a"),
        ([Parameter("steps", 0, 3, is_integer=True)], 1, "steps"),
        (PARAMETERS, 0, "start_count"),
    ],
)
def test_model_rejects_arguments_that_it_cannot_fit(parameters, start_count, expected):
    with pytest.raises(qcog.InputError, match=expected):
        AnswerModel(predict_carry_over, parameters, start_count)


def test_profile_interval_ends_at_critical_value_of_binomial_deviance():
    model = AnswerModel(predict_from_logits, [Parameter(name, -5, 5) for name in "AB"], 1)
    endpoints = model.fit_data(read_counts([18, 42, 12, 28])).compute_profile_interval("A")
    deviances = 2 * (
        stats.binom.logpmf(60, 100, 0.6) - stats.binom.logpmf(60, 100, special.expit(endpoints))
    )
    assert endpoints[0] < endpoints[1]
    assert deviances == pytest.approx([stats.chi2.ppf(0.95, 1)] * 2, rel=0.02)


def test_profile_interval_rejects_repeated_trials():
    trials = np.array([[participant, 0, participant, 5] for participant in range(4)])
    fit = MODEL.fit_data(replace(read_counts([5] * 4), trials=trials))
    with pytest.raises(qcog.InputError, match="4 participants"):
        fit.compute_profile_interval("rate_a")
