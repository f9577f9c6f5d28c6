"""Pooled scenarios and misspelled names, on simulated data."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from qcog.errors import InputError
from qcog.tables.reader import read

MEANS = {"P(A)": 80, "P(B)": 20, "P(A and B)": 35}


def simulate_ratings(name, *, is_reversed, participant_count=6):
    """Simulate two levels of the column `name`. If `is_reversed`, level 2 has 100 - mean."""
    rng = np.random.default_rng(0)
    rows = [
        (participant, level, question, 100 - mean if is_reversed and level == 2 else mean)
        for participant, level, (question, mean) in product(
            range(participant_count), (1, 2), MEANS.items()
        )
    ]
    frame = pd.DataFrame(rows, columns=["participant", name, "question", "rating"])
    return frame.assign(rating=frame["rating"] + rng.integers(-10, 11, len(frame)))


def build_counts(*orders):
    cells = product(orders, product(["yes", "no"], repeat=2))
    rows = [(*order, *answers, 10) for order, answers in cells]
    return pd.DataFrame(rows, columns=["first", "second", "first_answer", "second_answer", "count"])


def test_group_column_and_its_copy_get_no_pooling_note(read_notes):
    text = "id,story,scenario,P(A)\n1,x,Bill,10\n1,y,Linda,20\n2,x,Bill,30\n2,y,Linda,40\n"
    message = read_notes(text, group="story")
    assert "read together" not in message
    assert "vary within a person: scenario." in message


@pytest.mark.parametrize(
    ("name", "is_reversed"), [("item", False), ("stim_no", False), ("x", True), ("Aufgabe", True)]
)
def test_numbered_scenarios_are_rejected_with_working_remedies(name, is_reversed):
    frame = simulate_ratings(name, is_reversed=is_reversed)
    with pytest.raises(InputError, match=f"--by {name}"):
        read(frame)
    assert [len(level.rating) for level in read(frame, by=name).levels.values()] == [18, 18]
    assert len(read(frame, columns={"repeat": name}).levels["all"].rating) == 36


@pytest.mark.parametrize("name", ["block", "Durchgang", "pass"])
def test_numbered_repeats_are_pooled(name):
    frame = simulate_ratings(name, is_reversed=False, participant_count=200)
    assert len(read(frame).levels["all"].rating) == 1200


def test_counter_and_response_dependent_columns_are_not_scenarios():
    frame = simulate_ratings("block", is_reversed=False)
    frame["item"] = frame.groupby("participant").cumcount()
    frame["confidence"] = frame["rating"] // 10
    assert len(read(frame).levels["all"].rating) == 36


@pytest.mark.parametrize("name", ["item", "x"])
def test_numbered_scenarios_of_answers_are_rejected(name):
    rows = [
        (participant, level, *order, answer, answer)
        for participant, order in product(range(10), ("AB", "BA"))
        for level, answer in ((1, "yes"), (2, "no"))
    ]
    columns = ["participant", name, "first", "second", "first_answer", "second_answer"]
    with pytest.raises(InputError, match=f"--by {name}"):
        read(pd.DataFrame(rows, columns=columns))


@pytest.mark.parametrize("typo", ["Clintn", "Clintno", "Klinton", "Clinnton", "Clin ton", "Clitn"])
@pytest.mark.parametrize("row_count", [1, 4])
def test_misspelled_question_is_rejected(typo, row_count):
    frame = build_counts(("Clinton", "Gore"), ("Gore", "Clinton"))
    frame.loc[: row_count - 1, "first"] = typo
    with pytest.raises(InputError, match=f'"{typo}"'):
        read(frame)
    assert read(frame, codebook={typo: "Clinton"}).levels["all"].questions == ("Clinton", "Gore")
    assert typo in read(frame, codebook={typo: typo}).levels["all"].questions


@pytest.mark.parametrize(
    "orders",
    [
        [("Q1", "Q2"), ("Q2", "Q3")],
        [("A1", "B1"), ("B1", "A2"), ("A2", "B2"), ("B2", "A1")],
        [("Question1", "Other"), ("Other", "Question2")],
        [("ItemA", "Other"), ("Other", "ItemB")],
        [("honest", "kind"), ("kind", "dishonest")],
        [("increase", "tax"), ("tax", "decrease")],
        [("Iran", "Iraq"), ("Iraq", "Iran")],
        [("Iran", "Cuba"), ("Cuba", "Iran"), ("Iraq", "Cuba"), ("Cuba", "Iraq")],
        [("male", "tall"), ("pale", "sick")],
    ],
)
def test_distinct_similar_questions_are_read(orders):
    expected = {name for order in orders for name in order}
    assert set(read(build_counts(*orders)).levels["all"].questions) == expected


def test_misspelled_event_is_rejected(read_error, read_table):
    wide_csv = "P(teller),P(feminist),P(teler and feminist)\n20,80,40\n"
    assert '"teler"' in read_error(wide_csv)
    assert read_table(wide_csv, codebook={"teler": "teler"}).events == (
        "feminist",
        "teler",
        "teller",
    )
    long_csv = "id,question,rating\n0,teler,30\n" + "".join(
        f"{index},teller,40\n" for index in range(1, 6)
    )
    assert '"teler"' in read_error(long_csv)
    assert read_table(long_csv, codebook={"teler": "teler"}).events == ("teler", "teller")


def test_similar_events_are_read(read_table):
    assert read_table("P(rain),P(train)\n20,80\n").events == ("rain", "train")


def test_misspelled_hypothesis_is_rejected(read_error):
    names = ["Chda", *["Chad"] * 5]
    rows = "".join(
        f"{index},{name},0,50\n{index},John,100,50\n" for index, name in enumerate(names)
    )
    assert '"Chda"' in read_error("id,hypothesis,prior,posterior\n" + rows)


@pytest.mark.parametrize(
    ("yes", "no", "typo"),
    [
        ("Yes", "No", "Yse"),
        ("Yes", "No", "Ys"),
        ("Oui", "Non", "Uoi"),
        ("Agree", "Oppose", "Agere"),
    ],
)
def test_misspelled_answer_is_rejected(yes, no, typo):
    frame = build_counts(("A", "B"), ("B", "A")).replace({"yes": yes, "no": no})
    frame.loc[0, "first_answer"] = typo
    with pytest.raises(InputError, match=f'"{typo}" and "{yes}"'):
        read(frame)
    assert len(read(frame, codebook={typo: yes}).levels["all"].options["A"]) == 2
    assert typo in read(frame, codebook={typo: typo}).levels["all"].options["A"]


@pytest.mark.parametrize(
    "labels", [("NE", "NW", "SE"), ("Iran", "Iraq", "Cuba"), ("Oui", "Non", "NSP")]
)
def test_distinct_similar_answers_are_read(labels):
    frame = pd.DataFrame(product(labels, repeat=2), columns=["A", "B"]).assign(order="A B")
    assert set(read(frame).levels["all"].options["A"]) == set(labels)


def test_misspelled_hypothesis_of_one_of_two_participants_is_rejected(read_error):
    rows = "a,butler,50,20\na,gardener,50,80\nb,butler,50,20\nb,gardner,50,80\n"
    assert '"gardner"' in read_error("id,hypothesis,prior,posterior\n" + rows)
