"""The conditions of --where."""

import json

import pandas as pd
import pytest

from qcog.errors import InputError
from qcog.tables.reader import read

TRIAL_OPTIONS = {"columns": "question=stimulus,rating=response"}
COMPARED = """id,P(A),start,task,target,slider,P(B),opened,closed
a,10,10.0,slider,Slider,1,20,2024-01-01,2024-01-02
b,20,25,key,slider,2,10,2024-01-03,2024-01-02
c,30,,key,key,3,30,,2024-01-02
"""
CODEBOOK = {"Q1": "P(A)", "Q2": "P(B)"}
PARTICIPANTS_CSV = """id,P(A),catch,Duration (in seconds),task,done,day
007,10,4,100,slider,TRUE,2024-01-31 09:00
7,20,2,50,key press,FALSE,2024-02-01 10:00
c,30,,70,Slider,True,2024-02-02 11:00
"""


def build_jspsych_frame():
    rows = []
    for name, slider_value, age in (("s1", 100, "17"), ("s2", 50, "30"), ("s3", 100, "41")):
        trials = [("rating", "P(A)", 60), ("attention", "Slide to 100", slider_value)]
        trials += [
            ("form", None, json.dumps({"age": age, "Q0": "x", "mood": mood})) for mood in "ab"
        ]
        rows += [(name, "plugin", *trial) for trial in trials]
    return pd.DataFrame(rows, columns=["subject_id", "trial_type", "task", "stimulus", "response"])


def test_where_note_counts_failures_per_term(read_notes):
    text = "P(A),done,catch\n10,0,1\n20,1,1\n30,1,2\n40,1,4\n50,1,5\n"
    message = read_notes(text, where="done == 1 and not (catch == 1 or catch == 2) and catch < 9")
    assert (
        "1 failed done == 1; 2 failed not (catch == 1 or catch == 2); 0 failed catch < 9."
        in message
    )


@pytest.mark.parametrize(
    "where",
    [
        "task == rating and ever(task == attention and response == 100)",
        ["task == rating", "not ever (task == attention and response < 100)"],
    ],
)
def test_where_ever_excludes_participant(where):
    assert read(build_jspsych_frame(), where=where, **TRIAL_OPTIONS).levels["all"].participants == (
        "s1",
        "s3",
    )


def test_where_ever_requires_participant_column():
    with pytest.raises(InputError, match="--columns participant=COLUMN"):
        read(
            build_jspsych_frame().drop(columns="subject_id"),
            where="ever(response == 100)",
            **TRIAL_OPTIONS,
        )


@pytest.mark.parametrize("name", ["7", "007", "1.1", "1.10", "12345678901234567891"])
def test_where_excludes_only_exact_identifier(name, read_table):
    names = {"7", "007", "1.1", "1.10", "12345678901234567891", "12345678901234567892"}
    text = "id,P(A)\n" + "".join(f"{identifier},50\n" for identifier in sorted(names))
    assert set(read_table(text, where=f"id != {name}").participants) == names - {name}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("P(A) != start", "bc"),
        ("P(A) == start", "a"),
        ("P(A) < start", "b"),
        ("P(A) >= P(B)", "bc"),
        ("P(A) in (start, 30)", "ac"),
        ("task == target", "ac"),
        ("task == slider", "a"),
        ("task != `slider`", "abc"),
        ("task != 'target'", "abc"),
        ("opened < closed", "a"),
    ],
)
def test_where_compares_two_columns(where, expected, read_table):
    assert read_table(COMPARED, where=where).participants == tuple(expected)


def test_where_finds_column_named_by_codebook(read_table):
    assert read_table("Q1,Q2\n60,20\n30,40\n", codebook=CODEBOOK, where="Q1 > P(B)").rating[0] == 60


@pytest.mark.parametrize(
    ("where", "column"), [("P(A) != strat", "start"), ("task != targt", "target")]
)
def test_where_rejects_misspelled_column(where, column, read_error):
    assert f'"{column}"' in read_error(COMPARED, where=where)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("catch >= 3", [10]),
        ("catch>2", [10]),
        ("catch <= 2", [20]),
        ("catch != 4", [20, 30]),
        ("catch == NA", [30]),
        ("Duration (in seconds) < 100", [20, 30]),
        ("task == slider and not catch = 4", [30]),
        ("(catch == 2) | (`P(A)` > 20)", [20, 30]),
        ("catch == 4 or catch == 2 and done == 0", [10, 20]),
        ("task in ('key press', other)", [20]),
        ("id not in [007, c]", [20]),
        ("done == true", [10, 30]),
        ("day <= 2024-02-01", [10, 20]),
        (["catch > 0", "task == key press"], [20]),
    ],
)
def test_where_selects_matching_rows(where, expected, read_table):
    assert read_table(PARTICIPANTS_CSV, where=where).rating.tolist() == expected


@pytest.mark.parametrize(
    ("relations", "expected"),
    [("<", "a"), ("<= ≤", "ab"), ("= ==", "b"), ("!= ≠", "ac"), (">= ≥", "bc"), (">", "c")],
)
def test_where_relations_handle_boundary_value(relations, expected, read_table):
    text = "id,P(A),catch\na,70,4\nb,80,5\nc,90,6\n"
    for relation in relations.split():
        assert read_table(text, where=f"catch {relation} 5").participants == tuple(expected)


def test_where_note_counts_excluded_rows_and_participants(read_notes):
    assert "Left out 2 of 3 rows (2 people entirely)" in read_notes(
        PARTICIPANTS_CSV, where="catch >= 3"
    )


def test_list_item_may_name_column(read_table):
    text = "id,P(A),start,age\na,10,50,30\nb,20,17,17\nc,30,80,45\n"
    assert read_table(text, where="start in (age, 50)").participants == ("a", "b")
