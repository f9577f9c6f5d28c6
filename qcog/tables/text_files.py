"""Decode and parse CSV, TSV and JSON files."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from statistics import median
from typing import Any

lazy import pandas as pd

from qcog import limits
from qcog.display import quote_truncated
from qcog.errors import InputError
from qcog.tables.cells import normalize_text
from qcog.tables.headers import HEADER_SEARCH_ROW_COUNT, Grid, HeaderPredicate, score_header
from qcog.tables.sheet import EmptyTableError, Sheet, validate_shape
lazy from qcog.tables.binary_files import read_frame

_OTHER_SEPARATORS = ";\t|"
_SAMPLE_LENGTH = 1_000_000  # characters from which the separator is chosen
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_WIDE_ENCODINGS = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
# Binary formats whose first bytes may hold no control character.
_BINARY_SIGNATURES = (
    *(b"%PDF", b"PK\x03", b"\x1f\x8b", b"BZh9", b"\x89PNG", b"\xff\xd8\xff", b"\xd0\xcf\x11"),
    *(b"RDX2\n", b"RDX3\n", b"$FL2", b"$FL3", b"<stata_dta>", b"MATLAB "),
)
FORMATS = "CSV, TSV, xlsx, xls, ods, JSON, Parquet, SPSS and Stata"
type Record = dict[str, Any]


def validate_encoding(encoding: object) -> None:
    """Raise an InputError unless `encoding` is None or names a text encoding."""
    try:
        if encoding is not None:
            io.TextIOWrapper(io.BytesIO(), encoding=encoding)  # type: ignore[arg-type]
    except LookupError, ValueError, TypeError:
        actual = quote_truncated(str(encoding))
        raise InputError(f"--encoding takes an encoding such as cp1252, found {actual}.") from None


@contextmanager
def open_text(name: str, data: bytes, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """Decode a file as a stream, and report a failure as a binary file or as a wrong encoding."""
    binary_error = InputError(
        f"{name} is a binary file, not text. qcog reads {FORMATS} files, by their suffix. Export "
        "the table as CSV, or correct the suffix."
    )
    if _is_binary(data[:4096], control_proportion=0.1):
        raise binary_error
    try:
        stream = io.TextIOWrapper(io.BytesIO(data), encoding=encoding or "utf-8-sig", newline="")
        sample = stream.read(4096)
        if 10 * sample.count("\0") > len(sample):  # UTF-16 decodes as UTF-8 with many NULs
            raise UnicodeError
        stream.seek(0)
        if stream.read(1) != "\ufeff":  # --encoding utf-8 leaves the byte-order mark in the text
            stream.seek(0)
        yield stream
    except UnicodeError:
        if _is_binary(data[:_SAMPLE_LENGTH], control_proportion=0):
            raise binary_error from None
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text. Name its encoding, such as --encoding "
            "cp1252 or --encoding utf-16, or save it as CSV UTF-8."
        ) from None


def _is_binary(data: bytes, *, control_proportion: float) -> bool:
    """Return whether control characters exceed `control_proportion` under every encoding."""
    if data.startswith(_BINARY_SIGNATURES):
        return True
    control_count = len(_CONTROL_CHARACTER.findall(data.decode("latin-1")))
    if control_count <= control_proportion * len(data):
        return False
    has_byte_order_mark = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in _WIDE_ENCODINGS:
        text = data.decode(encoding, errors="replace")[:-1]  # the sample may end inside a character
        is_mostly_ascii = 4 * len(text.encode("ascii", errors="ignore")) > len(text)
        is_valid = "\ufffd" not in text and not _CONTROL_CHARACTER.search(text)
        if is_valid and (has_byte_order_mark or is_mostly_ascii):
            return False
    return True


def read_delimited(
    name: str, data: bytes, encoding: str | None, is_header: HeaderPredicate
) -> Grid:
    """Read a text file into a grid, with the separator that scores highest."""
    csv.field_size_limit(limits.CELL_LENGTH)
    with open_text(name, data, encoding) as stream:
        start_offset = stream.tell()
        sample = io.StringIO(stream.read(_SAMPLE_LENGTH), newline="")
        lines = list(islice(sample, 2 * HEADER_SEARCH_ROW_COUNT))
        if lines and lines[0].startswith(('[{"', '{"')):
            raise InputError(f"{name} holds JSON, not CSV. Name it *.json, or *.jsonl for lines.")
        characters = set("".join(lines))
        candidates = [",", *(symbol for symbol in _OTHER_SEPARATORS if symbol in characters)]
        separator = max(candidates, key=partial(_score_separator, lines, is_header))
        line_count = max(data.count(b"\n"), data.count(b"\r"))
        validate_shape(name, data.count(separator.encode()) + line_count, 1)
        stream.seek(start_offset)
        return Grid.from_rows(name, _iterate_rows(name, stream, separator))


def _score_separator(
    lines: list[str], is_header: HeaderPredicate, separator: str
) -> tuple[int, float]:
    """Return the best header score and the median row length of `lines` under `separator`."""
    # csv.Sniffer fails on title rows, on decimal commas and on the "|" in P(B | A).
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [list(map(normalize_text, row[: limits.TABLE_COLUMNS])) for row in reader if row] or [[]]
    return max(score_header(row, is_header) for row in rows), median(map(len, rows))


def _iterate_rows(name: str, stream: io.TextIOBase, separator: str) -> Iterator[list[str]]:
    # Strict, because an unterminated quote would otherwise merge all later rows into one cell.
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    row_count = 0
    try:
        for row in reader:
            yield row
            row_count += 1
    except csv.Error as error:
        raise InputError(
            f"{name}, row {row_count + 1}: a quoted cell must end with a quote and then the "
            f"separator, and no cell has more than {limits.CELL_LENGTH:,} characters ({error})."
        ) from None


class NoRecordsError(InputError):
    """A valid JSON document that is not a table, such as a configuration file."""


def read_json(
    name: str, data: bytes, encoding: str | None, is_header: HeaderPredicate, *, json_lines: bool
) -> Sheet:
    """Read a JSON document, or one document per line if `json_lines`, with a row per record."""
    with open_text(name, data, encoding) as stream:
        text = stream.read()
    if not text.strip():
        raise EmptyTableError(f"{name} is empty.")
    try:
        # A blank line is parsed as an empty array, so that errors give the file's line number.
        lines = (line.strip() or "[]" for line in text.split("\n"))
        document = json.loads("[" + ",\n".join(lines) + "]" if json_lines else text)
    except (ValueError, RecursionError) as error:
        is_json_lines = not json_lines and "Extra data" in str(error)
        remedy = " If each line is a document, name the file *.jsonl." if is_json_lines else ""
        raise InputError(f"{name} is not valid JSON ({error}).{remedy}") from None
    records = _extract_records(document, is_header)
    if records is None:
        raise NoRecordsError(
            f'{name}: a JSON table is an array with an object for each row, such as [{{"id": 1, '
            '"P(A)": 60}]. In pandas, write it with to_json(orient="records").'
        )
    validate_shape(name, len(records), len(set(chain.from_iterable(records))))
    try:
        return read_frame(name, pd.DataFrame(records, dtype=object))
    except UnicodeError:
        raise InputError(f"{name} is not valid JSON: a string has a lone surrogate.") from None


def _extract_records(document: object, is_header: HeaderPredicate) -> list[Record] | None:
    """Return the records of an array, of nested arrays or of an object, or None if it has none.

    An object either wraps one array of records, to which its other members are added as columns,
    or is itself a record with recognized headers.
    """
    if isinstance(document, list):
        items = [item for part in document for item in (part if isinstance(part, list) else [part])]
        return items if all(isinstance(item, dict) for item in items) else None
    if not isinstance(document, dict):
        return None
    containers = {name: value for name, value in document.items() if isinstance(value, list | dict)}
    scalars = {name: value for name, value in document.items() if name not in containers}
    arrays = (value for value in containers.values() if isinstance(value, list))
    tables = [records for array in arrays if (records := _extract_records(array, is_header))]
    if len(tables) == 1:
        return [scalars | record for record in tables[0]]
    return [document] if not tables and score_header(list(scalars), is_header) else None
