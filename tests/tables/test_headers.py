"""Detection of the header row and of extra header rows."""

import io

import pandas as pd
import pytest

from qcog.tables.reader import read

CODEBOOK = {"Q1": "P(A)", "Q2": "P(B)"}


@pytest.fixture(params=["file", "DataFrame"])
def read_text(request, write_file):
    """Return a function that reads CSV text directly, or through pandas."""

    def read_text(text, **options):
        source = write_file(text) if request.param == "file" else pd.read_csv(io.StringIO(text))
        return read(source, **options).levels["all"]

    return read_text


def count_answer_sequences(counts):
    """Return the count of each sequence of answer labels, in the order asked."""
    return {
        tuple(
            counts.options[question][answer]
            for question, answer in zip(tally.questions, tally.answers, strict=True)
        ): tally.count
        for tally in counts.tallies
    }


@pytest.mark.parametrize("units", [",%,%", "-,(percent),[%]", ",0-100,0-100"])
def test_unit_row_is_skipped(units, read_table, read_notes):
    text = f"id,P(A),P(B)\n{units}\nann,20,30\n"
    assert read_table(text).participants == ("ann",)
    assert "row of units" in read_notes(text)


@pytest.mark.parametrize(
    "wording",
    [
        "Who are you?,How likely is rain?,How likely is frost?",
        "Participant number,Chance of rain - percent,Chance of frost - percent",
        ",Rain on day 1,Frost",
        "id,Rain,Frost",
        "Code,Rain,Frost",
        ",Rate each statement,Rate each statement",
    ],
)
def test_question_text_row_is_skipped(wording, read_text):
    table = read_text(f"id,Q1,Q2\n{wording}\n1,80,20\n2,70,30\n", codebook=CODEBOOK)
    assert table.rating.tolist() == [80, 20, 70, 30]


def test_question_text_row_above_text_answers_is_skipped(read_text):
    text = "A,B,order\nIs A honest?,Is B honest?,Display order\nYes,No,A B\nNo,No,B A\n"
    assert count_answer_sequences(read_text(text)) == {("yes", "no"): 1, ("no", "no"): 1}


@pytest.mark.parametrize(
    "row", ["p1,about one half,no idea at all", "ann,high,low", "ann,what is this?,20"]
)
def test_participant_with_text_ratings_is_rejected(row, read_error):
    assert 'row 2, column "P(A)"' in read_error(f"id,P(A),P(B)\n{row}\np2,70,30\np3,60,10\n")


def test_data_row_with_codebook_labels_is_not_header(read_table):
    text = "A,B,shown,other\nYes,No,1,2\nNo,No,2,1\nYes,No,1,2\n"
    counts = read_table(text, codebook={"shown": "order", "1": "A then B", "2": "B then A"})
    assert count_answer_sequences(counts) == {("yes", "no"): 2, ("no", "no"): 1}


def test_data_row_with_questions_is_not_header(read_error):
    text = "who,q1,r1,q2,r2\n1,P(A),60,P(B),20\n2,P(B),30,P(A),70\n"
    assert "who, q1, r1, q2, r2" in read_error(text)


def test_header_below_equally_wide_row_is_found(read_table):
    assert read_table("Who,Part 1,Part 2\nid,P(A),P(B)\n1,60,20\n2,70,30\n").participants == (
        "1",
        "2",
    )


@pytest.mark.parametrize("row_count", [1, 2, 3])
def test_data_row_with_numeric_codebook_labels_is_not_header(row_count, read_table):
    rows = ["yes,no,1,2", "no,yes,2,1", "yes,no,1,2"][:row_count]
    codebook = {"Main_DO_A": "order", "1": "A then B", "2": "B then A"}
    counts = read_table("\n".join(["A,B,Main_DO_A,Main_DO_B", *rows]), codebook=codebook)
    assert counts.tables()["all", ("A", "B")].tolist() == [[0, 1 + row_count // 3], [0, 0]]
    assert counts.total == row_count
