"""Benchmarks of `qcog check` on each kind of simulated table, and of the quantum primitives."""

from functools import partial
from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import qutip
from scipy import stats

import qcog
from benchmarks.harness import BenchmarkRunner, Peer
from qcog.constraints.joint_projectors import build_joint_model, compute_joint_distance
from qcog.constraints.pair_tables import compute_clipped_cells, compute_projector_cells
from qcog.language.named import IDENTITIES
from qcog.language.parser import parse_expression, parse_question
from qcog.language.tree import evaluate_expression

RNG = np.random.default_rng(0)
PAIRS = list(combinations("ABC", 2))


def simulate_ratings(participant_count: int) -> pd.DataFrame:
    """Simulate uniform ratings of all 78 questions about three events."""
    questions = [f"P({negation}{name})" for name in "ABC" for negation in ("", "~")]
    for (first, second), first_negation, second_negation in product(
        permutations("ABC", 2), ("", "~"), ("", "~")
    ):
        questions += [
            f"P({first_negation}{first} {connective} {second_negation}{second})"
            for connective in ("and", "or", "|")
        ]
    return pd.DataFrame(
        RNG.integers(0, 101, (participant_count, len(questions))), columns=questions
    )


def simulate_polls(study_count: int) -> pd.DataFrame:
    """Simulate answer counts for two questions in both orders, per study."""
    cells = product(range(study_count), ("A B", "B A"), ("yes yes", "yes no", "no yes", "no no"))
    table = pd.DataFrame(cells, columns=["study", "questions", "answers"])
    return table.assign(count=RNG.integers(20, 200, len(table)))


def simulate_updates(participant_count: int) -> pd.DataFrame:
    """Simulate priors and posteriors that allocate 100 points to 10 hypotheses."""
    beliefs = RNG.multinomial(100, RNG.dirichlet(np.full(10, 0.4), (participant_count, 2))).reshape(
        participant_count, 20
    )
    headers = [f"{stage}_H{index}" for stage in ("prior", "posterior") for index in range(10)]
    return pd.DataFrame(beliefs, columns=headers)


def simulate_fits(participant_count: int) -> pd.DataFrame:
    """Simulate a table of fitted QSS parameters for three events."""
    headers = ["P(A)", "P(B)", "P(C)", *(f"P({second} | {first})" for first, second in PAIRS)]
    table = pd.DataFrame(RNG.uniform(size=(participant_count, 6)), columns=headers)
    return table.assign(interference=RNG.normal(0, 0.05, participant_count))


def run_identity_t_tests(table: pd.DataFrame) -> None:
    """Run the baseline: evaluate one pair's identities row by row, and t-test each."""
    rows = table.rename(columns=parse_question).to_dict("records")
    for text in IDENTITIES.values():
        expression = parse_expression(text)
        stats.ttest_1samp([evaluate_expression(expression, row.__getitem__) for row in rows], 0)


def run_benchmarks(runner: BenchmarkRunner) -> None:
    """Time the checks, the joint model and the evaluation of probabilities."""
    table_kinds = [
        ("ratings", simulate_ratings, runner.get_sizes(small=30, typical=1162), "people", None),
        ("counts", simulate_polls, runner.get_sizes(small=1, typical=6), "polls", "study"),
        ("updates", simulate_updates, runner.get_sizes(small=60, typical=6400), "people", None),
        ("QSS fits", simulate_fits, runner.get_sizes(small=30, typical=1162), "people", None),
    ]
    for name, simulate, input_sizes, unit, group_column in table_kinds:
        for input_size in input_sizes:
            table, path = simulate(input_size), runner.working_directory / "table.csv"
            table.to_csv(path, index=False)
            baseline = Peer(
                "a loop, identities only", lambda table=table: run_identity_t_tests(table), 3
            )
            runner.run_case(
                f"check {name}",
                f"{input_size:,} {unit}",
                python=lambda path=path, group_column=group_column: qcog.check(
                    path, by=group_column
                ),
                command=["check", path, *(["--by", group_column] if group_column else [])],
                peer=baseline if simulate is simulate_ratings else None,
            )

    clipped_tables = dict.fromkeys(PAIRS, compute_clipped_cells(0.6, 0.6, 0.9, 0.2))
    targets = {"".join(pair): np.ravel(cells).tolist() for pair, cells in clipped_tables.items()}
    if peer := runner.run_external_peer("cvxpy", "prepare_joint_distance", targets):
        runner.report_metric(
            "distance - cvxpy's",
            abs(compute_joint_distance(clipped_tables) - peer.value),
            at_most=1e-6,
        )
    runner.run_case(
        "joint distance",
        "3 events",
        python=lambda: compute_joint_distance(clipped_tables),
        peer=peer,
        min_speedup=2,
    )
    for events in ("ABC", "ABCDEF"):
        tables = dict.fromkeys(
            combinations(events, 2), compute_projector_cells(0.5, 0.5, 0.2, 0.4, 0.7)
        )
        runner.run_case(
            "joint model",
            f"{len(events)} events",
            python=lambda tables=tables: build_joint_model(tables),
        )
    for dimension in runner.get_sizes(small=2, typical=20):
        state = qutip.rand_dm(dimension, seed=0)
        events = {name: qcog.event(RNG.normal(size=(dimension // 2, dimension))) for name in "AB"}
        runner.run_case(
            "probability",
            f"dimension {dimension}",
            python=partial(qcog.probability, "P(A then B) - P(B then A)", state, events),
        )
