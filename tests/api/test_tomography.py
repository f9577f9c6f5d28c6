import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import qutip

import qcog

YES, NO = np.diag([1, 0]), np.diag([0, 1])
NON_HERMITIAN = np.array([[0, 1], [0, 0]])


def test_most_likely_state_matches_bloch_vector():
    paulis = qutip.sigmax(), qutip.sigmay(), qutip.sigmaz()
    effects = [(1 + sign * pauli) / 2 for pauli in paulis for sign in (1, -1)]
    state = qcog.most_likely_state(effects, [600, 400, 150, 350, 70, 30])
    np.testing.assert_allclose(qutip.expect(list(paulis), state.rho), [0.2, -0.4, 0.4], atol=1e-6)
    assert state.gap < 1e-4


@pytest.mark.parametrize(
    ("effects", "counts", "message"),
    [
        (3, [1], "list of matrices"),
        ([YES, np.eye(3)], [1, 1], "of one size"),
        ([], [], "square matrices"),
        (YES, [1, 1], "square matrices"),
        ([YES, NO * np.nan], [1, 1], "finite"),
        ([YES], [1], "sum to the identity"),
        ([YES + NON_HERMITIAN, NO - NON_HERMITIAN], [1, 1], "Hermitian"),
        ([2 * YES, NO - YES], [1, 1], "negative eigenvalue, found -1"),
        ([YES, NO], [1], "each of 2 effects"),
        ([YES, NO], "ab", "list of numbers"),
        ([YES, NO], [1, -1], "found -1 to 1"),
        ([YES, NO], [0, 0], "not all 0"),
        ([YES, NO], [1, np.nan], "found nan"),
        ([YES, NO, 0 * NO], [1, 1, 4], "outcome 3"),
    ],
)
def test_most_likely_state_rejects_invalid_arguments(effects, counts, message):
    with pytest.raises(qcog.InputError, match=message):
        qcog.most_likely_state(effects, counts)


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_most_likely_state_aligns_counts_by_label(container):
    effects = container({"agree": qutip.Qobj(YES), "disagree": qutip.Qobj(NO)})
    state = qcog.most_likely_state(effects, pd.Series({"disagree": 10, "agree": 30}))
    np.testing.assert_allclose(state.density, np.diag([0.75, 0.25]), atol=1e-6)
    with pytest.raises(qcog.InputError, match=r"counts.*missing disagree"):
        qcog.most_likely_state(effects, {"agree": 30, "other": 10})


def test_most_likely_state_keeps_tensor_dims_and_rejects_mismatch():
    yes_effect, no_effect = (qutip.Qobj(matrix) & qutip.qeye(3) for matrix in (YES, NO))
    state = pickle.loads(pickle.dumps(qcog.most_likely_state([yes_effect, no_effect], [30, 10])))
    np.testing.assert_allclose(state.rho.ptrace(0).full(), np.diag([0.75, 0.25]), atol=1e-6)
    with pytest.raises(qcog.InputError, match=r"effects\[1\].*\[2, 3\].*\[3, 2\]"):
        qcog.most_likely_state([yes_effect, no_effect.permute([1, 0])], [30, 10])


@pytest.mark.parametrize("convert", [np.array, list, lambda stack: [*map(qutip.Qobj, stack)]])
def test_most_likely_state_accepts_single_precision(convert):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3))).Q.astype(np.float32)
    effects = np.einsum("ik,jk->kij", basis, basis)
    state = qcog.most_likely_state(convert(effects), [50, 50, 0])
    assert state.converged
    np.testing.assert_allclose(np.diag(basis.T @ state.density @ basis), [0.5, 0.5, 0], atol=1e-5)


@pytest.mark.parametrize(
    "environment",
    # The locator for zip archives finds no cache directory for any other installation.
    [{"NUMBA_DISABLE_JIT": "1"}, {"NUMBA_CACHE_LOCATOR_CLASSES": "ZipCacheLocator"}],
)
def test_kernels_run_without_compiler_or_cache_directory(environment):
    script = (
        "import qcog\n"
        "effects = [[[1, 0], [0, 0]], [[0, 0], [0, 1]]]\n"
        "print(qcog.most_likely_state(effects, [30, 10]).density[0, 0].real)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment)
    assert float(output) == pytest.approx(0.75, abs=1e-6)
