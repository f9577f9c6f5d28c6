"""Estimates and test statistics of means, proportions and contingency tables.

The test of homogeneity is a closed form, which a test compares with scipy.stats, because importing
that package would slow a check by 40%.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import special

from qcog.arrays import FloatArray
from qcog.constraints.findings import Range
from qcog.inference.sampling_error import (
    ROUNDING_ERROR,
    SampleEstimate,
    compute_chi_square_p,
    estimate_mean,
)

SUMMARY_COLUMNS = ["n", "mean", "low", "high"]


def compare_with_ranges(
    estimate: SampleEstimate, classical: Range, quantum: Range, bounds: Range
) -> dict[str, Any]:
    """Test `estimate` against the range of each theory, and return the fields of its `Finding`.

    The interval is truncated to `bounds`, the values that the quantity can take. The true value is
    among them, so the coverage is unchanged.
    """
    value, df = estimate.value, estimate.degrees_of_freedom
    fields: dict[str, Any] = {"estimate": value, "n": estimate.sample_size}
    fields |= {"classical": classical, "quantum": quantum}
    if math.isnan(estimate.standard_error):
        return fields
    fields |= {"p": estimate.compute_p(classical), "p_quantum": estimate.compute_p(quantum)}
    if (interval := estimate.interval) is None:
        return fields | {"test": "sign"}
    nearest_limit = min(classical, key=lambda limit: abs(value - limit))
    fields["statistic"] = (value - nearest_limit) / estimate.standard_error
    fields["interval"] = max(interval[0], bounds[0]), min(interval[1], bounds[1])
    return fields | ({"test": "z"} if math.isinf(df) else {"test": "t", "df": df})


def summarize_probabilities(values: FloatArray) -> tuple[int, float, float, float]:
    """Return the count, mean and 95% interval within [0, 1] of `values`, (participant,)."""
    mean = estimate_mean(values)
    low, high = np.clip(mean.interval or (np.nan, np.nan), 0, 1)
    return mean.sample_size, mean.value, low, high


def estimate_sum_of_means(terms: FloatArray) -> SampleEstimate:
    """Estimate the sum of the column means of `terms`, (participant, term), with Welch's df.

    A missing value is NaN. A participant in several columns adds their covariance to the error.
    """
    is_present = ~np.isnan(terms)
    sample_sizes, participant_count = is_present.sum(axis=0), int(is_present.any(axis=1).sum())
    means = divide_or_nan(np.nansum(terms, axis=0), sample_sizes)
    if sample_sizes.min() < 2:
        return SampleEstimate(float(means.sum()), math.nan, participant_count)
    influence = np.nan_to_num(terms - means) / np.sqrt(sample_sizes * (sample_sizes - 1))
    variances = (influence**2).sum(axis=0)
    df = variances.sum() ** 2 / ((variances**2 / (sample_sizes - 1)).sum() or 1)
    standard_error = float(np.linalg.norm(influence.sum(axis=1)))
    return SampleEstimate(float(means.sum()), standard_error, participant_count, float(df))


def estimate_sum_of_scores(
    tables: Iterable[FloatArray], scores: Iterable[FloatArray]
) -> SampleEstimate:
    """Estimate the sum over independent `tables` of the mean score. All arrays are (cell,).

    The standard error adds two observations to each table, spread evenly, as Agresti and Caffo's
    interval does. Otherwise it would be 0 for unanimous answers.
    """
    value = variance = total_count = 0.0
    for counts, cell_scores in zip(tables, scores, strict=True):
        value, total_count = (
            value + np.average(cell_scores, weights=counts),
            total_count + counts.sum(),
        )
        smoothed_counts = counts + 2 / counts.size
        deviations = cell_scores - np.average(cell_scores, weights=smoothed_counts)
        variance += np.average(deviations**2, weights=smoothed_counts) / smoothed_counts.sum()
    return SampleEstimate(float(value), math.sqrt(variance), int(total_count))


def compute_hotelling_test(tables: FloatArray) -> dict[str, Any]:
    """Test whether participants' proportions have one mean in every condition, by Hotelling's F.

    `tables` holds counts of shape (participant, condition, cell), and a participant may be in any
    of the conditions. Returns the fields of a `Finding`, or none if F is undefined.
    """
    totals = tables.sum(axis=2, keepdims=True)
    sample_sizes, participant_count = (totals > 0).sum(axis=0), int(totals.any(axis=1).sum())
    if sample_sizes.min() < 2:
        return {}
    proportions = tables / np.maximum(totals, 1)
    means = proportions.sum(axis=0) / sample_sizes
    influence = (totals > 0) * (proportions - means) / np.sqrt(sample_sizes * (sample_sizes - 1))
    differences = (means[1:] - means[0]).ravel()
    contrasts = (influence[:, 1:] - influence[:, :1]).reshape(len(tables), -1)
    _, singular_values, singular_vectors = np.linalg.svd(contrasts, full_matrices=False)
    singular_values, singular_vectors = (
        singular_values[singular_values > ROUNDING_ERROR],
        singular_vectors[singular_values > ROUNDING_ERROR],
    )
    coordinates, df = singular_vectors @ differences, len(singular_vectors)
    if df == 0 or np.abs(differences - coordinates @ singular_vectors).max() > ROUNDING_ERROR:
        return {}  # a difference has no variance
    t_squared, error_df = (
        float(((coordinates / singular_values) ** 2).sum()),
        participant_count - df,
    )
    statistic = t_squared * error_df / (df * (participant_count - 1))
    p = float(special.fdtrc(df, error_df, statistic))
    return {"test": "F", "statistic": statistic, "df": df, "p": p}


def compute_homogeneity_test(counts: FloatArray) -> dict[str, Any]:
    """Test whether the rows of `counts`, (row, cell), share one distribution.

    Returns the fields of a `Finding` for G², with G² and Pearson's X² in its details.
    """
    counts = counts[:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    g2, df = compute_g2(counts, expected), (len(counts) - 1) * (counts.shape[1] - 1)
    x2, p = float(((counts - expected) ** 2 / expected).sum()), compute_chi_square_p(g2, df)
    return {"test": "G²", "statistic": g2, "df": df, "p": p, "details": {"g2": g2, "x2": x2}}


def compute_g2(observed: FloatArray, expected: FloatArray) -> float:
    """Return G² = 2 Σ observed·ln(observed/expected), for counts of one shape."""
    return max(2 * float(special.rel_entr(observed, expected).sum()), 0.0)


def compute_nan_mean(columns: Sequence[FloatArray] | FloatArray) -> FloatArray:
    """Return the mean over the first axis of `columns`, of shape (count, ...), ignoring NaN."""
    return divide_or_nan(np.nansum(columns, axis=0), (~np.isnan(columns)).sum(axis=0))


def divide_or_nan(totals: ArrayLike, counts: ArrayLike) -> FloatArray:
    """Return totals / counts for arrays that broadcast, with NaN and no warning for 0 / 0."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.divide(totals, counts))
