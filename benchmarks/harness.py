"""The runner passed to each area's `run_benchmarks`, and its Markdown output."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.timing import Timing, time_call, time_process

ROOT = Path(__file__).parents[1]
PEER_PYTHON = ROOT / "benchmarks" / "peers" / ".venv" / "bin" / "python"
HEADER = (
    "feature",
    "input",
    "Python: wall (CPU), peak",
    "command: wall (CPU), peak",
    "peer or baseline: CPU",
    "peer / qcog",
)


@dataclass(frozen=True)
class Peer:
    """A baseline callable. `scale_factor` extrapolates from a call that does part of the job."""

    name: str
    call: Callable[[], object]
    scale_factor: float = 1


@dataclass(frozen=True)
class ExternalPeer:
    """The `value` and the `cpu` seconds of a peer that ran in its own environment."""

    name: str
    value: Any
    cpu: float


@dataclass(frozen=True)
class CaseTimings:
    """The timings of one case. `peer_cpu` is the peer's CPU seconds for the complete job."""

    python: Timing | None
    command: Timing | None
    peer_cpu: float | None


@dataclass
class BenchmarkRunner:
    """The state of one area's run. Commands run in `working_directory`, with their inputs."""

    working_directory: Path
    quick: bool = False
    notes: list[str] = field(default_factory=list)
    missed_targets: list[str] = field(default_factory=list)

    @property
    def data_directory(self) -> Path | None:
        """The directory of real data sets given by QCOG_DATA, or None if it is unset."""
        return Path(os.environ["QCOG_DATA"]).resolve() if os.environ.get("QCOG_DATA") else None

    @property
    def budget(self) -> float:
        """The time, in seconds, for which a fast case is repeated."""
        return 0.2 if self.quick else 2

    def get_sizes(self, *, small: int, typical: int) -> list[int]:
        """Return the input sizes `small`, `typical` and 10 × `typical`; only `small` if quick."""
        return [small] if self.quick else [small, typical, 10 * typical]

    def run_case(
        self,
        feature: str,
        input_label: str,
        *,
        python: Callable[[], object] | None = None,
        command: Sequence[object] | None = None,
        peer: Peer | ExternalPeer | None = None,
        min_speedup: float | None = None,
    ) -> CaseTimings:
        """Time a feature as a Python call and as `qcog COMMAND`, and print its table row.

        `min_speedup` is the target for the ratio of the peer's CPU time to that of `python`, or to
        that of `command` if `python` is None.
        """
        timings = CaseTimings(
            python=time_call(python, budget=self.budget) if python else None,
            command=self.time_python("-m", "qcog", *command) if command else None,
            peer_cpu=self._time_peer(peer) if peer else None,
        )
        qcog_timing = timings.python or timings.command
        peer_cells = ["", ""]
        if peer and timings.peer_cpu and qcog_timing:
            speedup = timings.peer_cpu / qcog_timing.cpu
            speedup_text = self._check_target(
                f"{feature}, {input_label}", speedup, at_least=min_speedup
            )
            peer_cells = [f"{peer.name}: {format_duration(timings.peer_cpu)}", speedup_text]
        print_row(
            [
                feature,
                input_label,
                _format_timing(timings.python),
                _format_timing(timings.command),
                *peer_cells,
            ]
        )
        return timings

    def run_external_peer(self, name: str, function: str, *arguments: Any) -> ExternalPeer | None:
        """Time a `function` of benchmarks/peers/solvers.py, or report why it cannot run."""
        request = json.dumps({"function": function, "arguments": arguments, "budget": self.budget})
        command = [PEER_PYTHON, "-m", "benchmarks.peers.solvers"]
        reason = "its environment is missing, which `make bench` creates with Python 3.14"
        if PEER_PYTHON.exists():
            completed_process = subprocess.run(
                command, input=request, cwd=ROOT, capture_output=True, text=True
            )
            if not completed_process.returncode:
                return ExternalPeer(name, **json.loads(completed_process.stdout.splitlines()[-1]))
            reason = completed_process.stderr.strip().rpartition("\n")[2]
        message = f"{name} cannot run, so its ratios were not measured ({reason})"
        if message not in self.missed_targets:
            self.notes.append(message)
            self.missed_targets.append(message)
        return None

    def _time_peer(self, peer: Peer | ExternalPeer) -> float:
        """Return the peer's CPU seconds for the complete job."""
        if isinstance(peer, ExternalPeer):
            return peer.cpu
        return time_call(peer.call, budget=self.budget).cpu * peer.scale_factor

    def time_python(self, *arguments: object) -> Timing:
        """Time a new Python process, such as `time_python("-c", "import sympy")`."""
        command = [sys.executable, *map(str, arguments)]
        return time_process(command, working_directory=self.working_directory, budget=self.budget)

    def report_metric(
        self,
        name: str,
        value: float,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Record a derived metric, such as a speed-up, to be printed below the table."""
        self.notes.append(f"{name}: {self._check_target(name, value, at_least, at_most)}")

    def _check_target(
        self, name: str, value: float, at_least: float | None, at_most: float | None = None
    ) -> str:
        """Format `value` with its bounds, and record `name` as missed if it violates one."""
        text = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        for operator, bound, direction in (("≥", at_least, 1), ("≤", at_most, -1)):
            if bound is not None:
                is_met = direction * value >= direction * bound
                text += f" (target {operator} {bound:.4g}{'' if is_met else ': MISSED'})"
                if not is_met:
                    self.missed_targets.append(name)
        return text


def run_area(area: str, quick: bool) -> list[str]:
    """Run an area's benchmarks, print its table and return the missed targets."""
    print(f"\n## {area}\n")
    print_row(HEADER)
    print_row(["---"] * len(HEADER))
    with tempfile.TemporaryDirectory() as working_directory:
        runner = BenchmarkRunner(Path(working_directory), quick)
        import_module(f"benchmarks.{area}").run_benchmarks(runner)
    print("".join(f"\n- {note}" for note in runner.notes), flush=True)
    return runner.missed_targets


def print_row(cells: Sequence[str]) -> None:
    """Print and flush a Markdown table row, since the next row may take minutes."""
    print("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |", flush=True)


def format_duration(seconds: float) -> str:
    """Format `seconds` in seconds, or in milliseconds below 0.1 s."""
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def _format_timing(timing: Timing | None) -> str:
    """Format wall time, CPU time and peak memory as a table cell."""
    if timing is None:
        return ""
    wall, cpu = format_duration(timing.wall), format_duration(timing.cpu)
    return f"{wall} ({cpu}), {timing.peak_megabytes:.0f} MB"
