"""Benchmarks of simulation, intervals, predictive checks, recovery, power and a custom model."""

from functools import partial
from pathlib import Path

import qcog
from benchmarks.harness import BenchmarkRunner, Peer
from qcog.api.custom_models import load_model_file

EXAMPLE_PATH = Path(__file__).parents[1] / "examples" / "probability_plus_noise.py"
CONTRAST = "P(A1 and A2) - P(A2)"


def run_benchmarks(runner: BenchmarkRunner) -> None:
    """Time the planning and uncertainty commands on simulated ratings."""
    for participant_count in runner.get_sizes(small=10, typical=500):
        runner.run_case(
            "simulate",
            f"{participant_count:,} people",
            python=partial(qcog.simulate, participants=participant_count),
            command=["simulate", "--participants", participant_count],
        )
    ratings = qcog.simulate(participants=2 if runner.quick else 8).ratings
    fit_baseline = Peer("their fits", partial(qcog.fit, ratings))
    input_label = f"{len(ratings)} people"
    fit = qcog.fit(ratings)
    custom_model = load_model_file(str(EXAMPLE_PATH), "probability_plus_noise")
    compute_intervals = partial(qcog.intervals, fit, "interference")
    runner.run_case(
        "intervals of one parameter", input_label, python=compute_intervals, peer=fit_baseline
    )
    runner.run_case(
        "fit of probability plus noise",
        input_label,
        python=partial(qcog.fit, ratings, model=custom_model),
    )
    if runner.quick:
        return
    for participant_count in (100, 1000):
        fit = qcog.fit(qcog.simulate(participants=participant_count).ratings, model="uniform")
        run_check = partial(qcog.predictive_check, fit)
        runner.run_case(
            "predictive check, 399 studies", f"{participant_count:,} people", python=run_check
        )
    runner.run_case(
        "recover, with a rival", "100 people", command=["recover", "--against", "classical"]
    )
    runner.run_case(
        "power of a contrast", "4,000 simulated", command=["power", "--contrast", CONTRAST]
    )
    runner.run_case("power of the test of interference", "200 simulated", command=["power"])
