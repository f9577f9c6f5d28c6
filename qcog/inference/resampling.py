"""Cross-validation, the bootstrap, and tests that are calibrated by simulation."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from qcog.arrays import BoolArray, FloatArray, IndexArray
from qcog.errors import InputError
from qcog.inference.estimators import Dataset, Estimator, FittedModel, SizedDataset
from qcog.parallel import Workers
lazy from qcog.inference.comparison import summarize_scores


@dataclass(frozen=True, eq=False)
class HeldOutLosses:
    """The `losses`, (..., unit), of units that were not fitted, and whether every fit converged."""

    losses: FloatArray
    converged: bool


@dataclass(frozen=True, eq=False)
class Replicates:
    """The `statistics`, (replicate, ...), of refits, and whether each `converged`, (replicate,)."""

    statistics: FloatArray
    converged: BoolArray


def assign_folds(unit_count: int, fold_count: int, rng: np.random.Generator) -> IndexArray:
    """Return a random fold for each unit, (unit,). Fold sizes differ by at most 1."""
    if min(unit_count, fold_count) < 2:
        raise InputError(
            f"Cross-validation needs a fold_count and a number of units of at least 2, found "
            f"{fold_count} and {unit_count}."
        )
    return rng.permutation(unit_count) % fold_count


def cross_validate[Data: Dataset](
    estimator: Estimator[Data, FittedModel[Data]],
    data: Data,
    folds: IndexArray,
    *,
    seed: int,
    workers: Workers = Workers(),
    label: str = "Cross-validating",
) -> HeldOutLosses:
    """Score each fold of `data` by a fit to the other folds.

    Args:
        estimator: Fits the training units, with the seed `(seed, fold)`.
        data: All units.
        folds: The fold of each unit, of shape (unit,). A unit with a negative fold is always
            fitted, and its loss is NaN.
        seed: The seed of the fits.
        workers: Runs the folds.
        label: The label of the progress bar.
    """
    if folds.max(initial=-1) < 0 or not np.ptp(folds):
        raise InputError(f"folds must have a test and a training set, found {np.unique(folds)}.")
    fold_indices = np.unique(folds[folds >= 0]).tolist()
    compute_fold_losses = partial(_score_fold, estimator, data, folds, seed)
    scores = workers.map(compute_fold_losses, fold_indices, label=label)
    losses = np.full((*scores[0].losses.shape[:-1], len(folds)), np.nan)
    for fold, score in zip(fold_indices, scores, strict=True):
        losses[..., folds == fold] = score.losses
    return HeldOutLosses(losses, all(score.converged for score in scores))


def _score_fold[Data: Dataset](
    estimator: Estimator[Data, FittedModel[Data]],
    data: Data,
    folds: IndexArray,
    seed: int,
    fold: int,
) -> HeldOutLosses:
    """Fit the units outside `fold`, and return the losses of those in it. `folds` is (unit,)."""
    fit = estimator.fit_data(data.select_units(folds != fold), seed=(seed, fold))
    return HeldOutLosses(fit.compute_losses(data.select_units(folds == fold)), fit.converged)


def compare_estimators[Data: SizedDataset](
    estimators: Mapping[str, Estimator[Data, FittedModel[Data]]],
    data: Data,
    *,
    seed: int,
    fold_count: int = 5,
    workers: Workers = Workers(),
) -> pd.DataFrame:
    """Cross-validate `estimators`, by name, on the same random folds of `data`.

    Returns:
        The table of `summarize_scores` for the held-out losses per unit, with `converged`.
    """
    folds = assign_folds(data.unit_count, fold_count, np.random.default_rng(seed))
    losses, converged = {}, []
    for name, estimator in estimators.items():
        label = f"Cross-validating {name}"
        held_out_result = cross_validate(
            estimator, data, folds, seed=seed, workers=workers, label=label
        )
        losses[name] = held_out_result.losses
        converged.append(held_out_result.converged)
    return summarize_scores(pd.DataFrame(losses)).assign(converged=converged)


def run_replicates(
    run_batch: Callable[[np.random.Generator, int], ArrayLike],
    replicate_count: int,
    *,
    batch_size: int = 1,
    seed: int | tuple[int, ...],
    workers: Workers = Workers(),
    label: str = "Resampling",
) -> FloatArray:
    """Compute a statistic of `replicate_count` resampled or simulated data sets, at least one.

    Each batch has the seed `(*seed, index of its first replicate)`, so the result does not depend
    on `workers`.

    Args:
        run_batch: Takes a generator and a count, and returns statistics of shape (count, ...).
        replicate_count: The number of data sets.
        batch_size: The largest count that `run_batch` is given.
        seed: The seed of the replicates.
        workers: Runs the batches.
        label: The label of the progress bar.

    Returns:
        The statistics, of shape (replicate, ...).
    """
    batches = [
        (
            (*np.atleast_1d(seed).tolist(), first_index),
            min(batch_size, replicate_count - first_index),
        )
        for first_index in range(0, replicate_count, batch_size)
    ]
    return np.concatenate(workers.map(partial(_run_seeded_batch, run_batch), batches, label=label))


def _run_seeded_batch(
    run_batch: Callable[[np.random.Generator, int], ArrayLike], batch: tuple[tuple[int, ...], int]
) -> FloatArray:
    """Run `batch`, a seed and a replicate count, and return statistics, (replicate, ...)."""
    seed, replicate_count = batch
    return np.asarray(run_batch(np.random.default_rng(seed), replicate_count), dtype=float)


def refit_replicates[Data, Fit: FittedModel[Any]](
    estimator: Estimator[Data, Fit],
    draw_data: Callable[[np.random.Generator], Data],
    compute_statistic: Callable[[Fit], ArrayLike],
    replicate_count: int,
    *,
    seed: int | tuple[int, ...],
    workers: Workers = Workers(),
    label: str = "Resampling",
) -> Replicates:
    """Return a statistic of the fit to each data set that `draw_data` returns.

    This is the bootstrap if `draw_data` resamples, and the parametric bootstrap if it simulates.
    Replicate i has the seed `(*seed, i)`, so the result does not depend on `workers`.
    """
    seeds = [(*np.atleast_1d(seed).tolist(), index) for index in range(replicate_count)]
    refit = partial(_refit_replicate, estimator, draw_data, compute_statistic)
    outcomes = workers.map(refit, seeds, label=label)
    statistics = np.array([statistic for statistic, _ in outcomes], dtype=float)
    return Replicates(statistics, np.array([converged for _, converged in outcomes], dtype=bool))


def _refit_replicate[Data, Fit: FittedModel[Any]](
    estimator: Estimator[Data, Fit],
    draw_data: Callable[[np.random.Generator], Data],
    compute_statistic: Callable[[Fit], ArrayLike],
    seed: tuple[int, ...],
) -> tuple[ArrayLike, bool]:
    """Fit one drawn data set, and return its statistic and whether the fit converged."""
    rng = np.random.default_rng(seed)
    fit = estimator.fit_data(draw_data(rng), seed=int(rng.integers(2**31)))
    return compute_statistic(fit), fit.converged


def draw_bootstrap_weights(
    unit_count: int, resample_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return each unit's frequency in `resample_count` resamples, of shape (resample, unit)."""
    draws = rng.integers(unit_count, size=(resample_count, unit_count))
    return np.array([np.bincount(draw, minlength=unit_count) for draw in draws], dtype=float)


def compute_percentile_interval(replicates: FloatArray, confidence: float = 0.95) -> FloatArray:
    """Return the central interval, (..., 2), of `replicates`, (replicate, ...), or NaN if empty."""
    if not len(replicates):
        return np.full((*replicates.shape[1:], 2), np.nan)
    quantile_levels = [(1 - confidence) / 2, (1 + confidence) / 2]
    return np.moveaxis(np.quantile(replicates, quantile_levels, axis=0), 0, -1)


def simulate_null_statistics(
    simulate_statistic: Callable[[], float],
    statistic: float,
    max_count: int,
    stop_count: float = math.inf,
) -> list[float]:
    """Simulate up to `max_count` statistics, until `stop_count` have reached `statistic`."""
    null_statistics, exceedance_count = list[float](), 0
    while len(null_statistics) < max_count and exceedance_count < stop_count:
        null_statistics.append(simulate_statistic())
        exceedance_count += null_statistics[-1] >= statistic
    return null_statistics


def compute_monte_carlo_p(
    statistic: float, null_statistics: ArrayLike, stop_count: float = math.inf
) -> float:
    """Return the p value of `statistic` among `null_statistics`, of shape (draw,).

    If the draws stopped once `stop_count` had reached the statistic, it is Besag and Clifford's.

    >>> compute_monte_carlo_p(5, [1, 7, 2, 9], 2), compute_monte_carlo_p(5, [1, 7, 2, 3], 2)
    (0.5, 0.4)
    """
    is_exceedance = np.asarray(null_statistics) >= statistic
    observed_count = int(is_exceedance.sum() < stop_count)
    return float((is_exceedance.sum() + observed_count) / (len(is_exceedance) + observed_count))
