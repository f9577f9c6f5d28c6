"""Benchmarks of reading simulated ratings, against pandas, which does no validation."""

from functools import partial
from itertools import permutations, product

import numpy as np
import pandas as pd

import qcog
from benchmarks.harness import BenchmarkRunner, Peer

QUESTIONS = [f"P({negation}{event})" for negation, event in product(("", "~"), "ABC")] + [
    f"P({first_negation}{first} {connective} {second_negation}{second})"
    for first, second in permutations("ABC", 2)
    for first_negation, second_negation, connective in product(
        ("", "~"), ("", "~"), ("and", "or", "|")
    )
]


def simulate_ratings(participant_count: int) -> pd.DataFrame:
    """Simulate a wide table of uniform ratings of `QUESTIONS`."""
    ratings = np.random.default_rng(participant_count).integers(
        0, 101, (participant_count, len(QUESTIONS))
    )
    return pd.DataFrame(ratings, columns=QUESTIONS).rename_axis("participant").reset_index()


def run_benchmarks(runner: BenchmarkRunner) -> None:
    """Time reading CSV files, DataFrames and workbooks."""
    for participant_count in runner.get_sizes(small=10, typical=1162):
        wide_table = simulate_ratings(participant_count)
        long_table = wide_table.melt("participant", var_name="question", value_name="rating")
        input_label = f"{participant_count:,} people x {len(QUESTIONS)}"
        for layout, frame in (("wide", wide_table), ("long", long_table)):
            path = runner.working_directory / f"{layout}.csv"
            frame.to_csv(path, index=False)
            runner.run_case(
                f"read {layout} CSV",
                input_label,
                python=partial(qcog.read, path),
                command=["codebook", path],
                peer=Peer("pandas.read_csv, unchecked", partial(pd.read_csv, path)),
            )
        runner.run_case("read long DataFrame", input_label, python=partial(qcog.read, long_table))
        if participant_count <= 1162:  # writing a larger workbook would dominate the run time
            path = runner.working_directory / "wide.xlsx"
            wide_table.to_excel(path, index=False)
            peer = Peer("pandas.read_excel, unchecked", partial(pd.read_excel, path))
            runner.run_case(
                "read wide xlsx", input_label, python=partial(qcog.read, path), peer=peer
            )
