"""Published data sets are read with options and a codebook, and match known statistics."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qcog.errors import InputError
from qcog.tables.reader import read

CODEBOOK_DIRECTORY = Path(__file__).parents[2] / "examples" / "codebooks"
DETAIL_COLUMNS = "question=querydetail,rating=estimate"


def compute_means(judgments, *questions):
    frame = judgments.to_frame()
    return [frame.rating[frame.question == f"P({question})"].mean() for question in questions]


def test_election_file_is_read_without_options(data, tmp_path):
    source_frame = pd.read_csv(data / "huang2023/judgments.csv", index_col=0)
    demographics = {"Gender": "Female", "Age": "25-34", "Location": "Ohio, USA", "Education": "NA"}
    for index, (name, text) in enumerate(demographics.items(), start=1):
        source_frame.insert(index, name, text)
    source_frame.insert(source_frame.columns.get_loc("CRT Score") + 1, "Pay", "$20,000 - $29,999")
    source_frame.to_csv(tmp_path / "QSS_data.csv")
    judgments = read(tmp_path / "QSS_data.csv").levels["all"]
    assert judgments.participants == tuple(map(str, range(1162)))
    assert (judgments.events, len(judgments.questions)) == (("A1", "A2", "A3"), 78)
    assert {"A1", "Pay", "CRT Score"} <= set(judgments.covariates)
    column = [str(question) for question in judgments.questions].index("P(~A2 or A1)")
    assert np.array_equal(
        judgments.rating[judgments.question_indices == column], source_frame["P(¬A2 ∪ A1)"]
    )


@pytest.mark.parametrize(
    ("file", "total", "first", "second", "expected"),
    [
        ("zhu2020/experiment1.csv", 336_160, "icy", "frosty", [27.06, 28.41, 38.24]),
        ("zhu2020/experiment2.csv", 747_335, "warm", "snowy", [37.33, 15.57, 8.06]),
        ("sundh2023/experiment3.csv", 576_976, "foggy", "mild", [28.04, 56.19, 33.47]),
        ("sundh2023/experiment4.csv", 629_705, "election", "recover", [41.89, 33.03, 35.80]),
    ],
)
def test_weather_studies_match_known_means(data, file, total, first, second, expected):
    codebook = CODEBOOK_DIRECTORY / f"{Path(file).parent}.csv"
    levels = read(data / file, columns=DETAIL_COLUMNS, codebook=codebook).levels
    assert sum(level.rating.sum() for level in levels.values()) == total
    actual = compute_means(levels[f"{first}_{second}"], first, second, f"{first} and {second}")
    assert actual == pytest.approx(expected, abs=0.005)


def test_participant_directory_matches_joined_file(data):
    options = {
        "columns": DETAIL_COLUMNS + ",time=RT",
        "codebook": CODEBOOK_DIRECTORY / "zhu2020.csv",
    }
    from_directory = read(data / "zhu2020/per_person", **options).levels["icy_frosty"]
    from_file = read(data / "zhu2020/experiment1.csv", where="ID <= 3", **options).levels[
        "icy_frosty"
    ]
    assert from_directory.to_frame().drop(columns="file").equals(from_file.to_frame())


def test_powell_study_matches_known_means(data):
    levels = read(
        data / "powell_probjudge/experiment2.csv",
        columns="question=querytype,rating=response",
        codebook=CODEBOOK_DIRECTORY / "powell_probjudge.csv",
        scale="0:1:0.1",
        by="condition",
    ).levels
    actual = compute_means(levels["coldrainy_yourzip"], "A", "B", "A and B")
    assert actual == pytest.approx([0.3684, 0.3245, 0.2796], abs=5e-5)


def test_updating_studies_match_known_zero_prior_counts(data):
    howe_levels = read(data / "howe2022_updating/prior_posterior.csv", by="experiment").levels
    assert [
        (len(updates.participants), (updates.prior == 0).sum()) for updates in howe_levels.values()
    ] == [
        (107, 103),
        (128, 84),
    ]
    forecasts = read(data / "spf_philadelphia/consecutive_quarters.csv").levels["all"]
    assert forecasts.prior.shape == (6400, 10)
    assert ((forecasts.prior == 0) & (forecasts.posterior > 0)).any(axis=1).sum() == 1919


@pytest.mark.parametrize(
    ("file", "study", "sizes"),
    [
        ("question_order/wang_busemeyer_2013.csv", "white_black", {459, 486}),
        ("contextuality/cyclic_rank4.csv", "snow_queen_correct", {425, 429, 410, 388}),
        ("hsm_tables/psa_death_one_table.csv", "psa_death", {1472}),
        ("hsm_tables/artificial_regenerated.csv", "artificial_regenerated", {1000}),
    ],
)
def test_count_tables_match_known_sample_sizes(data, file, study, sizes):
    counts = read(data / file, by="study").levels[study]
    assert {table.sum() for table in counts.tables().values()} == sizes


def test_categorization_counts_match_known_attack_rates(data):
    file = data / "wang2016_categorization/experiment1_counts.csv"
    counts = read(
        file, codebook=CODEBOOK_DIRECTORY / "wang2016_categorization.csv", group="face_type"
    )
    tables = counts.levels["all"].tables()
    trial_count = 169 * 17
    assert tables["bad", ("decision",)][0] / trial_count == pytest.approx(0.6029, abs=5e-5)
    attack_count = tables["bad", ("category", "decision")][:, 0].sum()
    assert attack_count / trial_count == pytest.approx(0.5701, abs=5e-5)


@pytest.mark.parametrize(
    ("file", "column"),
    [
        ("question_order/wang_busemeyer_2013.csv", "study"),
        ("contextuality/cyclic_rank4.csv", "study"),
        ("howe2022_updating/prior_posterior.csv", "experiment"),
    ],
)
def test_file_with_several_studies_requires_by(data, file, column):
    with pytest.raises(InputError, match=f"--by {column}"):
        read(data / file)


@pytest.mark.parametrize(
    ("file", "label", "scale", "count", "mean"),
    [
        ("qualtrics_three_headers_small.csv", "Q1", None, 1, 2),
        ("qualtrics_legacy_two_headers.csv", "Q1", None, 1, 2),
        ("qualtrics_one_header.csv", "1_S2", None, 8, 56.375),
        ("semicolon.csv", "sub_probability", None, 10, 54),
        ("spss_study.sav", "child_change", "-5:5", 8, 0.875),
        ("spss_user_missing.sav", "val1", "-1:5", 9, 2),
    ],
)
def test_survey_exports_match_known_means(data, file, label, scale, count, mean):
    study = read(data / "survey_exports" / file, codebook={label: "A"}, scale=scale)
    ratings = study.levels["all"].rating
    assert (len(ratings), ratings.mean()) == (count, mean)


def test_qualtrics_export_with_multiline_headers_is_read(data):
    file = data / "survey_exports/qualtrics_three_headers.csv"
    study = read(file, columns="order=UserLanguage", codebook={"EN": "Q4.2"})
    assert study.levels["all"].tables()["all", ("Q4.2",)].tolist() == [3, 2]


def test_jspsych_slider_export_is_read(data):
    sounds = {"speech_joke": "A", "speech_red": "B", "hammer": "C"}
    study = read(
        data / "survey_exports/jspsych_slider.csv",
        columns="question=stimulus,rating=response",
        where="trial_type == audio-slider-response",
        codebook={f"sound/{name}.mp3": event for name, event in sounds.items()},
    )
    assert study.levels["all"].rating.tolist() == [6, 93, 100]
