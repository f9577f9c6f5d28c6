"""Print a command's result on standard output, and everything else on standard error."""

import io
import json
import logging
import os
import sys
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from typing import TextIO

from qcog.display import escape_controls
from qcog.errors import QcogError
from qcog.results import Result


def print_result(result: Result, *, as_json: bool) -> None:
    """Print a result's notes, then its summary or its JSON document."""
    for note in result.notes:
        print_note(note)
    _write_line(json.dumps(result.document()) if as_json else str(result), sys.stdout)


def guard_standard_streams() -> None:
    """Make standard output and standard error safe to write to if they are closed or full."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # Python found the descriptor closed at start-up
            setattr(sys, name, io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8"))
        elif not stream.isatty():
            file = _GuardedFile(stream.fileno(), is_required=name == "stdout")
            buffer = io.BufferedWriter(file)
            setattr(
                sys,
                name,
                io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True),
            )


class _GuardedFile(io.FileIO):
    """Discards all output from the first failed write on, so that no later flush fails too."""

    def __init__(self, descriptor: int, *, is_required: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._is_required, self._has_failed = is_required, False

    def write(self, content: Buffer, /) -> int:
        try:
            if not self._has_failed:
                return super().write(content)
        except OSError as error:
            self._has_failed = True
            # A broken pipe means that a reader such as `head` has closed its end.
            if self._is_required and not isinstance(error, BrokenPipeError):
                raise QcogError(f"Cannot print the result: {error.strerror}.") from error
        return memoryview(content).nbytes


def print_note(message: str) -> None:
    """Print `message` on standard error."""
    _write_line(message, sys.stderr)


def print_error(message: str) -> None:
    """Print `message` on standard error, after the program's name."""
    print_note(f"qcog: {message}")


@contextmanager
def print_log_records() -> Iterator[None]:
    """Print the package's log records, such as those on compiling and resuming, as notes."""
    logger, handler = logging.getLogger("qcog"), _NoteHandler()
    original_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(original_level)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_note(record.getMessage())


def _write_line(text: str, stream: TextIO) -> None:
    # A pipe on Windows, or an ASCII locale, cannot encode every name or "²".
    encoding = stream.encoding or "utf-8"
    stream.write(escape_controls(text).encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()
