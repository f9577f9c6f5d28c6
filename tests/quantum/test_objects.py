import networkx as nx
import numpy as np
import pytest
import qutip

from qcog import (
    InputError,
    belief,
    compatibility_graph,
    condition,
    event,
    measure,
    observable,
    probability,
)
from qcog.quantum.compatibility import find_chordless_cycles

UP, DOWN = qutip.basis(2, 0), qutip.basis(2, 1)


def test_belief_diagonal_is_independent_of_phases():
    state = belief([20, 30, 50], phases=[0, 1, 2])
    assert state.diag() == pytest.approx([0.2, 0.3, 0.5])
    assert state[1, 0] == pytest.approx(np.sqrt(0.06) * np.exp(1j))
    assert state.purity() == pytest.approx(1)


def test_mixed_belief_is_weighted_mean_of_members():
    mixed_state = belief([[1, 0], [0.5, 0.5]], weights=[1, 3])
    assert mixed_state.full() == pytest.approx(np.array([[5, 3], [3, 3]]) / 8)


def test_event_rank_is_independent_of_vector_scale():
    plane = event([[1, 0, 0], [2, 0, 0], [0, 1e-30, 1e-30j]])
    assert plane.full() == pytest.approx(np.array([[2, 0, 0], [0, 1, -1j], [0, 1j, 1]]) / 2)


def test_noncommuting_evidence_lifts_zero_prior():
    assert condition(belief([1, 0]), event([[1, 1]])).diag() == pytest.approx([0.5, 0.5])


def test_condition_applies_events_in_order():
    posterior = condition(UP, event([[1, 1j]]), event(DOWN))
    assert posterior.isket
    assert abs(posterior.overlap(DOWN)) == pytest.approx(1)
    assert condition(belief(UP), event([[1, 1j]]))[1, 0] == pytest.approx(0.5j)


def test_condition_and_event_keep_tensor_dims():
    bell_state = qutip.bell_state("00")
    first_qubit_projector = qutip.tensor(event(UP), qutip.qeye(2))
    assert condition(belief(bell_state), first_qubit_projector) == qutip.tensor(UP, UP).proj()
    assert event(bell_state) == bell_state.proj()


@pytest.mark.parametrize("small_probability", [1e-13, 1e-40])
def test_tiny_probability_is_not_rounded_to_zero(small_probability):
    state, rare_event = belief([small_probability, 0.5, 0.5]), event([0], dimension=3)
    assert probability("P(A)", state, {"A": rare_event}) / small_probability == pytest.approx(1)
    assert probability("P(A | A)", state, {"A": rare_event}) == pytest.approx(1)
    assert condition(state, rare_event).diag() == pytest.approx([1, 0, 0])
    assert measure(state, observable([3, 8, 8]))[3] / small_probability == pytest.approx(1)


def test_measure_follows_born_rule():
    projector = event([[3, 4]])
    outcomes = measure(UP, observable({1: projector, -1: 1 - projector}))
    assert outcomes == pytest.approx({1: 9 / 25, -1: 16 / 25})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: belief([0.5, -0.5, 1]), "0 or more"),
        (lambda: belief([0.2, 0.2]), "sum to 1 or 100"),
        (lambda: belief("yes"), "array of numbers"),
        (lambda: belief([0.5, 0.5], phases=[1]), "a phase for each"),
        (lambda: belief([[1, 0], [0, 1]], weights=[0, 0]), "not all 0"),
        (lambda: belief(2 * UP), "norm 1, found 2"),
        (lambda: belief(qutip.qeye(2)), "trace 1, found 2"),
        (lambda: belief(qutip.Qobj(np.diag([1.5, -0.5]))), "negative eigenvalue"),
        (lambda: belief(UP.dag()), "square"),
        (lambda: event([1, 1]), "needs dimension"),
        (lambda: event([1, 1], dimension=2), "distinct"),
        (lambda: event([2], dimension=2), "from 0 to 1"),
        (lambda: event([0], dimension=10**9), "from 1 to 4,096"),
        (lambda: event([[1, 0], [1, 0, 0]]), "one dimension"),
        (lambda: event([[np.nan, 1]]), "finite"),
        (lambda: condition(UP, qutip.Qobj([[1, 1], [0, 0]])), "Hermitian"),
        (lambda: condition(UP, qutip.sigmax()), "must be a projector"),
        (lambda: condition(UP, qutip.qeye(3)), "2 by 2"),
        (lambda: condition(belief([0.1, 0.9]), event([[3, -1]])), "probability is 0"),
        (lambda: condition((UP + 3 * DOWN).unit(), event([[3, -1]])), "probability is 0"),
        (lambda: observable([1, 2], [event(UP), event([[1, 1]])]), "overlap"),
        (lambda: observable({1: event(UP)}), "cover all 2"),
    ],
)
def test_invalid_state_or_event_raises_input_error(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_chsh_events_form_four_cycle():
    z_projector, x_projector, identity = event(UP), event([[1, 1]]), qutip.qeye(2)
    events = {
        "A1": z_projector & identity,
        "A2": x_projector & identity,
        "B1": identity & z_projector,
        "B2": identity & x_projector,
    }
    graph = compatibility_graph(events)
    assert not nx.is_chordal(graph)
    assert sorted(tuple(sorted(clique)) for clique in nx.find_cliques(graph)) == [
        ("A1", "B1"),
        ("A1", "B2"),
        ("A2", "B1"),
        ("A2", "B2"),
    ]
    assert find_chordless_cycles(graph) == [("A1", "B1", "A2", "B2")]
