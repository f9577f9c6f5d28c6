"""Scales, table classes and distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from qcog.errors import InputError
from qcog.tables.data import Counts, Scale, normalize_distribution
from qcog.tables.reader import read

WIDE = "id,P(B | A),P(A),age\np10,30,,20\np9,10,20,21\n"
PARTICIPANTS_CSV = """id,P(A),catch,Duration (in seconds),task,done,day
007,10,4,100,slider,TRUE,2024-01-31 09:00
7,20,2,50,key press,FALSE,2024-02-01 10:00
c,30,,70,Slider,True,2024-02-02 11:00
"""


def test_scale_last_bin_includes_top_point():
    assert np.bincount(Scale(bin=5).bins).tolist() == [5] * 19 + [6]
    assert Scale(0, 1, 0.1, 0.5).bins.tolist() == [0] * 5 + [1] * 6
    assert Scale(1, 7).bins.tolist() == list(range(7))


def test_scale_maps_ratings_to_indices_and_proportions():
    scale = Scale.from_value("1:5:0.5")
    assert scale.point_count == 9
    assert scale.find_indices([1, 2.5, 5]).tolist() == [0, 3, 8]
    assert scale.to_proportions([1, 2, 5]).tolist() == [0, 0.25, 1]
    assert Scale.from_value((0, 1, 0.1)).values[3] == 0.3


@pytest.mark.parametrize(
    "text", ["5:0:1", "0:10:3", "0:1:0", "0:nan:1", "0:inf:1", "0:1e9:1", "0-100", "0:1:2:3", ""]
)
def test_invalid_scale_is_rejected(text):
    with pytest.raises(InputError, match="scale"):
        Scale.from_value(text)


def test_judgments_frame_round_trips(read_table):
    frame = read_table(WIDE).to_frame()
    assert read(frame).levels["all"].to_frame().equals(frame)


def test_judgments_select_drops_unused_participants_and_questions(read_table):
    judgments = read_table(WIDE)
    subset = judgments.select_rows(judgments.rating == 30)
    assert subset.to_frame().to_numpy().tolist() == [["p10", "P(B | A)", 30, 20]]
    assert (subset.participants, len(subset.questions)) == (("p10",), 1)


def test_study_rejects_unexpected_table_kind(write_file):
    with pytest.raises(InputError, match=r"needs answer counts, but data\.csv holds probability"):
        read(write_file(PARTICIPANTS_CSV)).get_tables(Counts, command="test")


def test_normalize_distribution_notes_only_inexact_sums():
    for values in ([0.1, 0.2, 0.7], [10, 20, 70]):
        proportions, notes = normalize_distribution(values, name="prior")
        assert_allclose(proportions, [0.1, 0.2, 0.7])
        assert not notes
    proportions, (note,) = normalize_distribution([50.5, 50], name="prior")
    assert_allclose(proportions, [101 / 201, 100 / 201])
    assert "100.5" in note


@pytest.mark.parametrize(
    "values", [[-1, 101], [0.5, 0.45], [5, 5], [0, 0], [], [np.nan, 1], [1e308] * 2, ["a"], [[1]]]
)
def test_normalize_distribution_error_names_argument(values):
    with pytest.raises(InputError, match="The posterior"):
        normalize_distribution(values, name="posterior")
