"""Option validation and layout detection."""

import pandas as pd
import pytest

from qcog.errors import InputError
from qcog.tables.reader import read
from tests.tables.writers import write_frame

FRAME = pd.DataFrame({"id": ["a", "b"], "P(A)": [60, 70], "P(B)": [20, 35]})
PAIRS = "first,second,first_answer,second_answer"
PARTICIPANTS_CSV = """id,P(A),catch,Duration (in seconds),task,done,day
007,10,4,100,slider,TRUE,2024-01-31 09:00
7,20,2,50,key press,FALSE,2024-02-01 10:00
c,30,,70,Slider,True,2024-02-02 11:00
"""


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"codebook": "absent.csv"}, "--codebook"),
        ({"codebook": 3}, "--codebook"),
        ({"sheet": ["Data"]}, "--sheet"),
        ({"sheet": 0}, "--sheet"),
        ({"encoding": 8}, "--encoding"),
        ({"missing": {"P(A)": -99}}, "--missing"),
        ({"missing": "-99,-98"}, "--missing=-99 --missing=-98"),
        ({"yes": [None]}, "--yes"),
    ],
)
def test_error_names_the_invalid_option(options, option, tmp_path):
    with pytest.raises(InputError, match=option):
        read(write_frame(FRAME, tmp_path / "data.xlsx"), **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("P(A),P(B)\n20,30\n\nP(C),P(D),P(E)\n70,80,3\n", "headers in rows 1 and 4"),
        ("id,P(A)\nann,20\nMean,20\nbob,30\ncy,40\n", "not a summary"),
        (f"{PAIRS},count\nA,B,y,n,3\nA,B,Total,Total,3\nB,A,y,n,4\n", '"Total" looks like'),
        ("A,B,order\nyes,no,AB\nno,-99,BA\nno,yes,BA\n", '"-99" looks like'),
        ("A,B,order\n1,0,AB\n0,-,BA\n0,1,BA\n", '"-" looks like'),
        ("question,rating\nA,20\nB,30\nAandB,10\n", "AandB look like labels"),
        ("question,rating\nA,20\nA or B,30\nnot_A,10\n", "not_A look like labels"),
    ],
)
def test_non_data_row_or_label_is_rejected(text, expected, read_error):
    assert expected in read_error(text)


def test_labels_resembling_codes_are_accepted(read_table):
    assert read_table("A,B,order\n+,-1,AB\n-,0,BA\n0,1,BA\n").total == 3
    assert len(read_table("question,rating\nband,20\nnotary,30\nstorm,10\n").events) == 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"where": "cach > 3"}, 'Did you mean "catch"?'),
        ({"where": "catch > 9"}, "keeps no row"),
        ({"where": "catch > many"}, "takes a number"),
        ({"where": "task > 3"}, 'row 2, column "task"'),
        ({"where": "1 < catch < 3"}, "cannot read"),
        ({"where": "len('abc')"}, "cannot read"),
        ({"where": "(" * 500 + "catch > 3" + ")" * 500}, "at most"),
        ({"by": "catch"}, 'row 4, column "catch"'),
        ({"by": "task", "group": "task"}, "both"),
        ({"by": 3}, "takes text"),
        ({"columns": "participant"}, "ROLE=COLUMN"),
        ({"columns": "participnt=task"}, "Did you mean participant?"),
        ({"columns": "task=participant"}, "write participant=task"),
        ({"codebook": {"Q9": "A"}}, "--columns question=COLUMN"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"sheet": 2}, "--sheet"),
        ({"colums": "a=b"}, "no option"),
    ],
)
def test_invalid_option_error_names_cause(options, expected, read_error):
    assert expected in read_error(PARTICIPANTS_CSV, **options)


def test_columns_option_overrides_existing_role(read_table):
    text = "who,question,code,rating\n1,Will it rain?,rain,50\n"
    judgments = read_table(text, columns="participant=who,question=code")
    assert judgments.events == ("rain",)


def test_error_names_original_header(read_error):
    assert 'column "estimate"' in read_error(
        "question,estimate\nA,140\n", columns="rating=estimate"
    )


def test_unknown_layout_error_lists_columns_and_remedies(read_error):
    message = read_error("id,question,estimate\n1,A,50\n")
    assert "id, question, estimate" in message
    assert "long judgments, which lacks rating" in message
    assert "qcog codebook" in message
