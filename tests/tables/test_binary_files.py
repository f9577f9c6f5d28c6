"""Workbooks, Parquet, SPSS and Stata files."""

import re
import zipfile
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlwt
from odf import opendocument
from odf import table as odf_table

from qcog.errors import InputError
from qcog.tables.reader import read
from tests.tables.writers import WRITERS, write_frame

FRAME = pd.DataFrame({"id": ["a", "b"], "P(A)": [60, 70], "P(B)": [20, 35]})


def read_ratings(source, **options):
    return read(source, **options).levels["all"].rating.tolist()


def write_xlsx(path, rows, *, number_format="General", replacements=()):
    """Write rows to an xlsx file, then apply (pattern, replacement) pairs to the sheet's XML."""
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.active["B2"].number_format = number_format
    workbook.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in members.items():
            for pattern, replacement in replacements:
                xml = re.sub(pattern, replacement, xml)
            archive.writestr(name, xml)
    return path


@pytest.mark.parametrize("suffix", WRITERS)
def test_damaged_file_raises_only_input_error(suffix, tmp_path):
    path = write_frame(FRAME, tmp_path / f"data{suffix}")
    content = path.read_bytes()
    for length in (0, 5, len(content) // 8):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=path.name) as error:
            read(path)
        assert "\n" not in str(error.value)
        assert "--encoding" not in str(error.value)


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "latin1", "windows-1252"])
def test_spss_encoding_option_overrides_declared_encoding(encoding, tmp_path):
    path = write_frame(FRAME.assign(id=["Zo#y", "Al"]), tmp_path / "data.sav")
    path.write_bytes(path.read_bytes().replace(b"Zo#y", "Zoéy".encode("cp1252")))
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    assert read(path, encoding=encoding).levels["all"].participants == ("Al", "Zoéy")


def test_stata_extended_missing_value_is_missing(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "q": [40, "a"]})
    path = tmp_path / "data.dta"
    pyreadstat.write_dta(frame, path, missing_user_values={"q": ["a"]})
    assert read_ratings(path, codebook={"q": "P(A)"}) == [40]


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "stata"])
def test_single_precision_value_keeps_its_decimal_text(dtype, tmp_path):
    source = pd.DataFrame({"q": [0.3, 0.7, None]}, dtype="float32" if dtype == "stata" else dtype)
    if dtype == "stata":
        source.to_stata(source := tmp_path / "data.dta", write_index=False)
    options = {"codebook": {"q": "P(A)"}, "scale": "0:1:0.1", "where": "q == 0.3"}
    assert read_ratings(source, **options) == pytest.approx([0.3])


@pytest.mark.parametrize("suffix", [None, ".csv", ".parquet", ".xlsx"])
def test_timedelta_response_time_is_read_in_seconds(suffix, tmp_path):
    times = [timedelta(milliseconds=1500), timedelta(minutes=1, seconds=2)]
    source = pd.DataFrame({"question": ["A", "B"], "rating": [60, 20], "time": times})
    if suffix == ".xlsx":
        source = write_xlsx(tmp_path / "data.xlsx", [list(source), *source.to_numpy().tolist()])
    elif suffix:
        source = write_frame(source, tmp_path / f"data{suffix}")
    assert read(source).levels["all"].time.tolist() == [1.5, 62]


def test_parquet_list_column_is_read_as_list(tmp_path):
    frame = pd.DataFrame({"questions": [["Al Gore", "B, C"]], "answers": [["yes", "no"]]})
    counts = read(write_frame(frame, tmp_path / "data.parquet")).levels["all"]
    assert counts.tallies[0].questions == ("Al Gore", "B, C")


@pytest.mark.parametrize(
    ("number_format", "value"),
    [
        *((literal, 35) for literal in ("0_%", "0\\%", '0"%"', "0*%", "[$%-409]0", "0;-0%")),
        *((percent, 0.35) for percent in ("0%", "0.0%_)", "[Red]0%;0", "0_ %")),
    ],
)
def test_xlsx_value_is_scaled_only_by_percent_format(number_format, value, tmp_path):
    rows = [["id", "P(A)"], ["a", value]]
    assert read_ratings(write_xlsx(tmp_path / "a.xlsx", rows, number_format=number_format)) == [35]


@pytest.mark.parametrize(
    "replacements", [[], [(r"<v ?/>|<v></v>", "<v>0</v>")]], ids=["none", "zero"]
)
@pytest.mark.parametrize(
    ("rows", "options", "header"),
    [
        ([["id", "P(A)"], ["a", "=30*2"], ["b", 70]], {}, "P(A)"),
        ([["order", "A", "B"], ["A B", '="yes"', "no"], ["B A", "no", "no"]], {}, "A"),
        ([["P(A)", "ok"], [60, "=1"], [70, 1]], {"where": "ok == 1"}, "ok"),
        ([["P(A)", "arm"], [60, "=1"], [70, 1]], {"by": "arm"}, "arm"),
    ],
)
def test_xlsx_formula_without_value_is_rejected(rows, options, header, replacements, tmp_path):
    path = write_xlsx(tmp_path / "data.xlsx", rows, replacements=replacements)
    with pytest.raises(InputError, match=re.escape(f'row 2, column "{header}": the formula')):
        read(path, **options)


def test_xlsx_formula_with_saved_value_is_read(tmp_path):
    rows = [["id", "P(A)", "P(B)"], ["a", "=30*2", '=""']]
    replacements = [(r"(30\*2</f>)<v ?(/>|></v>)", r"\1<v>60</v>"), ('r="C2"', 'r="C2" t="str"')]
    assert read_ratings(write_xlsx(tmp_path / "a.xlsx", rows, replacements=replacements)) == [60]


def test_xlsx_unused_formula_column_is_dropped(tmp_path):
    path = write_xlsx(tmp_path / "data.xlsx", [["id", "P(A)", "twice"], ["a", 60, "=B2*2"]])
    assert list(read(path).levels["all"].covariates) == []


def test_ods_formula_without_value_is_rejected(tmp_path):
    path = write_frame(FRAME, tmp_path / "data.ods")
    document = opendocument.load(path)
    row = document.getElementsByType(odf_table.TableRow)[1]
    row.lastChild.setAttribute("formula", "of:=10*2")
    document.save(path)
    assert read_ratings(path) == [60, 20, 70, 35]
    row.removeChild(row.lastChild)
    row.addElement(odf_table.TableCell(formula="of:=10*2"))
    document.save(path)
    with pytest.raises(InputError, match="formula"):
        read(path)


def test_ods_sheet_option_selects_worksheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "data.ods") as writer:
        FRAME.to_excel(writer, sheet_name="Pilot", index=False)
        FRAME[1:].to_excel(writer, sheet_name="Main", index=False, startrow=2, startcol=1)
    with pytest.raises(InputError, match="--sheet"):
        read(path)
    assert read_ratings(path, sheet="main") == read_ratings(path, sheet=2) == [70, 35]


def test_codebook_with_two_worksheets_does_not_suggest_sheet_option(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        for name in "ab":
            pd.DataFrame({"label": ["Q1"], "question": [name]}).to_excel(writer, sheet_name=name)
    with pytest.raises(InputError, match=r"^--codebook") as error:
        read(FRAME, codebook=path)
    assert "--sheet" not in str(error.value)


def test_ods_percentage_cell_is_read_as_displayed(tmp_path):
    path = write_frame(FRAME.assign(**{"P(B)": [0.35, 1]}), tmp_path / "data.ods")
    document = opendocument.load(path)
    for row in document.getElementsByType(odf_table.TableRow)[1:]:
        row.lastChild.setAttribute("valuetype", "percentage")
    document.save(path)
    assert read_ratings(path) == [60, 35, 70, 100]


def write_formatless(frame, directory):
    """Write xls content under the suffix xlsb, which has no writer. calamine detects the format."""
    return write_frame(frame, directory / "data.xls").rename(directory / "data.xlsb")


def test_xls_cells_are_read_as_displayed(tmp_path):
    rows = [
        [(header, "General") for header in ("id", "question", "rating", "time", "day", "done")],
        [
            (7, "000"),
            ("A", "@"),
            (1, "0%"),
            (90 / 86400, "[h]:mm:ss"),
            (45322, "yyyy-mm-dd"),
            (True, "General"),
        ],
        [
            (8, "000"),
            ("A", "@"),
            (1, "General"),
            (2, "General"),
            (45323, "yyyy-mm-dd"),
            (True, "General"),
        ],
        [
            (9, "000"),
            ("A", "@"),
            (35, '0"%"'),
            (3, "General"),
            (45000, "yyyy-mm-dd"),
            (True, "General"),
        ],
    ]
    workbook = xlwt.Workbook()
    worksheet = workbook.add_sheet("Data")
    for row_index, row in enumerate(rows):
        for column_index, (value, number_format) in enumerate(row):
            worksheet.write(row_index, column_index, value, xlwt.easyxf("", number_format))
    workbook.save(path := tmp_path / "data.xls")
    assert read_ratings(path) == [100, 1, 35]
    ratings = read(path, where="day >= 2024-01-31 and done == true").levels["all"]
    assert (ratings.participants, ratings.time.tolist()) == (("007", "008"), [90, 2])


def test_xlsx_workbook_with_xls_suffix_is_read(tmp_path):
    path = write_frame(FRAME, tmp_path / "data.xlsx").rename(tmp_path / "data.xls")
    assert read_ratings(path) == [60, 20, 70, 35]


@pytest.mark.parametrize("values", [[0.35, 33.37], [1, 0]])
def test_xlsb_possible_percentage_cell_is_rejected(values, tmp_path):
    frame = FRAME.assign(**{"P(A)": [60.12, 70.45], "P(B)": values})
    with pytest.raises(InputError, match=re.escape('row 2, column "P(B)"')):
        read(write_formatless(frame, tmp_path))
    for name in ("data.xlsx", "data.xls"):
        assert read_ratings(write_frame(frame, tmp_path / name))[1::2] == values


def test_xlsb_rating_of_one_is_read_with_note(tmp_path):
    study = read(write_formatless(FRAME.assign(**{"P(B)": [1, 35]}), tmp_path))
    assert study.levels["all"].rating.tolist() == [60, 1, 70, 35]
    assert any("100%" in note for note in study.notes)


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
def test_declared_and_system_missing_priors_are_not_zeros(suffix, tmp_path):
    code, path = -99 if suffix == ".sav" else "a", tmp_path / f"data{suffix}"
    columns = {"prior_a": 100, "prior_b": [code, np.nan, 0], "posterior_a": 30, "posterior_b": 70}
    if suffix == ".sav":
        pyreadstat.write_sav(pd.DataFrame(columns), path, missing_ranges={"prior_b": [code]})
    else:
        pyreadstat.write_dta(pd.DataFrame(columns), path, missing_user_values={"prior_b": [code]})
    np.testing.assert_array_equal(read(path).levels["all"].prior[:, 1], [np.nan, np.nan, 0])


@pytest.mark.parametrize("suffix", WRITERS)
def test_null_voids_prior_but_empty_cell_is_zero(suffix, tmp_path):
    columns = {"prior_a": [100, 40], "prior_b": [np.nan, 60], "posterior_a": 30, "posterior_b": 70}
    study = read(write_frame(pd.DataFrame(columns), tmp_path / f"data{suffix}"))
    has_empty_cells = suffix in (".csv", ".tsv", ".xlsx", ".xls", ".ods")
    expected = [100, 0] if has_empty_cells else [np.nan, np.nan]
    np.testing.assert_array_equal(study.levels["all"].prior, [expected, [40, 60]])
    assert any("blanks as 0" in note for note in study.notes) == has_empty_cells
