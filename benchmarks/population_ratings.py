"""Benchmarks of population fits of simulated ratings: a single fit, and the full analysis."""

from functools import partial

import numpy as np

import qcog
from benchmarks.harness import BenchmarkRunner
from benchmarks.studies.ratings_truth import GeneratingModel, build_questions

SINGLE_FIT_OPTIONS = {"classes": 16, "styles": 16, "folds": 0, "resamples": 0}


def run_benchmarks(runner: BenchmarkRunner) -> None:
    """Time a single fit at each sample size, then the analysis with baselines and intervals."""
    rng = np.random.default_rng(0)
    true_model = GeneratingModel.draw_model(
        build_questions("ABC"), rng, class_count=24, style_count=24
    )
    flags = [
        argument for name, value in SINGLE_FIT_OPTIONS.items() for argument in (f"--{name}", value)
    ]
    timings = {}
    for participant_count in runner.get_sizes(small=60, typical=585):
        path = runner.working_directory / f"ratings{participant_count}.csv"
        true_model.simulate_participants(participant_count, rng).table.to_csv(path, index=False)
        timings[participant_count] = runner.run_case(
            "population of ratings, 16 classes and styles, 4 searches",
            f"{participant_count:,} people",
            python=partial(qcog.fit_population, path, **SINGLE_FIT_OPTIONS)
            if participant_count < 1000
            else None,
            command=["population", path, *flags],
        ).command
    if runner.quick:
        return
    typical_timing, large_timing = timings[585], timings[5850]
    runner.report_metric("one fit of 585 people, s", typical_timing.wall, at_most=30)
    runner.report_metric("5,850 people / 585", large_timing.cpu / typical_timing.cpu, at_most=10)
    runner.report_metric("5,850 people, MB", large_timing.peak_megabytes, at_most=1000)
    full_command = ["population", runner.working_directory / "ratings585.csv"]
    runner.run_case(
        "population of ratings, with rivals and intervals", "585 people", command=full_command
    )
