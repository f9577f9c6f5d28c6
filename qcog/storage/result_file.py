"""Save a result as files, and load it from result.json."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import count
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cattrs import ForbiddenExtraKeysError

import qcog
from qcog import limits
from qcog.errors import InputError
from qcog.results import Result
from qcog.storage.codec import compute_digest, converter
from qcog.storage.output_directory import (
    METHODS,
    REPORT,
    RESULT_FILE,
    OutputDirectory,
    read_file,
    resolve_input_path,
)
from qcog.storage.schema import FORMAT_VERSION, KINDS
lazy from qcog.reports.documents import format_csv, format_methods, format_report
lazy from qcog.reports.rendering import render_figures


def save(result: Result, out: str | PathLike[str], *, force: bool = False) -> None:
    """Save a result's tables, figures, report, methods and `result.json` in the directory `out`."""
    if not isinstance(result, Result):
        raise InputError(f"save takes a result of qcog, found {type(result).__name__}.")
    with OutputDirectory(out, force=force) as output_directory:
        output_directory.validate_inputs(result._input_paths)
        output_directory.write_files(build_output_files(result))


def load(path: str | PathLike[str]) -> Result:
    """Load a saved result from its directory or its `result.json`."""
    file = resolve_input_path(path, option="load")
    file = file / RESULT_FILE if os.path.isdir(file) else file
    if not os.path.isfile(file):
        raise InputError(f"There is no file {file}. Give the directory of --out.")
    return decode_result(
        read_file(file, max_bytes=limits.RESULT_BYTES, description="a saved result"), file
    )


def build_output_files(result: Result) -> dict[str, bytes]:
    """Return the content of every file that `--out` saves, by file name."""
    contents = {RESULT_FILE: encode_result(result)}
    for name, content in _generate_readable_files(result):
        contents[_make_unique_name(name, contents)] = content
    return contents


def encode_result(result: Result) -> bytes:
    """Return the content of `result.json`."""
    fields = converter.unstructure(result)
    body = {
        "kind": result.kind,
        "seed": result.settings.get("seed"),
        "settings": fields.pop("settings"),
        "notes": fields.pop("notes"),
        "result": fields,
    }
    header = {"format_version": FORMAT_VERSION, "qcog_version": qcog.__version__}
    document = {**header, "sha256": compute_digest(body), **body}
    lines = [f'"{key}": {json.dumps(value, allow_nan=False)}' for key, value in document.items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def decode_result(content: bytes, file: Path) -> Result:
    """Return the result in `content`. `file` is its path, for error messages."""
    try:
        document = json.loads(content)
        version = document["format_version"]
        is_newer = version > FORMAT_VERSION
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(
            f"{file} is not a result saved by qcog, or is truncated. Give the directory of --out."
        ) from error
    if is_newer:
        raise InputError(
            f"{file} has the newer format version {version}, and qcog {qcog.__version__} "
            f"reads up to {FORMAT_VERSION}. Upgrade qcog."
        )
    try:
        return _structure_result(document, file)
    except InputError:
        raise
    except ForbiddenExtraKeysError as error:
        raise InputError(
            f"{file} has the key {min(error.extra_fields)!r:.60}, which qcog {qcog.__version__} "
            "does not know. Upgrade qcog."
        ) from error
    except Exception as error:  # numpy, pandas and cattrs raise different types for bad data
        raise InputError(
            f"{file} was damaged or edited after it was saved. Restore it, or run the job again."
        ) from error


def _structure_result(document: dict[str, Any], file: Path) -> Result:
    body = {key: document[key] for key in ("kind", "seed", "settings", "notes", "result")}
    if compute_digest(body) != document["sha256"]:
        raise ValueError("the checksum differs")
    if body["kind"] not in KINDS:
        raise InputError(
            f"{file} holds a kind of result that qcog {qcog.__version__} does not have, "
            f"{body['kind']!r:.60}. Upgrade qcog."
        )
    fields = {**body["result"], "settings": body["settings"], "notes": body["notes"]}
    result: Result = converter.structure(fields, resolve_name(KINDS[body["kind"]]))
    return result


def _generate_readable_files(result: Result) -> Iterator[tuple[str, bytes]]:
    tables, figures = result.tables(), render_figures(result)
    texts = [
        (REPORT, format_report(result, tables, figures)),
        (METHODS, format_methods(result)),
        *result.attachments().items(),
        *((f"{stem}.csv", format_csv(table)) for stem, table in tables.items()),
    ]
    yield from ((name, text.encode(errors="backslashreplace")) for name, text in texts)
    for figure in figures:
        yield f"{figure.name}.png", figure.png
        yield f"{figure.name}.pdf", figure.pdf


def _make_unique_name(name: str, existing_names: Iterable[str]) -> str:
    """Sanitize `name`, which may hold a user's text, and make it unique on any file system."""
    stem, _, suffix = re.sub(r"[^\w.-]+", "_", name).rpartition(".")
    stem = stem.lstrip(".")[:50] or "_"
    used_names = {existing_name.casefold() for existing_name in existing_names}
    candidates = (f"{stem}{f'-{index}' if index > 1 else ''}.{suffix}" for index in count(1))
    return next(candidate for candidate in candidates if candidate.casefold() not in used_names)
