"""The markers of qcog's own output, which storage writes and the reader must not take as data."""

import json
from contextlib import suppress
from pathlib import Path

MANIFEST = ".qcog-files"  # JSON that maps each file that qcog wrote to its SHA-256 checksum
WORK_DIRECTORY = ".qcog-work"  # of an unfinished run
COMPLETE_DIRECTORY = (
    "complete"  # in WORK_DIRECTORY: the results pending a move to the output directory
)
CHECKSUM_SUFFIX = ".qcog-checksum"  # .NAME.qcog-checksum accompanies an individually saved file


def list_output_files(directory: Path) -> set[str]:
    """Return the names of the files that qcog saved in `directory`, or is moving there."""
    names = {path.stem.removeprefix(".") for path in directory.glob(f".*{CHECKSUM_SUFFIX}")}
    for parent in (directory, directory / WORK_DIRECTORY / COMPLETE_DIRECTORY):
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            names.update(map(str, json.loads((parent / MANIFEST).read_bytes())))
    return names


def is_output_directory(path: Path) -> bool:
    """Return whether a run has written to the directory `path`."""
    return any((path / marker).exists() for marker in (MANIFEST, WORK_DIRECTORY))
