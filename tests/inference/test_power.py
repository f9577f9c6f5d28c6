import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from qcog.inference.power import ADVANTAGE, GROUPS, MEAN, Effect, compute_rejection_count_p


def build_effect(test, effect_size):
    return Effect(
        name="",
        test=test,
        measure="",
        mean=effect_size,
        size=effect_size,
        low=effect_size,
        high=effect_size,
    )


def compute_power(effect, *sample_sizes):
    return effect.compute_power(np.array(sample_sizes), lambda _: 500)


def test_power_without_effect_is_at_most_significance_level():
    assert compute_power(build_effect(MEAN, 0), 5, 50, 5000)[0] == pytest.approx(0.05)
    assert compute_power(build_effect(ADVANTAGE, -1), 5, 50, 5000)[0].max() < 1e-3
    assert compute_power(Effect.from_count("", "", 5, 100), 5, 50, 5000)[0].max() <= 0.05


def test_power_of_largest_effect_is_one():
    assert compute_power(build_effect(MEAN, 20), 5, 50, 5000)[0] == pytest.approx(1)


def test_power_for_skewed_values_matches_simulated_t_tests():
    rng, sample_sizes = np.random.default_rng(1), [5, 20, 40]
    values = rng.lognormal(1, 1.3, 2000) - 2
    tests = [
        stats.ttest_1samp(rng.choice(values, (4000, sample_size)), 0, axis=1)
        for sample_size in sample_sizes
    ]
    expected = [np.mean((test.pvalue < 0.05) & (test.statistic > 0)) for test in tests]
    actual = compute_power(Effect.from_values("", ADVANTAGE, "", values, 0), *sample_sizes)[0]
    assert actual == pytest.approx(expected, abs=0.03)


def test_power_of_count_matches_simulated_beta_binomial_tests():
    counts = np.random.default_rng(0).binomial(40, 0.2, 20_000)
    p_values = stats.betabinom.sf(np.arange(41) - 1, 40, 25, 475)[counts]
    actual = compute_power(Effect.from_count("", "", 20, 100), 40)[0, 0]
    assert actual == pytest.approx((p_values < 0.05).mean(), abs=0.01)


def test_rejection_count_p_keeps_precision_in_far_tail():
    expected = np.prod((25 + np.arange(30)) / (500 + np.arange(30)))  # Pólya's urn
    assert compute_rejection_count_p(30, 500)[-1] / expected == pytest.approx(1)


@settings(derandomize=True, database=None, deadline=None, max_examples=12)
@given(st.sampled_from([MEAN, ADVANTAGE, GROUPS]), st.floats(-30, 30), st.integers(2, 12))
def test_power_interval_contains_estimate_and_lies_in_unit_interval(test, mean, unit_count):
    values = np.random.default_rng(unit_count).normal([[0], [mean]], 1, (2, unit_count))
    effect = Effect.from_values("", test, "", values if test == GROUPS else values[1], 0)
    power, low, high = compute_power(effect, 2, 3, 40, 401, 10_000)
    assert ((low >= 0) & (low <= power) & (power <= high) & (high <= 1)).all()
