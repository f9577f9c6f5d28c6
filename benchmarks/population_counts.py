"""Benchmarks of density-matrix fits to answer counts, with known and with fitted projectors."""

from functools import partial

import numpy as np

import qcog
from benchmarks.harness import BenchmarkRunner
from benchmarks.studies.counts_truth import GeneratingModel
from qcog.published.question_order import clinton_gore

# (dimension, questions asked in every order, minimum speed-up)
KNOWN_PROJECTOR_CASES = [(4, "ABC", 100), (8, "ABC", 50), (8, "ABCD", 50)]


def run_benchmarks(runner: BenchmarkRunner) -> None:
    """Time population fits of answer counts."""
    _benchmark_known_projectors(runner)
    _benchmark_polls(runner)
    if not runner.quick:
        _benchmark_larger_designs(runner)


def _benchmark_known_projectors(runner: BenchmarkRunner) -> None:
    """Time state estimation with known projectors, and compare its deviance with cvxpy's."""
    for dimension, questions, min_speedup in KNOWN_PROJECTOR_CASES[: 1 if runner.quick else None]:
        true_model = GeneratingModel(dict.fromkeys(questions, (dimension // 2,) * 2))
        table = true_model.simulate_table(1000)
        effects, counts = true_model.compute_effects(table), table["count"].to_numpy(float)
        input_label = f"dimension {dimension}, {len(table)} cells"
        effect_parts = [effects.real.tolist(), effects.imag.tolist()]
        if peer := runner.run_external_peer(
            "cvxpy", "prepare_tomography", effect_parts, counts.tolist()
        ):
            state = qcog.most_likely_state(effects, counts).density
            deviance = -2 * np.log(np.einsum("cij,ji->c", effects, state).real) @ counts
            runner.report_metric(
                f"G² above cvxpy's, {input_label}", deviance - peer.value, at_most=1e-3
            )
        runner.run_case(
            "most_likely_state",
            input_label,
            python=partial(qcog.most_likely_state, effects, counts),
            peer=peer,
            min_speedup=min_speedup,
        )
        runner.run_case(
            "population, known projectors, with rivals and intervals",
            input_label,
            python=partial(qcog.fit_population, table, projectors=true_model.yes_projectors),
        )


def _benchmark_polls(runner: BenchmarkRunner) -> None:
    """Time fits of the Clinton/Gore poll, with its counts multiplied by 1 and by 10."""
    cpu_seconds = []
    for count_multiplier in [1] if runner.quick else [1, 10]:
        poll, path = clinton_gore(), runner.working_directory / f"poll{count_multiplier}.csv"
        poll["count"] *= count_multiplier
        poll.to_csv(path, index=False)
        timings = runner.run_case(
            "population, counts, dimension by BIC",
            f"2 questions, {poll['count'].sum():,} people",
            python=partial(qcog.fit_population, path),
            command=["population", path],
        )
        cpu_seconds.append(timings.python.cpu)
        if count_multiplier == 1:
            runner.report_metric(
                "a question-order table as a command, s", timings.command.wall, at_most=2
            )
    if not runner.quick:
        runner.report_metric(
            "counts, 8,790 people / 879", cpu_seconds[1] / cpu_seconds[0], at_most=10
        )


def _benchmark_larger_designs(runner: BenchmarkRunner) -> None:
    """Time the command on simulated designs with three questions or ten groups."""
    three_question_table = GeneratingModel(dict.fromkeys("ABC", (2, 2))).simulate_table(1000)
    designs = [
        ("dimension 4", "3 questions, 6 orders", three_question_table, {"dimension": 4}),
        ("dimension by BIC", "3 questions, 6 orders", three_question_table, {}),
        (
            "dimension 4",
            "2 questions, 10 groups",
            GeneratingModel(dict.fromkeys("AB", (2, 2)), groups=10).simulate_table(500),
            {"dimension": 4},
        ),
    ]
    for dimension_label, input_label, table, options in designs:
        path = runner.working_directory / "counts.csv"
        table.to_csv(path, index=False)
        flags = [argument for name, value in options.items() for argument in (f"--{name}", value)]
        runner.run_case(
            f"population, counts, {dimension_label}",
            input_label,
            command=["population", path, *flags],
        )
