"""Wall time, CPU time and peak memory of a Python call or a subprocess."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

MAX_REPEATS = 200  # applies even if the time budget is not exhausted

# A child inherits its parent's peak RSS, so the command is spawned by a small launcher process.
_LAUNCHER_SCRIPT = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
wall = time.perf_counter() - start
print(os.waitstatus_to_exitcode(status), wall, usage.ru_utime + usage.ru_stime, peak)
"""


@dataclass(frozen=True)
class Timing:
    """Median wall and CPU seconds (summed over cores), and the process's peak RSS in MB."""

    wall: float
    cpu: float
    peak_megabytes: float


def time_call(call: Callable[[], object], *, budget: float = 1) -> Timing:
    """Time `call` after one warm-up run, repeating it for about `budget` seconds.

    A call that takes more than 5 × `budget` seconds runs only once.
    """
    process, stop_event = psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def sample_memory() -> None:
        while not stop_event.wait(0.02):
            rss_samples.append(process.memory_info().rss)

    def time_once() -> Timing:
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        call()
        return Timing(
            time.perf_counter() - wall_start,
            time.process_time() - cpu_start,
            max(rss_samples) / 1e6,
        )

    threading.Thread(target=sample_memory, daemon=True).start()
    try:
        first_timing = time_once()
    finally:
        stop_event.set()
    return _repeat_timing(time_once, first_timing, budget)


def time_process(command: Sequence[str], *, working_directory: Path, budget: float = 1) -> Timing:
    """Time a subprocess. Raise RuntimeError if it rejects its input or prints a traceback."""

    def time_once() -> Timing:
        launcher_command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *command]
        completed_process = subprocess.run(
            launcher_command, cwd=working_directory, capture_output=True, text=True, check=True
        )
        status, wall_seconds, cpu_seconds, peak_bytes = map(float, completed_process.stdout.split())
        if status not in (0, 1, 3) or "Traceback" in completed_process.stderr:
            raise RuntimeError(
                f"command {command} exited with status {status:g}: {completed_process.stderr}"
            )
        return Timing(wall_seconds, cpu_seconds, peak_bytes / 1e6)

    return _repeat_timing(time_once, time_once(), budget)


def _repeat_timing(time_once: Callable[[], Timing], first_timing: Timing, budget: float) -> Timing:
    """Repeat `time_once` for `budget` seconds, and return median times and peak memory."""
    if first_timing.wall > 5 * budget:
        return first_timing
    timings = [time_once()]
    while len(timings) < MAX_REPEATS and sum(timing.wall for timing in timings) < budget:
        timings.append(time_once())
    return Timing(
        median(timing.wall for timing in timings),
        median(timing.cpu for timing in timings),
        max(timing.peak_megabytes for timing in timings),
    )
