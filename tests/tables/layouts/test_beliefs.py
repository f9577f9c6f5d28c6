"""The layouts of priors and posteriors."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from qcog.tables.reader import read

UPDATES_CSV = """Ppt,condition,prior_H,prior_K,posterior_H,posterior_K,evidence,reverse_H
001,A,0,100,50,50,,
002,A,10,90,60,40,,
003,B,0,100,,,40,80
004,B,5,95,,,30,90
"""
WIDE = "prior_a,prior_b,posterior_a,posterior_b"
SUMMARY = "hypothesis,stage,mean,sd,51-100,0-50\n"
THREE_HYPOTHESES = "prior_a,prior_b,prior_c,posterior_a,posterior_b,posterior_c"
URNS = (
    f"urns,{THREE_HYPOTHESES}\n2,50,50,,70,30,\n2,40,60,,60,40,\n"
    "3,30,30,40,60,20,20\n3,0,60,40,50,30,20\n"
)


def test_invalid_sum_error_suggests_valid_where_condition(read_error, read_table):
    text = UPDATES_CSV.replace("10,90", "30,90").replace("5,95", "5,75")
    message = read_error(text, columns="participant=Ppt")
    where = re.search(r'2 people with such a sum: --where "(.*)"', message)[1]
    assert read_table(text, columns="participant=Ppt", where=where).participants == ("001", "003")


def test_note_suggests_by_only_for_levels_with_paired_updates(read_notes):
    assert "--by condition" not in read_notes(UPDATES_CSV)
    assert "--by condition" in read_notes(UPDATES_CSV.replace("002,A", "002,B"))


def test_textual_evidence_column_is_covariate(read_table):
    header = "prior_a,prior_b,posterior_a,posterior_b,evidence\n"
    updates = read_table(header + "30,70,60,40,strong\n30,70,40,60,weak\n")
    assert updates.covariates["evidence"].tolist() == ["strong", "weak"]


def test_total_column_is_not_hypothesis(read_table):
    header = "prior_a,prior_b,prior_total,posterior_a,posterior_b,posterior_total\n"
    assert read_table(header + "30,70,100,60,40,100\n").hypotheses == ("a", "b")
    assert read_table(header + "30,60,10,60,20,20\n").hypotheses == ("a", "b", "total")


def test_single_hypothesis_with_percent_sign_uses_unit_100(read_table):
    assert read_table("prior_ill,posterior_ill\n1%,0.5%\n").prior.tolist() == [[1, 99]]


def test_wide_and_long_updates_keep_equal_input_values(read_table):
    wide_updates = read_table("id," + WIDE + ",evidence,reverse_b\n1,33,66,10,90,40,79\n")
    long_updates = read_table(
        "id,hypothesis,prior,posterior,evidence,reverse\n1,b,66,90,40,79\n1,a,33,10,40,\n"
    )
    for updates in (wide_updates, long_updates):
        assert (updates.hypotheses, updates.unit) == (("a", "b"), 100)
        assert updates.prior.tolist() == [[33, 66]]
        assert_allclose(updates.prior_proportions, [[1 / 3, 2 / 3]])
        assert updates.posterior_proportions.tolist() == [[0.1, 0.9]]
        assert updates.evidence_proportions.tolist() == [0.4]
        assert_array_equal(updates.reverse_proportions, [[np.nan, 0.79]])


def test_inexact_sum_gets_note(read_notes):
    assert "Normalised 1 prior that summed to 99%" in read_notes(WIDE + "\n33,66,10,90\n")


def test_between_subjects_stages_are_unpaired(read_table):
    updates = read_table(WIDE + "\n20,80,,\n,,50,50\n0,100,1,99\n")
    assert updates.is_paired.tolist() == [False, False, True]
    assert updates.select_rows(updates.is_paired).participants == ("3",)


def test_empty_cell_is_zero_only_if_row_sums_to_100(read_table, read_notes):
    text = WIDE + "\n,100,50,50\n,99,50,50\n"
    assert_array_equal(read_table(text).prior, [[0, 100], [np.nan, np.nan]])
    assert "Read blanks as 0 in 1 prior" in read_notes(text)
    assert "Left out 1 prior with blanks, first data.csv, row 3" in read_notes(text)


def test_mixed_units_are_converted_exactly(read_table):
    updates = read_table(WIDE + ",evidence\n0.07,0.93,10,90,0.29\n1e-20,1,10,90,0.5\n")
    assert updates.prior.tolist() == [[7, 93], [1e-18, 100]]
    assert updates.evidence.tolist() == [29, 50]


def test_textual_belief_column_is_covariate(read_table):
    updates = read_table(WIDE + ",prior_quarter,posterior_quarter\n20,80,50,50,2007Q1,2007Q2\n")
    assert updates.hypotheses == ("a", "b")
    assert updates.covariates["prior_quarter"].tolist() == ["2007Q1"]


def test_single_hypothesis_gets_negation(read_table):
    updates = read_table("prior_guilty,posterior_guilty\n0,65.5\n,1\n")
    assert updates.hypotheses == ("guilty", "not guilty")
    assert updates.posterior.tolist() == [[65.5, 34.5], [1, 99]]
    assert updates.is_paired.tolist() == [True, False]


def test_numeric_hypotheses_are_sorted_by_value(read_table):
    updates = read_table("prior_1,prior_-1,posterior_1,posterior_-1\n20,80,50,50\n")
    assert (updates.hypotheses, updates.prior.tolist()) == (("-1", "1"), [[80, 20]])


def test_summary_reads_means_sds_and_histograms(read_table):
    rows = "b,posterior,60,,3,1\na,Prior,10,5,0,30\nb,prior,90,6,30,0\na,posterior,40,,1,3\n"
    summary = read_table(SUMMARY + rows)
    assert summary.bins == ((0, 50), (51, 100))
    assert (summary.prior.mean.tolist(), summary.prior.sd.tolist()) == ([10, 90], [5, 6])
    assert summary.posterior.sd is None
    assert summary.posterior.histogram.tolist() == [[0.75, 0.25], [0.25, 0.75]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (WIDE + "\n20,80,50,50\n20,60,50,50\n", "row 3, columns prior_*: the values must sum"),
        (WIDE + "\n-5,105,50,50\n", 'row 2, column "prior_a"'),
        (WIDE + ",evidence\n20,80,50,50,140\n", 'column "evidence"'),
        (WIDE + ",prior_c\n20,80,50,50,0\n", "no posterior_c"),
        (WIDE + "\n20,,50,\n", "a value for every hypothesis"),
        ("hypothesis,prior,posterior\na,20,50\n", "found 1"),
        ("hypothesis,stage,mean,0,10-Jan\na,prior,10,1,1\nb,prior,90,1,1\n", '"10-Jan"'),
        ("hypothesis,prior,posterior\na,1,0\nb,0,1\na,1,0\nb,0,1\n", "participant=COLUMN"),
        ("hypothesis,prior,posterior,evidence\na,1,0,0.2\nb,0,1,0.3\n", "one P(evidence)"),
        (
            "hypothesis,stage,mean\na,prior,10\nb,prior,90\na,posterior,100\n",
            '"b" has no posterior',
        ),
        ("hypothesis,stage,mean\na,prior,10\nb,middle,90\n", "prior or posterior"),
        ("hypothesis,stage,mean,0-20,10-30\na,prior,10,1,1\nb,prior,90,1,1\n", "overlap"),
    ],
)
def test_invalid_updates_error_names_cause(text, expected, read_error):
    assert expected in read_error(text)


@pytest.mark.parametrize(("cell", "missing"), [("NA", None), ("-", None), ("-99", "-99")])
def test_missing_prior_is_not_zero(cell, missing, read_table):
    text = f"{THREE_HYPOTHESES}\n50,50,{cell},40,40,20\n50,50,0,40,40,20\n"
    assert_array_equal(read_table(text, missing=missing).prior, [[np.nan] * 3, [50, 50, 0]])


def test_absent_row_is_not_zero(read_table):
    rows = "1,a,50,40\n1,b,50,60\n2,a,50,40\n2,b,30,40\n2,c,20,20\n"
    updates = read_table("id,hypothesis,prior,posterior\n" + rows)
    assert_array_equal(updates.prior, [[np.nan] * 3, [50, 30, 20]])


def test_column_absent_from_one_file_is_not_zero(write_file):
    write_file(WIDE + "\n50,50,40,60\n", "study/1.csv")
    path = write_file(THREE_HYPOTHESES + "\n50,50,,40,40,20\n", "study/2.csv")
    assert_array_equal(read(path.parent).levels["all"].prior, [[np.nan] * 3, [50, 50, 0]])


def test_hypothesis_blank_in_whole_level_is_dropped(write_file):
    levels = read(write_file(URNS), by="urns").levels
    assert [updates.hypotheses for updates in levels.values()] == [("a", "b"), ("a", "b", "c")]
    assert levels["2"].prior.tolist() == [[50, 50], [40, 60]]


@pytest.mark.parametrize("group", [None, "urns"])
def test_levels_with_different_hypotheses_are_not_read_together(group, read_error):
    assert "--by urns" in read_error(URNS, group=group)


def test_rounded_priors_beside_unused_hypothesis_are_read(read_table):
    text = f"{THREE_HYPOTHESES},prior_d,posterior_d\n33,33,33,50,25,25,,\n"
    assert_allclose(read_table(text).prior_proportions, [[1 / 3] * 3])
    updates = read_table(text + "25,25,25,10,20,30,25,40\n")
    assert_allclose(updates.prior_proportions, [[1 / 3] * 3 + [0], [1 / 4] * 4])


def test_unpaired_column_remedy_works(read_error, read_table):
    text = WIDE + ",prior_time\n20,80,50,50,3\n"
    assert "--columns covariate_time=prior_time" in read_error(text)
    assert read_table(text, columns="covariate_time=prior_time").hypotheses == ("a", "b")


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 4), st.integers(2, 4))
def test_rows_by_stage_read_back_in_any_order(seed, participant_count, hypothesis_count):
    rng = np.random.default_rng(seed)
    expected = rng.multinomial(
        100, [1 / hypothesis_count] * hypothesis_count, (2, participant_count)
    )
    rows = [
        (participant, ("prior", "posterior")[stage], f"H{hypothesis}", rating)
        for (stage, participant, hypothesis), rating in np.ndenumerate(expected)
    ]
    frame = pd.DataFrame(rows, columns=["participant", "stage", "hypothesis", "rating"])
    updates = read(frame.sample(frac=1, random_state=seed)).levels["all"]
    assert_array_equal([updates.prior, updates.posterior], expected)


def test_rows_by_stage_accept_single_hypothesis_coded_stages_and_one_stage(read_table):
    text = "id,stage,hypothesis,rating,reverse\n1,t1,ill,0,80\n1,t2,ill,40,\n2,t2,ill,70,\n"
    updates = read_table(text, codebook={"t1": "prior", "t2": "posterior"})
    assert updates.hypotheses == ("ill", "not ill")
    assert_array_equal(updates.prior, [[0, 100], [np.nan, np.nan]])
    assert_array_equal(updates.posterior, [[40, 60], [70, 30]])
    assert updates.reverse[0, 0] == 80


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,stage,hypothesis,rating\n1,prior,a,10\n1,middle,a,20\n", '"middle"'),
        ("id,stage,hypothesis,rating\n1,prior,a,10\n1,before,a,20\n", "twice"),
        ("id,stage,hypothesis,belief\n1,prior,a,10\n1,posterior,a,20\n", "--columns rating="),
    ],
)
def test_invalid_stage_rows_are_rejected(text, expected, read_error):
    assert expected in read_error(text)


def test_empty_prior_is_zero_while_missing_code_is_not(read_table):
    text = f"{THREE_HYPOTHESES}\n50,50,-99,40,40,20\n50,50,,40,40,20\n"
    assert_array_equal(read_table(text, missing=-99).prior, [[np.nan] * 3, [50, 50, 0]])
