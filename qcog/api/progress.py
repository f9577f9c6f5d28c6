"""Show progress on standard error: a bar in a terminal or notebook, or periodic lines in a log."""

import time

lazy from rich import progress
lazy from rich.console import Console

from qcog.display import to_single_line

LOG_INTERVAL = 20  # seconds between the lines of a log


class ProgressDisplay:
    """A progress callback that shows a bar while a stage runs, and removes it afterwards."""

    def __init__(self) -> None:
        self._bar: progress.Progress | None = None
        self._last_log_time = time.monotonic()

    def __call__(self, label: str, done_count: int, total_count: int) -> None:
        if done_count == total_count or total_count == 1:
            self.remove_bar()
            return
        self._bar = self._bar or _start_bar(label, done_count, total_count)
        self._bar.update(self._bar.task_ids[0], completed=done_count)
        if self._bar.disable and time.monotonic() > self._last_log_time + LOG_INTERVAL:
            self._last_log_time = time.monotonic()
            line = f"{to_single_line(label)}: {done_count / total_count:.0%}"
            print(line, file=self._bar.console.file, flush=True)

    def remove_bar(self) -> None:
        """Stop and erase the current bar, if there is one."""
        if self._bar:
            self._bar.stop()
            self._bar = None


def _start_bar(label: str, done_count: int, total_count: int) -> progress.Progress:
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    bar.add_task(to_single_line(label), completed=done_count, total=total_count)
    bar.start()
    return bar
