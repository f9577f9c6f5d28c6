from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import dirichlet_multinomial

from benchmarks.studies.shared_projector import simulate_updates
from qcog.models.belief_updates.data import (
    UpdateData,
    compute_concentrations,
    draw_ratings,
    predict_zero_proportion,
)
from qcog.models.belief_updates.dirichlet import compute_log_likelihoods
from qcog.models.belief_updates.fitting import Deviance, RuleEstimator, SquaredError
from qcog.models.belief_updates.rules import Lueders, Shafer, build_classical_rules
from qcog.tables.reader import read
from qcog.updating.rules import ShaferGroup

GROUP = ShaferGroup(0, (0, 2))
RULES = [*build_classical_rules(GROUP), Lueders(1), Lueders(2), Lueders(2, real=False)]


def read_updates(table):
    return UpdateData.from_table(read(table).levels["all"])


@pytest.fixture(scope="module")
def updates():
    table, _ = simulate_updates(0, participant_count=12, hypothesis_count=4, rank=2)
    return read_updates(table.assign(evidence=[0.3, None] * 6, reverse_H1=[0.6, 0.7, None] * 4))


@pytest.mark.parametrize("kappa", [0.05, 5, 1e4])
def test_log_likelihood_kernel_matches_scipy(kappa):
    rng = np.random.default_rng(0)
    concentrations = compute_concentrations(np.eye(40)[:3], kappa, 1e-3)
    points = np.array([100 * np.eye(40, dtype=int)[0], *rng.multinomial(100, [0.025] * 40, 2)])
    expected = dirichlet_multinomial.logpmf(points, concentrations, 100)
    assert compute_log_likelihoods(concentrations, points)[0] == pytest.approx(expected, abs=1e-8)


def test_predicted_zero_proportion_matches_simulation():
    concentrations = np.tile([0.1, 0.5, 4.4], (4000, 1))
    ratings = draw_ratings(concentrations, np.random.default_rng(0))
    assert np.mean(ratings == 0) == pytest.approx(predict_zero_proportion(concentrations), abs=0.01)


@pytest.mark.parametrize("loss", [Deviance(), SquaredError()], ids=["deviance", "squares"])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_objective_gradient_matches_finite_differences(rule, loss, updates):
    rule_start, loss_start = (
        rule.build_starts(updates, 1)[0],
        loss.get_start_and_bounds(rule, updates)[0],
    )
    initial_values = np.append(rule_start, loss_start) + 0.05
    objective = partial(RuleEstimator(rule, loss).compute_objective, updates, len(rule_start))
    expected = approx_fprime(initial_values, lambda point: objective(point)[0])
    assert objective(initial_values)[1] == pytest.approx(
        expected, rel=1e-3, abs=1e-3 / len(updates)
    )


@pytest.mark.parametrize("real", [True, False])
@pytest.mark.parametrize("rank", [1, 2, 4])
def test_parameter_count_equals_jacobian_rank(rank, real):
    rng, rule = np.random.default_rng(0), Lueders(rank, real)
    priors, point = rng.dirichlet(np.ones(5), 40), rng.standard_normal(len(rule.get_bounds(5)))
    jacobian = approx_fprime(
        point, lambda values: rule.predict_updates(values, priors)[0].posteriors.ravel()
    )
    assert np.linalg.matrix_rank(jacobian, rtol=1e-5) == rule.count_parameters(
        5, has_evidence=False
    )


@pytest.mark.parametrize("participant_count", [30, 900])
def test_fit_to_exact_posteriors_recovers_projector(participant_count):
    table, basis = simulate_updates(
        1, participant_count=participant_count, hypothesis_count=6, rank=3, kappa=None
    )
    optimum = RuleEstimator(Lueders(3), SquaredError()).fit_data(read_updates(table)).optimum
    assert Lueders(3).build_projector(optimum.rule_values) == pytest.approx(
        basis @ basis.T, abs=1e-4
    )


def test_shafer_fit_matches_least_squares_closed_form(updates):
    shift = np.zeros_like(updates.priors)
    shift[:, 0], shift[:, 2] = updates.priors[:, 2], -updates.priors[:, 2]
    updates = replace(
        updates, posteriors=0.8 * (updates.priors + 0.6 * shift) + updates.posteriors / 5
    )
    proportion = np.sum(shift * (updates.posteriors - updates.priors)) / np.sum(shift**2)
    assert 0 < proportion < 1
    fit = RuleEstimator(Shafer(GROUP), SquaredError()).fit_data(updates)
    assert fit.optimum.rule_values == pytest.approx([proportion], abs=1e-4)
