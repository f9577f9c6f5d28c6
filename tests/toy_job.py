"""A minimal job, for testing runs, storage and the command line without any mathematics.

As a script it is the `qcog` command with this one job, for the tests that need a real process.
"""

import os
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qcog.api.runs import Run
from qcog.cli import app
from qcog.commands import COMMANDS, RUN_OPTIONS, Argument, Command, Option
from qcog.results import ExitStatus, Result
from qcog.storage.schema import KINDS
lazy from qcog.reports.style import CaptionedFigure, create_figure


@dataclass(frozen=True)
class Draw:
    values: NDArray[np.float64]
    mean: float


@dataclass(frozen=True, kw_only=True, eq=False)
class ToyResult(Result):
    kind = "toy"

    name: str
    draws: tuple[Draw, ...]
    means: pd.DataFrame

    def __str__(self):
        return f"{self.name}: {len(self.draws)} draws"

    def document(self):
        return {"name": self.name, "means": self.means["mean"], "odd": [np.nan, np.inf, 1j]}

    def methods(self):
        return f"Numbers were drawn for {self.name}."

    def tables(self):
        return {self.name: self.means}

    @property
    def citations(self):
        return (f"{self.name} (2000).",)

    @property
    def exit_status(self):
        return ExitStatus.DONE if self.draws else ExitStatus.NEGATIVE


def draw_values(seed: int, gate: str | None, index: int) -> Draw:
    """Draw 4 values. From index 3, create the file `gate`.PID and block while `gate` exists."""
    if gate and index >= 3 and Path(gate).exists():
        Path(f"{gate}.{os.getpid()}").touch()
        while Path(gate).exists():
            time.sleep(0.01)
    values = np.random.default_rng([seed, index]).random(4)
    return Draw(values, float(values.mean()))


def run_toy_job(name="toy", *, size=6, gate=None, **options):
    with Run(options, settings={"name": name, "size": size}) as run:
        run.notes.append(f"Read {name}.")
        draws = run.workers.map(partial(draw_values, run.seed, gate), range(size), label="Drawing")
        means = pd.DataFrame({name: [name] * size, "mean": [sample.mean for sample in draws]})
        return run.finalize_result(ToyResult(name=name, draws=tuple(draws), means=means))


TOY_COMMAND = Command(
    "toy",
    f"{__name__}:run_toy_job",
    "Draw some numbers.",
    Argument("name", "NAME", "A label."),
    (
        Option("size", int, "N", "The number of draws."),
        Option("gate", str, "FILE", "Block while this file exists."),
        *RUN_OPTIONS,
    ),
    {"toy": __name__},
)


def build_figures(result):
    figure = create_figure(width=2, height=1)
    figure.subplots().bar(["first", result.name], [1, 2])
    yield CaptionedFigure("title", f"The title {result.name}.", figure)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir() if file.is_file()}


if __name__ == "__main__":
    KINDS["toy"] = "__main__:ToyResult"
    COMMANDS.append(TOY_COMMAND)
    app.main()
