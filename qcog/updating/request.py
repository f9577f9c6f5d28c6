"""The constraints on an evidence projector, and the errors raised when none satisfies them."""

from dataclasses import dataclass

import numpy as np

from qcog.arrays import FloatArray


@dataclass(frozen=True)
class ReverseConditional:
    """c = P(evidence | hypothesis k) = <k|F|k>, where k is the zero-based `index`."""

    index: int
    probability: float


@dataclass(frozen=True, kw_only=True, eq=False)
class ProjectorRequest:
    """An update to reproduce. An option that is None is unconstrained.

    `prior` and `posterior` have shape (hypothesis,). `hypothesis_ranks` gives the number of
    dimensions of each hypothesis, if any has more than one.
    """

    hypotheses: tuple[str, ...]
    prior: FloatArray
    posterior: FloatArray
    evidence: float | None = None
    reverse: ReverseConditional | None = None
    rank: int | None = None
    real: bool = False
    hypothesis_ranks: tuple[int, ...] | None = None

    @property
    def overlaps(self) -> FloatArray:
        """The terms a_i = √(prior_i · posterior_i), of shape (hypothesis,)."""
        return np.asarray(np.sqrt(self.prior) * np.sqrt(self.posterior))


class InfeasibleError(Exception):
    """No projector satisfies a request. The message names the violated bound."""

    is_decided = True


class UndecidedError(InfeasibleError):
    """An incomplete search found no projector, so one may still exist."""

    is_decided = False


def format_distinct(value: float, *bounds: float) -> list[str]:
    """Format `value` and `bounds` to six digits, or as many more as distinguish `value`.

    >>> format_distinct(0.8000001, 0.2, 0.8)
    ['0.8000001', '0.2', '0.8']
    """
    for digit_count in range(6, 18):
        texts = [f"{number:.{digit_count}g}" for number in (value, *bounds)]
        if texts.count(texts[0]) == 1 + bounds.count(value):
            break
    return texts
