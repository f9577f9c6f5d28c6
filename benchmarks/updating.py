"""Benchmarks of evidence projectors: for one update, for a table, and shared by a population."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import qcog
from benchmarks.harness import BenchmarkRunner, Peer
from benchmarks.studies.shared_projector import simulate_updates
from qcog.published import basieva

PEER_SAMPLE_SIZE = 20


def run_benchmarks(runner: BenchmarkRunner) -> None:
    """Time the construction and the fitting of evidence projectors."""
    _benchmark_single_update(runner)
    _benchmark_update_tables(runner)
    _benchmark_populations(runner)


def solve_by_least_squares(prior: np.ndarray, posterior: np.ndarray, evidence: float) -> None:
    """Run the baseline: optimise a unit vector f so that F = ff† maps `prior` to `posterior`.

    Both distributions have shape (n,), and `evidence` is the required P(evidence).
    """
    state, hypothesis_count = np.sqrt(prior), len(prior)

    def compute_residuals(coordinates: np.ndarray) -> np.ndarray:
        """Map f's real and imaginary parts, of shape (2n,), to residuals of shape (n + 1,)."""
        vector = coordinates[:hypothesis_count] + 1j * coordinates[hypothesis_count:]
        vector /= np.linalg.norm(vector)
        return np.append(np.abs(vector) ** 2 - posterior, abs(vector @ state) ** 2 - evidence)

    initial_coordinates = np.append(
        np.sqrt(posterior), 0.1 * np.random.default_rng(0).standard_normal(hypothesis_count)
    )
    least_squares(
        compute_residuals, initial_coordinates, xtol=1e-12, ftol=1e-12, gtol=1e-12, max_nfev=200
    )


def _find_projector_matrix(prior: np.ndarray, posterior: np.ndarray) -> np.ndarray:
    """Return the (n, n) projector for two distributions of shape (n,) and P(evidence) = 0.3."""
    return qcog.find_projector(prior, posterior, evidence=0.3).matrix


def _benchmark_single_update(runner: BenchmarkRunner) -> None:
    """Time `find_projector` on random updates and on Basieva et al.'s Experiment 1."""
    rng = np.random.default_rng(0)
    for hypothesis_count in runner.get_sizes(small=10, typical=100):
        prior, posterior = rng.dirichlet(np.ones(hypothesis_count), 2)
        arguments = [
            ",".join(f"{probability:.8f}" for probability in distribution)
            for distribution in (prior, posterior)
        ]
        timings = runner.run_case(
            "projector",
            f"{hypothesis_count:,} hypotheses",
            python=partial(_find_projector_matrix, prior, posterior),
            command=[
                "projector",
                "--prior",
                arguments[0],
                "--posterior",
                arguments[1],
                "--evidence",
                0.3,
            ],
            peer=Peer(
                "scipy least_squares", partial(solve_by_least_squares, prior, posterior, 0.3)
            ),
            min_speedup=100 if hypothesis_count == 1000 else None,
        )
        if hypothesis_count == 1000 and timings.python:
            runner.report_metric("1,000 hypotheses, s", timings.python.wall, at_most=0.2)
    means = basieva.experiment(1)
    find_projector = partial(
        qcog.find_projector, means.prior, means.posterior, evidence=means.evidence
    )
    runner.run_case(
        "projector --reverse", "10 hypotheses", python=partial(find_projector, reverse={3: 0.79})
    )
    arguments = [
        ",".join(map(str, distribution)) for distribution in (means.prior, means.posterior)
    ]
    exact_flags = ["--evidence", 0.4, "--reverse", "3=0.79", "--exact"]
    runner.run_case(
        "projector --reverse --exact",
        "10 hypotheses",
        python=partial(find_projector, reverse={3: 0.79}, exact=True),
        command=["projector", "--prior", arguments[0], "--posterior", arguments[1], *exact_flags],
    )


def _benchmark_update_tables(runner: BenchmarkRunner) -> None:
    """Time `find_projector` on tables of simulated updates and of real forecasts."""
    paths = {}
    for participant_count in runner.get_sizes(small=60, typical=6400):
        path = runner.working_directory / f"updates_{participant_count}.csv"
        paths[f"{participant_count:,} simulated updates"] = path
        simulate_updates(0, participant_count=participant_count, hypothesis_count=10, rank=3)[
            0
        ].to_csv(path, index=False)
    if runner.data_directory and not runner.quick:
        paths["6,400 forecasts"] = (
            runner.data_directory / "spf_philadelphia/consecutive_quarters.csv"
        )
    for input_label, path in paths.items():
        table = pd.read_csv(path)
        peer_inputs = [
            table.filter(regex=rf"^{stage}_H?\d+$").to_numpy(float)[:PEER_SAMPLE_SIZE]
            for stage in ("prior", "posterior")
        ]
        timings = runner.run_case(
            "projector FILE",
            input_label,
            python=partial(qcog.find_projector, path),
            command=["projector", path],
            peer=Peer(
                "scipy least_squares",
                partial(_solve_rows_by_least_squares, *peer_inputs),
                len(table) / PEER_SAMPLE_SIZE,
            ),
            min_speedup=100 if len(table) >= 6400 else None,
        )
        if input_label.endswith("forecasts") and timings.python:
            runner.report_metric("6,400 forecasts, s", timings.python.wall, at_most=2)


def _solve_rows_by_least_squares(priors: np.ndarray, posteriors: np.ndarray) -> None:
    """Run the baseline on each row of `priors` and `posteriors`, of shape (rows, hypotheses)."""
    for prior_row, posterior_row in zip(priors, posteriors, strict=True):
        prior, posterior = prior_row / prior_row.sum(), posterior_row / posterior_row.sum()
        solve_by_least_squares(prior, posterior, np.sqrt(prior * posterior).sum() ** 2)


def _benchmark_populations(runner: BenchmarkRunner) -> None:
    """Time the fit of a shared projector, and check that it scales linearly."""
    cpu_seconds = []
    for participant_count in runner.get_sizes(small=30, typical=200):
        path = runner.working_directory / f"population_{participant_count}.csv"
        hypothesis_count = 4 if runner.quick else 10
        table, _ = simulate_updates(
            0, participant_count=participant_count, hypothesis_count=hypothesis_count, rank=3
        )
        table.to_csv(path, index=False)
        timings = runner.run_case(
            "population, updates, every rank",
            f"{participant_count:,} people, {hypothesis_count} hypotheses",
            python=partial(qcog.fit_population, path),
            command=["population", path],
        )
        cpu_seconds.append(timings.python.cpu if timings.python else 0)
    if len(cpu_seconds) == 3:
        runner.report_metric(
            "shared projector, 2,000 / 200 people", cpu_seconds[2] / cpu_seconds[1], at_most=10
        )
