"""Permutation tests of whether groups of participants have different states."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from qcog import limits
from qcog.arrays import BoolArray, FloatArray, IndexArray
from qcog.errors import InputError
from qcog.inference.resampling import compute_monte_carlo_p
from qcog.models.population.matrices import Matrices
from qcog.models.rating_mixture.quantities import mix_states
from qcog.tables.names import sort_names

PERMUTATION_COUNT = 999
MAX_PAIRWISE_LABELS = 6  # with more labels, each is compared with all the others together


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """The trace distance between two groups' mean states, and its permutation mean `chance`.

    Both are None if ρ is not identified; `p` still tests whether the groups' classes differ.
    """

    first: str
    second: str
    first_size: int
    second_size: int
    distance: float | None
    chance: float | None
    p: float


def compute_contrasts(
    labels: Sequence[str | None],
    participant: IndexArray,
    memberships: FloatArray,
    states: Matrices,
    *,
    is_identified: bool,
    seed: int,
) -> tuple[Contrast, ...]:
    """Compare the raters by their `labels`, omitting those labelled None.

    `labels` and `participant` are (rater,), `memberships` is (rater, class) and `states` is
    (class, d).
    """
    names = sort_names(label for label in labels if label is not None)
    values = np.array(labels, dtype=object)
    if len(names) <= MAX_PAIRWISE_LABELS:
        pairs = [
            (first, second, values == first, values == second)
            for first, second in combinations(names, 2)
        ]
    else:
        pairs = [
            (name, "the others", values == name, pd.notna(values) & (values != name))
            for name in names
        ]
    contrasts = []
    for first, second, is_first, is_second in pairs:
        mask, rng = is_first | is_second, np.random.default_rng([seed, 5])
        differences = _permute_differences(
            is_first[mask], participant[mask], memberships[mask], rng
        )
        distances = np.abs(np.linalg.eigvalsh(mix_states(differences, states))).sum(axis=-1) / 2
        contrast = Contrast(
            first=first,
            second=second,
            first_size=int(is_first.sum()),
            second_size=int(is_second.sum()),
            distance=float(distances[0]) if is_identified else None,
            chance=float(distances[1:].mean()) if is_identified else None,
            p=compute_monte_carlo_p(distances[0] - 1e-12, distances[1:]),
        )
        contrasts.append(contrast)
    return tuple(contrasts)


def label_covariate(values: pd.Series[Any], argument: str) -> list[str | None]:
    """Convert `values` to labels. `argument` is the name used in error messages.

    Numeric values are split at the median if more than `MAX_PAIRWISE_LABELS` are distinct.

    >>> label_covariate(pd.Series([1, 2, 3, 4, 5, 6, 7, None], name="age"), "covariate")[3:]
    ['age ≤ 4', 'age > 4', 'age > 4', 'age > 4', None]
    """
    prefix = "" if values.name is None else f"{values.name} "
    if (distinct_count := values.nunique()) < 2:
        raise InputError(
            f"{argument} {prefix}must have at least 2 distinct values among the participants, "
            f"found {distinct_count}."
        )
    if not pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values):
        if distinct_count > limits.CONTRASTED_VALUES:
            raise InputError(
                f"{argument} {prefix}must have numbers or up to {limits.CONTRASTED_VALUES} "
                f"labels, found {distinct_count:,}. Merge some labels."
            )
        return [None if pd.isna(value) else f"{prefix}{value}" for value in values]
    if distinct_count <= MAX_PAIRWISE_LABELS:
        return [None if pd.isna(value) else f"{prefix}{value:.15g}" for value in values]
    # A median that equals the maximum would leave the upper group empty.
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    threshold = min(np.nanmedian(numbers), numbers[numbers < np.nanmax(numbers)].max())
    labels = f"{prefix}≤ {threshold:g}", f"{prefix}> {threshold:g}"
    return [None if np.isnan(value) else labels[int(value > threshold)] for value in numbers]


def _permute_differences(
    is_first: BoolArray, participant: IndexArray, memberships: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return the groups' difference in mean `memberships`, of shape (1 + permutation, class).

    The first row is the observed one. A participant who is in both groups has those two labels
    permuted; all others are permuted among themselves. The other arrays are (rater,).
    """
    blocks = np.where(np.bincount(participant)[participant] > 1, participant + 1, 0)
    order = np.argsort(blocks, kind="stable")
    weights = np.where(is_first, 1 / is_first.sum(), -1 / (~is_first).sum())
    permutations = (np.argsort(blocks + rng.random(len(blocks))) for _ in range(PERMUTATION_COUNT))
    differences = [weights[order] @ memberships[indices] for indices in permutations]
    return np.array([weights @ memberships, *differences])
