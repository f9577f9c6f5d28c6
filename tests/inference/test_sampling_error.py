import numpy as np
import pytest
from scipy import stats

from qcog.inference.resampling import compute_monte_carlo_p, simulate_null_statistics
from qcog.inference.sampling_error import compare_scores


@pytest.mark.parametrize("seed", range(5))
def test_compare_scores_matches_paired_t_test(seed):
    scores, baseline_scores = np.random.default_rng(seed).normal(size=(2, 3 + 10 * seed))
    expected = stats.ttest_rel(scores, baseline_scores)
    difference = compare_scores(scores, baseline_scores)
    assert difference.compute_p() == pytest.approx(expected.pvalue)
    assert difference.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_compare_scores_treats_differences_within_tolerance_as_ties():
    difference = compare_scores(np.full(20, 1e-7), np.zeros(20), tie_tolerance=1e-6)
    assert (difference.value, difference.compute_p()) == (0, 1)


def test_sequential_monte_carlo_p_has_nominal_size_under_the_null():
    rng = np.random.default_rng(0)
    p_values = np.array(
        [
            compute_monte_carlo_p(
                statistic, simulate_null_statistics(rng.random, statistic, 99, 5), 5
            )
            for statistic in rng.random(4000)
        ]
    )
    assert np.mean(p_values <= 0.05) == pytest.approx(0.05, abs=0.011)
