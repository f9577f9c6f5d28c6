"""A table reads back the same in every format, layout, row order and column order."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qcog.tables.reader import read
from tests.tables.writers import WRITERS, write_frame

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=8)
QUESTIONS = ["P(A)", "P(B)", "P(A and B)", "P(A or B)", "P(B | A)", "P(~A)"]
PARTICIPANTS = st.lists(
    st.sampled_from(["007", "7", "p9", "p10", "Zoë", "Max", "ann lee", "5f3a9c", "東京"]),
    min_size=2,
    max_size=7,
    unique=True,
)
SEEDS = st.integers(0, 2**32 - 1)
SOURCES = [*WRITERS, "DataFrame", "directory"]


def read_shuffled_frame(frame, source, rng, **options):
    """Shuffle the rows and columns, write them as `source`, and read them back."""
    frame = frame.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
    frame = frame.reset_index(drop=True)
    if source == "DataFrame":
        return read(frame, **options).levels["all"]
    with tempfile.TemporaryDirectory() as directory:
        if source != "directory":
            return read(write_frame(frame, Path(directory, "data" + source)), **options).levels[
                "all"
            ]
        for index, (_, rows) in enumerate(frame.groupby("participant")):
            write_frame(rows, Path(directory, f"part{index}{rng.choice(list(WRITERS))}"))
        return read(directory, **options).levels["all"]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("layout", ["wide", "long"])
@SEEDED
@given(participants=PARTICIPANTS, seed=SEEDS, scale=st.sampled_from([(100, 1), (1, 0.05), (7, 1)]))
def test_ratings_round_trip(source, layout, participants, seed, scale):
    rng = np.random.default_rng(seed)
    high, step = scale
    points = rng.integers(0, round(high / step) + 1, (len(participants), len(QUESTIONS)))
    ratings = np.round(points * step, 2).astype(float)
    ratings[:, 1:][rng.random(ratings[:, 1:].shape) < 0.15] = np.nan
    frame = pd.DataFrame(ratings, columns=QUESTIONS).assign(participant=participants)
    long_frame = frame.melt("participant", var_name="question", value_name="rating")

    table = read_shuffled_frame(
        frame if layout == "wide" else long_frame, source, rng, scale=(0, high, step)
    )

    actual = table.to_frame().set_index(["participant", "question"])["rating"].to_dict()
    expected = long_frame.dropna().set_index(["participant", "question"])["rating"].to_dict()
    assert actual == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("layout", ["pairs", "lists", "wide"])
@SEEDED
@given(participants=PARTICIPANTS, seed=SEEDS, labels=st.sampled_from([("yes", "no"), (1, 0)]))
def test_counts_round_trip(source, layout, participants, seed, labels):
    rng = np.random.default_rng(seed)
    rows, expected = [], Counter()
    for index, participant in enumerate(participants):
        order = ("Gore", "Clinton") if index % 2 else ("Clinton", "Gore")
        indices = tuple(rng.integers(0, 2, 2).tolist())
        answers = [labels[answer_index] for answer_index in indices]
        frequency = 1 if layout == "wide" else int(rng.integers(1, 900))
        expected[participant, order, indices] += frequency
        cells = {
            "pairs": dict(zip(["first", "second"], order, strict=True))
            | {"first_answer": answers[0], "second_answer": answers[1], "count": frequency},
            "lists": {
                "questions": " ".join(order),
                "answers": " ".join(map(str, answers)),
                "count": frequency,
            },
            "wide": {"order": " ".join(order), **dict(zip(order, answers, strict=True))},
        }
        rows.append({"participant": participant, **cells[layout]})

    table = read_shuffled_frame(pd.DataFrame(rows), source, rng)

    assert table.options == {"Clinton": ("yes", "no"), "Gore": ("yes", "no")}
    actual = {
        (tally.participant, tally.questions, tally.answers): tally.count for tally in table.tallies
    }
    assert actual == expected


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("layout", ["wide", "long", "stages"])
@SEEDED
@given(participants=PARTICIPANTS, seed=SEEDS, unit=st.sampled_from([1, 100]))
def test_updates_round_trip(source, layout, participants, seed, unit):
    rng = np.random.default_rng(seed)
    hypotheses = ["Chad", "Jane", "Rob"]
    expected = {
        stage: rng.multinomial(100, rng.dirichlet([1, 1, 1]), len(participants)) * unit / 100
        for stage in ("prior", "posterior")
    }
    index = pd.MultiIndex.from_product(
        [participants, hypotheses], names=["participant", "hypothesis"]
    )
    frame = pd.DataFrame({stage: values.ravel() for stage, values in expected.items()}, index)
    if layout == "wide":
        frame = frame.unstack()
        frame.columns = ["_".join(names) for names in frame.columns]
    elif layout == "stages":
        frame = frame.melt(var_name="stage", value_name="rating", ignore_index=False)

    table = read_shuffled_frame(frame.reset_index(), source, rng)

    rows = [table.participants.index(participant) for participant in participants]
    assert (table.hypotheses, table.unit) == (tuple(hypotheses), unit)
    np.testing.assert_allclose(table.prior[rows], expected["prior"], atol=1e-9)
    np.testing.assert_allclose(table.posterior[rows], expected["posterior"], atol=1e-9)
