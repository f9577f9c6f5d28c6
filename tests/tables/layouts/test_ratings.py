"""The layouts and scales of ratings, on simulated data."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qcog
from qcog.tables.reader import read

WIDE = "id,P(B | A),P(A),age\np10,30,,20\np9,10,20,21\n"
LONG = "participant,question,rating,{}\n1,A,10,{}\n1,A,20,{}\n2,A,30,{}\n2,A,40,{}\n"
QUESTIONS = ["P(A)", "P(A and B)", "P(B)"]


def build_long_csv(column, first_level, second_level):
    return LONG.format(column, first_level, second_level, first_level, second_level)


def build_frame(values):
    """Reshape `values`, of shape (3 * n,), to a DataFrame of n rows with the columns QUESTIONS."""
    return pd.DataFrame(np.reshape(values, (-1, 3)), columns=QUESTIONS)


def read_with_suggested_scale(frame, **options):
    with pytest.raises(qcog.InputError) as error:
        read(frame, **options)
    scale = re.search(r"--scale ([\d.]+:[\d.]+:\d+(\.\d+)?)", str(error.value))[1]
    return read(frame, scale=scale).levels["all"]


def test_short_scale_requires_scale_option(read_table, read_error):
    text = "P(A),P(B)\n" + "1,7\n3,4\n" * 5
    assert "--scale 1:7:1" in read_error(text)
    assert read_table(text, scale="0:100:1").scale.point_count == 101


@pytest.mark.parametrize("suffix", [" %", " (%)", " [0-100]", " (in %)", ".1", "...3"])
def test_question_header_accepts_unit_or_duplicate_suffix(suffix, read_table):
    judgments = read_table(f"P(A),P(B | A){suffix}\n20,30\n")
    assert list(map(str, judgments.questions)) == ["P(A)", "P(B | A)"]


@pytest.mark.parametrize("width", ["0", "-5", "2.5", "100", "wide"])
def test_invalid_bin_width_is_rejected(width, read_error):
    assert "--bin" in read_error(WIDE, bin=width)


def test_wide_ratings_are_sorted_without_missing_cells(read_table, read_notes):
    judgments = read_table(WIDE)
    assert judgments.to_frame().to_numpy().tolist() == [
        ["p9", "P(A)", 20, 21],
        ["p9", "P(B | A)", 10, 21],
        ["p10", "P(B | A)", 30, 20],
    ]
    assert "2 people, 2 events (A, B), 2 questions, 3 ratings" in read_notes(WIDE)
    assert "Missing ratings: 1." in read_notes(WIDE)


@pytest.mark.parametrize(
    ("text", "participants"),
    [
        (",P(A),Subject\n1,50,007\n2,60,7\n", ("007", "7")),
        (",P(A)\nb,50\na,60\n", ("a", "b")),
        ("name,P(A)\nb,50\n\na,60\n", ("1", "2")),
    ],
)
def test_participant_falls_back_to_unnamed_column_then_row_number(text, participants, read_table):
    assert read_table(text).participants == participants


def test_equivalent_question_notations_are_merged(read_table):
    spellings = ["P(~A and B)", "¬A ∩ B", "p(not A & B)", "!a AND B"]
    rows = "".join(f"{participant},{text},50\n" for participant, text in enumerate(spellings))
    questions = read_table("id,question,rating\n" + rows).questions
    assert list(map(str, questions)) == ["P(~A and B)"]


def test_percent_sign_gives_proportion_of_scale(read_table, read_error):
    assert read_table("P(A),P(B)\n35%,1 %\n").rating.tolist() == [35, 1]
    assert read_table("P(A),P(B)\n30%,0.7\n", scale="0:1:0.1").rating.tolist() == [0.3, 0.7]
    assert 'found "5%"' in read_error("P(A),P(B)\n5%,3\n", scale="1:7")


def test_out_of_range_rating_error_names_cell(read_error):
    assert read_error("A title\n\nid,P(A),P(A | B)\n1,50,50\n2,50,140\n").startswith(
        'data.csv, row 5, column "P(A | B)": a rating lies between 0 and 100, found "140".'
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("P(A),P(B)\n0.25,1\n", "--scale 0:1:0.05"),
        ("P(A),P(B)\n33.5,50\n", "steps of 1"),
        ("P(A),P(B)\n-99,50\n", "between 0 and 100"),
        ("P(A),P(B)\nabout 30,50\n", 'a rating is a number, a blank or NA, found "about 30"'),
        ("id,P(A)\n1,50\n1,60\n", 'found "1" twice, also in data.csv, row 2'),
        ("id,P(A),story\n1,50,x\n1,60,y\n", "--by story"),
        ("id,P(A)\n1,50\n,60\n", 'row 3, column "id"'),
        ("P(A),P(A and ~A)\n50,50\n", "one event twice"),
        ("P(A),P(A | a)\n50,50\n", "one event twice"),
        ("P(A),P(A and)\n50,50\n", 'column "P(A and)": Cannot read'),
        ("P(A),Pr(B)\n50,50\n", 'column "Pr(B)": Cannot read'),
        ("P(A),P(B),A and B\n50,50,20\n", "Write P(A and B)"),
        ("id,question,rating\n1,A,5\n1,A nor B,5\n", 'row 3, column "question": Cannot read'),
        ("id,question,rating\n1,A,5\n1,,5\n", "a rating needs its question"),
        ("id,question,rating\n1,A,5\n1,B,5\n1,AgB,5\n1,notA,5\n", "--codebook"),
        ("pid,question,rating\n1,A,5\n2,A,6\n", "--columns participant="),
        ("id,question,rating,rating\n1,A,5,6\n", 'both give "rating"'),
    ],
)
def test_invalid_ratings_error_names_cause(text, expected, read_error):
    assert expected in read_error(text)


def test_explicit_scale_accepts_ratings_of_zero_and_one(read_table):
    assert read_table("P(A),P(B)\n0,1\n", scale="0:100:1").rating.tolist() == [0, 1]


def test_repeated_ratings_are_kept_with_note(read_table, read_notes):
    assert read_table(build_long_csv("block", 1, 2)).rating.tolist() == [10, 20, 30, 40]
    assert "Pooled as repeats: 2 rows" in read_notes(build_long_csv("block", 1, 2))
    assert read_table("P(A),p(A)\n20,10\n").rating.tolist() == [10, 20]
    assert "read as repeats" in read_notes("P(A),p(A)\n20,10\n")


@pytest.mark.parametrize(
    "text", [build_long_csv("city", "LA", "London"), build_long_csv("study", 1, 2)]
)
def test_scenarios_are_pooled_only_with_repeat_role(text, read_error, read_table):
    name = text.splitlines()[0].rpartition(",")[2]
    assert f"--by {name}" in read_error(text)
    assert len(read_table(text, columns={"repeat": name}).rating) == 4


def test_possible_scenario_column_gets_note(read_notes):
    assert "add --by kind" in read_notes(build_long_csv("kind", 1, 2))
    assert "add --by condition" in read_notes("P(A),condition\n50,x\n60,y\n")


def test_by_and_group_split_ratings_by_column(write_file):
    path = write_file(build_long_csv("city", "LA", "London"))
    levels = read(path, by="City").levels
    assert {name: level.rating.tolist() for name, level in levels.items()} == {
        "LA": [10, 30],
        "London": [20, 40],
    }
    assert list(read(path, by="city,participant").levels)[:2] == ["LA, 1", "LA, 2"]
    assert read(path, group="city").levels["all"].group.tolist() == ["LA", "London"] * 2


def test_invalid_time_is_nan_with_note(read_table, read_notes):
    assert np.isnan(read_table(build_long_csv("time", 1.5, -3)).time).tolist() == [False, True] * 2
    assert "2 ratings without a positive time" in read_notes(build_long_csv("time", 1.5, -3))
    assert read_table(build_long_csv("time", "noon", "noon")).time is None


def test_notes_count_participants_without_ratings(read_notes):
    assert "Left out 1 row with no data, first data.csv, row 3" in read_notes(
        "id,P(A)\n1,50\n2,NA\n"
    )
    assert "1 person who gave no rating: 2" in read_notes("id,question,rating\n1,A,50\n2,A,NA\n")


def test_covariates_are_numeric_only_if_lossless(read_table):
    covariates = read_table('P(A),zip,age,pay\n50,01234,20,"1,500"\n60,99999,NA,950\n').covariates
    assert covariates["zip"].tolist() == ["01234", "99999"]
    assert covariates["pay"].tolist() == ["1,500", "950"]
    np.testing.assert_array_equal(covariates["age"], [20, np.nan])


@pytest.mark.parametrize("high", [7, 10, 11, 12, 15, 20, 25, 50])
def test_short_scale_is_rejected_with_working_suggestion(high):
    frame = build_frame(np.tile(np.arange(high + 1), 3))
    assert str(read_with_suggested_scale(frame).scale) == f"0:{high}:1"
    assert read(frame, scale="0:100").levels["all"].scale.high == 100


def test_short_scale_is_detected_below_its_endpoint():
    assert read_with_suggested_scale(build_frame(np.arange(4, 19))).scale.high == 20


def test_complement_sums_reveal_short_scale():
    frame = pd.DataFrame({"P(A)": [30, 12, 35], "P(~A)": [10, 28, 5]})
    assert read_with_suggested_scale(frame).scale.high == 40


@pytest.mark.parametrize(
    "values", [np.arange(36), np.tile([0, 5, 10, 20, 25, 50], 6), np.tile([1, 2, 5, 10, 2, 30], 6)]
)
def test_low_percentages_are_read(values):
    assert read(build_frame(values)).levels["all"].rating.sum() == values.sum()


@pytest.mark.parametrize(
    ("high", "decimals", "scale"), [(100, 4, None), (100, 1, None), (1, 4, "0:1"), (7, 4, "0:7")]
)
def test_check_uses_exact_continuous_ratings(high, decimals, scale):
    frame = build_frame(np.random.default_rng(0).uniform(0, high, 30).round(decimals))
    means = qcog.check(frame, scale=scale).tables()["means"].set_index("question")["mean"]
    assert_allclose(means[QUESTIONS], frame.mean() / high)
    assert read(frame, scale=scale).levels["all"].scale.point_count > 100


def test_fit_scores_continuous_ratings_at_nearest_point():
    ratings = np.random.default_rng(1).uniform(0, 100, 12)
    frame = pd.DataFrame({"id": 1, "question": QUESTIONS * 4, "rating": ratings})
    continuous_g2, rounded_g2 = (
        qcog.fit(table, model="bayesian-sampler", jobs=1).tables()["fits"]["g2"]
        for table in (frame, frame.round())
    )
    assert_allclose(continuous_g2, rounded_g2, atol=1e-3)


def test_continuous_repeats_do_not_depend_on_row_order():
    frame = pd.DataFrame({"id": 1, "question": "A", "rating": [50.31, 50.12, 50.23]})
    assert_array_equal(read(frame).levels["all"].rating, [50.12, 50.23, 50.31])


def test_discrete_ratings_on_wrong_step_are_rejected_with_working_suggestion():
    judgments = read_with_suggested_scale(build_frame([0.11, 0.23, 0.37]), scale="0:1:0.1")
    assert str(judgments.scale) == "0:1:0.01"
    assert str(read_with_suggested_scale(build_frame([33.5, 50, 60])).scale) == "0:100:0.5"


def test_proportions_among_percentages_are_rejected(read_error, read_table):
    text = "P(A),P(B),P(C)\n40,60,70\n0.35,0.62,0.27\n"
    assert "row 3" in read_error(text)
    assert read_table("P(A),P(B)\n40,0.35%\n").rating.tolist() == [40, 0.35]


def test_short_scale_with_missing_code_is_rejected():
    frame = pd.DataFrame({"P(A)": [*range(21), 99]})
    with pytest.raises(qcog.InputError, match=r"--missing=99.*--scale 0:20:1"):
        read(frame)
    assert read(frame, missing=99, scale="0:20:1").levels["all"].rating.tolist() == list(range(21))
    assert read(frame, scale="0:100:1").levels["all"].rating[-1] == 99
