"""The authors' parameters and scores, and the best fits known."""

import numpy as np
import pandas as pd
import pytest

import qcog
from qcog.language import tree
from qcog.language.parser import parse_question
from qcog.models.ratings.models import MODELS
from qcog.models.ratings.specification import Specification, normalize_parameter_name
from qcog.tables.data import Judgments


@pytest.fixture(scope="module")
def election(data):
    (ratings,) = (
        qcog.read(data / "huang2023/judgments.csv").get_tables(Judgments, command="fit").values()
    )
    return ratings


def read_table(data, name):
    rows = pd.read_csv(data / f"huang2023/{name}.csv", dtype={"participant": str})
    return rows.set_index("participant").rename(columns=normalize_parameter_name)


def apply_published_substitution(question):
    """Replace P(A or not B) by P(A and not B), as the authors' Markov models do."""
    if question.kind == "disjunction":
        first, second = sorted(question.literals, key=lambda literal: literal.event)
        if first.affirmed and not second.affirmed:
            return parse_question(f"{first} and {second}")
    return question


@pytest.mark.parametrize("model", ["qss", "bayesian-sampler"])
def test_published_parameters_give_published_scores(data, election, model):
    name, questions = model.replace("-", "_"), election.questions
    if model == "qss":
        questions = tuple(map(apply_published_substitution, questions))
    specification = Specification(MODELS[model])
    problem = specification.build_problem(questions, election.scale)
    values = read_table(data, f"published_{name}_parameters")[list(problem.parameter_names)]
    scores, differences = read_table(data, "published_scores")[f"{name}_g2"], []
    for participant, ratings in zip(
        election.participants, specification.split_participants(election), strict=True
    ):
        estimates = values.loc[participant].to_numpy(float)
        if estimates[: len(tree.list_events(questions))].min() > 0:
            differences.append(
                problem.compute_losses(estimates, ratings).sum() - scores[participant]
            )
    assert len(differences) > 1000
    assert np.abs(differences).max() < 1e-6


@pytest.mark.parametrize("model", ["qss", "classical", "bayesian-sampler"])
def test_search_reaches_best_known_fits(data, model):
    ratings = pd.read_csv(data / "huang2023/judgments.csv")[::6]
    g2 = qcog.fit(ratings, model=model).fits.set_index("participant")["g2"]
    g2_differences = (
        g2 - read_table(data, "best_known_g2")[f"{model.replace('-', '_')}_g2"][g2.index]
    )
    assert g2_differences.mean() <= 0.05
    assert (g2_differences > 0.5).mean() <= 0.02
    assert g2_differences.max() <= 10
