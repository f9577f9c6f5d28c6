"""Files, directories, DataFrames and size limits."""

import openpyxl
import pandas as pd
import pytest

import qcog
from qcog import limits
from qcog.errors import InputError
from qcog.tables.reader import read
from tests.tables.writers import write_frame

FRAME = pd.DataFrame({"id": ["a", "b"], "P(A)": [60, 70], "P(B)": [20, 35]})


def read_values(source, **options):
    return read(source, **options).levels["all"].rating.tolist()


def read_ratings(source, **options):
    frame = read(source, **options).levels["all"].to_frame()
    return frame[["participant", "rating"]].to_numpy().tolist()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".xls", ".ods", ".json", ".parquet"])
def test_directory_skips_files_without_rows(suffix, write_file, tmp_path):
    write_frame(FRAME, tmp_path / "study" / "full.csv")
    write_frame(FRAME[:0], tmp_path / "study" / f"header{suffix}")
    write_file("", f"study/zero{suffix}")
    study = read(tmp_path / "study")
    assert study.levels["all"].participants == ("a", "b")
    assert any(f"header{suffix}, zero{suffix}" in note for note in study.notes)


def test_directory_skips_metadata_and_copies_in_other_formats(write_file, tmp_path):
    for suffix in (".csv", ".json", ".xlsx"):
        write_frame(FRAME, tmp_path / "study" / f"data{suffix}")
    write_file('{"license": "CC0", "authors": ["a"]}', "study/metadata.json")
    assert read_values(tmp_path / "study") == [60, 20, 70, 35]


def test_directory_rejects_file_without_header(write_file):
    write_file("question,rating\nA,10\nB,20\n", "study/a.csv")
    with pytest.raises(InputError, match=r"b\.csv has no header"):
        read(write_file("A,30\nB,40\n", "study/b.csv").parent)


@pytest.mark.parametrize("output_name", [".", "results"])
def test_second_run_does_not_read_output_of_first(output_name, tmp_path):
    path = write_frame(FRAME.assign(**{"P(A and B)": 10}), tmp_path / "study" / "data.csv")
    expected = qcog.check(path.parent).document()
    for _ in range(2):
        result = qcog.check(path.parent, out=path.parent / output_name, force=True)
        assert result.document() == expected
        assert read(path.parent).source_paths == (path,)


def test_source_paths_include_codebook(write_file):
    data_path = write_file("id,Q1\n1,50\n", "study/a.csv")
    codebook_path = write_file("label,question\nQ1,A\n", "study/book.csv")
    for source in (data_path, data_path.parent):
        assert read(source, codebook=codebook_path).source_paths == (data_path, codebook_path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf8_file_requires_encoding_option(encoding, read_error, read_table):
    content = ("id,P(A)\nZoë,50\n" if encoding != "utf-16-le" else "id,P(A)\nZ,50\n").encode(
        encoding
    )
    assert "--encoding" in read_error(content)
    assert read_table(content, encoding=encoding).participants[0] in ("Zoë", "Z")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "data.csv is empty"),
        ("id,P(A)\n", "no rows of data"),
        ("id,P(A),P(B)\n1,50,5,60\n", "row 2: the header has 3 cells"),
        ('id,P(A),note\n1,50,"oops\n2,60,fine\n', "row 2: a quoted cell"),
    ],
)
def test_malformed_csv_error_names_location(text, expected, read_error):
    assert expected in read_error(text)


def test_short_row_gets_note(read_notes):
    assert "fewer cells than the header, first data.csv, row 3" in read_notes("P(A),P(B)\n5,6\n7\n")


def test_participant_named_max_is_kept(read_table):
    assert "Max" in read_table("id,P(A)\nAda,5\nBo,6\nCy,7\nMax,8\n").participants


def test_absent_or_invalid_file_error_names_file(tmp_path, write_file):
    for path in (tmp_path / "none.csv", write_file("x", "old.xls"), write_file("x", "bad.xlsx")):
        with pytest.raises(InputError, match=path.name):
            read(path)
    with pytest.raises(InputError, match="path or a DataFrame"):
        read([1, 2])


@pytest.mark.parametrize("codes", ["", '"{""ImportId"":""_recordId""}",a,b\n'])
def test_qualtrics_header_rows_are_skipped(codes, read_table):
    text = f'ResponseId,Q1,Q2\nResponse ID,"How\nlikely?",Why?\n{codes}R_a,50,so\n'
    assert read_table(text, codebook={"Q1": "A"}).rating.tolist() == [50]


def test_jspsych_trials_without_response_are_skipped(read_table):
    text = 'trial_index,item,response\n0,,null\n1,A,"{""Q0"":""35""}"\n2,B,60\n'
    assert read_table(text, columns="question=item,rating=response").rating.tolist() == [35, 60]


def test_xlsx_cells_are_read_as_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the study"])
    worksheet = workbook.create_sheet("Data")
    worksheet.append(["id", "P(A)", "P(B)"])
    worksheet.append([7, 0.35, 40])
    worksheet["A2"].number_format, worksheet["B2"].number_format = "000", "0%"
    worksheet["C2"].number_format = '0"%"'
    path = tmp_path / "data.xlsx"
    workbook.save(path)
    assert read_ratings(path) == [["007", 35], ["007", 40]]
    workbook.copy_worksheet(worksheet)["C2"] = 41
    workbook.save(path)
    with pytest.raises(InputError, match="--sheet"):
        read(path)
    assert read_ratings(path, sheet="data")[1] == ["007", 40]
    assert read_ratings(path, sheet="3")[1] == read_ratings(path, sheet=3)[1] == ["007", 41]


def test_spss_applies_missing_codes_and_variable_labels(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    path = tmp_path / "data.sav"
    frame = pd.DataFrame({"id": [1.0, 2.0], "q1": [40.0, 99.0]})
    pyreadstat.write_sav(frame, path, column_labels={"q1": "P(A)"}, missing_ranges={"q1": [99]})
    assert read_ratings(path) == [["1", 40]]


def test_directory_reads_one_participant_per_file(write_file, tmp_path):
    write_file("question,rating\nQ1,10\nQ1,15\n", "study/007.csv")
    write_file("Rating\tQuestion\n20\tQ1\n", "study/ann.tsv")
    write_file("Collected in May.", "study/README.md")
    codebook = write_file("label,question\nQ1,A\n", "study/codebook.csv")
    assert read_ratings(tmp_path / "study", codebook=codebook) == [
        ["007", 10],
        ["007", 15],
        ["ann", 20],
    ]
    assert (
        "Not read as data: README.md, codebook.csv."
        in read(codebook.parent, codebook=codebook).notes
    )
    write_file("question,rating\nQ1,140\n", "study/bo.csv")
    with pytest.raises(InputError, match=r'bo\.csv, row 2, column "rating"'):
        read(codebook.parent, codebook=codebook)


def test_file_column_does_not_override_file_names(write_file):
    write_file("question,rating,file\nA,10,x.png\n", "study/a.csv")
    directory = write_file("question,rating,file\nA,20,x.png\n", "study/b.csv").parent
    assert read_ratings(directory) == [["a", 10], ["b", 20]]


def test_duplicate_participant_files_are_rejected(write_file):
    write_file("id,question,rating\n1,A,10\n", "study/a.csv")
    with pytest.raises(InputError, match="--columns repeat=file"):
        read(write_file("id,question,rating\n1,A,20\n", "study/b.csv").parent)


def test_dataframe_index_identifies_participants():
    frame = pd.DataFrame({"P(A)": [10, 20]}, index=["b", "a"])
    assert (
        read_ratings(frame) == read_ratings(frame.rename_axis("subject")) == [["a", 20], ["b", 10]]
    )
    assert read_ratings(frame.reset_index(names="Unnamed: 0")) == [["a", 20], ["b", 10]]


@pytest.mark.parametrize(
    ("limit", "text", "options"),
    [
        ("FILE_BYTES", "P(A)\n50\n", {}),
        ("TABLE_CELLS", "P(A),P(B)\n50,50\n", {}),
        ("TABLE_COLUMNS", "P(A),P(B),x\n50,50,1\n", {}),
        ("TABLE_EVENTS", "P(A),P(B and C)\n50,50\n", {}),
        ("TABLE_QUESTIONS", "P(A),P(~A),P(B)\n50,50,50\n", {}),
        ("TABLE_RATINGS", "P(A)\n50\n60\n70\n", {}),
        ("LEVELS", "id,P(A)\n1,50\n2,50\n3,50\n", {"by": "id"}),
        ("HYPOTHESES", "hypothesis,prior,posterior\na,1,1\nb,0,0\nc,0,0\n", {}),
        ("COUNT", "questions,answers,count\nA,yes,3\n", {}),
        ("ANSWER_OPTIONS", "questions,answers\nA,x\nA,y\nA,z\n", {}),
        ("ANSWER_CELLS", "questions,answers\nA B,yes no\n", {}),
    ],
)
def test_exceeded_limit_is_rejected(limit, text, options, read_error, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    message = read_error(text, **options)
    assert "at most" in message or "2 to 2" in message
