"""Labels, tensor dims, precision and missing values, across the public functions."""

import numpy as np
import pandas as pd
import pytest
import qutip
from hypothesis import given, settings
from hypothesis import strategies as st

import qcog

LABELS = ["cook", "driver", "nurse"]
PRIOR = pd.Series([0.5, 0.3, 0.2], LABELS)
LIKELIHOODS = pd.Series([0.1, 0.2, 0.7], LABELS)
RAY = np.outer([1, 2, 2], [1, 2, 2]) / 9
PRIORS = pd.DataFrame([[1, 0, 0], [0, 0.25, 0.75]], ["ann", "bob"], LABELS)
RAY_PROBABILITY = (np.sqrt(PRIOR) @ [1, 2, 2]) ** 2 / 9


@settings(derandomize=True, database=None, deadline=None, max_examples=12)
@given(
    order=st.permutations(range(3)),
    labels=st.sampled_from([LABELS, [0, 1, 2], [30, 10, 20], pd.CategoricalIndex(LABELS)]),
    convert=st.sampled_from([pd.Series, dict]),
)
def test_labelled_vectors_are_aligned_in_any_order(order, labels, convert):
    def permute_values(values):
        return convert(pd.Series(list(values), labels).iloc[list(order)])

    prior, likelihoods = PRIOR.set_axis(labels), permute_values(LIKELIHOODS)
    assert qcog.bayes_update(prior, likelihoods) == pytest.approx([0.2, 0.24, 0.56])
    expected_mean = pytest.approx([0.3, 0.25, 0.45])
    assert qcog.belief([prior, likelihoods]).diag() == expected_mean
    assert qcog.hoppe_update(prior, likelihoods, balls=1, mutator=1) == expected_mean
    assert qcog.update_group([prior, likelihoods], np.eye(3)).mean == expected_mean
    expected_evidence = pytest.approx((0.05**0.5 + 0.06**0.5 + 0.14**0.5) ** 2)
    assert qcog.find_projector(prior, likelihoods).evidence == expected_evidence
    assert qcog.find_sequence([prior, likelihoods]).joint == expected_evidence
    assert qcog.shared_projector([prior], [likelihoods]).evidence[0] == expected_evidence
    result = qcog.find_projector(prior, likelihoods, hypothesis_ranks=permute_values([1, 2, 3]))
    assert result.request.hypothesis_ranks == (1, 2, 3)
    state = qcog.belief(prior, phases=permute_values([0, 1, 2]))
    assert np.angle(state.full()[:, 0]) == pytest.approx([0, 1, 2])
    assert qcog.event([prior, permute_values(2 * PRIOR)]).tr() == pytest.approx(1)
    events = permute_values([qcog.event([i], dimension=3) for i in range(3)])
    assert qcog.observable(prior, events).diag() == pytest.approx([0.5, 0.3, 0.2])


def test_labelled_operators_are_aligned_to_the_state():
    state = np.sqrt(PRIOR)
    ray = pd.DataFrame(RAY, LABELS, LABELS).iloc[[2, 0, 1], [1, 2, 0]]
    assert qcog.probability("P(A)", state, {"A": ray}) == pytest.approx(RAY_PROBABILITY)
    assert qcog.measure(state.to_frame(), ray)[1] == pytest.approx(RAY_PROBABILITY)
    assert qcog.condition(state, ray).full().ravel() == pytest.approx(np.array([1, 2, 2]) / 3)
    assert qcog.update_group([PRIOR], ray).evidence == pytest.approx([RAY_PROBABILITY])
    same_ray = pd.DataFrame(RAY, columns=LABELS)
    assert qcog.compatibility_graph({"A": ray, "B": same_ray}).has_edge("A", "B")
    assert qcog.interference(state, ray, same_ray) == pytest.approx(0)


def test_rows_and_their_weights_are_aligned_by_label():
    weights, expected = pd.Series({"bob": 4, "ann": 1}), pytest.approx([0.2, 0.2, 0.6])
    for priors in (PRIORS, [PRIORS.loc["ann"], PRIORS.loc["bob"]], PRIORS.T.to_dict()):
        assert qcog.belief(priors, weights=weights).diag() == expected
        assert qcog.update_group(priors, np.eye(3), weights=weights).mean == expected
    assert qcog.shared_projector(PRIORS, PRIORS.iloc[::-1, ::-1]).evidence == pytest.approx(1)
    path = pd.DataFrame([PRIOR, LIKELIHOODS, PRIOR], ["start", "motive", "alibi"])
    sequence = qcog.find_sequence(path, evidence={"alibi": 0.2, "motive": 0.4})
    assert sequence.evidence == pytest.approx((0.4, 0.2))


def test_row_numbers_align_values_and_hypotheses_names_them():
    table = pd.DataFrame({"name": LABELS, "p": PRIOR.array, "q": LIKELIHOODS.array}, [7, 8, 9])
    request = qcog.find_projector(table.p, table.q[::-1], hypotheses=table.name[::-1]).request
    assert (request.hypotheses, *request.posterior) == (tuple(LABELS), 0.1, 0.2, 0.7)
    table = table.reset_index()
    request = qcog.find_projector(table.p, table.q, reverse=pd.Series({1: 0.5})).request
    assert (request.hypotheses, request.reverse.index) == (("H1", "H2", "H3"), 0)


@pytest.mark.parametrize(
    "labels", [["cook", "driver", "pilot"], ["cook", "cook", "nurse"], [0, 1, 2], LABELS[:2]]
)
@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("likelihoods", lambda other: qcog.bayes_update(PRIOR, other)),
        ("probabilities", lambda other: qcog.belief([PRIOR, other])),
        ("phases", lambda other: qcog.belief(PRIOR, phases=other)),
        ("posterior", lambda other: qcog.find_projector(PRIOR, other)),
        ("target", lambda other: qcog.hoppe_update(PRIOR, other, balls=1, mutator=1)),
        ("posterior no. 1", lambda other: qcog.shared_projector([PRIOR], [other])),
        ("weights", lambda other: qcog.update_group(PRIORS, np.eye(3), weights=other)),
    ],
)
def test_mismatched_labels_are_rejected(argument, call, labels):
    with pytest.raises(qcog.InputError, match=f"labels of {argument} "):
        call(pd.Series(1 / len(labels), labels))


@pytest.mark.parametrize(
    "prior",
    [
        [0.5, 0.5, None],
        [0.5, 0.5, np.nan],
        pd.Series([0.5, 0.5, pd.NA], dtype="Float64"),
        {"a": 0.5, "b": 0.5, "c": pd.NA},
        np.ma.array([0.5, 0.5, 0], mask=[0, 0, 1]),
        "50,50,",
        "50,50,NA",
    ],
)
def test_missing_prior_is_rejected_and_never_zero(prior):
    with pytest.raises(qcog.InputError, match="probabilities"):
        qcog.belief(prior)
    for function in (qcog.bayes_update, qcog.find_projector):
        with pytest.raises(qcog.InputError, match="prior"):
            function(prior, [0.2, 0.3, 0.5])


def test_tensor_dims_are_kept_in_results_and_saved_files(tmp_path):
    ket, posterior, dims = qutip.rand_ket([2, 3], seed=1), np.arange(6) / 15, [[2, 3], [2, 3]]
    for index, state in enumerate([ket, qutip.rand_dm([2, 3], seed=1)]):
        qcog.save(qcog.find_projector(state, posterior), tmp_path / str(index))
        result = qcog.load(tmp_path / str(index))
        assert (result.state.dims, result.projector.dims) == (state.dims, dims)
        assert qcog.belief(qcog.condition(state, result.projector)).diag() == pytest.approx(
            posterior
        )
    projector, flat_projector = ket.proj(), qutip.Qobj(ket.proj().full())
    assert qcog.shared_projector([ket], [ket]).projector == projector
    assert (
        qcog.condition(ket.full(), projector).dims
        == qcog.condition(ket, flat_projector).dims
        == ket.dims
    )
    assert qcog.event([ket.full(), ket]).dims == dims
    assert qcog.observable([1, 2], [flat_projector, 1 - projector]).dims == dims


@pytest.mark.parametrize(
    "call",
    [
        lambda ket, other: qcog.condition(ket, other.proj()),
        lambda ket, other: qcog.measure(ket, other.proj()),
        lambda ket, other: qcog.probability("P(A)", ket, {"A": other.proj()}),
        lambda ket, other: qcog.interference(ket.full(), ket.proj(), other.proj()),
        lambda ket, other: qcog.compatibility_graph({"A": ket.proj(), "B": other.proj()}),
        lambda ket, other: qcog.observable([1, 2], [ket.proj(), 1 - other.proj()]),
        lambda ket, other: qcog.event([ket, other]),
        lambda ket, other: qcog.find_projector(ket, other),
        lambda ket, other: qcog.shared_projector([ket], [other]),
        lambda ket, other: qcog.update_group([ket], other.proj()),
    ],
)
def test_mismatched_tensor_dims_are_rejected(call):
    with pytest.raises(qcog.InputError, match=r"dims \[2, 3\].*\[3, 2\]"):
        call(qutip.basis([2, 3], [0, 0]), qutip.basis([3, 2], [0, 0]))


@pytest.mark.parametrize("convert", [np.asarray, qutip.Qobj])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("seed", range(3))
def test_single_precision_inputs_give_double_precision_values(seed, dtype, convert):
    def narrow_array(array):
        return convert(array.astype(dtype))

    real, imaginary = np.random.default_rng(seed).normal(size=(2, 5, 5))
    basis = np.linalg.qr(real + 1j * imaginary if dtype is np.complex64 else real).Q
    plane, ray = (columns @ columns.conj().T for columns in (basis[:, :2], basis[:, :1]))
    ket = basis @ [0.6, 0, 0.8, 0, 0]
    events = {"A": narrow_array(plane), "B": narrow_array(ray), "C": narrow_array(plane - ray)}
    for state in map(narrow_array, (ket, np.outer(ket, ket.conj()))):
        assert qcog.probability("P(A then B)", state, events) == pytest.approx(0.36, abs=1e-6)
        posterior = qcog.belief(qcog.condition(state, events["A"]))
        assert posterior.full() == pytest.approx(ray, abs=1e-6)
        assert qcog.measure(state, events["A"]) == pytest.approx({0: 0.64, 1: 0.36}, abs=1e-6)
        with pytest.raises(qcog.InputError, match="probability is 0"):
            qcog.condition(state, events["C"])
        assert qcog.find_projector(qutip.Qobj(state), [0.2] * 5, rank=2).state.isket
    assert qcog.compatibility_graph(events).number_of_edges() == 3
    operator = qcog.observable([1, 2], [events["A"], narrow_array(np.eye(5) - plane)])
    assert qcog.measure(ket, operator) == pytest.approx({1: 0.36, 2: 0.64}, abs=1e-6)
    assert qcog.event([narrow_array(ket), narrow_array(ket / 3)]).tr() == pytest.approx(1)
    priors = [
        qutip.Qobj(narrow_array(basis @ [0.6, 0, *amplitudes, 0])) for amplitudes in 0.8 * np.eye(2)
    ]
    assert qcog.shared_projector(priors, [qutip.Qobj(narrow_array(basis[:, 0]))] * 2).feasible


def test_single_precision_probabilities_reach_a_bound_without_a_note():
    prior, posterior, rounded_prior = (
        np.float32([0.5, 0.5]),
        np.float32([0.9, 0.1]),
        np.float32([1, 2]) / 3,
    )
    assert qcog.find_projector(prior, posterior, evidence=np.float32(0.8)).feasible
    assert qcog.find_projector(rounded_prior, posterior).notes == ()


@pytest.mark.parametrize("state", [np.float32([0.6, 0.8001]), np.float64([0.6, 0.8000001])])
def test_error_above_the_precision_of_the_dtype_is_rejected(state):
    with pytest.raises(qcog.InputError, match="norm 1"):
        qcog.probability("P(A)", state, {"A": np.eye(2)})


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("Event second", lambda: qcog.interference([1, 0], np.eye(2), np.eye(3))),
        ("operator", lambda: qcog.measure([1, 0], np.eye(3))),
        ("posterior", lambda: qcog.find_projector([1, 0], 2 * qutip.basis(2, 0))),
        ("The prior and the posterior", lambda: qcog.find_projector([1, 0], PRIOR)),
        ("--posterior", lambda: qcog.find_projector([1, 0])),
        ("group", lambda: qcog.shafer_update(PRIOR, {"pilot": ["cook"]})),
        ("projector", lambda: qcog.update_group([PRIOR], np.eye(2))),
        ("dimension", lambda: qcog.event([[1, 1]], dimension="2")),
        ("likelihoods", lambda: qcog.bayes_update([1, 0], [0, 1])),
    ],
)
def test_error_starts_with_the_invalid_argument(argument, call):
    with pytest.raises(qcog.InputError, match=f"^{argument}"):
        call()


def test_hypothesis_ranks_is_suggested_only_where_it_is_accepted():
    update = [50, 50], [90, 10]
    assert "--hypothesis-ranks" in qcog.find_projector(*update, evidence=0.1).remedies[0]
    assert qcog.find_projector(*update, evidence=0.1, hypothesis_ranks=[2, 1]).feasible
    for options in ({"real": True}, {"exact": True}, {"reverse": {1: 0.9}}):
        assert "--" not in qcog.find_projector(*update, evidence=0.1, **options).remedies[0]
