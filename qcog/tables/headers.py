"""Locate the header in a grid of cells, and skip titles, units, question text and footers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice, pairwise

import numpy as np
from numpy.typing import NDArray

from qcog.arrays import IndexArray
from qcog.display import format_count, format_list, quote_truncated
from qcog.errors import InputError
from qcog.tables.cells import is_missing_number, is_number, is_total, mask_digits, normalize_text
from qcog.tables.names import normalize_header
from qcog.tables.sheet import (
    LABEL_ROLES,
    RECALCULATION_REMEDY,
    UNSAVED_FORMULA,
    Column,
    EmptyTableError,
    Sheet,
    validate_shape,
)

_BATCH_ROW_COUNT = 256  # rows encoded per loop iteration
type HeaderPredicate = Callable[[str], bool]  # whether a text is a role or is named by an option
HEADER_SEARCH_ROW_COUNT = 50  # the header is among this many rows
_UNNAMED = re.compile(r"Unnamed: \d+|\.\.\.\d+")  # what pandas and readr call a blank header
_FOOTNOTE = re.compile(r"^[^\w-]|\w \w+ \w|: ")
_UNIT = re.compile(r"[-–%]*|[(\[]\D*[)\]]|\(?[01] ?[-–] ?10*\)?|m?s|sec|years|percent")
_STATISTIC_LABEL = re.compile(r"(sd|se|std|stdev|min|max|n|count):?", re.IGNORECASE)
_QUALTRICS_HEADER = re.compile(r"(Start|End|Recorded)Date|ResponseId|Duration \(in seconds\)|V1")
_QUESTION = re.compile(r"\w.*[?؟]")
_SAMPLE_ROW_COUNT = 200  # rows with which the first row is compared


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell (i, j) holds `texts[codes[i, j]]`, and code 0 is a blank.

    `lengths` counts the cells that each row had before it was padded.
    """

    name: str
    texts: Sequence[str]
    codes: NDArray[np.int32]
    lengths: NDArray[np.int32]

    @classmethod
    def from_rows(cls, name: str, rows: Iterable[Sequence[str]]) -> Grid:
        """Dictionary-encode rows of text, normalizing each distinct cell once."""
        raw_codes = defaultdict(count(1).__next__, {"": 0})
        flat_codes: list[int] = []
        row_lengths: list[int] = []
        remaining_rows = iter(rows)
        while batch := list(islice(remaining_rows, _BATCH_ROW_COUNT)):
            flat_codes += map(raw_codes.__getitem__, chain.from_iterable(batch))
            row_lengths += map(len, batch)
        lengths = np.array(row_lengths, dtype=np.int32)
        width = int(lengths.max(initial=0))
        validate_shape(name, len(lengths), width)
        normalized_codes: dict[str, int] = defaultdict(count().__next__)
        code_map = np.array(
            [normalized_codes[normalize_text(text)] for text in raw_codes], np.int32
        )
        codes = np.zeros((len(lengths), width), dtype=np.int32)
        codes[np.arange(width) < lengths[:, np.newaxis]] = code_map[np.array(flat_codes, np.int32)]
        return cls(name, list(normalized_codes), codes, lengths)

    def get_row(self, index: int | np.integer) -> list[str]:
        """Return the texts of one row."""
        return [self.texts[code] for code in self.codes[index].tolist()]

    def find_nonempty_rows(self) -> NDArray[np.intp]:
        """Return the indices of the rows that are not empty."""
        return np.flatnonzero(self.codes.any(axis=1))

    def list_top_rows(self) -> list[list[str]]:
        """List the first non-empty rows, among which the header is searched."""
        return [self.get_row(row) for row in self.find_nonempty_rows()[:HEADER_SEARCH_ROW_COUNT]]

    def has_header(self, is_header: HeaderPredicate) -> bool:
        """Return whether one of the first rows has several recognized headers."""
        return any(score_header(row, is_header) for row in self.list_top_rows())


def score_header(row: Sequence[str], is_header: HeaderPredicate) -> int:
    """Count the recognized headers in `row`. One scores 0, since a data row may contain one."""
    known_count = sum(map(is_header, set(row)))
    return known_count if known_count > 1 else 0


def _find_header_index(rows: Sequence[Sequence[str]], is_header: HeaderPredicate) -> int:
    """Return the index of the best-scoring non-data row, or else of the first full-width row."""
    scores = [score_header(row, is_header) for row in rows]
    for index in sorted(range(len(rows)), key=lambda index: -scores[index]):
        if scores[index] and not _is_data_row(rows, index, is_header):
            return index
    # A header may leave the participants' column unnamed.
    filled_counts = np.array([sum(map(bool, row[1:])) + 1 for row in rows])
    return int(np.argmax(filled_counts > filled_counts.max() / 2))


def _is_data_row(rows: Sequence[Sequence[str]], index: int, is_header: HeaderPredicate) -> bool:
    """Return whether `rows[index]`, which contains recognized headers, is a data row.

    True if a preceding row could be its header, and if most of its cells, or all that satisfy
    `is_header`, are numbers or match the pattern of a later cell in their column.
    """
    row = rows[index]
    filled_columns = [column for column, cell in enumerate(row) if cell]
    # A header may leave the first column unnamed, and a few others.
    uncovered_counts = (
        sum(not upper_row[column] for column in filled_columns if column)
        for upper_row in rows[:index]
    )
    if not any(count <= len(filled_columns) // 5 for count in uncovered_counts):
        return False
    lower_rows = [
        next_row for next_row in rows[index + 1 :] if next_row != row
    ]  # a header may be repeated
    if not lower_rows:
        return any(map(is_number, row))

    def classify_cell(cell: str) -> str:
        return "0" if is_number(cell) else "known" if is_header(cell) else mask_digits(cell)

    def is_similar(column: int) -> bool:
        classes = {"0", *(classify_cell(lower_row[column]) for lower_row in lower_rows)}
        return classify_cell(row[column]) in classes

    header_columns = [column for column in filled_columns if is_header(row[column])]
    return 2 * sum(map(is_similar, filled_columns)) > len(filled_columns) or all(
        map(is_similar, header_columns)
    )


def clear_generated_header(header: str) -> str:
    """Return `header`, or "" if pandas or readr generated it for a blank one."""
    return "" if _UNNAMED.fullmatch(header) else header


def build_sheet(grid: Grid, is_header: HeaderPredicate) -> Sheet:
    """Build a sheet of the data rows below the header, with a note on each kind of skipped row."""
    nonempty_rows = grid.find_nonempty_rows()
    if not len(nonempty_rows):
        raise EmptyTableError(f"{grid.name} is empty.")
    header_index = _find_header_index(grid.list_top_rows(), is_header)
    _reject_table_above(grid, nonempty_rows[: header_index + 1], is_header)
    header_row, rows = nonempty_rows[header_index], nonempty_rows[header_index + 1 :]
    headers = grid.get_row(header_row)
    if UNSAVED_FORMULA in headers:
        location = f"{grid.name}, row {header_row + 1}"
        raise InputError(f"{location}: a header formula has no saved value. {RECALCULATION_REMEDY}")
    notes = []
    if header_index:
        notes.append(f"Skipped {format_count(header_index, 'row')} above the header.")
    if len(rows) > 1 and all(map(_UNIT.fullmatch, grid.get_row(rows[0]))):
        notes.append("Skipped a row of units below the header.")
        rows = rows[1:]
    if (is_header_repeat := (grid.codes[rows] == grid.codes[header_row]).all(axis=1)).any():
        notes.append(f"Skipped {format_count(is_header_repeat.sum(), 'repeat')} of the header.")
        rows = rows[~is_header_repeat]
    if footers := _list_footer_labels(grid, rows):
        count_text = format_count(len(footers), "row")
        notes.append(f"Skipped {count_text} below the data: {format_list(footers)}.")
        rows = rows[: -len(footers)]
    if not len(rows):
        raise EmptyTableError(f"{grid.name} has a header but no rows of data.")
    notes += _validate_row_lengths(grid, header_row, rows)
    cells = grid.codes[rows].T
    columns = tuple(
        Column.from_codes(clear_generated_header(name), grid.texts, codes)
        for name, codes in zip(headers, cells, strict=True)
        if clear_generated_header(name) or codes.any()
    )
    file_indices, row_numbers = np.zeros_like(rows), np.arange(1, len(rows) + 1)
    return Sheet(grid.name, columns, (grid.name,), file_indices, rows + 1, row_numbers, notes)


def _reject_table_above(grid: Grid, rows: IndexArray, is_header: HeaderPredicate) -> None:
    """Raise InputError if another table precedes the header, the last of `rows`, of shape (n,)."""
    for upper_row, lower_row in pairwise(rows):
        number_count = sum(is_number(cell) for cell in grid.get_row(lower_row))
        if number_count > 1 and score_header(grid.get_row(upper_row), is_header):
            raise InputError(
                f"{grid.name} holds two tables, with headers in rows {upper_row + 1} and "
                f"{rows[-1] + 1}. Put them under one header, or in two files."
            )


def _list_footer_labels(grid: Grid, rows: IndexArray) -> list[str]:
    """List the labels of the last data `rows`, of shape (n,), that are footnotes or statistics."""
    labels: list[str] = []
    for row in rows[:1:-1][:10]:
        column = np.argmax(grid.codes[row] > 0)
        label = grid.texts[grid.codes[row, column]]
        is_footnote = np.count_nonzero(grid.codes[row]) == 1 and _FOOTNOTE.search(label)
        if not (is_footnote or is_total(label) or _STATISTIC_LABEL.fullmatch(label)):
            break
        if (grid.codes[rows, column] == grid.codes[row, column]).sum() > 1:
            break
        labels.insert(0, label)
    # Max or SD alone may be a participant's name.
    while labels and _STATISTIC_LABEL.fullmatch(labels[0]):
        del labels[0]
    return labels


def _validate_row_lengths(grid: Grid, header_row: np.intp, rows: IndexArray) -> list[str]:
    """Reject `rows`, of shape (n,), longer than the header. Return a note on shorter ones."""
    width = grid.lengths[header_row]
    if (long_rows := rows[grid.codes[rows, width:].any(axis=1)]).size:
        extra_cell = next(filter(None, grid.get_row(long_rows[0])[width:]))
        raise InputError(
            f"{grid.name}, row {long_rows[0] + 1}: the header has {format_count(width, 'cell')}, "
            f"but this row also has {quote_truncated(extra_cell)}. Quote the cells that hold the "
            "separator."
        )
    named_width = np.flatnonzero(grid.codes[header_row])[-1] + 1
    if (short_rows := rows[grid.lengths[rows] < named_width]).size:
        return [
            f"Found {format_count(len(short_rows), 'row')} with fewer cells than the header, first "
            f"{grid.name}, row {short_rows[0] + 1}. The cells at the end were read as blank."
        ]
    return []


def drop_header_rows(sheet: Sheet) -> Sheet:
    """Remove the extra header rows of one file, keeping the first as `question_text`."""
    rows = [[column[row] for column in sheet.columns] for row in range(min(2, len(sheet)))]
    if row_count := _count_qualtrics_rows(sheet, rows):
        sheet.add_note(f"Skipped {format_count(row_count, 'extra header row')} from Qualtrics.")
    elif len(sheet) > 1 and _is_question_text(sheet, rows[0]):
        row_count = 1
        location = sheet.format_location(0)
        sheet.add_note(f"Skipped a row of question text below the header: {location}.")
    else:
        return sheet
    if row_count == len(sheet):
        raise EmptyTableError(f"{sheet.name} has a header but no rows of data.")
    sheet = sheet.map_columns(lambda column: replace(column, question_text=column[0]))
    sheet = sheet.select_rows(np.arange(row_count, len(sheet)))
    return replace(sheet, row_numbers=sheet.row_numbers - row_count)


def _count_qualtrics_rows(sheet: Sheet, rows: list[list[str]]) -> int:
    """Count the rows of question text and, in CSV, of import identifiers: 0, 1 or 2."""
    for index, row in enumerate(rows):
        if any(cell.startswith('{"ImportId"') for cell in row):
            return index + 1
    metadata_columns = [
        column for column in sheet.columns if _QUALTRICS_HEADER.fullmatch(column.name)
    ]
    if not metadata_columns or len(rows) < 2 or any(map(is_number, rows[0])):
        return 0
    has_values = [
        any(re.search(r"\d|^R_", column[row]) for column in metadata_columns) for row in (0, 1)
    ]
    return int(has_values == [False, True] and all(column[0] for column in metadata_columns))


def _is_question_text(sheet: Sheet, first_row: list[str]) -> bool:
    """Return whether the first row describes the columns instead of holding a participant's data.

    No cell may be a number or resemble a cell below it. The row must also contain a question mark
    above answers that have none, or describe at least two columns with a phrase among the
    descriptions, or give a different word for each column of a table that holds only numbers.
    """
    if any(map(is_number, first_row)):
        return False
    descriptions: list[str] = []
    has_question = has_phrase = False
    for column, cell in zip(sheet.columns, first_row, strict=True):
        values = _sample_values(column)
        if is_missing_number(cell) or not values:
            continue
        if mask_digits(cell) in map(mask_digits, values):
            return False
        is_numeric = 2 * sum(map(is_number, values)) > len(values)
        if column.key in LABEL_ROLES and not is_numeric:
            continue
        is_question = bool(_QUESTION.match(cell)) and not any(map(_QUESTION.match, values))
        max_word_count = max(len(value.split()) for value in values)
        is_phrase = len(cell.split()) >= max_word_count + 2 or normalize_header(cell) == column.key
        if is_numeric or is_question or is_phrase:
            descriptions.append(cell)
            has_question |= is_question and len(cell.split()) != 1
            has_phrase |= is_phrase or is_question
    names_every_column = len(set(descriptions)) == len(first_row) and len(sheet) > 2
    return has_question or (len(descriptions) > 1 and (has_phrase or names_every_column))


def _sample_values(column: Column) -> list[str]:
    """Return the distinct non-missing texts in the rows that follow the first."""
    codes = set(column.codes[1:_SAMPLE_ROW_COUNT].tolist())
    return [text for code in codes if not is_missing_number(text := column.texts[code])]
