"""Parameter recovery: fits of simulated data, compared with the values that generated them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd

from qcog.arrays import FloatArray
from qcog.inference.estimators import Estimator
from qcog.inference.parameters import Parameter
from qcog.parallel import Workers


class PointEstimate(Protocol):
    """A fitted model with one value for each parameter."""

    @property
    def values(self) -> FloatArray:
        """The estimates, of shape (parameter,)."""

    @property
    def converged(self) -> bool:
        """Whether the optimizer converged."""


def run_recovery_study[Data](
    estimator: Estimator[Data, PointEstimate],
    simulate_data: Callable[[FloatArray, np.random.Generator], Data],
    parameters: Sequence[Parameter],
    true_values: FloatArray,
    *,
    seed: int,
    workers: Workers = Workers(),
) -> pd.DataFrame:
    """Simulate and fit a data set for each row of `true_values`, of shape (replicate, parameter).

    Returns:
        A row for each `replicate` and `parameter`, with `true_value`, `estimate`, `at_bound` and
        `converged`.
    """
    recover_values = partial(_recover_values, estimator, simulate_data, seed)
    outcomes = workers.map(recover_values, enumerate(true_values), label="Recovering")
    rows = [
        (index, parameter.name, true_value, estimate, parameter.is_at_bound(estimate), converged)
        for index, (values, converged) in enumerate(outcomes)
        for parameter, true_value, estimate in zip(
            parameters, true_values[index], values, strict=True
        )
    ]
    columns = ["replicate", "parameter", "true", "estimate", "at_bound", "converged"]
    return pd.DataFrame(rows, columns=columns)


def _recover_values[Data](
    estimator: Estimator[Data, PointEstimate],
    simulate_data: Callable[[FloatArray, np.random.Generator], Data],
    seed: int,
    replicate: tuple[int, FloatArray],
) -> tuple[FloatArray, bool]:
    """Simulate and fit `replicate`: an index and true values, (parameter,).

    Return the estimates, (parameter,), and whether the fit converged.
    """
    index, true_values = replicate
    data = simulate_data(true_values, np.random.default_rng([seed, index, 1]))
    fit = estimator.fit_data(data, seed=(seed, index))
    return fit.values, fit.converged


def summarize_recovery(estimates: pd.DataFrame) -> pd.DataFrame:
    """Summarise a table with the columns `parameter`, `true`, `estimate` and `at_bound`.

    Returns:
        A row for each parameter, with the rank `correlation`, the median error (`bias`), the median
        absolute `error`, `rmse`, and the proportion `at_bound`. If `estimates` has intervals in
        `low` and `high`, also their `coverage` and median `width`.
    """
    summaries = []
    for name, rows in estimates.groupby("parameter", sort=False):
        errors, ranks = rows["estimate"] - rows["true"], rows[["true", "estimate"]].rank()
        is_correlation_defined = (ranks.nunique() > 1).all()
        summary = {
            "parameter": name,
            "correlation": ranks["true"].corr(ranks["estimate"])
            if is_correlation_defined
            else np.nan,
            "bias": errors.median(),
            "error": errors.abs().median(),
            "rmse": np.sqrt((errors**2).mean()),
            "at_bound": rows["at_bound"].mean(),
        }
        if "low" in rows and rows["low"].notna().any():
            summary["coverage"] = rows["true"].between(rows["low"], rows["high"]).mean()
            summary["width"] = (rows["high"] - rows["low"]).median()
        summaries.append(summary)
    columns = None if summaries else ["parameter", "correlation", "rmse"]
    return pd.DataFrame(summaries, columns=columns)
