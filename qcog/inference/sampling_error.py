"""Estimates with their sampling error, p values and information criteria."""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from qcog.arrays import FloatArray

SIGNIFICANCE = 0.05
ROUNDING_ERROR = 1e-9  # means that differ by less than this are equal


@dataclass(frozen=True)
class SampleEstimate:
    """A value from `sample_size` observations, with its standard error."""

    value: float
    standard_error: float
    sample_size: int
    degrees_of_freedom: float = math.inf

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval, or None if the observations have no variance."""
        if not self.standard_error > ROUNDING_ERROR:
            return None
        quantile = -float(special.stdtrit(self.degrees_of_freedom, SIGNIFICANCE / 2))
        half_width = quantile * self.standard_error
        return self.value - half_width, self.value + half_width

    def compute_p(self, null_range: tuple[float, float] = (0, 0)) -> float:
        """Return the two-sided p value, below 5% iff `interval` and `null_range` are disjoint.

        It is the sign test's for observations without variance, and NaN for a single observation.
        """
        distance = max(null_range[0] - self.value, self.value - null_range[1])
        if math.isnan(self.standard_error):
            return math.nan
        if self.interval is None:
            return 2 * 0.5**self.sample_size if distance > ROUNDING_ERROR else 1.0
        tail_probability = special.stdtr(self.degrees_of_freedom, -distance / self.standard_error)
        return min(2 * float(tail_probability), 1.0)


def estimate_mean(values: FloatArray) -> SampleEstimate:
    """Estimate the mean of `values`, of shape (unit,), without the NaNs. It is NaN if all are."""
    observed_values = values[~np.isnan(values)]
    sample_size = len(observed_values)
    mean = float(observed_values.mean()) if sample_size else math.nan
    standard_error = (
        float(observed_values.std(ddof=1) / math.sqrt(sample_size)) if sample_size > 1 else math.nan
    )
    return SampleEstimate(mean, standard_error, sample_size, sample_size - 1)


def compare_scores(
    scores: FloatArray, baseline_scores: FloatArray, *, tie_tolerance: float = 0.0
) -> SampleEstimate:
    """Estimate the mean paired difference `scores - baseline_scores`. Both are (unit,).

    A difference of at most `tie_tolerance` counts as 0.
    """
    differences = scores - baseline_scores
    return estimate_mean(np.where(np.abs(differences) <= tie_tolerance, 0.0, differences))


def compute_proportion_interval(success_count: float, sample_size: int) -> tuple[float, float]:
    """Return Wilson's 95% interval of a proportion.

    >>> [round(end, 3) for end in compute_proportion_interval(8, 10)]
    [0.49, 0.943]
    """
    # scipy's binomtest takes no fractional count, and importing it would slow `check` by 40%.
    squared_quantile = float(special.ndtri(SIGNIFICANCE / 2)) ** 2
    variance = success_count * (sample_size - success_count) / sample_size
    centre, radius = (
        success_count + squared_quantile / 2,
        math.sqrt(squared_quantile * (variance + squared_quantile / 4)),
    )
    denominator = sample_size + squared_quantile
    return max((centre - radius) / denominator, 0.0), min((centre + radius) / denominator, 1.0)


def compute_chi_square_p(statistic: float, degrees_of_freedom: int) -> float:
    """Return the upper tail of χ². It is 1 if `degrees_of_freedom` is 0."""
    return float(special.chdtrc(degrees_of_freedom, statistic)) if degrees_of_freedom else 1.0


def compute_information_criteria[Number: (float, FloatArray)](
    deviance: Number, parameter_count: Number, sample_size: Number
) -> dict[str, Number]:
    """Return `bic` = G² + k log n and `aic` = G² + 2k, of numbers or of arrays of one shape.

    G² is `deviance`, k is `parameter_count` and n is `sample_size`.
    """
    bic: Number = deviance + parameter_count * np.log(sample_size)
    return {"bic": bic, "aic": deviance + 2 * parameter_count}
