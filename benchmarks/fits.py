"""Benchmarks of individual fits, against one likelihood by 78 dense matrix exponentials."""

import os
import sys
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from scipy.linalg import expm

import qcog
from benchmarks.harness import BenchmarkRunner, Peer
from benchmarks.timing import time_call, time_process
from qcog.models.ratings.models import MODELS

PARTICIPANT_COUNT = 1162
TYPICAL_DRIFT_AND_BIAS = 20, 8  # near their medians in Huang et al.'s data


def build_generators() -> list[np.ndarray]:
    """Return the Markov generator, of shape (101, 101), for each of 78 probabilities."""
    drift, bias = TYPICAL_DRIFT_AND_BIAS
    rate_matrices = [
        np.eye(101, k=-1) * (probability * drift + 1 + bias)
        + np.eye(101, k=1) * ((1 - probability) * drift + 1)
        for probability in np.linspace(0, 1, 78)
    ]
    return [matrix - np.diag(matrix.sum(axis=0)) for matrix in rate_matrices]


def build_baseline(participant_count: int) -> Peer:
    """Build a peer that computes one likelihood per participant, as Huang et al.'s code does."""
    matrices = build_generators()
    return Peer(
        "a likelihood each",
        lambda: [expm(matrix) for matrix in matrices],
        scale_factor=participant_count,
    )


def write_simulated_ratings(runner: BenchmarkRunner, participant_count: int) -> str:
    """Write simulated ratings to a CSV file and return its path."""
    path = runner.working_directory / f"simulated_{participant_count}.csv"
    qcog.simulate(participants=participant_count, seed=participant_count).ratings.to_csv(
        path, index=False
    )
    return str(path)


def run_benchmarks(runner: BenchmarkRunner) -> None:
    """Time every model's fit, then scaling and compilation, and report fit quality."""
    single_path = write_simulated_ratings(runner, 1)
    single_timings = runner.run_case(
        "fit", "1 person", python=partial(qcog.fit, single_path), command=["fit", single_path]
    )
    runner.report_metric(
        "one person from a warm Python, s", single_timings.python.wall, at_most=0.1
    )
    if runner.quick:
        return
    election_path = runner.data_directory and runner.data_directory / "huang2023" / "judgments.csv"
    simulated_path = write_simulated_ratings(runner, PARTICIPANT_COUNT)
    for model in MODELS:
        runner.run_case(
            f"fit {model}",
            f"{PARTICIPANT_COUNT:,} {'real' if election_path else 'simulated'} people",
            command=[
                "fit",
                election_path or simulated_path,
                "--model",
                model,
                "--out",
                model,
                "--force",
            ],
            peer=build_baseline(PARTICIPANT_COUNT),
            min_speedup=3 if model == "qss" else 2,
        )
    benchmark_scaling(runner, simulated_path)
    benchmark_design_sizes(runner)
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(runner.working_directory / "kernels")):
        command = [sys.executable, "-m", "qcog", "fit", single_path]
        cold_timing = time_process(
            command, working_directory=runner.working_directory, budget=0
        )  # only the first run compiles
    runner.report_metric("compiling, s", cold_timing.wall - single_timings.command.wall, at_most=20)
    if election_path:
        report_fit_quality(
            runner, pd.read_csv(election_path.with_name("best_known_g2.csv"), index_col=0)
        )


def benchmark_scaling(runner: BenchmarkRunner, ratings_path: str) -> None:
    """Measure the speed-up from a second core, and the cost of 10 times the participants."""
    input_label = f"{PARTICIPANT_COUNT:,} simulated people"
    one_core_timings, two_core_timings = (
        runner.run_case(
            f"fit, {job_count} of 2 cores",
            input_label,
            python=partial(qcog.fit, ratings_path, jobs=job_count),
            command=["fit", ratings_path, "--jobs", job_count],
            peer=build_baseline(PARTICIPANT_COUNT),
        )
        for job_count in (1, 2)
    )
    runner.report_metric(
        "two cores / one, Python",
        one_core_timings.python.wall / two_core_timings.python.wall,
        at_least=1.8,
    )
    runner.report_metric(
        "two cores / one, command",
        one_core_timings.command.wall / two_core_timings.command.wall,
        at_least=1.8,
    )
    large_command = ["fit", write_simulated_ratings(runner, 10 * PARTICIPANT_COUNT), "--jobs", 2]
    large_timing = runner.run_case(
        "fit", f"{10 * PARTICIPANT_COUNT:,} simulated people", command=large_command
    ).command
    runner.report_metric(
        "ten times the people / usual",
        large_timing.wall / two_core_timings.command.wall,
        at_most=11,
    )
    runner.report_metric("ten times the people, MB", large_timing.peak_megabytes, at_most=1000)


def benchmark_design_sizes(runner: BenchmarkRunner, participant_count: int = 16) -> None:
    """Report the CPU time per participant by number of events and by scale size."""
    designs = [{"events": event_count} for event_count in (2, 3, 4, 6, 8)]
    designs += [{"scale": f"0:{scale_max}:1"} for scale_max in (10, 1000)]
    for design in designs:
        ratings = qcog.simulate(participants=participant_count, **design).ratings
        cpu_seconds = time_call(partial(qcog.fit, ratings, scale=design.get("scale"), jobs=1)).cpu
        ((name, value),) = design.items()
        runner.report_metric(f"{name} {value}, ms a person", 1000 * cpu_seconds / participant_count)


def report_fit_quality(runner: BenchmarkRunner, reference_table: pd.DataFrame) -> None:
    """Report the excess of the election fits' G² over the values in `reference_table`."""
    for model in "qss", "classical", "bayesian-sampler":
        g2 = pd.read_csv(runner.working_directory / model / "fits.csv", index_col="participant")[
            "g2"
        ]
        g2_excess = g2 - reference_table[f"{model.replace('-', '_')}_g2"]
        runner.report_metric(
            f"{model}, mean excess over the best known G²", g2_excess.mean(), at_most=0.05
        )
        runner.report_metric(
            f"{model}, % worse by over 0.5", 100 * (g2_excess > 0.5).mean(), at_most=2
        )
        runner.report_metric(f"{model}, greatest excess", g2_excess.max(), at_most=10)
