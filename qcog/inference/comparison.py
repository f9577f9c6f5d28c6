"""Comparison of models by their scores on the same units, such as participants.

Every function takes a score table, with a row for each unit and a column for each model. Lower
scores are better. A unit is included only if every model has a score for it, so that a failed fit
cannot lower a model's mean.
"""

import math
from itertools import combinations

import numpy as np
import pandas as pd

from qcog.inference.sampling_error import compare_scores

DIFFERENCE_COLUMNS = (
    *("model", "rival", "unit_count", "difference", "se", "low", "high", "p"),
    *("model_wins", "rival_wins"),
)


def select_winners(scores: pd.DataFrame, *, tie_tolerance: float = 0.0) -> pd.Series[str]:
    """Return the model with the lowest of `scores`, (unit, model), per unit; the first if tied."""
    complete_scores = scores.dropna()
    return (
        complete_scores.le(complete_scores.min(axis=1) + tie_tolerance, axis=0)
        .idxmax(axis=1)
        .astype(str)
    )


def summarize_scores(
    scores: pd.DataFrame, *, baseline: str | None = None, tie_tolerance: float = 0.0
) -> pd.DataFrame:
    """Build the comparison table, which is indexed by the columns of `scores`.

    Returns:
        Each model's `mean` score, its mean paired `difference` from `baseline` (by default the
        model with the lowest mean) with the `standard_error`, and the `win_count` of units.

    >>> summarize_scores(pd.DataFrame({"x": [9, 5.0], "y": [4, 2.0]}))
       mean  difference  standard_error  win_count
    x   7.0         4.0             1.0          0
    y   3.0         0.0             0.0          2
    """
    complete_scores = scores.dropna()
    means = complete_scores.mean()
    baseline_scores = complete_scores[
        baseline or means.sort_values(kind="stable").index[0]
    ].to_numpy()
    differences = [
        compare_scores(column, baseline_scores, tie_tolerance=tie_tolerance)
        for column in complete_scores.to_numpy(float).T
    ]
    win_counts = select_winners(complete_scores, tie_tolerance=tie_tolerance).value_counts()
    return means.to_frame("mean").assign(
        difference=[estimate.value for estimate in differences],
        standard_error=[estimate.standard_error for estimate in differences],
        win_count=win_counts.reindex(means.index, fill_value=0),
    )


def compare_model_pairs(scores: pd.DataFrame, *, tie_tolerance: float = 0.0) -> pd.DataFrame:
    """Run a paired t test for each pair of models, in ascending order of their mean scores.

    Returns:
        The `DIFFERENCE_COLUMNS`. `difference` is the mean score of the better `model` minus its
        `rival`'s, and `low` and `high` are its 95% interval.
    """
    complete_scores, rows = scores.dropna(), []
    ranking = complete_scores.mean().dropna().sort_values(kind="stable").index
    for model, other_model in combinations(ranking, 2):
        model_scores, other_scores = complete_scores[[model, other_model]].to_numpy(float).T
        mean_difference = compare_scores(model_scores, other_scores, tie_tolerance=tie_tolerance)
        test = (
            mean_difference.value,
            mean_difference.standard_error,
            *(mean_difference.interval or [math.nan] * 2),
        )
        score_differences = other_scores - model_scores
        win_counts = (
            np.count_nonzero(sign * score_differences > tie_tolerance) for sign in (1, -1)
        )
        rows.append(
            (
                model,
                other_model,
                mean_difference.sample_size,
                *test,
                mean_difference.compute_p(),
                *win_counts,
            )
        )
    return pd.DataFrame(rows, columns=list(DIFFERENCE_COLUMNS))
