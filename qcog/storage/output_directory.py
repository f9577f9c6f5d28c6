"""Write output files without losing a user's work.

qcog replaces a file only if it wrote that file, the content still has the recorded checksum, and
the current call does not read it.

The files of a result are written and synced in a hidden work directory. One rename commits them,
and only then are they moved into the output directory. The next run finishes interrupted moves.
"""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Self

from qcog.errors import InputError
from qcog.tables.output_files import CHECKSUM_SUFFIX, COMPLETE_DIRECTORY, MANIFEST, WORK_DIRECTORY

RESULT_FILE, REPORT, METHODS = "result.json", "report.html", "methods.md"
_INPUT_PATHS: ContextVar[list[Path]] = ContextVar("input_paths")

logger = logging.getLogger(__name__)


class OutputDirectory:
    """The directory of `--out`. Entering it checks that a result can be saved there."""

    def __init__(self, path: str | PathLike[str], *, force: bool = False) -> None:
        self.path = _expand_path(path, option="--out")
        if force not in (True, False):  # the string "no" would be truthy
            raise InputError(f"force is True or False, found {force!r}.")
        self.force = force
        self.work_directory = self.path / WORK_DIRECTORY
        self._committed = self.work_directory / COMPLETE_DIRECTORY
        self._created_directories: list[Path] = []

    def __enter__(self) -> Self:
        with report_write_errors(self.path):
            if self.path.is_file():
                raise InputError(f"--out names a directory, but {self.path} is a file.")
            if (self._committed / MANIFEST).exists():
                self._validate_unmodified(_read_manifest(self._committed))
            self._move_committed_files()
            self._validate_replacement([RESULT_FILE, REPORT, METHODS])
            self._created_directories = [
                path for path in self.work_directory.parents if not path.exists()
            ]
            self.work_directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.work_directory).close()
        return self

    def __exit__(self, *error: object) -> None:
        # Only empty directories are removed: a failed run keeps only its checkpoints.
        for directory in [self.work_directory, *self._created_directories]:
            with suppress(OSError):
                directory.rmdir()

    def validate_inputs(self, input_paths: Collection[Path]) -> None:
        """Raise InputError if saving would replace or remove one of `input_paths`."""
        with report_write_errors(self.path):
            for name in _list_saved_files(self.path):
                _validate_not_input(self.path / name, input_paths, option="--out")

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Replace the earlier result with `files`, a mapping from name to content, atomically."""
        with report_write_errors(self.path):
            self._validate_replacement(files)
            self.work_directory.mkdir(parents=True, exist_ok=True)
            checksums = {name: _compute_checksum(content) for name, content in files.items()}
            with tempfile.TemporaryDirectory(dir=self.work_directory) as temporary_directory:
                staging_directory = Path(temporary_directory, "staging")
                staging_directory.mkdir()
                for name, content in {**files, MANIFEST: json.dumps(checksums).encode()}.items():
                    _write_and_sync(staging_directory / name, content)
                self._back_up_unverifiable_files()
                staging_directory.rename(self._committed)
            self._move_committed_files()
            shutil.rmtree(self.work_directory, ignore_errors=True)

    def _validate_replacement(self, new_names: Iterable[str]) -> None:
        """Raise InputError unless files with `new_names` may replace the earlier result."""
        saved_names = _list_saved_files(self.path)
        if saved_names and not self.force:
            raise InputError(
                f"{self.path} already holds results. "
                "Replace them with --force, or choose another directory."
            )
        self._validate_unmodified({})
        for name in new_names:
            if name not in saved_names and os.path.lexists(self.path / name):
                raise _build_protection_error(self.path / name, "was not written by qcog", "--out")

    def _validate_unmodified(self, committed_checksums: Mapping[str, str | None]) -> None:
        """Raise InputError if a file matches neither the manifest nor `committed_checksums`."""
        checksums = _read_manifest(self.path)
        for path in sorted(self.path.iterdir()) if checksums or committed_checksums else ():
            expected_checksums = {
                manifest[path.name]
                for manifest in (checksums, committed_checksums)
                if path.name in manifest
            }
            if (
                not expected_checksums
                or path.is_dir()
                or _matches_checksum(path, expected_checksums)
            ):
                continue
            # Version 0.1.0 recorded no checksums, and wrote its manifest after every other file.
            if None not in expected_checksums or path.lstat().st_mtime > self._get_manifest_time():
                raise _build_protection_error(path, "was modified after qcog wrote it", "--out")

    def _get_manifest_time(self) -> float:
        manifests = (self.path / MANIFEST, self._committed / MANIFEST)
        return max(path.stat().st_mtime for path in manifests if path.exists())

    def _back_up_unverifiable_files(self) -> None:
        """Copy the files without a checksum to a subdirectory: edits to them are undetectable."""
        checksums = _read_manifest(self.path)
        if names := [name for name in _list_saved_files(self.path) if checksums[name] is None]:
            backup_directory = tempfile.mkdtemp(prefix="backup-", dir=self.path)
            for name in names:
                shutil.copy2(self.path / name, backup_directory)
            logger.warning(
                "The earlier results have no checksums, so edits to them cannot be ruled out. "
                "They were moved to %s.",
                backup_directory,
            )

    def _move_committed_files(self) -> None:
        if (self._committed / MANIFEST).exists():
            for name in _list_saved_files(self.path) - _read_manifest(self._committed).keys():
                (self.path / name).unlink()
            for name in sorted(_list_saved_files(self._committed), key=RESULT_FILE.__eq__):
                (self._committed / name).replace(self.path / name)
            (self._committed / MANIFEST).replace(self.path / MANIFEST)
        with suppress(FileNotFoundError):
            self._committed.rmdir()


@contextmanager
def track_inputs() -> Iterator[None]:
    """Collect the paths that are read in this context, which may be nested in another.

    Every `Run` enters it. It also decorates a function that reads a file before it creates its run.
    """
    with _INPUT_PATHS.set(get_input_paths()):
        yield


def get_input_paths() -> list[Path]:
    """Return the mutable list of the files read so far within the outermost `track_inputs`."""
    return _INPUT_PATHS.get([])


def resolve_input_path(path: object, *, option: str) -> Path:
    """Expand the path of an input, and protect it, or the files in it, from this call's output."""
    expanded_path = _expand_path(path, option=option)
    get_input_paths().extend([expanded_path, *expanded_path.glob("*")])
    return expanded_path


def read_file(path: Path, *, max_bytes: int, description: str) -> bytes:
    """Read an input file of at most `max_bytes` bytes. An error names it by `description`."""
    get_input_paths().append(path)
    try:
        with path.open("rb") as file:
            if (
                path.stat().st_size <= max_bytes
                and len(content := file.read(max_bytes + 1)) <= max_bytes
            ):
                return content
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    raise InputError(f"{path}: {description} has at most {max_bytes:,} bytes.")


def validate_output_file(path: str | PathLike[str], *, option: str, force: bool) -> Path:
    """Validate that `write_file` may write `path`, the value of `option`. Return it expanded."""
    target = _expand_path(path, option=option)
    with report_write_errors(target):
        if target.exists() and not target.is_file():
            raise InputError(f"{option} names a file, but {target} is not one.")
        _validate_not_input(target, get_input_paths(), option=option)
        _validate_replaceable_file(target, option=option)
        if target.exists() and not force:
            raise InputError(f"{target} exists. Replace it with --force, or choose another name.")
        tempfile.TemporaryFile(dir=target.parent).close()
    get_input_paths().append(target)  # so that no second option names the same file
    return target


def write_file(path: Path, content: bytes) -> None:
    """Write one file atomically, and record its checksum in a hidden file in the same directory."""
    contents = {path: content, _get_checksum_path(path): _compute_checksum(content).encode()}
    with (
        report_write_errors(path),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".qcog-") as staging_directory,
    ):
        for target, target_content in contents.items():
            _write_and_sync(Path(staging_directory, target.name), target_content)
        _validate_replaceable_file(path, option="output")
        for target in contents:
            Path(staging_directory, target.name).replace(target)


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError, such as a full disk, into an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror or error}. Choose another path, "
            "or correct this and run the command again."
        ) from error


def _expand_path(path: object, *, option: str) -> Path:
    if not isinstance(path, str | PathLike) or not str(path) or "\0" in str(path):
        raise InputError(f"{option} needs a path, found {path!r}.")
    return Path(os.path.expanduser(path))


def _validate_not_input(target: Path, input_paths: Iterable[Path], *, option: str) -> None:
    for path in input_paths:
        both_exist = os.path.exists(path) and target.exists()
        if target.samefile(path) if both_exist else target.resolve() == path.resolve():
            raise _build_protection_error(target, "is a file that this run uses", option)


def _validate_replaceable_file(path: Path, *, option: str) -> None:
    """Raise InputError if `path` exists and does not match its recorded checksum."""
    checksum_path = _get_checksum_path(path)
    expected_checksums = [checksum_path.read_text("latin-1")] if checksum_path.is_file() else []
    if os.path.lexists(path) and not _matches_checksum(path, expected_checksums):
        reason = (
            "was modified after qcog wrote it"
            if expected_checksums
            else "has no checksum from qcog"
        )
        raise _build_protection_error(path, reason, option)


def _build_protection_error(path: Path, reason: str, option: str) -> InputError:
    return InputError(
        f"{path} {reason}, so it is not replaced, even with --force. "
        f"Move it, or choose another {option} path."
    )


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}{CHECKSUM_SUFFIX}")


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _matches_checksum(path: Path, checksums: Collection[str | None]) -> bool:
    """Return whether `path` is a regular file, not a symlink, with one of `checksums`."""
    is_regular = path.is_file(follow_symlinks=False)
    return is_regular and _compute_checksum(path.read_bytes()) in checksums


def _write_and_sync(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _list_saved_files(directory: Path) -> set[str]:
    """Return the names in the manifest of `directory` that exist there as files."""
    checksums = _read_manifest(directory)
    paths = directory.iterdir() if checksums else ()
    return {path.name for path in paths if path.name in checksums and not path.is_dir()}


def _read_manifest(directory: Path) -> dict[str, str | None]:
    """Return each saved file's checksum by name. It is None if version 0.1.0 saved the file."""
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
        if isinstance(manifest, dict):
            return {name: str(checksum) for name, checksum in manifest.items()}
        return dict.fromkeys(manifest)
    except FileNotFoundError, ValueError, TypeError:
        return {}
