"""Dictionary-encoded text tables that track each cell's location, and their numeric parsing."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcog import limits
from qcog.arrays import BoolArray, FloatArray, IndexArray
from qcog.display import format_list, quote_truncated
from qcog.errors import InputError
from qcog.tables.cells import (
    DECLARED_MISSING,
    has_text,
    is_missing,
    is_missing_number,
    parse_number,
)
from qcog.tables.names import choose_spellings, normalize_header, sort_names

type RoleGetter = Callable[[Column], str]  # gives a column's key after codebook translation
type Rows = int | np.integer | BoolArray  # a row index, or a mask (its first True is used)

# The columns whose cells name parts of the design, and hold neither measurements nor answers.
LABEL_ROLES = {"question", "first", "second", "questions", "order", "hypothesis", "stage"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_COMMA_GROUPED = re.compile(r"0|[1-9]\d{0,2}(,\d{3})*")
_FORMATLESS_FILE = re.compile(r"\.xlsb(, sheet .*)?$", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[^,]*,\d+")
UNSAVED_FORMULA = "#FORMULA WITH NO SAVED VALUE"  # the cell text of such a formula
RECALCULATION_REMEDY = "Open the workbook in Excel or LibreOffice, recalculate it and save it."


class EmptyTableError(InputError):
    """A file has no rows of data."""


@dataclass(frozen=True, eq=False)
class Column:
    """A dictionary-encoded column: row i holds `texts[codes[i]]`.

    `name` is the name after renaming, and `headers` holds the original header in each file.
    `value_labels` maps the codes of an SPSS or Stata variable to their labels, and to "" where
    joined files disagree.
    """

    name: str
    headers: tuple[str, ...]
    texts: Sequence[str]
    codes: IndexArray
    question_text: str = ""
    value_labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_codes(cls, name: str, texts: Sequence[str], codes: NDArray[np.integer]) -> Column:
        """Build a column from `codes`, of shape (rows,), dropping unused and duplicate texts."""
        used_codes = np.unique(codes).tolist()
        new_codes: dict[str, int] = {}
        code_map = np.empty(len(texts), dtype=np.intp)
        code_map[used_codes] = [
            new_codes.setdefault(texts[code], len(new_codes)) for code in used_codes
        ]
        return cls(name, (name,), list(new_codes), code_map[codes])

    def __getitem__(self, row: int | np.integer) -> str:
        return self.texts[int(self.codes[row])]

    @property
    def key(self) -> str:
        """Return the normalized name."""
        return normalize_header(self.name)

    @property
    def header(self) -> str:
        """Return the original header."""
        return next(filter(None, self.headers), "")

    @property
    def missing_mask(self) -> BoolArray:
        """Return the mask, of shape (rows,), of the empty cells and missing-value markers."""
        return self.match_rows(is_missing)

    def replace_cells(self, texts: Sequence[str], codes: IndexArray) -> Column:
        """Return the column with the cells `texts[codes]`, where `codes` has shape (rows,)."""
        contents = Column.from_codes(self.name, texts, codes)
        return replace(self, texts=contents.texts, codes=contents.codes)

    def map_texts(self, transform: Callable[[str], str]) -> Column:
        """Apply `transform` to each distinct text."""
        return self.replace_cells([transform(text) for text in self.texts], self.codes)

    def mask_codes(self, codes: Container[str]) -> Column:
        """Return the column with each of the missing-value `codes` replaced by DECLARED_MISSING."""
        return self.map_texts(lambda text: DECLARED_MISSING if text in codes else text)

    def match_rows(self, predicate: Callable[[str], object]) -> BoolArray:
        """Return the mask, of shape (rows,), of the cells that satisfy `predicate`."""
        return np.array([bool(predicate(text)) for text in self.texts], dtype=bool)[self.codes]

    def sort_texts(self) -> Column:
        """Recode the column with `texts` in natural order, so that codes are ranks."""
        texts = sort_names(self.texts)
        rank_by_text = {text: index for index, text in enumerate(texts)}
        ranks = np.array([rank_by_text[text] for text in self.texts], dtype=np.intp)
        return replace(self, texts=texts, codes=ranks[self.codes])

    def count_texts(self) -> dict[str, int]:
        """Count the rows that hold each text."""
        return dict(zip(self.texts, np.bincount(self.codes).tolist(), strict=True))

    def list_short_texts(self) -> list[str]:
        """List the distinct texts that are short enough to be split into items."""
        return [text for text in self.texts if len(text) <= limits.FORMULA_LENGTH]

    def parse_numbers(self, *, full_scale: float | None = 100) -> FloatArray:
        """Parse a column to an array of shape (rows,), with NaN where a cell is not a number."""
        values = [parse_number(text, full_scale=full_scale) for text in self.texts]
        return np.array(values, dtype=np.float64)[self.codes]

    def find_ambiguous_commas(self) -> BoolArray:
        """Return the mask of cells such as 1,234, unless another cell has a decimal comma."""
        comma_texts = {text for text in self.texts if "," in text}
        ambiguous_texts = set(filter(_THOUSANDS.fullmatch, comma_texts))
        has_decimal_comma = any(
            _DECIMAL_COMMA.fullmatch(text) for text in comma_texts - ambiguous_texts
        )
        return self.match_rows(lambda text: text in ambiguous_texts and not has_decimal_comma)


@dataclass(frozen=True, eq=False)
class Sheet:
    """Columns of equal length. Row i is line `line_numbers[i]` of `file_names[file_indices[i]]`.

    `row_numbers` counts the data rows from 1. `notes` collects messages for the user, and is shared
    with derived sheets. `source_paths` lists the files that were opened.
    """

    name: str
    columns: tuple[Column, ...]
    file_names: tuple[str, ...]
    file_indices: IndexArray
    line_numbers: IndexArray
    row_numbers: IndexArray
    notes: list[str] = field(default_factory=list)
    source_paths: tuple[Path, ...] = ()
    codebook_labels: Mapping[str, str] = field(default_factory=dict)  # keyed by casefolded label

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __contains__(self, name: str) -> bool:
        return normalize_header(name) in self._columns_by_name

    @cached_property
    def _columns_by_name(self) -> dict[str, list[Column]]:
        columns: dict[str, list[Column]] = {}
        for column in self.columns:
            columns.setdefault(column.key, []).append(column)
        return columns

    @cached_property
    def _columns_by_header(self) -> dict[str, Column]:
        return {normalize_header(column.header): column for column in reversed(self.columns)}

    def __getitem__(self, name: str) -> Column:
        """Return the column `name`. Duplicates are merged unless a row has a value in two."""
        column, *duplicates = self._columns_by_name[normalize_header(name)]
        for duplicate in duplicates:
            is_filled = ~duplicate.missing_mask
            if (is_conflict := is_filled & ~column.missing_mask).any():
                raise InputError(
                    f"{self.format_location(is_conflict)}: two columns, "
                    f"{quote_truncated(column.header)} and {quote_truncated(duplicate.header)}, "
                    f"both give {quote_truncated(name)}. Rename or remove one."
                )
            uses_duplicate = is_filled | ~column.match_rows(bool)
            codes = np.where(uses_duplicate, duplicate.codes + len(column.texts), column.codes)
            column = column.replace_cells([*column.texts, *duplicate.texts], codes)
        return column

    def get(self, name: str) -> Column | None:
        """Return the column `name`, or None."""
        return self[name] if name in self else None

    def find_column(self, name: str) -> Column | None:
        """Return the column with this name or original header, or None."""
        return self.get(name) or self._columns_by_header.get(normalize_header(name))

    def require_column(self, name: str, option: str) -> Column:
        """Return the column `name`, or raise InputError about `option`."""
        if name and (column := self.find_column(name)):
            return column
        headers = [column.header for column in self.columns if column.header]
        close_matches = get_close_matches(name, headers, n=1)
        hint = f"It has {format_list(headers, max_count=12)}."
        hint = f"Did you mean {quote_truncated(close_matches[0])}?" if close_matches else hint
        raise InputError(f"{option}: {self.name} has no column {quote_truncated(name)}. {hint}")

    def select_rows(self, rows: BoolArray | IndexArray) -> Sheet:
        """Select rows by a mask of shape (rows,) or by an index array."""
        if rows.dtype == bool and rows.all():
            return self
        files, lines = self.file_indices[rows], self.line_numbers[rows]
        sheet = self.map_columns(
            lambda source: source.replace_cells(source.texts, source.codes[rows])
        )
        return replace(
            sheet, file_indices=files, line_numbers=lines, row_numbers=self.row_numbers[rows]
        )

    def replace_columns(self, columns: Iterable[Column]) -> Sheet:
        """Return the sheet with its columns replaced by `columns`."""
        return replace(self, columns=tuple(columns))

    def map_columns(self, transform: Callable[[Column], Column]) -> Sheet:
        """Apply `transform` to each column."""
        return self.replace_columns(map(transform, self.columns))

    def add_columns(self, *columns: Column) -> Sheet:
        """Return the sheet with `columns` appended."""
        return self.replace_columns(self.columns + columns)

    def drop_columns(self, keys: Container[str]) -> Sheet:
        """Return the sheet without the columns whose normalized name is in `keys`."""
        return self.replace_columns(column for column in self.columns if column.key not in keys)

    def substitute_columns(self, substitutes: Mapping[Column, Column]) -> Sheet:
        """Return the sheet with each key of `substitutes` replaced by its value."""
        return self.replace_columns(substitutes.get(column, column) for column in self.columns)

    def select_columns(self, keys: Container[str]) -> list[Column]:
        """Return the columns whose normalized name is in `keys`."""
        return [column for column in self.columns if column.key in keys]

    def release_names(self, *names: str) -> Sheet:
        """Add the suffix "(original)" to the columns in `names`, so the names can be reused."""
        columns = self.select_columns(set(map(normalize_header, names)))
        substitutes = {
            column: replace(column, name=f"{column.name} (original)") for column in columns
        }
        return self.substitute_columns(substitutes)

    def build_constant(self, name: str, text: str) -> Column:
        """Build a column with `text` in every row."""
        return Column.from_codes(name, [text], np.zeros(len(self), dtype=np.intp))

    def add_note(self, note: str) -> None:
        """Add a message for the user."""
        self.notes.append(note)

    def note_names(self, description: str, names: Sequence[str]) -> None:
        """Add a note that lists `names` after `description`, unless there are none."""
        if names:
            self.add_note(f"{description}: {format_list(names)}.")

    def format_location(self, rows: Rows, column: Column | None = None) -> str:
        """Format the file, row and column of a row index, or of the first row in a mask."""
        row = int(np.argmax(rows) if isinstance(rows, np.ndarray) else rows)
        file_index = int(self.file_indices[row])
        location = f"{self.file_names[file_index]}, row {self.line_numbers[row]}"
        if column is None:
            return location
        header = column.headers[file_index] if file_index < len(column.headers) else ""
        header = header or column.header or column.name
        description = f"column {quote_truncated(header)}" if header else "unnamed column"
        return f"{location}, {description}"

    def build_error(self, rows: Rows, column: Column, rule: str, remedy: str = "") -> InputError:
        """Return an error that names a cell's location, the `rule` it violates and its value."""
        text = column[np.argmax(rows) if isinstance(rows, np.ndarray) else rows]
        location = self.format_location(rows, column)
        actual = quote_truncated(text) if text else "a blank"
        return InputError(f"{location}: {rule}, found {actual}. {remedy}".rstrip())

    def reject_cells(self, rows: BoolArray, column: Column, rule: str, remedy: str = "") -> None:
        """Raise InputError about the first cell in the mask `rows`, of shape (rows,), if any."""
        if rows.any():
            raise self.build_error(rows, column, rule, remedy)

    def translate_label(self, label: str) -> str:
        """Return the codebook's translation of an answer or a listed question, or else `label`."""
        return self.codebook_labels.get(label.casefold(), label)

    def is_confirmed(self, label: str) -> bool:
        """Return whether the codebook maps `label` to itself, which marks it as intended."""
        return self.codebook_labels.get(label.casefold(), "").casefold() == label.casefold()

    def unify_spellings(self, name_counts: dict[str, int]) -> dict[str, str]:
        """Map names that differ only in case or a full stop to one spelling, with a note."""
        spellings = choose_spellings(name_counts)
        variants = (name for name in sort_names(name_counts) if spellings[name] != name)
        if mappings := [f"{name} as {spellings[name]}" for name in variants]:
            self.add_note(f"Spellings vary: read {format_list(mappings)}.")
        return spellings

    def normalize_labels(self, column: Column, requirement: str) -> Column:
        """Return a column of names, sorted and with unified spellings. Reject blanks."""
        is_blank = ~column.match_rows(has_text)
        self.reject_cells(is_blank, column, requirement, "Fill it in, or use --where.")
        return column.map_texts(self.unify_spellings(column.count_texts()).__getitem__).sort_texts()

    def reject_ambiguous_thousands(self, column: Column, description: str) -> None:
        """Raise InputError for a cell such as 1,000 or 1.000, whose separator is ambiguous."""
        rule = f"{description} must not be readable both as thousands and as a decimal"
        is_ambiguous = column.match_rows(_THOUSANDS.fullmatch)
        self.reject_cells(is_ambiguous, column, rule, "Write it with digits alone.")

    def parse_counts(self, column: Column) -> FloatArray:
        """Parse non-negative integers to shape (rows,), with NaN for missing cells."""
        column = _remove_thousands_separators(column)
        self.reject_ambiguous_thousands(column, "a count")
        values = require_numbers(self, column, "a count", full_scale=None)
        is_invalid = (values < 0) | (np.abs(values - np.rint(values)) > 1e-9)
        remedy = "Give frequencies, since the tests need the sample size."
        self.reject_cells(is_invalid, column, "a count is a non-negative integer", remedy)
        self.reject_cells(values > limits.COUNT, column, f"a count is at most {limits.COUNT:,}")
        return np.rint(values)

    def validate_hidden_percentages(self, columns: Sequence[Column]) -> None:
        """Raise InputError if a number from an xlsb file may be displayed as a percentage.

        Its number formats are not read, so 35% is parsed as 0.35. That is ambiguous only if some
        value exceeds 1. A 1 in a column that has such numbers is read as 1, with a note.
        """
        is_formatless = np.array([bool(_FORMATLESS_FILE.search(name)) for name in self.file_names])
        if not is_formatless.any():
            return
        measures = (column for column in columns if column.key not in LABEL_ROLES)
        values = {column: column.parse_numbers() for column in measures}
        if not any((numbers > 1).any() for numbers in values.values()):
            return
        rule = "a value in an xlsb file must not be a possible percentage cell"
        remedy = "Save the workbook as xlsx, whose number formats are read."
        for column, numbers in values.items():
            is_ambiguous = is_formatless[self.file_indices] & (numbers > 0) & (numbers <= 1)
            is_ambiguous &= ~column.match_rows(lambda text: "%" in text)
            is_one = is_ambiguous & (numbers == 1) & (numbers > 1).any()
            self.reject_cells(is_ambiguous & ~is_one, column, rule, remedy)
            if is_one.any():
                location = self.format_location(is_one, column)
                self.add_note(f"Read {location} as 1. Is it displayed as 100%? {remedy}")

    def reject_unsaved_formulas(self, columns: Iterable[Column]) -> None:
        """Raise an InputError at the first formula with no saved value in `columns`."""
        for column in columns:
            if UNSAVED_FORMULA in column.texts:
                location = self.format_location(column.match_rows(UNSAVED_FORMULA.__eq__), column)
                message = f"{location}: the formula has no saved value. {RECALCULATION_REMEDY}"
                raise InputError(message)

    def drop_unsaved_formulas(self) -> Sheet:
        """Remove the columns that hold a formula with no saved value, with a note."""
        formula_columns = [column for column in self.columns if UNSAVED_FORMULA in column.texts]
        headers = [column.header or "an unnamed column" for column in formula_columns]
        self.note_names("Not read, as their formulas have no saved values", headers)
        return self.replace_columns(
            column for column in self.columns if column not in formula_columns
        )


def combine_codes(*codes: IndexArray) -> IndexArray:
    """Number the distinct tuples of `codes`, each of shape (rows,), from 0 in lexical order."""
    combined_codes = np.zeros(len(codes[0]), dtype=np.intp)
    for code_array in codes:
        combined_codes = np.unique(
            combined_codes * (code_array.max(initial=0) + 1) + code_array, return_inverse=True
        )[1]
    return combined_codes


def validate_limit(location: str, noun: str, item_count: int, limit: int, remedy: str = "") -> None:
    """Raise InputError if `item_count` exceeds `limit`. `noun` names the counted items."""
    if item_count > limit:
        message = f"{location}: expected at most {limit:,} {noun}, found {item_count:,}. {remedy}"
        raise InputError(message.rstrip())


def validate_shape(name: str, row_count: int, column_count: int) -> None:
    """Raise InputError if a table's shape exceeds the limits. Call it before allocating."""
    remedy = "Remove unused columns, or split the table."
    validate_limit(name, "columns", column_count, limits.TABLE_COLUMNS, remedy)
    validate_limit(name, "cells", row_count * column_count, limits.TABLE_CELLS, remedy)


def find_first_rows(codes: IndexArray) -> IndexArray:
    """Return the first row of each distinct value of `codes`, of shape (rows,), by value."""
    return np.unique(codes, return_index=True)[1]


def concatenate_sheets(name: str, sheets: Sequence[Sheet]) -> Sheet:
    """Concatenate rows, matching columns by name and filling absent ones with blanks."""
    columns_by_key: dict[tuple[str, int], dict[int, Column]] = {}
    for index, sheet in enumerate(sheets):
        name_counts: Counter[str] = Counter()
        for column in sheet.columns:
            name_counts[column.key] += 1
            columns_by_key.setdefault((column.key, name_counts[column.key]), {})[index] = column
    validate_shape(name, sum(map(len, sheets)), len(columns_by_key))
    offsets = np.cumsum([0, *(len(sheet.file_names) for sheet in sheets)])
    file_indices = [sheet.file_indices + offsets[index] for index, sheet in enumerate(sheets)]
    return Sheet(
        name=name,
        columns=tuple(_concatenate_column(sheets, parts) for parts in columns_by_key.values()),
        file_names=tuple(file for sheet in sheets for file in sheet.file_names),
        file_indices=np.concatenate(file_indices),
        line_numbers=np.concatenate([sheet.line_numbers for sheet in sheets]),
        row_numbers=np.concatenate([sheet.row_numbers for sheet in sheets]),
        notes=list(dict.fromkeys(note for sheet in sheets for note in sheet.notes)),
        source_paths=tuple(dict.fromkeys(path for sheet in sheets for path in sheet.source_paths)),
    )


def _concatenate_column(sheets: Sequence[Sheet], columns_by_sheet: dict[int, Column]) -> Column:
    """Concatenate `columns_by_sheet`, keyed by index into `sheets`, with blanks for absent keys."""
    texts: list[str] = []
    headers: list[str] = []
    codes = []
    for index, sheet in enumerate(sheets):
        column = columns_by_sheet.get(index) or sheet.build_constant("", "")
        codes.append(column.codes + len(texts))
        texts += column.texts
        has_all_headers = len(column.headers) == len(sheet.file_names)
        headers += column.headers if has_all_headers else [column.header] * len(sheet.file_names)
    value_labels: dict[str, str] = {}
    for column in columns_by_sheet.values():
        for code, label in column.value_labels.items():
            if value_labels.setdefault(code, label).casefold() != label.casefold():
                value_labels[code] = ""
    joined_column = next(iter(columns_by_sheet.values())).replace_cells(
        texts, np.concatenate(codes)
    )
    return replace(joined_column, headers=tuple(headers), value_labels=value_labels)


def require_numbers(
    sheet: Sheet, column: Column, description: str, *, full_scale: float | None = 100
) -> FloatArray:
    """Parse a column to shape (rows,), with NaN for missing cells. Reject other text."""
    values = column.parse_numbers(full_scale=full_scale)
    if (is_nan := np.isnan(values)).any():
        is_invalid = is_nan & ~column.match_rows(is_missing_number)
        sheet.reject_cells(is_invalid, column, f"{description} is a number, a blank or NA")
    return values


def _remove_thousands_separators(column: Column) -> Column:
    """Convert 1,897 to 1897 if all other cells are counts, and two have no separator."""
    cells = [text for text in column.texts if not is_missing_number(text)]
    plain_cells = [text for text in cells if "," not in text and text != "0"]
    if len(plain_cells) < 2 or not all(map(_COMMA_GROUPED.fullmatch, cells)):
        return column
    return column.map_texts(lambda text: text.replace(",", ""))
