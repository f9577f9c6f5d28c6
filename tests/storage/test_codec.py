import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.typing import NDArray

from qcog.storage.codec import converter


def encode_value(value, annotation):
    return json.dumps(converter.unstructure(value, annotation), allow_nan=False)


def round_trip_value(value, annotation):
    return converter.structure(json.loads(encode_value(value, annotation)), annotation)


@pytest.mark.parametrize(
    "array",
    [
        np.array([[0.1, np.nan], [-np.inf, 5e-324]]).T,
        np.array([1 + 2j]),
        np.array([True, False]),
        np.array(["東京", ""]),
        np.zeros((0, 3), dtype=np.int32),
    ],
)
def test_array_round_trips_exactly(array):
    np.testing.assert_array_equal(
        round_trip_value(array, NDArray[np.generic] | None), array, strict=True
    )


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        ((np.float64(0.1), np.inf, np.nan), tuple[float, ...], (0.1, np.inf, np.nan)),
        ((np.int64(2), np.True_), tuple[int, bool], (2, True)),
        ({"a": None, "b": np.nan}, dict[str, float | None], {"a": None, "b": np.nan}),
        ((1j, Fraction(1, 3)), tuple[complex, Fraction], (1j, Fraction(1, 3))),
        ("nan", str | None, "nan"),
    ],
)
def test_value_round_trips_to_builtin_types(value, annotation, expected):
    assert repr(round_trip_value(value, annotation)) == repr(expected)


TABLE = pd.DataFrame(
    {
        "participant": ["007", "NA", None],
        "g2": [0.1, np.nan, np.inf],
        "n": [1, 2, 3],
        "df": pd.array([1, None, 2], dtype="Int64"),
        "flag": pd.array([True, None, False], dtype="boolean"),
        "mixed": pd.Series(["a", 1, None], dtype=object),
        "level": pd.Categorical(["b", None, "a"], categories=["b", "a"]),
        "day": pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
    }
)


@pytest.mark.parametrize(
    "table", [TABLE, TABLE.iloc[:0], TABLE.iloc[::-1], TABLE.set_index("participant")]
)
def test_table_round_trips_with_dtypes_and_index(table):
    pd.testing.assert_frame_equal(round_trip_value(table, pd.DataFrame), table)


def test_long_table_encodes_in_under_30_bytes_per_row():
    participant_indices, questions = np.divmod(np.arange(1162 * 78), 78)
    table = pd.DataFrame(
        {
            "participant": [f"participant {index}" for index in participant_indices],
            "question": [f"P(A{question} then not B)" for question in questions],
            "rating": participant_indices / 7,
            "predicted": questions / 7,
        }
    )
    assert len(encode_value(table, pd.DataFrame)) < 30 * len(table)


def test_object_array_is_rejected():
    with pytest.raises(TypeError, match="cannot be loaded"):
        converter.structure({"dtype": "O", "shape": [1], "base64": "AAAAAAAAAAA="}, np.ndarray)
