"""Affirmative answers, non-answers, and orders derived without an `order` column."""

from io import StringIO
from itertools import product

import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qcog
from qcog.tables.reader import read

YES_NO = {"A": ("yes", "no"), "B": ("yes", "no")}
CODEBOOK = {"Q1": "A", "Q2": "B", "Q3": "B", "Q4": "A"}
BLOCKS = "id,Q1,Q2,Q3,Q4\n1,{y},{n},{x},{x}\n2,{x},{x},{y},{n}\n3,{y},{n},{x},{x}\n"
EXPECTED = {("A", "B"): [[0, 2], [0, 0]], ("B", "A"): [[0, 1], [0, 0]]}
POSITIONS = "Q1,Q2,Main_DO_Q1,Main_DO_Q2\nyes,no,1,2\nno,yes,2,1\nyes,no,1,2\n"


def build_frame(yes_label, no_label, *extra_answers):
    """Build answers in order A B with the table [[1, 2], [3, 4]], and a row per extra answer."""
    cells = enumerate(product((yes_label, no_label), repeat=2), start=1)
    rows = [cell for frequency, cell in cells for _ in range(frequency)]
    rows += [(yes_label, answer) for answer in extra_answers]
    return pd.DataFrame(rows, columns=["A", "B"]).assign(order="A B")


def read_counts(frame, **options):
    return read(frame, **options).levels["all"]


def get_cells(counts):
    return counts.tables()["all", ("A", "B")].tolist()


def get_tables(counts):
    return {order: cells.tolist() for (_, order), cells in counts.tables().items()}


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.permutations(["Oui", "Non", "Agree", "Oppose", "0", "1", "2", "no", "button 0", "是"]))
def test_yes_option_selects_affirmative_for_any_pair_of_labels(labels):
    counts = read_counts(build_frame(*labels[:2]), yes=labels[0])
    assert (counts.options, get_cells(counts)) == (YES_NO, [[1, 2], [3, 4]])


@pytest.mark.parametrize("labels", [("Oui", "Non"), ("Sí", "No"), ("Sim", "Não"), ("VRAI", "FAUX")])
def test_localized_labels_keep_their_names_with_affirmative_first(labels):
    counts = read_counts(build_frame(*labels))
    assert (counts.options["A"], get_cells(counts)) == (labels, [[1, 2], [3, 4]])


def test_yes_option_matches_case_and_decimals():
    assert get_cells(read_counts(build_frame("2.0", "1.0"), yes=2)) == [[1, 2], [3, 4]]
    assert get_cells(read_counts(build_frame("Pro", "Con"), yes="PRO")) == [[1, 2], [3, 4]]


def test_repeated_yes_option_merges_languages():
    frame = pd.concat([build_frame("Oui", "Non"), build_frame("Ja", "Nein")])
    counts = read_counts(frame, yes=["Oui", "Ja"])
    assert (counts.options, get_cells(counts)) == (YES_NO, [[2, 4], [6, 8]])


def test_yes_option_does_not_merge_third_answer_into_no():
    counts = read_counts(build_frame("Pro", "Con", "Unsure"), yes="Pro")
    assert counts.options["B"] == ("yes", "Con", "Unsure")
    assert get_cells(counts) == [[1, 2, 1], [3, 4, 0]]


def test_yes_option_applies_per_question():
    with pytest.raises(qcog.InputError, match="QUESTION=LABEL"):
        read(build_frame("1", "2"), yes=[1, 2])
    assert get_cells(read_counts(build_frame("1", "2"), yes=["1", "B=2"])) == [[2, 1], [4, 3]]


@pytest.mark.parametrize(
    "text",
    [
        "questions,answers\nA B,Pro Con\n",
        "first,second,first_answer,second_answer\nA,B,Pro,Con\n",
        "A=Pro then B=Con,A=Con then B=Pro\n1,0\n",
    ],
)
def test_yes_option_applies_in_every_answer_layout(text, read_table):
    assert get_cells(read_table(text, yes="Pro")) == [[0, 1], [0, 0]]


@pytest.mark.parametrize("text", ["order,A,B\nA B,Oui,Non\n", "P(A),P(B)\n40,60\n"])
def test_yes_option_without_matching_answer_is_rejected(text, read_error):
    assert "--yes" in read_error(text, yes="Qui")


@pytest.mark.parametrize(("yes", "no"), [("Oui", "Non"), ("Sí", "No"), ("1", "2"), ("Con", "Pro")])
def test_unanimous_question_takes_options_of_other_question(yes, no, read_table):
    for label, expected in ((yes, [[1, 0], [1, 0]]), (no, [[0, 1], [0, 1]])):
        counts = read_table(f"order,A,B\nA B,{yes},{label}\nA B,{no},{label}\n")
        assert (counts.options["B"], get_cells(counts)) == ((yes, no), expected)


def test_level_without_affirmative_answer_is_read_as_no(write_file):
    path = write_file("site,order,A,B\nx,A B,Pro,Pro\ny,A B,Con,Con\n")
    levels = read(path, by="site", yes="Pro").levels
    assert [get_cells(level) for level in levels.values()] == [[[1, 0], [0, 0]], [[0, 0], [0, 1]]]


@pytest.mark.parametrize("labels", [("Agree", "Disagree"), ("yes", "no"), ("1", "2")])
@pytest.mark.parametrize(
    "code", ["-99", "-9", "-1", "999", "98", "9", "None", "-", "?", "No answer", "#VALUE!", "Total"]
)
def test_non_answer_is_rejected_until_declared_missing(labels, code):
    frame = build_frame(*labels, code)
    with pytest.raises(qcog.InputError) as error:
        read(frame)
    assert f'"{code}"' in str(error.value)
    assert "--missing" in str(error.value)
    assert get_cells(read_counts(frame, missing=code)) == [[1, 2], [3, 4]]


def test_missing_option_applies_to_list_items(read_table, read_error):
    text = "questions,answers\nA B,yes no\nA B,no yes\nA B,yes -99\n"
    assert "--missing=-99" in read_error(text)
    assert get_cells(read_table(text, missing=-99)) == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "labels",
    [
        ("None", "Some", "All"),
        ("Partial", "Total"),
        ("Agree", "Disagree", "Don't know"),
        ("-1", "1"),
        ("-3", "-2", "-1", "1", "2", "3"),
        ("1", "3", "7", "9"),
        ("0", "50", "99", "100"),
        ("0", "1-2", "3+"),
        ("Bad", "-1", "0", "1", "Good"),
    ],
)
def test_ordinary_labels_are_not_taken_for_non_answers(labels):
    frame = pd.DataFrame({"order": "A B", "A": labels, "B": labels})
    assert set(read_counts(frame).options["A"]) == set(labels)


def test_codebook_identity_row_confirms_answer():
    counts = read_counts(build_frame("Bus", "Car", "None"), codebook={"None": "None"})
    assert counts.options["B"] == ("Bus", "Car", "None")


def test_codebook_translates_answers():
    counts = read_counts(build_frame("Pro", "Con"), codebook={"Pro": "yes", "Con": "no"})
    assert (counts.options, get_cells(counts)) == (YES_NO, [[1, 2], [3, 4]])


def test_codebook_order_codes_do_not_translate_answer_codes():
    codebook = {"1": "A then B", "2": "B then A"}
    frame = pd.DataFrame({"order": [1, 1], "A": [1, 2], "B": [2, 2]})
    assert get_cells(read_counts(frame, codebook=codebook)) == [[0, 1], [0, 1]]


def test_spss_value_labels_select_affirmative_in_order_blocks(tmp_path):
    frame = pd.DataFrame({"Q1": [2, None], "Q2": [1, None], "Q3": [None, 1], "Q4": [None, 1]})
    labels = {name: {1: "No", 2: "Yes"} for name in frame}
    pyreadstat.write_sav(frame, tmp_path / "data.sav", variable_value_labels=labels)
    codebook = {"Q1": "A", "Q2": "B", "Q3": "B", "Q4": "A"}
    counts = read_counts(tmp_path / "data.sav", codebook=codebook)
    assert (counts.options, get_cells(counts)) == (YES_NO, [[0, 1], [0, 0]])


def test_jspsych_button_index_is_affirmative_only_by_yes_option():
    trials = {"trial_type": "html-button-response", "stimulus": "A", "response": [0, 0, 1]}
    frame, columns = pd.DataFrame(trials), "questions=stimulus,answers=response"
    assert read_counts(frame, columns=columns).options == {"A": ("button 0", "button 1")}
    assert read_counts(frame, columns=columns, yes=1).tables()["all", ("A",)].tolist() == [1, 2]


@pytest.mark.parametrize("blank", ["", "NA"])
@pytest.mark.parametrize(("yes", "no"), [("yes", "no"), ("1", "0"), ("1", "2"), ("Oui", "Non")])
def test_filled_block_gives_order(yes, no, blank, read_table):
    text = BLOCKS.format(y=yes, n=no, x=blank)
    assert get_tables(read_table(text, codebook=CODEBOOK)) == EXPECTED
    assert get_tables(read_table(text.replace("Q1,Q2,Q3,Q4", "A,B,B,A"))) == EXPECTED


def test_skipped_question_is_missing_answer_not_question_asked_alone(read_table):
    text = BLOCKS.format(y="yes", n="no", x="") + "4,,yes,,\n"
    assert get_tables(read_table(text, codebook=CODEBOOK)) == EXPECTED


def test_block_may_hold_one_question(read_table):
    counts = read_table("B,A,B,consent\nyes,,,yes\n,yes,no,yes\n")
    assert get_tables(counts) == {("B",): [1, 0], ("A", "B"): [[0, 1], [0, 0]]}


def test_each_codebook_group_keeps_its_column_order(write_file):
    rows = zip("abcdefgh", "ABBABAAB", "xxxxyyyy", strict=True)
    codebook = write_file("label,question,group\n" + "\n".join(map(",".join, rows)), "codebook.csv")
    path = write_file("a,b,c,d,e,f,g,h\nyes,no,,,,,yes,no\n,,yes,no,yes,no,,\nyes,no,,,,,yes,no\n")
    assert [get_tables(level) for level in read(path, codebook=codebook).levels.values()] == [
        EXPECTED
    ] * 2


def test_row_in_two_blocks_is_rejected(read_error, read_table):
    text = BLOCKS.format(y="yes", n="no", x="") + "4,yes,yes,no,no\n"
    assert "row 5" in read_error(text, codebook=CODEBOOK)
    assert get_tables(read_table(text, codebook=CODEBOOK, where="id != 4")) == EXPECTED


def test_blocks_with_equal_column_order_are_rejected(read_error):
    assert "--columns order=" in read_error("A,A,B,B\nyes,,no,\n,no,,yes\n")


def test_blocks_of_ratings_remain_ratings(read_table):
    judgments = read_table("id,Q1,Q2,Q3,Q4\n1,10,20,,\n2,,,30,40\n", codebook=CODEBOOK)
    assert judgments.rating.tolist() == [10, 20, 40, 30]


def test_blocks_of_extreme_ratings_remain_ratings(read_table):
    judgments = read_table("id,Q1,Q2,Q3,Q4\n1,0,50,,\n2,,,100,50\n", codebook=CODEBOOK)
    assert judgments.rating.tolist() == [0, 50, 50, 100]


def test_repeated_text_column_is_not_an_order_block(read_error):
    assert "no layout" in read_error("x,comment,comment\n1,fine,\n2,,dull\n")


def test_display_positions_give_order(read_table):
    assert get_tables(read_table(POSITIONS, codebook={"Q1": "A", "Q2": "B"})) == EXPECTED
    assert get_tables(read_table(POSITIONS.replace("Q1", "A").replace("Q2", "B"))) == EXPECTED


def test_tied_display_positions_are_rejected(read_error):
    assert "row 5" in read_error(POSITIONS + "yes,no,1,1\n")


def test_ratings_with_display_positions_remain_ratings(read_table):
    text = "Q1,Q2,Main_DO_Q1,Main_DO_Q2\n10,20,1,2\n30,40,2,1\n"
    assert read_table(text, codebook={"Q1": "A", "Q2": "B"}).rating.tolist() == [10, 20, 30, 40]


def test_codebook_translates_one_display_position_column():
    codebook = {"Main_DO_A": "order", "1": "A then B", "2": "B then A"}
    frame = pd.read_csv(StringIO(POSITIONS.replace("Q1", "A").replace("Q2", "B")))
    assert get_tables(read(frame, codebook=codebook).levels["all"]) == EXPECTED


@pytest.mark.parametrize(
    "labels",
    [
        ("1", "0", "-1"),
        ("1", "2", "0"),
        ("1", "2", "8"),
        ("high", "low", "None"),
        ("yes", "no", ".a"),
    ],
)
def test_code_beside_binary_question_labels_is_rejected(labels):
    with pytest.raises(qcog.InputError, match="--missing"):
        read(build_frame(*labels))
    assert get_cells(read_counts(build_frame(*labels), missing=labels[2])) == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "labels", [("Ja", "Nein", "keine Angabe"), ("1", "2", "3"), ("Pro", "Con", "N/R")]
)
def test_third_answer_beside_binary_labels_gets_note(labels):
    study = read(build_frame(*labels))
    assert study.levels["all"].options["B"] != study.levels["all"].options["A"]
    assert any(labels[2] in note and "--missing" in note for note in study.notes)


@pytest.mark.parametrize("labels", [("accept", "decline"), ("play", "skip"), ("full", "empty")])
def test_choice_word_is_second_answer_of_binary_question(labels):
    assert set(read_counts(build_frame(*labels)).options["A"]) == set(labels)
    assert get_cells(read_counts(build_frame(*labels), yes=labels[0])) == [[1, 2], [3, 4]]


@pytest.mark.parametrize("rows", ["A B,yes,yes\nA B,skip,yes", "A B,Pro,Pro\nA B,Con,skip"])
def test_choice_word_beside_unanimous_answer_is_rejected(rows, read_error):
    assert "--missing=skip" in read_error("order,A,B\n" + rows)


def test_evenly_spaced_codes_are_answers():
    frame = pd.DataFrame({"order": "A B", "A": [1, 5, 9], "B": [9, 5, 1]})
    assert read_counts(frame).options["A"] == ("1", "5", "9")


def test_unanimous_level_takes_options_of_other_levels(write_file):
    path = write_file("site,order,A,B\nx,A B,1,2\nx,A B,2,1\ny,A B,1,1\n")
    assert read(path, by="site").levels["y"].options == {"A": ("1", "2"), "B": ("1", "2")}


def test_order_blocks_renamed_by_pandas_give_order():
    text = BLOCKS.format(y="yes", n="no", x="").replace("Q1,Q2,Q3,Q4", "A,B,B,A")
    assert get_tables(read_counts(pd.read_csv(StringIO(text)))) == EXPECTED
