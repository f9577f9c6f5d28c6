"""Missing-value codes, SPSS and Stata value labels, and jsPsych's forms and buttons."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from qcog.errors import InputError
from qcog.tables.reader import read
from tests.tables.writers import write_frame

TRIAL_OPTIONS = {"columns": "question=stimulus,rating=response"}
HEADERS = "P(A),P(B),P(A and B),P(A or B)"
ROWS = ["62,30,41,70", "80,25,35,77", "51,45,20,65", "70,10,14,90", "67,35,50,58"]
MEANS = "66,29,32,72"
NUMBERED, NAMED = ["p1", "p2", "p3", "p4", "p5"], ["ann", "bo", "cy", "di", "ed"]
ANSWERS = {"A": [2, 2, 1], "B": [1, 1, 1], "order": [1, 1, 2]}
ORDER_LABELS = {1: "A then B", 2: "B then A"}
CODEBOOK = {"Q1": "P(A)", "Q2": "P(B)"}
BUTTON_COLUMNS = "questions=stimulus,answers=response"


def build_jspsych_frame():
    rows = []
    for name, slider_value, age in (("s1", 100, "17"), ("s2", 50, "30"), ("s3", 100, "41")):
        trials = [("rating", "P(A)", 60), ("attention", "Slide to 100", slider_value)]
        trials += [
            ("form", None, json.dumps({"age": age, "Q0": "x", "mood": mood})) for mood in "ab"
        ]
        rows += [(name, "plugin", *trial) for trial in trials]
    return pd.DataFrame(rows, columns=["subject_id", "trial_type", "task", "stimulus", "response"])


def build_table(identifiers, *footer_rows):
    rows = (f"{identifier},{row}" for identifier, row in zip(identifiers, ROWS, strict=True))
    return "\n".join([f"id,{HEADERS}", *rows, *footer_rows])


def count_answer_sequences(counts):
    """Return the count of each sequence of answer labels, in the order asked."""
    return {
        tuple(
            counts.options[question][answer]
            for question, answer in zip(tally.questions, tally.answers, strict=True)
        ): tally.count
        for tally in counts.tallies
    }


@pytest.fixture(params=[".sav", ".dta"])
def write_labelled(request, tmp_path):
    """Return a function that writes columns with value labels as an SPSS or Stata file."""

    def write_labelled(columns, value_labels, name="data"):
        write_file = pyreadstat.write_sav if request.param == ".sav" else pyreadstat.write_dta
        path = tmp_path / (name + request.param)
        write_file(pd.DataFrame(columns), path, variable_value_labels=value_labels)
        return path

    return write_labelled


@pytest.fixture(params=[".json", ".csv"])
def write_trials(request, tmp_path):
    """Return a function that writes jsPsych trials. In CSV, nested values are JSON."""

    def write_trials(trials):
        frame = pd.DataFrame(trials, dtype=object)
        if request.param == ".csv":
            frame = frame.map(
                lambda value: json.dumps(value) if isinstance(value, dict | list) else value
            )
        return write_frame(frame, tmp_path / f"trials{request.param}")

    return write_trials


def build_trial(subject, response, trial_type="survey-text", **fields):
    return {"trial_type": trial_type, "subject": subject, "response": response, **fields}


def build_button_trials(indices, **fields):
    return [
        build_trial(subject, index, "html-button-response", stimulus="A", **fields)
        for subject, index in enumerate(indices)
    ]


def test_jspsych_constant_named_items_become_covariates():
    ratings = read(
        build_jspsych_frame(), where="task == rating and age >= 18", **TRIAL_OPTIONS
    ).levels["all"]
    assert ratings.covariates["age"].to_dict() == {"s2": 30, "s3": 41}
    assert not {"Q0", "mood"} & set(ratings.covariates)


def test_unlabelled_mean_row_below_empty_line_is_dropped(read_table):
    assert len(read_table("\n".join([HEADERS, *ROWS, "", MEANS])).participants) == 5


def test_mean_row_is_dropped_if_it_excludes_missing_codes(read_table):
    text = build_table(NUMBERED, "p6,-99,-99,-99,-99", f"ka,{MEANS}")
    assert read_table(text, missing=-99).participants == tuple(NUMBERED)


def test_missing_codes_blank_measurements_but_not_identifiers(read_table):
    text = "id,P(A),P(B),age\n99,99.0,20,-1\n2,70,Refused,30\n"
    judgments = read_table(text, missing=[99, "-1", "refused"], where="age != 17")
    assert judgments.to_frame()[["participant", "rating"]].to_numpy().tolist() == [
        ["2", 70],
        ["99", 20],
    ]
    assert judgments.covariates["age"].dropna().to_dict() == {"2": 30}


@pytest.mark.parametrize("labels", [{1: "No", 2: "Yes"}, {1: "1. No", 2: "2. Yes"}])
def test_value_labels_decide_which_answer_is_yes(labels, write_labelled):
    path = write_labelled(ANSWERS, {"A": labels, "B": {1: "Yes", 2: "No"}, "order": ORDER_LABELS})
    assert count_answer_sequences(read(path).levels["all"]) == {("yes", "yes"): 2, ("yes", "no"): 1}


@pytest.mark.parametrize("yes", ["Oui", 2, ["A=2", "b=2"]])
def test_yes_option_takes_value_label_or_code(yes, write_labelled):
    labels = {1: "Non", 2: "Oui"}
    columns = ANSWERS | {"B": [1, 1, 2]}
    path = write_labelled(columns, {"A": labels, "B": labels, "order": ORDER_LABELS})
    tables = read(path, yes=yes).levels["all"].tables()
    assert tables["all", ("A", "B")].tolist() == [[0, 2], [0, 0]]


def test_conflicting_value_labels_in_directory_are_rejected(write_labelled):
    for name, labels in (("a", {1: "No", 2: "Yes"}), ("b", {1: "Yes", 2: "No"})):
        path = write_labelled(ANSWERS, {"A": labels, "B": labels, "order": ORDER_LABELS}, name)
    with pytest.raises(InputError, match="value label"):
        read(path.parent)


def test_spss_missing_code_is_not_zero_prior(tmp_path):
    columns = {"prior_a": [100, 40], "prior_b": [-99, 60], "posterior_a": 30, "posterior_b": 70}
    path = tmp_path / "data.sav"
    pyreadstat.write_sav(pd.DataFrame(columns), path, missing_ranges={"prior_b": [-99]})
    np.testing.assert_array_equal(read(path).levels["all"].prior, [[np.nan, np.nan], [40, 60]])


def test_rating_labelled_as_non_answer_is_missing(write_labelled):
    labels = {"Q1": {0: "Impossible", 50: "Don't know", 99: "Refused"}, "arm": {1: "control"}}
    path = write_labelled({"Q1": [0, 50, 99, 70], "arm": [1, 1, 1, 2]}, labels)
    judgments = read(path, codebook=CODEBOOK, where="arm == control").levels["all"]
    assert judgments.rating.tolist() == [0, 50]


@pytest.mark.parametrize("empty", [{"Q0": ""}, {"Q0": None}, {"P0_Q0": " "}, {}, None])
def test_jspsych_empty_answer_is_missing(empty, write_trials):
    trials = [build_trial(1, {"Q0": "12,5"}, stimulus="A"), build_trial(1, empty, stimulus="B")]
    options = {"columns": "question=stimulus,rating=response", "scale": "0:100:0.5"}
    assert read(write_trials(trials), **options).levels["all"].rating.tolist() == [12.5]


def test_jspsych_default_items_are_read_from_selected_trial(write_trials):
    trials = [
        trial
        for subject, answers in ((1, {"Q0": "80", "Q1": "20"}), (2, {"Q0": "70", "Q1": ""}))
        for trial in (
            build_trial(subject, {"Q0": "31"}, task="age"),
            build_trial(subject, answers, task="rating"),
        )
    ]
    path, codebook = write_trials(trials), {"Q0": "P(A)", "Q1": "P(B)"}
    study = read(path, codebook=codebook, where="task == rating")
    assert study.levels["all"].rating.tolist() == [80, 20, 70]
    with pytest.raises(InputError, match="one row per participant"):
        read(path, codebook=codebook)


def test_jspsych_named_items_in_several_trials_form_one_row(write_trials):
    responses = [(1, None), (1, {"rain": 80}), (1, {"P(B)": 20}), (2, {"rain": 70})]
    path = write_trials([build_trial(*response) for response in responses])
    assert read(path, codebook={"rain": "P(A)"}).levels["all"].rating.tolist() == [80, 20, 70]


def test_jspsych_button_index_takes_label_from_choices(write_trials):
    trials = build_button_trials([0, 0, 1], choices=["Yes", "No"])
    trials[2]["choices"] = ["<b>No</b>", "<b>Yes</b>"]
    counts = read(write_trials(trials), columns=BUTTON_COLUMNS).levels["all"]
    assert counts.tables()["all", ("A",)].tolist() == [3, 0]


def test_jspsych_button_index_without_choices_is_not_yes_or_no(write_trials):
    path = write_trials(build_button_trials([0, 0, 1]))
    assert read(path, columns=BUTTON_COLUMNS).levels["all"].options["A"] == ("button 0", "button 1")
    for yes, expected in ((0, [2, 1]), (1, [1, 2])):
        counts = read(path, columns=BUTTON_COLUMNS, yes=yes).levels["all"]
        assert counts.tables()["all", ("A",)].tolist() == expected


def test_jspsych_button_index_in_wide_table_is_not_yes_or_no(read_table):
    text = "trial_type,id,order,A,B\nhtml-button-response,1,A B,0,1\nhtml-button-response,2,B A,1,0"
    assert set(read_table(text).options.values()) == {("button 0", "button 1")}


def test_jspsych_button_index_is_translated_by_codebook(write_trials):
    path = write_trials(build_button_trials([0, 0, 1]))
    codebook = {"A": "A", "0": "yes", "1": "no"}
    counts = read(path, columns=BUTTON_COLUMNS, codebook=codebook).levels["all"]
    assert counts.tables()["all", ("A",)].tolist() == [2, 1]


def test_missing_code_is_not_level_or_question(read_error):
    assert 'row 3, column "arm"' in read_error("P(A),arm\n50,1\n60,-99\n", by="arm", missing=-99)
    pairs = "first,second,first_answer,second_answer\nA,B,yes,no\nA,NA,yes,no\n"
    assert 'row 3, column "second"' in read_error(pairs)


@pytest.mark.parametrize(
    "labels",
    [{"A": {0: "Yes"}, "B": {0: "Yes"}}, {"A": {0: "Yes", 1: "No"}}, {"B": {0: "Ja", 1: "Nein"}}],
)
def test_unlabelled_code_that_contradicts_value_labels_is_rejected(labels, write_labelled):
    path = write_labelled({"A": [0, 0, 1], "B": [0, 1, 1], "order": "A B"}, labels)
    with pytest.raises(InputError, match="--yes"):
        read(path)
    assert read(path, yes=0).levels["all"].tables()["all", ("A", "B")].tolist() == [[1, 1], [0, 1]]


def test_unlabelled_code_that_agrees_with_value_labels_is_read(write_labelled):
    path = write_labelled({"A": [1, 1, 0], "B": [1, 0, 0], "order": "A B"}, {"A": {1: "Yes"}})
    assert read(path).levels["all"].tables()["all", ("A", "B")].tolist() == [[1, 1], [0, 1]]


def test_missing_code_with_unknown_value_label_is_rejected(write_labelled):
    path = write_labelled({"Q1": [40, 99, 100]}, {"Q1": {99: "Keine Angabe", 100: "sicher"}})
    with pytest.raises(InputError, match='--missing="Keine Angabe"'):
        read(path, codebook=CODEBOOK)
    for options, expected in (
        ({"missing": "Keine Angabe", "codebook": CODEBOOK}, [40, 100]),
        ({"codebook": CODEBOOK | {"99": "99"}}, [40, 99, 100]),
    ):
        assert read(path, **options).levels["all"].rating.tolist() == expected


def test_labelled_scale_endpoint_is_rating(write_labelled):
    path = write_labelled({"Q1": [40, 99, 70]}, {"Q1": {99: "sicher"}})
    assert read(path, codebook=CODEBOOK, scale="1:99:1").levels["all"].rating.tolist() == [
        40,
        99,
        70,
    ]


def test_jspsych_choices_for_one_answer_of_pair_are_rejected(write_trials):
    trials = build_button_trials(
        [0, 1, 1], choices=["Yes", "No"], first="A", second="B", first_answer=0
    )
    path, columns = write_trials(trials), "second_answer=response"
    with pytest.raises(InputError, match="--codebook"):
        read(path, columns=columns)
    counts = read(path, columns=columns, codebook={"0": "yes", "1": "no"}).levels["all"]
    assert counts.tables()["all", ("A", "B")].tolist() == [[1, 2], [0, 0]]
