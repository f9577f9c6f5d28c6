"""The shared inference on a binomial model, for which every result has a closed form."""

from functools import partial
from operator import attrgetter

import numpy as np
import pytest
from scipy import stats

from qcog.errors import InputError
from qcog.inference.estimators import MaximumLikelihood, Predictor
from qcog.inference.multinomial import CountData, MultinomialLikelihood
from qcog.inference.parameters import Parameter
from qcog.inference.recovery import run_recovery_study, summarize_recovery
from qcog.inference.resampling import (
    compare_estimators,
    compute_percentile_interval,
    cross_validate,
    refit_replicates,
)
from qcog.parallel import Workers, create_thread_pool

BINOMIAL = Predictor([Parameter("rate", 0, 1)], lambda values: np.hstack([values, 1 - values]))
ESTIMATOR = MaximumLikelihood(BINOMIAL, MultinomialLikelihood(), start_count=2)


def build_counts(yes_count, no_count, trials=None):
    counts = np.array([[yes_count, no_count]], dtype=float)
    return CountData(counts=counts, multinomial_of_cell=np.zeros(2, np.intp), trials=trials)


@pytest.mark.parametrize("yes_count", [0, 1, 30, 100])
def test_maximum_likelihood_estimate_is_the_observed_proportion(yes_count):
    fit = ESTIMATOR.fit_data(build_counts(yes_count, 100 - yes_count), seed=0)
    assert fit.values[0] == pytest.approx(yes_count / 100, abs=1e-5)
    assert fit.converged


def test_fit_at_iteration_limit_reports_failure_to_converge():
    estimator = MaximumLikelihood(BINOMIAL, MultinomialLikelihood(), 1, max_iterations=1)
    data = build_counts(3, 97)
    assert not estimator.fit_data(data, seed=0).converged
    assert not cross_validate(estimator, data, np.arange(100) % 2, seed=0).converged
    refits = refit_replicates(estimator, data.draw_resample, attrgetter("values"), 3, seed=0)
    assert not refits.converged.all()


def test_leave_one_out_losses_match_closed_form():
    held_out_result = cross_validate(ESTIMATOR, build_counts(3, 5), np.arange(8), seed=0)
    expected = -2 * np.log([(2 + 1 / 2) / 8] * 3 + [(4 + 1 / 2) / 8] * 5)
    np.testing.assert_allclose(held_out_result.losses, expected, atol=1e-4)


def test_cross_validation_holds_out_whole_participants_and_skips_negative_folds():
    trials = np.array([[0, 0, 0, 4], [1, 0, 0, 1], [1, 0, 1, 3], [2, 0, 1, 4]])
    held_out_result = cross_validate(
        ESTIMATOR, build_counts(5, 7, trials), np.array([0, -1, 1]), seed=0
    )
    # The rates 1/8 and 3/8 are fitted to two participants, and a third is added at 1/2.
    expected = -8 * np.log((2 * np.array([1 / 8, np.nan, 3 / 8]) + 1 / 2) / 3)
    np.testing.assert_allclose(held_out_result.losses, expected, atol=1e-3)


def test_bootstrap_interval_matches_binomial_quantiles_on_any_workers():
    data = build_counts(120, 280)
    bootstrap = partial(
        refit_replicates, ESTIMATOR, data.draw_resample, attrgetter("values"), 200, seed=0
    )
    replicates = bootstrap().statistics
    expected = stats.binom.ppf([0.025, 0.975], 400, 0.3) / 400
    np.testing.assert_allclose(compute_percentile_interval(replicates)[0], expected, atol=0.012)
    with create_thread_pool(2) as executor:
        threaded_replicates = bootstrap(workers=Workers(executor=executor))
    np.testing.assert_array_equal(threaded_replicates.statistics, replicates)
    assert threaded_replicates.converged.all()


def test_recovery_error_matches_binomial_standard_error():
    true_values = np.linspace(0.2, 0.8, 100)[:, np.newaxis]
    simulate_data = partial(ESTIMATOR.simulate_data, build_counts(200, 200))
    estimates = run_recovery_study(
        ESTIMATOR, simulate_data, BINOMIAL.parameters, true_values, seed=0
    )
    (rmse,) = summarize_recovery(estimates)["rmse"]
    assert rmse == pytest.approx(np.sqrt(np.mean(true_values * (1 - true_values)) / 400), rel=0.2)


def test_resample_keeps_each_drawn_participant_as_a_unit():
    trials = np.array([[0, 0, 0, 4], [1, 0, 0, 1], [1, 0, 1, 3], [2, 0, 1, 4]])
    for seed in range(8):
        resample = build_counts(5, 7, trials).draw_resample(np.random.default_rng(seed))
        counts_by_unit = [resample.sum_units(weights)[0].tolist() for weights in np.eye(3)]
        assert resample.unit_count == 3
        assert all(counts in ([4, 0], [1, 3], [0, 4]) for counts in counts_by_unit)
        np.testing.assert_array_equal(np.sum(counts_by_unit, axis=0), resample.counts[0])


def test_simulation_rejects_design_with_repeated_trials():
    design = build_counts(4, 4, np.array([[0, 0, 0, 4], [1, 0, 1, 4]]))
    with pytest.raises(InputError, match="trials=None"):
        ESTIMATOR.simulate_data(design, np.array([0.5]), np.random.default_rng(0))


@pytest.mark.parametrize(("no_count", "fold_count"), [(5, 1), (5, 0), (5, -2), (0, 5)])
def test_comparison_rejects_fewer_than_two_folds_or_units(no_count, fold_count):
    data = build_counts(1, no_count)
    with pytest.raises(InputError, match="fold_count"):
        compare_estimators({"binomial": ESTIMATOR}, data, seed=0, fold_count=fold_count)


@pytest.mark.parametrize("folds", [[0, 0], [-1, -1]])
def test_cross_validation_rejects_empty_training_or_test_set(folds):
    with pytest.raises(InputError, match="folds"):
        cross_validate(ESTIMATOR, build_counts(1, 1), np.array(folds), seed=0)
