"""Read DataFrames, Parquet, SPSS, Stata and workbooks, each through its library.

xlsx is read with openpyxl and xls with xlrd, which have number formats, and the rest with calamine.
"""

import codecs
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import openpyxl
lazy import pyarrow as pa  # type: ignore[import-untyped]
lazy import pyarrow.parquet as pq  # type: ignore[import-untyped]
lazy import pyreadstat
lazy import python_calamine as calamine
lazy import xlrd

from qcog import limits
from qcog.display import format_count, format_list, quote_truncated
from qcog.errors import InputError
from qcog.tables.cells import DECLARED_MISSING, format_cell, normalize_text, normalize_value
from qcog.tables.headers import Grid, HeaderPredicate, clear_generated_header
from qcog.tables.names import QUESTION_HEADER
from qcog.tables.sheet import (
    RECALCULATION_REMEDY,
    UNSAVED_FORMULA,
    Column,
    EmptyTableError,
    Sheet,
    validate_limit,
    validate_shape,
)

_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh"}  # by Python's codec name
type RowReaders = dict[str, Callable[[], Iterator[list[str]]]]  # by worksheet title
# In a number format: quoted text, a colour or locale, and an escaped, padding or fill character.
_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')
_XLSX_FORMULA = re.compile(rb"<(\w+:)?f[ />]")
_XLSX_RECALCULATES = re.compile(rb'fullCalcOnLoad="(1|true)"')
_ODS_FORMULA_CELL = re.compile(rb"<[^<>]* table:formula=[^<]*")
_ODS_PERCENTAGE_CELL = re.compile(rb'<[^<>]* office:value-type="percentage"[^<>]*>')
_ODS_NUMBER = re.compile(rb' office:value="([^"]*)"')
_ODS_VALUE = re.compile(rb" office:[a-z-]*value=|[^/]>\s*$")  # an attribute, or child elements


def read_frame(name: str, frame: object) -> Sheet:
    """Convert a DataFrame to text. An index other than 0, 1, 2, ... becomes the first column."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A table is a path or a DataFrame, found {type(frame).__name__}.")
    if frame.columns.nlevels > 1:
        raise InputError(f"{name} has {frame.columns.nlevels} levels of headers. Keep one.")
    validate_shape(name, *frame.shape)
    index = frame.index
    columns = [_convert_series(header, cells) for header, cells in frame.items()]
    is_filled = np.any([column.match_rows(bool) for column in columns], axis=0)
    if not is_filled.any():
        raise EmptyTableError(f"{name} has no rows of data.")
    if any(index.names):
        columns[:0] = [
            _convert_series(level, index.get_level_values(depth).to_series())
            for depth, level in enumerate(index.names)
            if level not in frame
        ]
    elif index.is_unique and not index.equals(pd.RangeIndex(len(frame))):
        columns.insert(int(not columns[0].name), _convert_series("", index.to_series()))
    lines = np.arange(1, len(frame) + 1)
    notes = [] if is_filled.all() else [f"Skipped {format_count((~is_filled).sum(), 'empty row')}."]
    sheet = Sheet(name, tuple(columns), (name,), np.zeros_like(lines), lines, lines, notes)
    return sheet.select_rows(is_filled)


def _convert_series(header: object, cells: pd.Series[float]) -> Column:
    if cells.dtype.kind == "O" and not isinstance(cells.dtype, pd.StringDtype):
        # Lists cannot be hashed, and True would hash as 1.
        cells = cells.astype(object).map(format_cell, na_action="ignore")
    elif cells.dtype.kind == "f" and (dtype := cells.to_numpy(na_value=np.nan).dtype).itemsize < 8:
        # A float32's 0.3 would widen to 0.30000001.
        cells = pd.Series(cells.to_numpy(dtype, na_value=np.nan).astype(str).astype(float))
    codes, values = pd.factorize(cells)
    texts = ["", *(normalize_value(value) for value in values.tolist())]
    return Column.from_codes(clear_generated_header(normalize_value(header)), texts, codes + 1)


def read_parquet(path: Path) -> Sheet:
    """Read a Parquet file, with the index that pandas saved in it."""
    try:
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream)
            validate_shape(path.name, file.metadata.num_rows, file.metadata.num_columns)
            frame = file.read().to_pandas(integer_object_nulls=True)  # keeps long identifiers exact
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path.name}: invalid Parquet file ({normalize_value(error)}).") from None
    return read_frame(path.name, frame)


def read_statistical_file(path: Path, encoding: str | None) -> Sheet:
    """Read an SPSS or Stata file as codes, with DECLARED_MISSING for its missing-value codes.

    Neither format allows parentheses in a name, so a variable label P(...) becomes the header.
    `encoding` overrides the encoding that the file declares.
    """
    is_stata = path.suffix.lower() == ".dta"
    program = "Stata" if is_stata else "SPSS"
    read_file = pyreadstat.read_dta if is_stata else pyreadstat.read_sav
    library_errors = pyreadstat.ReadstatError, pyreadstat.PyreadstatError
    codec = encoding and codecs.lookup(encoding).name
    iconv_name = codec and _ICONV_NAMES.get(codec, re.sub(r"^euc_", "euc-", codec))
    try:
        _, metadata = read_file(path, metadataonly=True, encoding=iconv_name)
        validate_shape(path.name, metadata.number_rows or 0, metadata.number_columns or 0)
        coded_frame, metadata = read_file(path, encoding=iconv_name, user_missing=True)
        has_codes = metadata.missing_ranges or metadata.missing_user_values
        frame = read_file(path, encoding=iconv_name)[0] if has_codes else coded_frame
    except InputError:
        raise
    except (*library_errors, ValueError, OverflowError, IndexError) as error:
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            encoding_description = (
                quote_truncated(encoding) if encoding else "the encoding that it declares"
            )
            raise InputError(
                f"{path.name}: its text cannot be decoded with {encoding_description}. "
                "Name its encoding, such as --encoding cp1252 or --encoding utf-8."
            ) from None
        raise InputError(f"{path.name} is not a readable {program} file ({error}).") from None
    types = metadata.readstat_variable_types
    float32_names = [name for name in frame.select_dtypes(float) if types[name] == "float"]
    sheet = read_frame(path.name, frame.astype(dict.fromkeys(float32_names, np.float32)))
    columns = []
    for variable, column in zip(frame.columns, sheet.columns, strict=True):
        question_text = normalize_text(metadata.column_names_to_labels.get(variable) or "")
        name = question_text if QUESTION_HEADER.match(question_text) else column.name
        raw_labels = metadata.variable_value_labels.get(variable, {}).items()
        labels = (map(normalize_value, pair) for pair in raw_labels)
        value_labels = {code: _strip_code(label, code) for code, label in labels if label}
        is_declared = (frame[variable].isna() & coded_frame[variable].notna()).to_numpy()
        if is_stata:  # with extended missing values, pyreadstat may read "." as 0
            tags = metadata.missing_user_values.get(variable, [])
            is_declared = coded_frame[variable].isin(tags).to_numpy()
        codes = np.where(is_declared[sheet.line_numbers - 1], len(column.texts), column.codes)
        column = column.replace_cells([*column.texts, DECLARED_MISSING], codes)
        column = replace(column, name=name, headers=(name,), question_text=question_text)
        columns.append(replace(column, value_labels=value_labels))
    return sheet.replace_columns(columns)


def _strip_code(label: str, code: str) -> str:
    """Remove a leading copy of the code from a value label, as in "1. Yes" or "(1) Yes"."""
    return re.sub(rf"^[(\[]?{re.escape(code)} ?[.:=)\]-] ?(?=[^\W\d])", "", label)


def read_workbook(
    name: str, data: bytes, sheet: str | int | None, is_header: HeaderPredicate, *, remedy: str
) -> Grid:
    """Read the worksheet `sheet`, or else the only worksheet that holds a table.

    `remedy` ends the error about a workbook with several tables.
    """
    grids: dict[str, Grid] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and features left unread
            if name.lower().endswith((".xlsb", ".ods")):
                readers = _open_with_calamine(name, data)
            elif name.lower().endswith(".xls") and not data.startswith(b"PK"):
                readers = _open_xls(name, data)
            else:
                readers = _open_xlsx(name, data)
            titles = list(readers)
            if sheet is not None:
                titles = [_resolve_title(name, titles, sheet)]
            for title in titles:
                label = name if len(readers) == 1 else f'{name}, sheet "{title}"'
                grids[title] = Grid.from_rows(label, readers[title]())
    except InputError, KeyboardInterrupt, SystemExit:
        raise
    # openpyxl propagates any error of its zip and XML readers; a Rust panic is a BaseException.
    except BaseException as error:
        cause = normalize_value(error)
        raise InputError(f"{name}: invalid workbook ({cause}). Save it as xlsx or CSV.") from None
    nonempty_titles = [title for title in grids if grids[title].codes.any()]
    table_titles = [title for title in nonempty_titles if grids[title].has_header(is_header)]
    candidates = table_titles or nonempty_titles or titles[:1]
    if not candidates:
        raise InputError(f"{name} has no worksheet.")
    if len(candidates) > 1:
        raise InputError(f"{name} has several tables: {format_list(candidates)}. {remedy}")
    grid = grids[candidates[0]]
    # A workbook does not store trailing blank cells, so every row gets the same length.
    return replace(grid, lengths=np.full_like(grid.lengths, grid.codes.shape[1]))


def _read_xml_members(name: str, data: bytes) -> dict[str, bytes]:
    """Return the XML members of a zipped workbook by path, after checking the unpacked size."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        uncompressed_bytes = sum(member.file_size for member in archive.infolist())
        validate_limit(
            name,
            "bytes once unpacked",
            uncompressed_bytes,
            limits.WORKBOOK_BYTES,
            "Save it as CSV.",
        )
        return {path: archive.read(path) for path in archive.namelist() if path.endswith(".xml")}


def _resolve_title(name: str, titles: list[str], sheet: str | int) -> str:
    """Return the worksheet title that `sheet` gives by name or by 1-based index."""
    titles_by_key: dict[str | int, str] = dict(enumerate(titles, start=1))
    titles_by_key |= {str(index): title for index, title in titles_by_key.items()}
    titles_by_key |= {title.casefold(): title for title in titles}
    if title := titles_by_key.get(sheet.casefold() if isinstance(sheet, str) else sheet):
        return title
    remedy = f"It has {format_list(titles)}; positions start at 1."
    raise InputError(f"--sheet: {name} has no sheet {quote_truncated(str(sheet))}. {remedy}")


def _open_with_calamine(name: str, data: bytes) -> RowReaders:
    """Open an xlsb or ods workbook. Of number formats, only ods percentages are read."""
    if data.startswith(b"PK"):
        content = _read_xml_members(name, data).get("content.xml", b"")
        # calamine returns such a formula as a blank, which would be read as a missing value.
        if not all(map(_ODS_VALUE.search, _ODS_FORMULA_CELL.findall(content))):
            raise InputError(f"{name} has a formula with no saved value. {RECALCULATION_REMEDY}")
        if _ODS_PERCENTAGE_CELL.search(content):
            data = _convert_ods_percentages(data, content)
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))

    def read_rows(title: str) -> Iterator[list[str]]:
        worksheet = book.get_sheet_by_name(title)
        last_row, last_column = worksheet.end or (0, 0)
        validate_shape(name, last_row + 1, last_column + 1)
        for row in worksheet.to_python(skip_empty_area=False, preserve_errors=True):
            values = (cell.value if isinstance(cell, calamine.CellError) else cell for cell in row)
            yield list(map(format_cell, values))

    return {
        metadata.name: partial(read_rows, metadata.name)
        for metadata in book.sheets_metadata
        if metadata.typ == calamine.SheetTypeEnum.WorkSheet
    }


def _open_xls(name: str, data: bytes) -> RowReaders:
    """Open an xls workbook, whose cells are formatted as those of an xlsx workbook are."""
    book = xlrd.open_workbook(
        file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )

    def format_xls_cell(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code[cell.value])
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return str(bool(cell.value))
        if cell.ctype not in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
            return format_cell(cell.value)
        number_format = book.format_map[book.xf_list[cell.xf_index].format_key].format_str or ""
        if cell.ctype == xlrd.XL_CELL_NUMBER:
            return _format_number(cell.value, number_format)
        datetime_utils = openpyxl.utils.datetime
        epoch = datetime_utils.MAC_EPOCH if book.datemode else datetime_utils.WINDOWS_EPOCH
        is_duration = openpyxl.styles.numbers.is_timedelta_format(number_format)
        return format_cell(datetime_utils.from_excel(cell.value, epoch, timedelta=is_duration))

    def read_rows(worksheet: Any) -> Iterator[list[str]]:
        validate_shape(name, worksheet.nrows, worksheet.ncols)
        return (list(map(format_xls_cell, row)) for row in worksheet.get_rows())

    return {worksheet.name: partial(read_rows, worksheet) for worksheet in book.sheets()}


def _convert_ods_percentages(data: bytes, content: bytes) -> bytes:
    """Return the ods archive `data` with the percentage cells of its `content` as text: "35%"."""

    def format_attribute(match: re.Match[bytes]) -> bytes:
        return b' office:string-value="%.13g%%"' % (100 * float(match[1]))

    def convert_cell(tag: re.Match[bytes]) -> bytes:
        return _ODS_NUMBER.sub(format_attribute, tag[0]).replace(b"percentage", b"string")

    content = _ODS_PERCENTAGE_CELL.sub(convert_cell, content)
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(output, "w") as archive:
        for path in source.namelist():
            archive.writestr(path, content if path == "content.xml" else source.read(path))
    return output.getvalue()


def _open_xlsx(name: str, data: bytes) -> RowReaders:
    """Open an xlsx workbook. A formula with no saved value becomes `UNSAVED_FORMULA`."""
    members = _read_xml_members(name, data)
    has_formulas = any(_XLSX_FORMULA.search(xml) for xml in members.values())
    needs_recalculation = bool(_XLSX_RECALCULATES.search(members.get("xl/workbook.xml", b"")))

    @cache
    def load_workbook(*, data_only: bool) -> Any:
        return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)

    def iterate_cells(title: str, *, data_only: bool) -> Iterator[tuple[Any, ...]]:
        worksheet = load_workbook(data_only=data_only)[title]
        worksheet.reset_dimensions()  # incorrect stored dimensions would truncate the table
        column_count = 1
        for row_count, row in enumerate(worksheet.iter_rows(), start=1):
            column_count = max(column_count, len(row))
            validate_shape(name, row_count, column_count)
            yield row

    def read_rows(title: str) -> Iterator[list[str]]:
        value_rows = iterate_cells(title, data_only=True)
        if not has_formulas:
            return (list(map(_format_xlsx_cell, row)) for row in value_rows)
        cells = list(value_rows)
        rows = [list(map(_format_xlsx_cell, row)) for row in cells]
        formulas = {
            (row_index, column_index): cells[row_index][column_index]
            for row_index, row in enumerate(iterate_cells(title, data_only=False))
            for column_index, cell in enumerate(row)
            if cell.data_type == "f"
        }
        # XlsxWriter saves 0 for every formula, and marks the workbook for recalculation.
        are_placeholders = needs_recalculation and all(
            cell.value == 0 for cell in formulas.values()
        )
        for (row_index, column_index), cell in formulas.items():
            # The data type "str" marks a saved empty string, as from =IF(A1="", "", A1).
            if are_placeholders or (cell.value is None and cell.data_type != "str"):
                rows[row_index][column_index] = UNSAVED_FORMULA
        return iter(rows)

    worksheets = load_workbook(data_only=True).worksheets
    return {worksheet.title: partial(read_rows, worksheet.title) for worksheet in worksheets}


def _format_xlsx_cell(cell: Any) -> str:
    """Format a cell of openpyxl as displayed."""
    if type(value := cell.value) not in (int, float):
        return format_cell(value)
    return _format_number(value, cell.number_format)


@lru_cache(maxsize=4096, typed=True)  # a table repeats a few ratings many times
def _format_number(value: float, number_format: str) -> str:
    """Apply a spreadsheet's `number_format`, which may turn 0.35 into 35%, and 7 into 007."""
    if "%" in number_format:
        # The sections apply to positive, negative and zero values.
        sections = _LITERAL.sub("", number_format).split(";")
        index = 0 if value > 0 else 1 if value < 0 else 2
        if "%" in sections[index if index < len(sections) else 0]:
            return f"{value * 100:.13g}%"
    return format_cell(value).zfill(0 if number_format.strip("0") else len(number_format))
