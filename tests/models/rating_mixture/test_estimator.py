from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

from benchmarks.studies.ratings_truth import GeneratingModel, build_questions
from qcog.models.rating_mixture.belief_models import QuantumModel
from qcog.models.rating_mixture.design import RatingData
from qcog.models.rating_mixture.em import (
    EMResult,
    evaluate_chebyshev_series,
    run_em,
    run_em_to_tolerance,
)
from qcog.models.rating_mixture.estimator import (
    MixtureFit,
    assign_participant_folds,
    build_scores,
    run_search,
    select_component_counts,
)
from qcog.models.rating_mixture.likelihood import EStep, compute_deviances
from qcog.models.rating_mixture.quantities import Ensemble, match_classes
from qcog.models.rating_mixture.response_styles import StyleSpace
from qcog.models.ratings.observation_model import UNTIMED
from qcog.parallel import Workers
from qcog.tables.reader import read

POPULATION = GeneratingModel.draw_model(
    build_questions("ABC"), np.random.default_rng(3), class_count=3, style_count=2
)
MIXTURE, LINK = POPULATION.mixture, POPULATION.link
PROBABILITIES = POPULATION.beliefs.predict_probabilities(MIXTURE.local, MIXTURE.shared)


def build_problem(table):
    judgments = read(table, group="group" if "group" in table else None).levels["all"]
    data = RatingData.from_table(judgments, LINK)
    return data, QuantumModel(data.formulas, POPULATION.beliefs.parameterization)


def compute_true_losses(data, model):
    return MixtureFit((model,), (EMResult(MIXTURE, 0, True),)).compute_losses(data)[0]


@pytest.fixture(scope="module")
def table():
    return POPULATION.simulate_participants(200, np.random.default_rng(0)).table


def test_deviance_matches_direct_sum_over_classes_and_styles(table):
    parameters = StyleSpace(LINK, 24).to_parameters(MIXTURE.styles)
    terms = np.log(
        [LINK.compute_likelihoods(parameters, row, UNTIMED)[:, 0] for row in PROBABILITIES]
    )
    log_prior = np.log(np.outer(MIXTURE.weights, MIXTURE.style_weights))
    ratings = table.iloc[:5, 1:].to_numpy(int)
    expected = [-2 * logsumexp(log_prior + terms[:, :, row, range(78)].sum(-1)) for row in ratings]
    data, model = build_problem(table[:5])
    assert np.allclose(compute_deviances(data, model, MIXTURE), expected, atol=1e-3)
    assert EStep(data, model, MIXTURE).deviance == pytest.approx(np.mean(expected), abs=0.2)


def test_search_reaches_true_likelihood_and_recovers_classes(table):
    data, model = build_problem(table)
    result = run_search(data, model, (3, 2), 0, 0)
    fitted_probabilities = POPULATION.beliefs.predict_probabilities(
        result.mixture.local, result.mixture.shared
    )
    assert result.converged
    assert result.deviance <= compute_deviances(data, model, MIXTURE).mean()
    assert (
        np.abs(
            fitted_probabilities[match_classes(PROBABILITIES, fitted_probabilities)] - PROBABILITIES
        ).mean()
        < 0.02
    )


def test_em_reports_iteration_limit(table):
    initial_mixture = replace(MIXTURE, styles=MIXTURE.styles / 2)
    assert not run_em(*build_problem(table[:40]), initial_mixture, max_iterations=1).converged
    assert run_em(*build_problem(table[:40]), initial_mixture).converged


def test_bic_selects_true_counts_with_at_most_one_extra_class(table):
    data, _ = build_problem(table)
    assert select_component_counts(data, None, None, workers=Workers()) in {(3, 2), (4, 2)}


def test_positive_bias_equals_belief_shrunk_towards_one():
    probabilities, drift, bias = np.array([0.1, 0.7]), 20, 5
    biased_likelihoods = LINK.compute_likelihoods(
        np.array([[drift, bias, 3, 0.1]]), probabilities, UNTIMED
    )
    shrunk_probabilities = (probabilities * drift + bias) / (drift + bias)
    unbiased_likelihoods = LINK.compute_likelihoods(
        np.array([[drift + bias, 0, 3, 0.1]]), shrunk_probabilities, UNTIMED
    )
    assert np.allclose(biased_likelihoods, unbiased_likelihoods, atol=1e-12)


def test_em_adds_nodes_to_inaccurate_table(table):
    result = run_em_to_tolerance(*build_problem(table[:40]), replace(MIXTURE, node_count=6))
    assert result.mixture.node_count > 6


def test_chebyshev_kernel_matches_numpy():
    coefficients = np.random.default_rng(0).standard_normal((9, 2, 1))
    derivatives = np.empty((3, 1, 1))
    evaluate_chebyshev_series(coefficients, np.array([1]), np.array([[0.3]]), derivatives)
    series = np.polynomial.Chebyshev(coefficients[:, 1, 0])
    assert np.allclose(derivatives.ravel(), [series.deriv(order)(0.3) for order in range(3)])


def test_group_weights_are_not_shrunk_with_few_ratings():
    table, classes = POPULATION.simulate_participants(
        1500, np.random.default_rng(0), rating_count=3
    )
    data, model = build_problem(table.assign(group=np.where(classes == 0, "a", "b")))
    weights = Ensemble.from_mixture(data, model, MIXTURE).weights
    assert weights[0, 0] > 0.93
    assert weights[1, 0] < 0.07


def test_participant_in_two_groups_is_held_out_and_scored_as_one_unit(table):
    data, model = build_problem(
        table[:20].assign(participant=np.arange(20) // 2, group=["a", "b"] * 10)
    )
    folds = assign_participant_folds(data, 5, 0)
    held_out_data = data.select_units(folds == 0)
    assert np.bincount(folds).tolist() == [2] * 5
    assert held_out_data.group.tolist() == [0, 1, 0, 1]
    expected = compute_deviances(data, model, MIXTURE).reshape(10, 2).sum(axis=1)[folds == 0]
    assert np.allclose(compute_true_losses(held_out_data, model)[0], expected, atol=1e-3)


def test_conjunction_score_is_conditional_on_other_ratings(table):
    problem = build_problem(table[:12])
    other_ratings = build_problem(table[:12].drop(columns=table.filter(like=" and ").columns))
    total_losses, conjunction_losses, _ = compute_true_losses(*problem)
    assert np.allclose(total_losses, compute_deviances(*problem, MIXTURE), atol=1e-3)
    assert np.allclose(
        conjunction_losses, total_losses - compute_deviances(*other_ratings, MIXTURE), atol=1e-3
    )


def test_score_differences_are_paired():
    losses = np.zeros((2, 3, 3))
    losses[:, 0] = [[100, 200, 300], [101, 202, 303]]
    _, score = build_scores(["first", "second"], losses)
    assert (score.deviance, score.difference, score.conjunctions) == (202, 2, None)
    assert score.standard_error == pytest.approx(1 / np.sqrt(3))
