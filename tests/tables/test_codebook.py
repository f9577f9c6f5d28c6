"""Codebook translation and templates."""

import pandas as pd
import pytest

import qcog
from qcog.tables.codebook import build_template
from qcog.tables.reader import prepare_sheet, read

DISPLAY_ORDER_CSV = "Q1,Q2,Trust_DO\nYes,No,Q1|Q2\nYes,No,Q2|Q1\nNo,No,Q2|Q1\nNo,Yes,Q1|Q2\n"
BLOCK_ORDER_CSV = "Q1,Q2,Q6,Q7,FL_6_DO\nYes,No,,,One\n,,No,Yes,Two\n,,No,No,Two\nNo,Yes,,,One\n"
QUESTION_NAMES = {"Q1": "a", "Q2": "b"}
CODEBOOK_CSV = "label,question,group\nQ1,A,linda\nQ2,A and B,linda\nQ3,P(A),bill\nQ4,,\n"


@pytest.mark.parametrize(
    ("text", "codebook"),
    [
        (DISPLAY_ORDER_CSV, QUESTION_NAMES | {"Trust_DO": "order"}),
        (
            BLOCK_ORDER_CSV,
            QUESTION_NAMES | {"Q6": "b", "Q7": "a", "FL_6_DO": "order", "One": "a b", "Two": "b a"},
        ),
    ],
)
def test_codebook_names_order_column(read_table, read_notes, text, codebook):
    tables = read_table(text, codebook=codebook).tables()
    assert tables["all", ("a", "b")].tolist() == [[0, 1], [1, 0]]
    assert tables["all", ("b", "a")].tolist() == [[0, 0], [1, 1]]
    assert "not in the table" not in read_notes(text, codebook=codebook)


def test_layout_error_suggests_display_order_column(read_error):
    assert "add --columns order=Trust_DO." in read_error(DISPLAY_ORDER_CSV)


def test_codebook_template_shows_numeric_range():
    sheet, _ = prepare_sheet(pd.DataFrame({"Q1": [40, 5, 100, 0], "Q2": list("baba")}), {})
    assert build_template(sheet) == [("Q1", "", "0 to 100"), ("Q2", "", "a, b")]


@pytest.mark.parametrize(
    "text",
    [
        "id,q1,Q2,Q3,Q4\n1,10,20,30,99\n",
        "id,question,rating\n1,q1,10\n1,Q2,20\n1,Q3,30\n1,Q4,99\n",
    ],
)
def test_codebook_groups_are_levels_unless_group_option_is_set(text, write_file):
    path, codebook = write_file(text), write_file(CODEBOOK_CSV, "book.csv")
    levels = read(path, codebook=codebook).levels
    assert {name: level.rating.tolist() for name, level in levels.items()} == {
        "bill": [30],
        "linda": [20, 10],
    }
    grouped_table = read(path, codebook=pd.read_csv(codebook), group="group").levels["all"]
    assert grouped_table.group.tolist() == ["linda", "bill", "linda"]
    assert list(read(path, codebook=codebook, where="group == bill").levels) == ["bill"]


def test_codebook_errors_name_source_cell(write_file, read_error):
    codebook = write_file(CODEBOOK_CSV, "book.csv")
    assert 'row 2, column "Q3"' in read_error("Q1,Q2,Q3\n10,20,140\n", codebook=codebook)
    assert 'found "Q5"' in read_error("question,rating\nQ1,10\nQ5,20\n", codebook=codebook)
    invalid_path = write_file("label,question\nQ1,A and\n", "book.csv")
    assert 'book.csv, row 2, column "question"' in read_error(
        "id,Q1\n1,10\n", codebook=invalid_path
    )
    duplicate_path = write_file("label,question\nQ1,A\nQ1,B\n", "book.csv")
    assert "one meaning" in read_error("id,Q1\n1,10\n", codebook=duplicate_path)


def test_unused_codebook_label_gets_note(read_notes):
    assert "not in the table: Q_2" in read_notes("Q1,Q2\n10,20\n", codebook={"Q1": "A", "Q_2": "B"})


def test_codebook_translates_belief_headers(read_table):
    codebook = {"Q1": "prior_a", "Q2": "prior_b", "Q3": "posterior_a", "Q4": "posterior_b"}
    assert read_table("Q1,Q2,Q3,Q4\n10,90,60,40\n", codebook=codebook).posterior.tolist() == [
        [60, 40]
    ]


def test_codebook_template_round_trips_formula_like_label(write_file):
    path = write_file("id,=1+1,age\n1,60,20\n")
    template = str(qcog.codebook(path))
    assert "'=1+1,," in template
    codebook = write_file(template.replace("1+1,,", "1+1,P(A),"), "book.csv")
    assert qcog.read(path, codebook=codebook).levels["all"].rating.tolist() == [60]


def test_codebook_template_fills_questions_but_not_codes(write_file):
    assert qcog.codebook(write_file("question,rating\nicy,1\nnot icy,2\n")).rows[1][1] == "P(~icy)"
    assert qcog.codebook(write_file("question,rating\nA,1\nnotA,2\n")).rows[1][1] == ""
