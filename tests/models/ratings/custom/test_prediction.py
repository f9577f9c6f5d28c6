import numpy as np
import pytest
import qutip
from scipy import linalg, stats

import qcog
from qcog.errors import InputError

QUESTIONS = ["P(A)", "P(B | ~A)", "P(A then B then ~C)", "P(A or C)", "P(~B and C)"]


def draw_random_model(seed):
    kets = [qutip.rand_ket(3, seed=10 * seed + index) for index in range(3)]
    events = {name: ket.proj() for name, ket in zip("ABC", kets, strict=True)}
    return (qutip.rand_dm if seed % 2 else qutip.rand_ket)(3, seed=seed + 100), events


def compute_dense_walk(p, drift, bias, shape, time, point_count):
    """Return the Markov response's distribution, (point,), by a dense matrix exponential."""
    up_rate, down_rate = p * drift + 1 + max(bias, 0), (1 - p) * drift + 1 + max(-bias, 0)
    rates = up_rate * np.eye(point_count, k=-1) + down_rate * np.eye(point_count, k=1)
    positions = np.clip(np.arange(point_count), 0.5, point_count - 1.5) / (point_count - 1)
    initial_density = stats.beta.pdf(positions, shape, shape)
    return (
        linalg.expm((rates - np.diag(rates.sum(axis=0))) * time)
        @ initial_density
        / initial_density.sum()
    )


@pytest.mark.parametrize("seed", range(4))
def test_predict_ratings_matches_dense_walk_at_luders_probability(seed):
    state, events = draw_random_model(seed)
    parameters = {"drift": 9, "bias": seed - 2, "shape": 3, "time": 0.5 + seed / 2}
    result = qcog.predict_ratings(QUESTIONS, state, events, scale="0:1:0.05", **parameters)
    for index, question in enumerate(QUESTIONS):
        expected = compute_dense_walk(
            qcog.probability(question, state, events), **parameters, point_count=21
        )
        assert result.distributions[question].to_numpy() == pytest.approx(expected, abs=1e-12)
        assert result.summary["mean"][index] == pytest.approx(expected @ np.linspace(0, 1, 21))


def test_state_model_fit_recovers_response_parameters():
    model, true_parameters = (
        qcog.state_model(*draw_random_model(1)),
        {"drift": 30, "bias": -6, "shape": 20},
    )
    simulation = qcog.simulate(
        model=model, questions=QUESTIONS, repeats=400, participants=1, parameters=true_parameters
    )
    result = qcog.fit(simulation.ratings, model=model, intervals=True, confidence=0.99).intervals
    for row in result.table.itertuples():
        assert row.low < true_parameters[row.parameter] < row.high
        assert row.low * row.high > 0
    assert qcog.simulate(model.beliefs.hilbert, participants=1).plan.events == ("A", "B", "C")


@pytest.mark.parametrize(
    ("question", "events", "options", "message"),
    [
        ("B", {"A": np.eye(2)}, {}, "Event B needs a projector"),
        ("A", {"A": np.ones((2, 2))}, {}, "Event A"),
        ("A", [np.eye(2)], {}, "dict of names"),
        ("A | ~B", {"A": np.eye(2), "B": np.eye(2)}, {}, "undefined"),
        ("A", {"A": np.eye(2)}, {"drift": -1}, "drift .* -1"),
        ("A", {"A": np.eye(2)}, {"time": 0}, "time .* 0"),
    ],
)
def test_predict_ratings_rejects_invalid_model(question, events, options, message):
    with pytest.raises(InputError, match=message):
        qcog.predict_ratings(question, [1, 0], events, **options)
