"""Benchmark of the command's start-up time."""

from benchmarks.harness import BenchmarkRunner


def run_benchmarks(runner: BenchmarkRunner) -> None:
    """Time `qcog --help` against `import sympy`."""
    sympy_timing = runner.time_python("-c", "import sympy")
    help_timing = runner.run_case("qcog --help", "", command=["--help"]).command
    assert help_timing
    runner.report_metric("import sympy, s", sympy_timing.wall)
    runner.report_metric(
        "qcog --help / import sympy", help_timing.wall / sympy_timing.wall, at_most=1
    )
