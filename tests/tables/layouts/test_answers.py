"""The layouts of ordered answers."""

from itertools import product

import pytest

from qcog.tables.reader import read

PAIRS = "first,second,first_answer,second_answer"
EXPECTED = {("all", ("A", "B")): [[0, 2], [0, 0]], ("all", ("B", "A")): [[0, 0], [0, 1]]}
PAIR_CELLS = list(product(["A,B", "B,A"], ["yes", "no"], ["yes", "no"]))


def get_cells(counts):
    return {key: values.tolist() for key, values in counts.tables().items()}


def get_tables(counts):
    return {order: values.tolist() for (_, order), values in counts.tables().items()}


def build_counts_csv(header, values):
    rows = (",".join([*cell, str(value)]) for cell, value in zip(PAIR_CELLS, values, strict=True))
    return "\n".join([f"{PAIRS},{header}", *rows])


@pytest.mark.parametrize(
    "text",
    [
        PAIRS + ",count\nA,B,yes,no,2\nB,A,no,no,1\nB,A,yes,yes,0\n",
        PAIRS + "\nA,B,TRUE,false\nB,A,0,0.0\nA,b,1,No.\n",
        "questions,answers,count\nA B,yes no,2\nB A,no no,1\n",
        'questions,answers\n"A, B",y n\nB>A,n|n\nA then B,y n\n',
        "order,A,B\nA B,T,F\nB A,F,F\nAB,T,F\nAB,F,\nBA,,T\n",
    ],
)
def test_answer_layouts_give_equal_counts(text, read_table):
    counts = read_table(text)
    assert counts.options == {"A": ("yes", "no"), "B": ("yes", "no")}
    assert get_cells(counts) == EXPECTED


def test_options_are_sorted_with_yes_first(read_table):
    counts = read_table(PAIRS + "\nWho,Is,Troll,no\nWho,Is,gerda,maybe\nWho,Is,Troll,yes\n")
    assert counts.options == {"Is": ("yes", "maybe", "no"), "Who": ("gerda", "Troll")}
    assert get_cells(counts) == {("all", ("Who", "Is")): [[0, 1, 0], [1, 0, 1]]}


def test_blank_second_question_gives_single_question_table(read_table):
    assert get_cells(read_table(PAIRS + ",count\nA,,no,,4\n")) == {("all", ("A",)): [0, 4]}


def test_notes_count_missing_and_unlisted_answers(read_notes):
    message = read_notes("order,A,B\nA B,yes,no\nA B,yes,NA\nA,no,no\n")
    assert "Left out 1 sequence with a missing answer, first data.csv, row 3" in message
    assert "Left out 1 answer that `order` does not list" in message


def test_group_column_defines_groups(read_table):
    assert read_table(PAIRS + ",count,group\nA,B,yes,no,2,x\nA,B,yes,no,3,y\n").groups == ("x", "y")


def test_sequence_columns_keep_counts_per_participant(read_table):
    codebook = {"gw": "c=good then d=stay", "ba": "c=bad then d=attack", "a": "d=attack"}
    counts = read_table("id,gw,ba,a\n1,6,11,3\n2,1,0,\n", codebook=codebook)
    assert [
        (tally.participant, tally.questions, tally.answers, tally.count) for tally in counts.tallies
    ] == [
        ("1", ("c", "d"), (0, 0), 11),
        ("1", ("c", "d"), (1, 1), 6),
        ("1", ("d",), (0,), 3),
        ("2", ("c", "d"), (1, 1), 1),
    ]


def test_codebook_merges_question_columns_of_each_order(read_table):
    text = "order,Q1,Q2,Q3,Q4\nx,yes,no,,\ny,,,no,no\nx,yes,no,,\n"
    codebook = {"Q1": "A", "Q2": "B", "Q3": "B", "Q4": "A", "x": "A B", "y": "B A"}
    assert get_cells(read_table(text, codebook=codebook)) == EXPECTED


def test_levels_keep_separate_questions(write_file):
    levels = read(write_file(PAIRS + ",poll\nA,B,yes,no,1\nC,D,no,no,2\n"), by="poll").levels
    assert [counts.questions for counts in levels.values()] == [("A", "B"), ("C", "D")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PAIRS + ",count\nA,B,yes,no,0.25\n", 'column "count": a count is a non-negative integer'),
        (PAIRS + ",count\nA,B,yes,no,-1\n", "a count is a non-negative integer"),
        (PAIRS + ",count\nA,B,yes,no,NA\n", "Write 0"),
        (PAIRS + ",count\nA,B,yes,no,1.000\n", "thousands"),
        (PAIRS + ",n\nA,B,yes,no,12\n", "--columns count=n"),
        (PAIRS + ",count,year\nA,B,yes,no,1,1997\nA,B,yes,no,2,1999\n", "--by year"),
        (PAIRS + "\nA,A,yes,no\n", "twice"),
        (PAIRS + "\nA,B,Gerda,no\n", 'found Gerda for "A"'),
        ("questions,answers\nA B,yes\n", "each question has one answer"),
        ("order,A,B\nA C,yes,no\n", 'no column "C"'),
        ("order,A,B\nA B,yes,no\n,no,no\n", 'row 3, column "order"'),
        ("id,order,A,B\n1,A B,yes,no\n1,B A,yes,no\n", 'found "1" twice'),
        ("id,A=x,A=y\n1,3,\n", "Write 0"),
    ],
)
def test_invalid_answers_error_names_cause(text, expected, read_error):
    assert expected in read_error(text)


def test_wide_answers_are_weighted_by_count(read_table):
    counts = read_table("A,B,order,count\nyes,no,A B,30\nyes,no,B A,40\n")
    assert get_tables(counts) == {("A", "B"): [[0, 30], [0, 0]], ("B", "A"): [[0, 0], [40, 0]]}


def test_counts_under_unknown_header_are_rejected(read_table, read_error):
    text = build_counts_csv("Anzahl", range(10, 90, 10))
    assert "--columns count=Anzahl" in read_error(text)
    assert read_table(text, columns="count=Anzahl").total == 360
    wide_csv = "A,B,order,Anzahl\nyes,yes,AB,5\nyes,no,AB,6\nno,yes,AB,7\nno,no,AB,8\n"
    assert "--columns count=Anzahl" in read_error(wide_csv)


def test_age_column_is_not_read_as_count(read_table):
    assert read_table(build_counts_csv("age", range(20, 28)) + "\nA,B,yes,yes,31").total == 9


def test_count_accepts_thousands_separator_among_plain_integers(read_table, read_error):
    assert (
        read_table(build_counts_csv("count", ['"1,897"', '"2,000"', 1, 2, 3, 4, 5, 6])).total
        == 3918
    )
    assert "digits alone" in read_error(
        build_counts_csv("count", ['"1,897"', '"0,532"', *[1, 2] * 3])
    )
    assert "digits alone" in read_error(build_counts_csv("count", ['"2,000"'] * 8))


@pytest.mark.parametrize(
    "orders", [("Tax-Aid", "Aid-Tax"), ("Tax_Aid", "aid / tax"), ("Tax", "Aid")]
)
def test_order_accepts_joined_names_or_first_question(orders, read_table):
    counts = read_table("Tax,Aid,order\nyes,no,{}\nyes,no,{}\n".format(*orders))
    assert get_tables(counts) == {
        ("Tax", "Aid"): [[0, 1], [0, 0]],
        ("Aid", "Tax"): [[0, 0], [1, 0]],
    }


def test_single_question_orders_give_single_question_tables(read_table):
    assert get_tables(read_table("A,B,order\nyes,,A\n,no,B\n")) == {("A",): [1, 0], ("B",): [0, 1]}
