import math
import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import qcog
from qcog.api.custom_models import load_model_file
from qcog.cli.app import run_command_line
from qcog.errors import InputError
from qcog.models.ratings.planning.questions import parse_questions
from qcog.models.ratings.specification import Specification
from qcog.reports.documents import format_methods
from qcog.storage.result_file import encode_result
from qcog.tables.data import Scale

EXAMPLE = Path(__file__).parents[4] / "examples" / "probability_plus_noise.py"
NOISE = load_model_file(str(EXAMPLE), "probability_plus_noise")


@pytest.fixture(scope="module")
def ratings():
    return qcog.simulate(model="classical", events="A,B", participants=2).ratings


def compute_probabilities(model, questions, candidates):
    problem = Specification(model).build_problem(parse_questions(questions), Scale())
    return model.beliefs.compute_probabilities(problem.design, np.array(candidates, float).T)


def test_noise_model_matches_enumeration_of_misreadings():
    true_table, perceived_table, error_rate = (
        np.array([[0.42, 0.28], [0.08, 0.22]]),
        np.zeros((2, 2)),
        0.15,
    )
    for a, b, flip_a, flip_b in product((0, 1), repeat=4):
        perceived_table[a ^ flip_a, b ^ flip_b] += (
            true_table[a, b]
            * [1 - error_rate, error_rate][flip_a]
            * [1 - error_rate, error_rate][flip_b]
        )
    expected = {
        "~A": perceived_table[1].sum(),
        "A | ~B": perceived_table[0, 1] / perceived_table[:, 1].sum(),
        "~B | A": perceived_table[0, 1] / perceived_table[0].sum(),
        "B and ~A": 0.08 * 0.8 + 0.92 * 0.2,
        "A or B": 0.78 * 0.8 + 0.22 * 0.2,
    }
    (actual,) = compute_probabilities(NOISE, expected, [[0.7, 0.5, 0.6, error_rate, 0.05]])
    assert actual == pytest.approx(list(expected.values()))


def test_custom_classical_beliefs_match_built_in_fit(ratings):
    custom_fit = qcog.fit(ratings, model=qcog.belief_model(lambda P: P()))
    assert custom_fit.fits["bic"].tolist() == pytest.approx(
        qcog.fit(ratings, model="classical").fits["bic"], abs=0.05
    )


def test_custom_mean_response_matches_built_in_fit(ratings):
    custom_fit = qcog.fit(ratings, model=qcog.response_model(lambda p: p)).fits["sse"]
    built_in_fit = qcog.fit(ratings, model="relative-frequency").fits["sse"]
    assert custom_fit.tolist() == pytest.approx(built_in_fit, abs=1e-3)


def test_custom_response_recovers_integer_and_compound_parameters():
    @qcog.response_model(size=range(4, 40), lean=(0, 0.3))
    def compute_beta_weight(rating, p, compound, size, lean):
        p = (1 - lean) * p + lean if compound else p
        return stats.beta.pdf(0.005 + 0.99 * rating, 1 + size * p, 1 + size * (1 - p))

    true_parameters = {"size": 12, "lean": 0.2}
    simulation = qcog.simulate(
        model=compute_beta_weight, events=2, repeats=40, participants=1, parameters=true_parameters
    )
    actual = qcog.fit(simulation.ratings, model=compute_beta_weight).fits.iloc[0]
    assert actual["size"] in (11, 12, 13)
    assert actual["lean"] == pytest.approx(0.2, abs=0.03)


def mix_with_branches(kind, P, w):
    if kind != "conjunction":
        return P()
    w *= 1.0  # changing an argument in place must not modify the search's array
    return w * min(P("A"), P("B")) + (1 - w) * max(P("A"), P("B"))


def mix_with_reductions(kind, P, w):
    marginals = [P("A"), P("B")] if kind == "conjunction" else [P()]
    return w * np.min(marginals) + (1 - w) * np.max(marginals)


def mix_with_scalar_math(kind, P, w):
    return math.exp(math.log(mix_with_branches(kind, P, w)))


@pytest.mark.parametrize(
    ("function", "warning_count"),
    [(mix_with_branches, 0), (mix_with_reductions, 1), (mix_with_scalar_math, 1)],
)
def test_scalar_style_function_is_evaluated_for_each_candidate(function, warning_count, caplog):
    probability_a, probability_b, _, weight = candidates = np.random.default_rng(0).uniform(
        0.1, 0.9, (4, 30)
    )
    model = qcog.belief_model(function, w=(0, 1))
    actual = compute_probabilities(model, ["~A and B", "A and B", "B"], candidates.T)
    assert actual[:, 0] == pytest.approx(
        weight * np.fmin(1 - probability_a, probability_b)
        + (1 - weight) * np.fmax(1 - probability_a, probability_b)
    )
    assert actual[:, 2] == pytest.approx(probability_b)
    assert len(caplog.records) == warning_count


def test_custom_beliefs_may_depend_on_question_and_violate_complementarity():
    @qcog.belief_model(yes=(0, 1), no=(0, 1))
    def rate_by_polarity(question, yes, no):
        return no if "~" in str(question) else yes

    assert compute_probabilities(
        rate_by_polarity, ["A", "~A", "A then B then C"], [[0.9, 0.7]]
    ).tolist() == [[0.9, 0.7, 0.9]]


def test_custom_model_supports_compare_pooling_and_saved_fits(ratings, tmp_path):
    table = qcog.compare(ratings, model=[NOISE, "uniform"], holdouts=False).comparison
    assert table.set_index("model")["k"].to_dict() == {"probability_plus_noise": 6, "uniform": 0}
    fit = qcog.fit(ratings, model=NOISE, pooled=True, sweeps=20, rounding=True)
    assert "d from 0 to 0.3" in format_methods(fit)
    (tmp_path / "result.json").write_bytes(encode_result(fit))
    with pytest.raises(InputError, match="give probability_plus_noise again"):
        qcog.simulate(tmp_path)
    with pytest.raises(InputError, match="found the model classical"):
        qcog.simulate(tmp_path, model="classical")
    assert {"d", "spread", "rounding"} <= set(qcog.simulate(tmp_path, model=NOISE).truth)


def test_command_line_loads_model_file(tmp_path, capsys):
    assert (
        run_command_line(["simulate", "--model", f"{EXAMPLE}:normal", "--participants", "1"]) == 0
    )
    assert run_command_line(["simulate", "--model", str(EXAMPLE)]) == 2
    (tmp_path / "broken.py").write_text("import qcog\nqcog.absent\n")
    assert run_command_line(["simulate", "--model", str(tmp_path / "broken.py")]) == 2
    output = capsys.readouterr()
    assert "from normal" in output.out
    assert "It has: normal, probability_plus_noise" in output.err
    assert "broken.py, line 2: AttributeError" in output.err


BELIEF, RESPONSE, UNIT = qcog.belief_model, qcog.response_model, {"w": (0, 1)}


@pytest.mark.parametrize(
    ("decorator", "function", "options", "message"),
    [
        (BELIEF, lambda P, w: w, {}, "argument w of own needs bounds"),
        (BELIEF, lambda P: P(), UNIT, "no argument of that name"),
        (BELIEF, lambda w: w, {"w": 3}, r"bounds of w are \(low, high\)"),
        (BELIEF, lambda w: w, {"w": (1, 0)}, "the lower first"),
        (BELIEF, lambda w: w, {"w": range(3)}, "continuous"),
        (BELIEF, lambda *w: 1, {}, "by its name"),
        (BELIEF, lambda drift: drift, {"drift": (0, 1)}, "'drift' of own"),
        (BELIEF, lambda N: 0.5, {"N": (0, 1)}, "'N' of own"),
        (BELIEF, lambda P: P(), {"name": "qss"}, "'qss' is built in"),
        (BELIEF, lambda P: P(), {"on": "quantum"}, "on is one of .*coherent"),
        (BELIEF, lambda P, w: P() + w, UNIT, r"from 0 to 1, but gave 1\.\d+ for P\(.*w = "),
        (BELIEF, lambda P: np.log(-P()), {}, "gave nan"),
        (BELIEF, lambda P: None, {}, "gave nothing"),
        (BELIEF, lambda P: P, {}, "gave a function"),
        (BELIEF, lambda P: P("A and B"), {}, "In a marginal, P knows only A"),
        (BELIEF, lambda P: P("A and"), {}, "own failed on line"),
        (BELIEF, lambda kind: {}[kind], {}, r"line \d+ for P\(.*\)\. KeyError"),
        (BELIEF, lambda P: P() * random.random(), {}, "no random numbers"),
        (RESPONSE, lambda rating, p: rating - p, {}, "weight of 0 or more, but gave -"),
        (RESPONSE, lambda rating, p: 0 * rating, {}, "some rating a weight above 0"),
        (RESPONSE, lambda p: 100 * p, {}, "mean rating from 0 to 1"),
    ],
)
def test_invalid_function_raises_error_that_names_cause(
    ratings, decorator, function, options, message
):
    with pytest.raises(InputError, match=message):
        qcog.fit(ratings, model=decorator(function, **options))
