import numpy as np
import pandas as pd
import pytest

from qcog.models.rating_mixture.analysis import split_scenarios
from qcog.tables.reader import read

WEATHER = {"A": ["rain", "snow"], "B": ["wind", "frost"]}


def split_table(event_columns, row_count=40, **options):
    ratings = {"P(A)": np.arange(row_count), "P(B)": 50, "set": np.resize([1, 2], row_count)}
    columns = {name: np.resize(values, row_count) for name, values in event_columns.items()}
    return split_scenarios(read(pd.DataFrame(ratings | columns), **options).levels)


def test_split_scenarios_separates_participants_who_rated_different_events():
    levels, (note,) = split_table(WEATHER)
    assert list(levels) == ["rain, wind", "snow, frost"]
    assert sorted(levels["snow, frost"].rating)[:3] == [1, 3, 5]
    assert "fitted apart" in note


@pytest.mark.parametrize(
    ("event_columns", "options"),
    [
        ({"A": ["yes", "no"], "B": ["no", "yes"]}, {}),
        ({"A": [1, 2], "B": [3, 4]}, {}),
        ({"A": ["rain", "snow"]}, {}),
        (WEATHER, {"group": "set"}),
    ],
)
def test_split_scenarios_ignores_answers_numbers_and_declared_groups(event_columns, options):
    levels, notes = split_table(event_columns, **options)
    assert (list(levels), notes) == (["all"], [])


def test_split_scenarios_finds_both_triplets_of_election_file(data):
    levels, _ = split_scenarios(read(data / "huang2023" / "judgments.csv").levels)
    participant_counts = {name: len(table.participants) for name, table in levels.items()}
    assert participant_counts == {"Georgia, Montana, Nevada": 577, "Ohio, Michigan, Missouri": 585}


def test_split_scenarios_keeps_small_scenarios_together_with_note():
    levels, (note,) = split_table(WEATHER, row_count=10)
    assert list(levels) == ["all"]
    assert "share projectors" in note
