"""Duplicate headers and participant identifiers."""

import io
import re

import pandas as pd
import pytest

from qcog.errors import InputError
from qcog.tables.reader import read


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


def test_duplicate_headers_read_equally_from_file_and_dataframe(write_file):
    path = write_file("P(A),P(A),P(B)\n20,30,40\n")
    for source in (path, pd.read_csv(path)):
        judgments = read(source).levels["all"]
        assert (judgments.question_indices.tolist(), judgments.rating.tolist()) == (
            [0, 0, 1],
            [20, 30, 40],
        )


def test_missing_identifier_is_not_participant(read_error, read_table):
    text = "id,question,rating\n{},A,10\nNA,A,20\nNA,A,30\n"
    assert 'row 3, column "id"' in read_error(text.format("p1"))
    assert read_table(text.format("JB")).participants == ("JB", "NA")


@pytest.mark.parametrize("name", ["b", "2"])
@pytest.mark.parametrize("suffix", [".1", "...4"])
def test_renamed_duplicate_header_is_not_hypothesis(name, suffix, read_text):
    headers = [
        f"{stage}_{hypothesis}"
        for stage in ("prior", "posterior")
        for hypothesis in ("1", name, name + suffix)
    ]
    with pytest.raises(InputError, match=re.escape(f"prior_{name}{suffix}")):
        read_text(",".join(headers) + "\n50,30,20,40,35,25\n")


def test_decimal_hypotheses_are_not_duplicates(read_table):
    names = ("1", "1.1", "1.2")
    headers = [f"{stage}_{name}" for stage in ("prior", "posterior") for name in names]
    assert read_table(",".join(headers) + "\n50,30,20,40,35,25\n").hypotheses == names


def test_duplicate_answer_columns_read_alike_through_pandas(read_text):
    text = "order,A,B,B,A\nA B,yes,no,,\nB A,,,no,no\n"
    assert count_answer_sequences(read_text(text)) == {("yes", "no"): 1, ("no", "no"): 1}


def test_qualtrics_numbered_question_is_not_duplicate(read_table):
    assert read_table("Q1,Q1.1\n60,20\n", codebook={"Q1": "P(A)"}).rating.tolist() == [60]
