from itertools import count

import pytest

from benchmarks.harness import BenchmarkRunner, Peer


def test_report_metric_records_missed_targets(tmp_path):
    runner = BenchmarkRunner(tmp_path)
    runner.report_metric("speed-up", 1.7, at_least=1.8)
    runner.report_metric("growth", 10, at_most=11)
    runner.report_metric("memory", 1200, at_most=1000)
    assert runner.missed_targets == ["speed-up", "memory"]
    assert runner.notes[:2] == ["speed-up: 1.7 (target ≥ 1.8: MISSED)", "growth: 10 (target ≤ 11)"]


def test_run_case_times_call_and_scales_peer_cpu(tmp_path, monkeypatch):
    # Each reading advances the CPU clock by 1 s, so every timed call takes exactly 1 CPU second.
    monkeypatch.setattr("time.process_time", count().__next__)
    runner = BenchmarkRunner(tmp_path, quick=True)
    peer = Peer("baseline", list, scale_factor=3)
    timings = runner.run_case("feature", "input", python=list, peer=peer, min_speedup=4)
    assert (timings.python.cpu, timings.peer_cpu) == (1, 3)
    assert runner.missed_targets == ["feature, input"]


def test_time_python_raises_on_bad_input_exit_status(tmp_path):
    with pytest.raises(RuntimeError, match="status 2"):
        BenchmarkRunner(tmp_path, quick=True).time_python("-c", "raise SystemExit(2)")


def test_run_external_peer_records_missing_environment_as_missed_target(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.harness.PEER_PYTHON", tmp_path / "python")
    runner = BenchmarkRunner(tmp_path)
    assert runner.run_external_peer("cvxpy", "prepare_joint_distance", {}) is None
    (message,) = runner.missed_targets
    assert "cvxpy" in message and runner.notes == [message]
