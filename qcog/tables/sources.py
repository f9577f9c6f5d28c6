"""Read a file, a directory or a DataFrame into one sheet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from qcog import limits
from qcog.display import format_count, format_list, quote_truncated
from qcog.errors import InputError
from qcog.tables.cells import is_number
from qcog.tables.headers import HeaderPredicate, build_sheet, drop_header_rows
from qcog.tables.names import (
    JSON_SUFFIXES,
    PARQUET_SUFFIXES,
    STATISTICAL_SUFFIXES,
    TYPED_SUFFIXES,
    sort_names,
)
from qcog.tables.options import Source
from qcog.tables.output_files import is_output_directory, list_output_files
from qcog.tables.sheet import (
    Column,
    EmptyTableError,
    Sheet,
    concatenate_sheets,
    validate_limit,
    validate_shape,
)
from qcog.tables.text_files import FORMATS, NoRecordsError, read_delimited, read_json
lazy from qcog.tables.binary_files import (
    read_frame,
    read_parquet,
    read_statistical_file,
    read_workbook,
)

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
# Of several files with one stem in a directory, the one whose suffix comes first is read.
_IN_DIRECTORIES = (".csv", ".tsv", ".tab", *_WORKBOOKS, *TYPED_SUFFIXES)
_UNSUPPORTED = (
    *(".numbers", ".zip", ".gz", ".rds", ".rda", ".rdata", ".mat", ".pkl", ".pickle", ".psydat"),
    *(".feather", ".sas7bdat", ".por", ".h5", ".npy", ".npz", ".pdf", ".docx"),
)


@dataclass(frozen=True)
class SourceReader:
    """Reads a source into a sheet. `is_header` finds headers; `excluded_paths` are not data."""

    is_header: HeaderPredicate
    encoding: str | None = None
    sheet: str | int | None = None
    excluded_paths: tuple[Path, ...] = ()
    several_sheets_remedy: str = "Save the one to be read as a file of its own."

    def read_sheet(self, source: Source, *, name: str = "the DataFrame") -> Sheet:
        """Read a file, a directory or a DataFrame. `name` identifies a DataFrame in messages."""
        is_valid = isinstance(self.sheet, str | int | np.integer | None)
        if isinstance(self.sheet, bool) or not is_valid:
            actual = quote_truncated(repr(self.sheet))
            raise InputError(f"--sheet takes a name or an index, found {actual}.")
        if not isinstance(source, str | PathLike):
            self._validate_sheet_option(name, [])
            return drop_header_rows(read_frame(name, source))
        if not str(source):
            raise InputError("A table is a path or a DataFrame, found an empty string.")
        try:
            path = Path(source).expanduser()
            if path.is_dir():
                return self._read_directory(path)
            if not path.exists():
                raise InputError(f"{source}: there is no such file or directory.")
            if not path.is_file():
                raise InputError(f"{source} is a pipe or a device. Save the table as a file.")
            self._validate_sheet_option(path.name, [path])
            _validate_file_sizes(path.name, [path])
            return replace(self._read_file(path), source_paths=(path.resolve(),))
        except OSError as error:
            raise InputError(f"{error.filename or source}: {error.strerror}.") from None

    def _validate_sheet_option(self, name: str, paths: Sequence[Path]) -> None:
        if self.sheet is not None and not any(path.suffix.lower() in _WORKBOOKS for path in paths):
            raise InputError(f"--sheet applies to xlsx, xls and ods workbooks, found {name}.")

    def _read_file(self, path: Path) -> Sheet:
        """Read one file in the format that its suffix names. An unknown suffix means CSV."""
        name, suffix = path.name, path.suffix.lower()
        if suffix in _UNSUPPORTED:
            raise InputError(f"{name}: qcog reads {FORMATS} files. Export the table as one.")
        if not path.stat().st_size:
            raise EmptyTableError(f"{name} is empty.")
        if suffix in STATISTICAL_SUFFIXES:
            sheet = read_statistical_file(path, self.encoding)
        elif suffix in PARQUET_SUFFIXES:
            sheet = read_parquet(path)
        elif suffix in JSON_SUFFIXES:
            data, json_lines = path.read_bytes(), suffix != ".json"
            sheet = read_json(name, data, self.encoding, self.is_header, json_lines=json_lines)
        elif suffix in _WORKBOOKS:
            remedy = self.several_sheets_remedy
            grid = read_workbook(name, path.read_bytes(), self.sheet, self.is_header, remedy=remedy)
            sheet = build_sheet(grid, self.is_header)
        else:
            grid = read_delimited(name, path.read_bytes(), self.encoding, self.is_header)
            sheet = build_sheet(grid, self.is_header)
        return drop_header_rows(sheet)

    def _read_directory(self, directory: Path) -> Sheet:
        """Concatenate the directory's tables, with each file's stem in the column `file`."""
        name = directory.resolve().name
        output_names = list_output_files(directory)
        children = (path for path in directory.iterdir() if not is_output_directory(path))
        entries = sort_names(path.name for path in children)
        visible_names = (entry for entry in entries if not entry.startswith((".", "~$")))
        paths = [directory / entry for entry in visible_names if entry not in output_names]
        tables = self._select_tables(paths)
        if not tables and output_names:
            remedy = "To read one of its tables, give that file's path."
            raise InputError(f"The directory {name} holds only results that qcog saved. {remedy}")
        self._validate_sheet_option(name, tables)
        _validate_file_sizes(name, tables)
        sheets: dict[Path, Sheet] = {}
        empty_paths, cell_count = [], 0
        for path in tables:
            try:
                sheets[path] = self._read_file(path)
            except EmptyTableError:
                empty_paths.append(path)
            except NoRecordsError:
                continue
            else:
                cell_count += len(sheets[path]) * len(sheets[path].columns)
                validate_shape(name, cell_count, 1)
        if not sheets:
            raise InputError(f"The directory {name} holds no table. qcog reads {FORMATS}.")
        _reject_headerless_file(list(sheets.values()))
        sheet = concatenate_sheets(name, list(sheets.values()))
        sheet.notes.insert(0, f"Joined {format_count(len(sheets), 'file')} from the folder {name}.")
        empty_names = [path.name for path in empty_paths]
        description = f"Skipped {format_count(len(empty_names), 'file')} with no data"
        sheet.note_names(description, empty_names)
        unread_paths = set(paths) - {*sheets, *empty_paths}
        sheet.note_names("Not read as data", sort_names(path.name for path in unread_paths))
        partial_names = (column.name for column in sheet.columns if not all(column.headers))
        sheet.note_names("Columns that only some files have", list(filter(None, partial_names)))
        stems = Column.from_codes("file", [path.stem for path in sheets], sheet.file_indices)
        sheet = sheet.release_names("file").add_columns(stems)
        source_paths = tuple(path.resolve() for path in tables)
        return replace(sheet, row_numbers=np.arange(1, len(sheet) + 1), source_paths=source_paths)

    def _select_tables(self, paths: Sequence[Path]) -> list[Path]:
        """Return the paths that hold tables, without copies of one table in a second format."""
        file_paths = (path for path in paths if path.is_file())
        files = [path for path in file_paths if path.resolve() not in self.excluded_paths]
        tables = [path for path in files if path.suffix.lower() in _IN_DIRECTORIES]
        text_files = [path for path in files if path.suffix.lower() == ".txt"]
        # Either a .txt file is a README beside JSON data, or a JSON file is metadata beside text.
        is_json_only = all(path.suffix.lower() in JSON_SUFFIXES for path in tables)
        if is_json_only and len(text_files) > len(tables):
            return text_files
        paths_by_stem: dict[str, Path] = {}
        for path in sorted(tables, key=lambda path: _IN_DIRECTORIES.index(path.suffix.lower())):
            paths_by_stem.setdefault(path.stem, path)
        return [path for path in tables if paths_by_stem[path.stem] == path]


def _reject_headerless_file(sheets: Sequence[Sheet]) -> None:
    """Raise InputError for a file that starts with data, if other headers hold no number."""
    rows = {sheet: [column.name for column in sheet.columns if column.name] for sheet in sheets}
    headers = {name for row in rows.values() if not any(map(is_number, row)) for name in row}
    for sheet, row in rows.items():
        if headers and any(map(is_number, row)) and headers.isdisjoint(row):
            raise InputError(
                f"{sheet.name} has no header: its first row is {format_list(row)}. Add the "
                "header of the other files, or move it out of the directory."
            )


def _validate_file_sizes(name: str, paths: Sequence[Path]) -> None:
    byte_count = sum(path.stat().st_size for path in paths)
    validate_limit(
        name, "bytes", byte_count, limits.FILE_BYTES, "Remove unused columns, or split it."
    )
