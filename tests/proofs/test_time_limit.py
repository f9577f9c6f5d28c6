"""`seconds` limits the CPU time of the calling thread, and no other clock affects a verdict."""

import itertools
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import qcog
from qcog.optimize import conic

SEMIDEFINITE_CLAIM = "P(A then B) - P(B) <= 1/3"


@pytest.mark.parametrize(
    ("command", "text", "expected"),
    [
        (qcog.prove, SEMIDEFINITE_CLAIM, "proved"),
        (qcog.prove, "P(A then B) - P(B) < 1/3", "refuted"),
        (qcog.prove, "P(A then B)^2 <= P(A)*P(A then B then A)", "proved"),
        (qcog.bound, "P(A)*P(~A)", "sharp"),
    ],
)
def test_verdict_ignores_wall_time_and_process_cpu_time(command, text, expected, monkeypatch):
    # `thread_time` is constant, whereas every other clock exceeds `seconds` immediately.
    monkeypatch.setattr(time, "thread_time", lambda: 0.0)
    result = command(text, seconds=1e-9)
    assert result.verdict == expected
    assert qcog.verify(result, seconds=1e-9).valid


def test_timeout_inside_solver_is_reported_as_time_limit(monkeypatch):
    minimize, statuses = conic.solve_program, []

    def minimize_with_running_clock(*args, **kwargs):
        monkeypatch.setattr(time, "thread_time", itertools.count().__next__)
        solution = minimize(*args, **kwargs)
        statuses.append(solution.status)
        return solution

    monkeypatch.setattr(time, "thread_time", lambda: 0.0)
    monkeypatch.setattr(conic, minimize.__name__, minimize_with_running_clock)
    result = qcog.prove(SEMIDEFINITE_CLAIM, seconds=2)
    assert statuses == ["timeout"]
    assert result.verdict == "unknown" and "--seconds" in result.reason


def test_search_limits_blas_to_one_thread_and_restores_it(monkeypatch):
    minimize, thread_counts = conic.solve_program, set()

    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def record_thread_counts(*args, **kwargs):
        thread_counts.update(get_blas_thread_counts())
        return minimize(*args, **kwargs)

    monkeypatch.setattr(conic, minimize.__name__, record_thread_counts)
    with threadpool_limits(limits=2):
        expected = get_blas_thread_counts()
        assert qcog.prove(SEMIDEFINITE_CLAIM).verdict == "proved"
        assert get_blas_thread_counts() == expected
    assert thread_counts <= {1}
