"""The size of an effect in a simulated sample, and the power that it gives a study of any size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
lazy from scipy import special, stats

from qcog.arrays import FloatArray, IndexArray
from qcog.inference.sampling_error import SIGNIFICANCE, compute_proportion_interval

#: The tests: of a count of significant units, of a mean of either sign, of a mean above 0, and of
#: two groups' mean ranks.
COUNT, MEAN, ADVANTAGE, GROUPS = "count", "mean", "advantage", "groups"
#: Up to this sample size skew matters, so the power for a mean comes from resampled studies.
MAX_RESAMPLED_SIZE = 400
_STUDY_COUNT, _RESAMPLE_COUNT, _RESAMPLE_BATCH_VALUES = 4000, 400, 1_000_000
_MAX_EFFECT_SIZE = 20.0  # a study of any size detects it


@dataclass(frozen=True, eq=False)
class Effect:
    """An effect size, with the test that detects it.

    Attributes:
        name: The label of the test.
        test: `COUNT`, `MEAN`, `ADVANTAGE` or `GROUPS`.
        measure: The description of `mean`.
        mean: The effect in its own units.
        size: The proportion of significant units for `COUNT`, and otherwise Cohen's d.
        low: The lower end of the 95% interval of `size`, which reflects the simulation's size.
        high: Its upper end.
        residuals: For a test of one mean, each unit's standardised residual.
    """

    name: str
    test: str
    measure: str
    mean: float
    size: float
    low: float
    high: float
    residuals: tuple[float, ...] = ()

    @classmethod
    def from_count(cls, name: str, measure: str, significant_count: int, unit_count: int) -> Effect:
        """Estimate the proportion of units for which an individual test is significant."""
        proportion = significant_count / unit_count
        low, high = compute_proportion_interval(significant_count, unit_count)
        return cls(
            name=name,
            test=COUNT,
            measure=measure,
            mean=proportion,
            size=proportion,
            low=low,
            high=high,
        )

    @classmethod
    def from_values(
        cls, name: str, test: str, measure: str, values: FloatArray, seed: int
    ) -> Effect:
        """Estimate the effect in `values`, (unit,), or for `GROUPS` in paired rows, (2, unit)."""
        if test == GROUPS:
            mean, residuals = np.diff(np.median(values, axis=1))[0], np.empty(0)
            groups = tuple(stats.rankdata(values).reshape(values.shape))
        else:
            mean, groups = values.mean(), (values,)
            residuals = (values - mean) / (values.std() + 1e-9)
        low, high = stats.bootstrap(
            groups,
            _compute_cohens_d,
            n_resamples=_RESAMPLE_COUNT,
            batch=1 + _RESAMPLE_BATCH_VALUES // values.size,
            paired=True,
            method="percentile",
            rng=np.random.default_rng(seed),
        ).confidence_interval
        effect_size = float(_compute_cohens_d(*groups))
        return cls(name, test, measure, mean, effect_size, low, high, tuple(residuals.tolist()))

    def compute_power(
        self, sample_sizes: IndexArray, count_simulations: Callable[[int], int]
    ) -> FloatArray:
        """Return the power and the ends of its interval, (3, size), at `sample_sizes`, (size,).

        For `COUNT`, `count_simulations` maps a sample size to the number of simulations that
        calibrate the individual tests.
        """
        spans_zero = self.test in (MEAN, GROUPS) and self.low < 0 < self.high
        effect_sizes = self.size, self.low, self.high, *([0.0] if spans_zero else [])
        if self.test == COUNT:
            critical_counts = [
                _find_critical_count(sample_size, count_simulations(sample_size))
                for sample_size in sample_sizes.tolist()
            ]
            powers = [
                special.bdtrc(np.subtract(critical_counts, 1), sample_sizes, effect_size)
                for effect_size in effect_sizes
            ]
        else:
            powers = [
                self._compute_t_test_power(effect_size, sample_sizes)
                for effect_size in effect_sizes
            ]
        return np.array([powers[0], np.min(powers, axis=0), np.max(powers, axis=0)])

    def _compute_t_test_power(self, effect_size: float, sample_sizes: IndexArray) -> FloatArray:
        """Return the power, (size,), at `sample_sizes`, (size,), which are per group."""
        group_count = 1 + (self.test == GROUPS)
        df = group_count * (sample_sizes - 1)
        noncentrality = np.clip(effect_size * np.sqrt(sample_sizes / group_count), -200, 200)
        critical_values = special.stdtrit(df, 1 - SIGNIFICANCE / 2)
        upper_tail, lower_tail = (
            stats.nct.sf(critical_values, df, sign * noncentrality) for sign in (1, -1)
        )
        power = np.asarray(
            upper_tail if self.test == ADVANTAGE else np.minimum(upper_tail + lower_tail, 1)
        )
        if self.residuals and (is_resampled := sample_sizes <= MAX_RESAMPLED_SIZE).any():
            means, standard_errors = (
                statistics[sample_sizes[is_resampled] - 2] for statistics in self._resampled_studies
            )
            means = means + effect_size if self.test == ADVANTAGE else np.abs(means + effect_size)
            power[is_resampled] = (
                means > critical_values[is_resampled, np.newaxis] * standard_errors
            ).mean(axis=1)
        return power

    @cached_property
    def _resampled_studies(self) -> tuple[FloatArray, FloatArray]:
        """The mean residual and its standard error, each of shape (sample size - 2, study)."""
        draws = np.random.default_rng(0).choice(self.residuals, (MAX_RESAMPLED_SIZE, _STUDY_COUNT))
        sample_sizes = np.arange(2, MAX_RESAMPLED_SIZE + 1)[:, np.newaxis]
        means, mean_squares = (
            np.cumsum(draws**exponent, axis=0)[1:] / sample_sizes for exponent in (1, 2)
        )
        return means, np.sqrt(np.maximum(mean_squares - means**2, 0) / (sample_sizes - 1))


def compute_rejection_count_p(unit_count: int, simulation_count: int) -> FloatArray:
    """Return P(at least k of `unit_count` true nulls are rejected), for k from 0 to `unit_count`.

    The count is beta-binomial, because the tests share `simulation_count` simulations, which
    determine their rejection rate only approximately.
    """
    beta_parameters = SIGNIFICANCE * simulation_count, (1 - SIGNIFICANCE) * simulation_count
    # betabinom.sf is 1 - cdf, which loses small p values.
    masses = stats.betabinom.pmf(np.arange(unit_count, -1, -1), unit_count, *beta_parameters)
    return np.asarray(np.minimum(masses.cumsum()[::-1], 1))


@cache
def _find_critical_count(unit_count: int, simulation_count: int) -> int:
    """Return the smallest number of significant units whose p value is below `SIGNIFICANCE`."""
    return int((compute_rejection_count_p(unit_count, simulation_count) >= SIGNIFICANCE).sum())


def _compute_cohens_d(*groups: FloatArray, axis: int = -1) -> FloatArray:
    """Return Cohen's d of one group against 0, or of the second group against the first.

    The arrays in `groups` have units along `axis`, which the result omits.
    """
    difference = groups[-1].mean(axis) - (groups[0].mean(axis) if len(groups) > 1 else 0)
    deviation = np.sqrt(np.mean([group.var(axis, ddof=1) for group in groups], axis=0))
    return np.asarray(np.clip(difference / (deviation + 1e-9), -_MAX_EFFECT_SIZE, _MAX_EFFECT_SIZE))
