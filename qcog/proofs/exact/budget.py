"""Limits on CPU time and problem size. Exceeding one gives the verdict "unknown"."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from qcog import limits
from qcog.errors import QcogError

_deadline = ContextVar("deadline", default=math.inf)


class LimitExceededError(QcogError):
    """A computation exceeded its time limit or a size limit."""


@contextmanager
def limit_cpu_time(seconds: float = math.inf, *, fraction: float = 1) -> Iterator[None]:
    """Limit a block to `seconds`, and to `fraction` of the enclosing limit's remaining time.

    The clock is the calling thread's CPU time, which other threads and processes do not advance.
    """
    now = time.thread_time()
    token = _deadline.set(now + min(seconds, fraction * (_deadline.get() - now)))
    try:
        yield
    finally:
        _deadline.reset(token)


def check_deadline() -> float:
    """Raise `LimitExceededError` if the deadline has passed, else return the remaining seconds."""
    remaining = _deadline.get() - time.thread_time()
    if remaining <= 0:
        raise LimitExceededError("The time limit was reached; --seconds raises it.")
    return remaining


def check_size(size: int, limit: int, unit: str) -> None:
    """Raise `LimitExceededError` if `size` exceeds `limit`. `unit` is the unit of both."""
    if size > limit:
        raise LimitExceededError(f"The limit is {limit:,} {unit}, and this needs more.")


def check_expansion(term_count: int) -> None:
    """Check the size limit and the deadline before an expansion into `term_count` terms."""
    if term_count > 16:
        check_size(term_count, limits.PROOF_TERMS, "terms in an expansion")
        check_deadline()
