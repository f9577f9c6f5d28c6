"""The test statistics of a check against scipy, and the range and coverage of its intervals."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qcog
from qcog.constraints import statistics
from qcog.constraints.findings import Finding, assign_verdicts
from qcog.constraints.statistics import compare_with_ranges, estimate_sum_of_scores
from qcog.inference.sampling_error import compute_proportion_interval, estimate_mean

RNG = np.random.default_rng(0)
FIRST, SECOND, UNBOUNDED = RNG.normal(0.3, 1, 12), RNG.normal(0, 2, 20), (-np.inf, np.inf)
ANSWERS = ["yes yes", "yes no", "no yes", "no no"]
# The range of each quantity, from its definition. Any other is a difference of two probabilities.
COUNT_RANGES = {"cycle sum": (0, 3), "contextuality": (-7, 2)}
RATING_RANGES = {
    "Z1": (-2, 2),
    "Z3": (-1, 2),
    "Z6": (-1, 2),
    "fallacy": (0, 1),
    "projectors": (0, 1),
}


def assert_intervals_within(result, ranges):
    findings = [finding for finding in result.section().findings if finding.interval]
    assert findings
    for finding in findings:
        low, high = ranges.get(finding.name) or ranges.get(finding.name.split()[-1], (-1, 1))
        assert low <= finding.interval[0] <= finding.estimate + 1e-12
        assert finding.estimate - 1e-12 <= finding.interval[1] <= high
    for table in result.section().observed.values():
        assert not ((table["low"] < 0) | (table["high"] > 1)).any()


@pytest.mark.parametrize("is_repeated", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_count_intervals_stay_within_range(seed, is_repeated):
    rng = np.random.default_rng(seed)
    rows = [
        (participant, order, rng.choice(ANSWERS), 1)
        for order, participant in product(["A B", "B A", "B C", "C A"], "xy")
    ]
    table = pd.DataFrame(rows, columns=["participant", "questions", "answers", "count"])
    table = table if is_repeated else table.assign(participant=range(len(table)))
    assert_intervals_within(qcog.check(table), COUNT_RANGES)


@pytest.mark.parametrize("seed", range(4))
def test_rating_intervals_stay_within_range(seed):
    questions = ["P(A)", "P(B)", "P(~A)", "P(A and B)", "P(B and A)", "P(A or B)", "P(B and ~A)"]
    ratings = np.random.default_rng(seed).integers(0, 101, (2, len(questions)))
    result = qcog.check(pd.DataFrame(ratings, columns=questions))
    assert_intervals_within(result, RATING_RANGES)
    assert result.test("Z1").interval != (-1, 1)


def test_difference_in_zero_priors_has_an_interval_up_to_one():
    table = pd.DataFrame({"prior_H": [0, 0, None, None], "posterior_H": [None, None, 50, 60]})
    finding = qcog.check(table).test("lifted zero prior", "H")
    # Agresti and Caffo's standard error, with 3 of 4 and 1 of 4.
    assert finding.interval == pytest.approx((1 - 1.959964 * (2 * 3 / 16 / 4) ** 0.5, 1))


@pytest.mark.parametrize(("first", "second"), [(0.95, 0.05), (0.9, 0.3), (0.5, 0.5)])
def test_truncated_interval_has_the_coverage_of_the_whole_interval(first, second):
    sample_size, coverage, untruncated_coverage = 30, 0.0, 0.0
    masses = np.outer(
        *(stats.binom.pmf(range(sample_size + 1), sample_size, p) for p in (first, second))
    )
    for (first_count, second_count), mass in np.ndenumerate(masses):
        counts, scores = (
            np.array(
                [
                    [first_count, sample_size - first_count],
                    [second_count, sample_size - second_count],
                ]
            ),
            np.array([[1, 0], [-1, 0]]),
        )
        estimate = estimate_sum_of_scores(counts, scores)
        low, high = compare_with_ranges(estimate, (0, 0), (0, 0), (-1, 1))["interval"]
        coverage += mass * (low <= first - second <= high)
        variance = sum(
            (success_count + 1) * (sample_size - success_count + 1) / (sample_size + 2) ** 3
            for success_count in (first_count, second_count)
        )
        untruncated_coverage += mass * (
            abs((first_count - second_count) / sample_size - first + second)
            <= 1.959964 * variance**0.5
        )
    assert coverage == pytest.approx(untruncated_coverage) and coverage > 0.93


def test_mean_has_student_test_and_interval():
    expected = stats.ttest_1samp(FIRST, 0)
    test = compare_with_ranges(estimate_mean(np.r_[FIRST, np.nan]), (0, 0), (-1, 1), UNBOUNDED)
    assert (test["statistic"], test["p"]) == pytest.approx((expected.statistic, expected.pvalue))
    assert test["interval"] == pytest.approx(expected.confidence_interval())
    assert test["p_quantum"] == 1


def test_sum_of_means_matches_welch_test():
    terms = np.full((32, 2), np.nan)
    terms[:12, 0], terms[12:, 1] = FIRST, -SECOND
    expected = stats.ttest_ind(FIRST, SECOND, equal_var=False)
    test = compare_with_ranges(statistics.estimate_sum_of_means(terms), (0, 0), (0, 0), UNBOUNDED)
    assert (test["df"], test["p"]) == pytest.approx((expected.df, expected.pvalue))


def test_constant_sample_gets_sign_test_and_single_value_gets_none():
    constant_estimate, single_value_estimate = (
        estimate_mean(np.full(sample_size, 0.2)) for sample_size in (3, 1)
    )
    assert compare_with_ranges(constant_estimate, (0, 0), (0, 0), UNBOUNDED)["p"] == 0.25
    assert "p" not in compare_with_ranges(single_value_estimate, (0, 0), (0, 0), UNBOUNDED)


def test_hotelling_test_of_two_proportions_matches_paired_t_test():
    counts = np.random.default_rng(1).binomial(10, [0.4, 0.6], (15, 2))
    expected = stats.ttest_rel(*counts.T)
    test = statistics.compute_hotelling_test(np.stack([counts, 10 - counts], axis=-1))
    actual = test["statistic"], test["df"], test["p"]
    assert actual == pytest.approx((expected.statistic**2, 1, expected.pvalue))


@pytest.mark.parametrize(("count", "total"), [(3, 17), (0, 5), (1, 1)])
def test_wilson_interval_matches_binomtest(count, total):
    expected = stats.binomtest(count, total).proportion_ci(method="wilson")
    assert compute_proportion_interval(count, total) == pytest.approx(expected)


def test_homogeneity_test_matches_chi2_contingency_without_empty_column():
    counts = np.array([[4.0, 0, 9, 0], [7, 3, 2, 0], [1, 5, 5, 0]])
    test = statistics.compute_homogeneity_test(counts)
    expected = stats.chi2_contingency(counts[:, :3], lambda_="log-likelihood")
    assert (test["statistic"], test["p"], test["df"]) == pytest.approx(expected[:3])
    assert test["details"]["x2"] == pytest.approx(stats.chi2_contingency(counts[:, :3]).statistic)


def test_holm_method_stops_at_first_retained_hypothesis():
    p_values = [(0.001, 0.011), (0.016, 0.02), (0.03, 0.5), (0.04, 1)]
    family = assign_verdicts(
        Finding(name="", estimate=0, p=p, p_quantum=p_quantum) for p, p_quantum in p_values
    )
    assert [test.verdict for test in family] == ["neither", "quantum", "classical", "classical"]
