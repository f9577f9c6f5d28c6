"""Assign columns their roles: renamed headers, factors, participants and covariates."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from numbers import Real

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from qcog import limits
from qcog.arguments import to_tuple
from qcog.arrays import IndexArray
from qcog.display import format_list, quote_truncated
from qcog.errors import InputError
from qcog.tables.cells import (
    is_missing_number,
    is_number,
    is_total,
    is_zero_padded,
    normalize_text,
    normalize_value,
)
from qcog.tables.data import Scale
from qcog.tables.names import (
    BELIEF_HEADER,
    DEFAULT_LEVEL,
    PARTICIPANT_ROLES,
    ROLES,
    casefold_name,
    has_role,
    normalize_header,
    sort_names,
)
from qcog.tables.sheet import Column, Sheet, combine_codes, validate_limit

_SUFFIX = re.compile(r"(.+?)(?:\.\.\.\d+|\.([1-9]\d{0,3}))")


def parse_column_mapping(option: str | Sequence[str] | Mapping[str, str] | None) -> dict[str, str]:
    """Parse --columns into a mapping from new name to original header.

    >>> parse_column_mapping("participant=ID, rating=Estimate, in percent")
    {'participant': 'ID', 'rating': 'Estimate, in percent'}
    """
    if isinstance(option, Mapping):
        pairs = [[str(role), str(header)] for role, header in option.items()]
    else:
        pairs = []
        for segment in ",".join(parse_strings(option, "--columns")).split(","):
            if "=" in segment:
                pairs.append(segment.split("=", 1))
            elif pairs and segment:  # the comma was part of a header
                pairs[-1][1] += "," + segment
            elif segment:
                raise InputError(f"--columns takes ROLE=COLUMN, found {quote_truncated(segment)}.")
    headers: dict[str, str] = {}
    for role, header in ((normalize_text(role), normalize_text(header)) for role, header in pairs):
        matches = get_close_matches(normalize_header(role), ROLES, n=1, cutoff=0.8)
        if matches and not has_role(role):
            raise InputError(
                f"--columns knows no role {quote_truncated(role)}. Did you mean {matches[0]}?"
            )
        if headers.setdefault(role, header) != header:
            raise InputError(f"--columns names two columns for {quote_truncated(role)}. Keep one.")
    return headers


def parse_strings(value: object, option: str) -> list[str]:
    """Convert an option that takes one or several strings to a list."""
    values = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(text, str) for text in values):
        raise InputError(f"{option} takes text, found {quote_truncated(repr(value))}.")
    return [str(text) for text in values]


def parse_cell_values(value: object, option: str) -> tuple[str, ...]:
    """Convert an option that takes one or several cell values to their cell text.

    >>> parse_cell_values([-99.0, " no  answer"], "--missing")
    ('-99', 'no answer')
    """
    values = to_tuple(value)
    is_valid = all(isinstance(item, str | Real) for item in values)
    if isinstance(value, Mapping | bytes) or not is_valid:
        actual = quote_truncated(repr(value))
        raise InputError(f"{option} takes strings or numbers, found {actual}.")
    return tuple(dict.fromkeys(map(normalize_value, values)))


def rename_columns(sheet: Sheet, headers: Mapping[str, str]) -> Sheet:
    """Rename columns by `headers`. A column whose name is given to another loses its role."""
    renamed_columns = []
    for role, header in headers.items():
        if header not in sheet and role in sheet and has_role(header):
            raise InputError(f"--columns takes the role first: write {header}={role}.")
        renamed_columns.append(replace(sheet.require_column(header, "--columns"), name=role))
    remaining_sheet = sheet.drop_columns(set(map(normalize_header, headers.values())))
    return remaining_sheet.release_names(*headers).add_columns(*renamed_columns)


def restore_duplicate_headers(sheet: Sheet, referenced_keys: Collection[str]) -> Sheet:
    """Restore the original name of a renamed duplicate, if a layout reads columns of that name.

    Other headers are unchanged, because Q1.1 may be a separate question, and so are headers whose
    key is in `referenced_keys`. Without a column `order`, a duplicate that is never non-empty in
    the same row as its original belongs to another order block.
    """
    names = {column.name for column in sheet.columns}
    order_texts = sheet["order"].texts if "order" in sheet else ()
    columns, unrestored_names = [], []
    for column in sheet.columns:
        original_name = _find_original_header(column.name, names)
        if original_name and column.key not in referenced_keys:
            is_listed = any(original_name in text for text in order_texts)
            is_listed &= not any(column.name in text for text in order_texts)
            if not order_texts and original_name in names:
                original_column = next(
                    candidate for candidate in sheet.columns if candidate.name == original_name
                )
                is_listed = bool((original_column.missing_mask | column.missing_mask).all())
            if normalize_header(original_name) in referenced_keys:
                unrestored_names.append(column.name)
            elif has_role(original_name) or "=" in original_name or is_listed:
                column = replace(column, name=original_name)
        columns.append(column)
    if unrestored_names:
        sheet.add_note(
            f"Read as separate columns, though pandas gives such names to repeated headers: "
            f"{format_list(unrestored_names)}. If they are copies, name them in the codebook."
        )
    return sheet.replace_columns(columns)


def _find_original_header(name: str, names: set[str]) -> str | None:
    """Return the header of which `name` is a renamed duplicate, or None."""
    if not (match := _SUFFIX.fullmatch(name)):
        return None
    original_name, copy_index = match[1], int(match[2] or 0)
    if not copy_index:
        return original_name
    if original_name not in names or (
        copy_index > 1 and f"{original_name}.{copy_index - 1}" not in names
    ):
        return None
    return None if _is_decimal_hypothesis(name, names) else original_name


def _is_decimal_hypothesis(name: str, names: set[str]) -> bool:
    """Return whether prior_1.1 is a point on a grid with decimals that pandas cannot generate."""
    matches = filter(None, map(BELIEF_HEADER.fullmatch, names))
    points = {match[2] for match in matches if is_number(match[2])}
    if not ((match := BELIEF_HEADER.fullmatch(name)) and match[2] in points):
        return False
    # Duplicates of 1 are 1.1, 1.2 and so on without gaps, and seldom more than one.
    duplicates = {f"{point}.1" for point in points if "." not in point}
    return any("." in point and point not in duplicates for point in points)


def resolve_columns(sheet: Sheet, value: object, option: str) -> list[str]:
    """Resolve an option's comma-separated column names. A header may itself contain a comma."""
    return [
        sheet.require_column(name.strip(), option).name
        for text in parse_strings(value, option)
        for name in ([text] if sheet.find_column(text) else text.split(","))
    ]


def group_rows_by_level(sheet: Sheet, by: Sequence[str]) -> dict[str, IndexArray]:
    """Return the row indices of each combination of the columns `by`, in natural order."""
    if not by:
        return {DEFAULT_LEVEL: np.arange(len(sheet))}
    columns = [sheet.normalize_labels(sheet[name], "each row needs its level") for name in by]
    level_codes = combine_codes(*(column.codes for column in columns))
    validate_limit("--by", "levels", int(level_codes.max()) + 1, limits.LEVELS)
    rows_by_level = {}
    boundaries = np.cumsum(np.bincount(level_codes))[:-1]
    for rows in np.split(np.argsort(level_codes, kind="stable"), boundaries):
        cells = [column[rows[0]] for column in columns]
        level = ", ".join(f'"{cell}"' if "," in cell and by[1:] else cell for cell in cells)
        rows_by_level[level] = rows
    return rows_by_level


@dataclass(frozen=True)
class LayoutOptions:
    """The options that a layout reads. `group` is sorted, and `scale` is None by default."""

    group: Column | None
    scale: Scale | None
    bin_width: float | None
    yes_labels: tuple[str, ...] = ()  # the labels given to --yes
    missing_codes: tuple[str, ...] = ()  # the codes given to --missing, for the items of a list
    answer_labels: Collection[str] = ()  # of all levels of --by, one of which may be unanimous

    def get_group_codes(self, row_count: int) -> IndexArray:
        """Return each row's group rank, of shape (row_count,)."""
        return np.zeros(row_count, dtype=np.intp) if self.group is None else self.group.codes

    def exclude_group(self, columns: Iterable[Column]) -> list[Column]:
        """Return `columns` without the column of --group."""
        return [column for column in columns if not self.group or column.name != self.group.name]


def find_participants(sheet: Sheet) -> Column | None:
    """Return the participant column, or else the column `file` of a directory, or None."""
    column = _find_participant_column(sheet) or _find_file_column(sheet)
    return column and _validate_identifiers(sheet, column)


def identify_rows(sheet: Sheet) -> Column:
    """Return a wide table's participant column, unnamed first column, or row numbers."""
    row_numbers, codes = np.unique(sheet.row_numbers, return_inverse=True)
    first_column, file_column = sheet.columns[0], _find_file_column(sheet)
    if column := _find_participant_column(sheet):
        return _validate_identifiers(sheet, column)
    if file_column and len(file_column.texts) == len(
        row_numbers
    ):  # a directory with one row in each file
        return _validate_identifiers(sheet, file_column)
    if not first_column.name and not file_column:
        return _validate_identifiers(sheet, first_column)
    return Column("row number", (), [str(row_number) for row_number in row_numbers], codes)


def _find_participant_column(sheet: Sheet) -> Column | None:
    columns = [sheet[role] for role in PARTICIPANT_ROLES if role in sheet]
    if len(columns) > 1 and "participant" not in sheet:
        sheet.add_note(
            f"The participant is the column {columns[0].header}. If it should be "
            f"{columns[1].header}, add --columns participant={columns[1].header}."
        )
    return next(iter(columns), None)


def _find_file_column(sheet: Sheet) -> Column | None:
    return sheet.get("file") if len(set(sheet.file_names)) > 1 else None


def _validate_identifiers(sheet: Sheet, column: Column) -> Column:
    """Reject missing identifiers and summary labels, note similar ones, and sort the column."""
    # R writes NA for a missing identifier, but among names or initials NA may be a participant.
    is_missing = column.missing_mask
    if all(text.isalpha() for text in column.texts):
        is_missing &= column.match_rows(lambda text: len(text) != 2)
    remedy = "Correct it, or leave the row out with --where."
    sheet.reject_cells(is_missing, column, "each row names its participant", remedy)
    is_summary = column.match_rows(is_total)
    sheet.reject_cells(is_summary, column, "a row must be a participant, not a summary", remedy)
    texts_by_key: defaultdict[str, list[str]] = defaultdict(list)
    for text in column.texts:
        texts_by_key[casefold_name(text).removesuffix(".0").lstrip("0")].append(text)
    similar_identifiers = [
        " and ".join(sort_names(texts)) for texts in texts_by_key.values() if texts[1:]
    ]
    sheet.note_names(
        "Read as different people, though spelled alike", sort_names(similar_identifiers)
    )
    return column.sort_texts()


def list_extra_columns(sheet: Sheet, used_columns: Iterable[Column | None]) -> list[Column]:
    """List the named, non-empty columns that are not in `used_columns`."""
    used_keys = {column.key for column in used_columns if column}
    unused_columns = [
        column for column in sheet.drop_columns(used_keys).columns if any(column.texts)
    ]
    if any(not column.name for column in unused_columns):
        sheet.add_note("Columns without a header were not read.")
    return [column for column in unused_columns if column.name]


def build_covariates(
    sheet: Sheet, columns: Sequence[Column], participant_codes: IndexArray, names: Sequence[str]
) -> pd.DataFrame:
    """Build a row per name, from the `columns` that are constant within each participant.

    `participant_codes`, of shape (rows,), indexes `names`.
    """
    covariates: dict[str, NDArray[np.generic]] = {}
    varying_names = []
    for column in columns:
        is_present = ~column.missing_mask
        codes = np.full(len(names), len(column.texts))
        codes[participant_codes[is_present]] = column.codes[is_present]
        if (codes[participant_codes[is_present]] != column.codes[is_present]).any():
            varying_names.append(column.name)
            continue
        name, copy_number = column.name, 1
        while name in covariates:
            name = f"{column.name} ({(copy_number := copy_number + 1)})"
        covariates[name] = _convert_covariate(column.replace_cells([*column.texts, ""], codes))
    sheet.note_names("Kept as covariates", sort_names(covariates))
    sheet.note_names("Not used, as they vary within a person", sort_names(varying_names))
    index = pd.Index(names, name="participant")
    return pd.DataFrame({name: covariates[name] for name in sort_names(covariates)}, index=index)


def _convert_covariate(column: Column) -> NDArray[np.generic]:
    """Convert a column to numbers if that is lossless, and otherwise to text, of shape (rows,)."""
    values = column.parse_numbers()
    is_text = np.isnan(values) & ~column.match_rows(is_missing_number)
    is_ambiguous = column.find_ambiguous_commas() | column.match_rows(is_zero_padded)
    if (is_text | is_ambiguous).any():
        return np.array([text or None for text in column.texts], dtype=object)[column.codes]
    is_integer = (np.abs(values) < 2**53).all() and (values == np.rint(values)).all()
    return values.astype(np.int64) if is_integer else values
