import numpy as np
import pandas as pd
import pytest
import qutip
from scipy.optimize import brentq
from scipy.stats import chi2

import qcog
from benchmarks.studies.counts_truth import GeneratingModel
from qcog.published.question_order import clinton_gore

THREE_QUESTIONS = dict.fromkeys("ABC", (2, 2))


def simulate_measurements(model: GeneratingModel, participant_count):
    """Return the effects, (cell, d, d), of `model` and simulated counts, (cell,)."""
    table = model.simulate_table(participant_count)
    return model.compute_effects(table), table["count"].to_numpy(float)


def compute_deviance(effects, counts, state):
    """Return -2 log L of `counts`, (cell,), for `effects`, (cell, d, d), and `state`, (d, d)."""
    return -2 * counts @ np.log(np.einsum("cij,ji->c", effects, state).real + (counts == 0))


def iterate_fixed_point(effects, counts):
    """Return the maximum-likelihood state, (d, d), by the diluted RρR iteration.

    `effects` is (cell, d, d) and `counts` is (cell,). It shares no code with qcog.
    """
    identity = np.eye(effects.shape[1])
    state = identity / len(identity)
    for _ in range(10_000):
        probabilities = np.einsum("cij,ji->c", effects, state).real
        step = identity + np.tensordot(counts / counts.sum() / probabilities, effects, 1)
        state = step @ state @ step
        state /= np.trace(state)
    return state


def test_most_likely_state_matches_fixed_point_iteration():
    effects, counts = simulate_measurements(GeneratingModel(THREE_QUESTIONS), 1000)
    state = iterate_fixed_point(effects, counts)
    actual = qcog.most_likely_state(effects, counts).density
    np.testing.assert_allclose(actual, state, atol=1e-3)
    assert compute_deviance(effects, counts, actual) == pytest.approx(
        compute_deviance(effects, counts, state), abs=1e-3
    )


@pytest.mark.parametrize("participant_count", [2, 50, 10**6])
@pytest.mark.parametrize("questions", ["A", "AB", "ABC"])
@pytest.mark.parametrize("rank", [1, 4])
def test_optimality_gap_is_small_and_correct(participant_count, questions, rank):
    model = GeneratingModel(
        dict.fromkeys(questions, (2, 2)), state_rank=rank, seed=participant_count
    )
    effects, counts = simulate_measurements(model, participant_count)
    state, gap = tomogram = qcog.most_likely_state(effects, counts)
    assert tomogram.converged
    ratio = np.tensordot(counts / np.einsum("cij,ji->c", effects, state).real, effects, 1)
    assert gap == pytest.approx(2 * (np.linalg.eigvalsh(ratio)[-1] - counts.sum()), abs=1e-7)
    assert gap < 1e-4
    assert np.linalg.eigvalsh(state)[0] > -1e-14 and np.trace(state) == pytest.approx(1, abs=1e-14)
    assert (
        compute_deviance(effects, counts, state)
        <= compute_deviance(effects, counts, model.states[0]) + gap
    )


def test_known_projectors_recover_groups_and_predict_unobserved_question():
    model = GeneratingModel(dict.fromkeys("ABCD", (2, 2)), groups=2)
    table = model.simulate_table(
        10**8, orders=["ABC", "BCA", "CAB", "CBA", "ACB", "BAC"], exact=True
    )
    known_projectors = {name: qutip.Qobj(matrix) for name, matrix in model.yes_projectors.items()}
    result = qcog.fit_population(table, projectors=known_projectors, resamples=20)
    for group, state in zip(result.groups, model.states, strict=True):
        np.testing.assert_allclose(group.rho.full(), state, atol=1e-5)
        np.testing.assert_allclose(group.purity, np.trace(state @ state).real, atol=1e-4)
    expected = [model.compute_probability("DA", ["yes", "no"], group) for group in (0, 1)]
    np.testing.assert_allclose(result.predict("P(D then ~A)")["estimate"], expected, atol=1e-5)
    assert "Certified" in str(result) and result.document()["fits"][0]["optimality_gap"] < 1e-3


def test_known_projectors_accept_labels_and_one_omitted_answer():
    model = GeneratingModel({"A": (1, 1, 1), "B": (2, 1)})
    known_projectors = {"A=a": model.projectors["A"]["a"], "A=c": model.projectors["A"]["c"]}
    known_projectors["B=no"] = model.projectors["B"]["no"]
    result = qcog.fit_population(
        model.simulate_table(10**7, exact=True), projectors=known_projectors, resamples=0
    )
    assert result.group().g2 < 1e-3


@pytest.mark.parametrize(
    ("gore", "options", "message"),
    [
        ({}, {}, "too few known projectors: give Gore"),
        ({"Gore": np.diag([1, 0])}, {}, "no state gives the answers yes no"),
        ({"Gore": np.eye(2) / 2}, {}, "must be a projector"),
        ({"Gore": np.eye(3)}, {}, "2 by 2"),
        ({"Gore": np.eye(2), "Gore=no": np.eye(2)}, {}, "sum to the identity"),
        ({"Gore": [[0.5, 0.5j], [-0.5j, 0.5]]}, {"real": True}, "needs real projectors"),
        ({"Gore": np.ones((2, 2)) / 2}, {"dimension": 4}, "that of the known projectors"),
        ({"Gore": np.ones((2, 2)) / 2}, {"commute": "Clinton,Gore"}, "omit --commute"),
    ],
)
def test_fit_rejects_invalid_projectors(gore, options, message):
    with pytest.raises(qcog.InputError, match=message):
        qcog.fit_population(
            clinton_gore(), projectors={"Clinton": np.diag([1, 0]), **gore}, **options
        )


def test_qubit_profile_interval_matches_binomial_likelihood():
    # For the Bloch vector (0, 0, z), purity is (1 + z²)/2. From 1,000 answers, z = 0.6.
    paulis = {"X": qutip.sigmax(), "Y": qutip.sigmay(), "Z": qutip.sigmaz()}
    table = pd.DataFrame({"questions": list("XXYYZZ"), "answers": ["yes", "no"] * 3})
    table["count"] = [500, 500, 500, 500, 800, 200]
    known_projectors = {name: (1 + pauli) / 2 for name, pauli in paulis.items()}
    group = qcog.fit_population(table, projectors=known_projectors, resamples=0).group()

    def compute_excess_deviance(p):
        return 2 * (800 * np.log(0.8 / p) + 200 * np.log(0.2 / (1 - p))) - chi2.ppf(0.95, 1)

    endpoints = np.array(
        [brentq(compute_excess_deviance, 0.7, 0.8), brentq(compute_excess_deviance, 0.8, 0.9)]
    )
    np.testing.assert_allclose(group.purity, 0.68, atol=1e-5)
    np.testing.assert_allclose(group.purity_interval, (1 + (2 * endpoints - 1) ** 2) / 2, atol=1e-4)


def test_known_projectors_keep_tensor_dims_after_saving(tmp_path):
    identity = qutip.qeye(2) & qutip.qeye(3)
    known_projectors = {
        "Clinton": (identity + (qutip.sigmaz() & qutip.qeye(3))) / 2,
        "Gore": (identity + (qutip.sigmax() & qutip.qeye(3))) / 2,
    }
    result = qcog.fit_population(
        clinton_gore(), projectors=known_projectors, resamples=0, out=tmp_path / "fit"
    )
    for population in (result, qcog.load(tmp_path / "fit")):
        assert population.rho.dims == [[2, 3], [2, 3]] and population.projectors == known_projectors
    known_projectors["Gore"] = qutip.qeye(3) & qutip.fock_dm(2, 0)
    with pytest.raises(qcog.InputError, match=r"Gore.*\[2, 3\].*\[3, 2\]"):
        qcog.fit_population(clinton_gore(), projectors=known_projectors)


def test_known_projectors_accept_single_precision():
    model = GeneratingModel({"A": (1, 2), "B": (2, 1)})
    single_precision_projectors = {
        name: matrix.astype(np.complex64) for name, matrix in model.yes_projectors.items()
    }
    table = model.simulate_table(10**5, exact=True)
    assert (
        qcog.fit_population(table, projectors=single_precision_projectors, resamples=0).group().g2
        < 1e-2
    )


def test_known_projectors_are_aligned_by_basis_label():
    known_projectors = {"Clinton": np.diag([1, 0]), "Gore": np.array([[0.8, 0.4], [0.4, 0.2]])}
    labelled_projectors = {
        name: pd.DataFrame(matrix, ["x", "y"], ["x", "y"])
        for name, matrix in known_projectors.items()
    }
    labelled_projectors["Gore"] = labelled_projectors["Gore"].iloc[::-1, ::-1]
    group = qcog.fit_population(clinton_gore(), projectors=labelled_projectors, resamples=0).group()
    assert group.basis == ("x", "y")
    np.testing.assert_allclose(group.projector_arrays["Gore"], known_projectors["Gore"])


def test_tomography_reports_failure_to_converge(monkeypatch):
    known_projectors = {"Clinton": np.diag([1, 0]), "Gore": np.ones((2, 2)) / 2}
    assert qcog.fit_population(clinton_gore(), projectors=known_projectors, resamples=0).converged
    monkeypatch.setattr("qcog.models.answer_counts.tomography.MAX_ITERATIONS", 2)
    assert not qcog.fit_population(
        clinton_gore(), projectors=known_projectors, resamples=0
    ).converged
    assert not qcog.most_likely_state([np.diag([1, 0]), np.diag([0, 1])], [30, 10]).converged
