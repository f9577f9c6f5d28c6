import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from qcog.inference.comparison import compare_model_pairs, select_winners, summarize_scores


def test_compare_model_pairs_matches_paired_t_test_with_better_model_first():
    higher_losses, lower_losses = np.random.default_rng(0).normal([[603], [600]], 2, (2, 8))
    (row,) = compare_model_pairs(pd.DataFrame({"x": higher_losses, "y": lower_losses})).itertuples()
    expected = stats.ttest_rel(lower_losses, higher_losses)
    assert (row.model, row.rival, row.unit_count) == ("y", "x", 8)
    assert (row.difference / row.se, row.p) == pytest.approx(expected[:2])
    assert (row.low, row.high) == pytest.approx(expected.confidence_interval())
    assert (row.model_wins, row.rival_wins) == (
        (lower_losses < higher_losses).sum(),
        (lower_losses > higher_losses).sum(),
    )


def test_summarize_scores_uses_only_units_that_every_model_scores():
    scores = pd.DataFrame({"x": [10, 20, 900], "y": [11, 23, np.nan]})
    assert summarize_scores(scores).to_numpy().tolist() == [[15, 0, 0, 2], [17, 2, 1, 0]]
    assert summarize_scores(scores, baseline="y")["difference"].tolist() == [-2, 0]


def test_comparison_without_shared_units_has_no_means_or_pairs():
    scores = pd.DataFrame({"x": [1, np.nan], "y": [np.nan, 2]})
    assert summarize_scores(scores)["mean"].isna().all()
    assert compare_model_pairs(scores).empty


def test_select_winners_gives_tie_to_earlier_column():
    scores = pd.DataFrame({"simple": [5 + 1e-9, 6], "full": [5, 4]})
    assert select_winners(scores, tie_tolerance=1e-6).tolist() == ["simple", "full"]


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(arrays(float, (6, 3), elements=st.integers(0, 9)))
def test_summarize_scores_is_unchanged_by_an_offset_for_each_unit(values):
    offsets = 100 * np.arange(6)[:, np.newaxis]
    original_summary, shifted_summary = (
        summarize_scores(pd.DataFrame(scores, columns=list("xyz")))
        for scores in (values, values + offsets)
    )
    pd.testing.assert_frame_equal(
        original_summary.drop(columns="mean"), shifted_summary.drop(columns="mean")
    )
    assert original_summary["win_count"].sum() == 6
