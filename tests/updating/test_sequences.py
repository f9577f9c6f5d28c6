import numpy as np
import pytest

import qcog


def test_sequence_steps_reproduce_distributions_and_evidence():
    path, evidence = [[0.5, 0.3, 0.2], [0.2, 0.3, 0.5], [0.4, 0.4, 0.2]], [0.3, 0.5]
    result = qcog.find_sequence(path, evidence=evidence)
    for step_count in (1, 2):
        state = qcog.condition(result.state, *result.projectors[:step_count])
        assert np.abs(state.full().ravel()) ** 2 == pytest.approx(path[step_count])
    events = dict(zip("AB", result.projectors, strict=True))
    assert qcog.probability("P(A then B)", result.state, events) == pytest.approx(0.15)


def test_geodesic_maximises_joint_probability():
    endpoints = [1, 0, 0], [0, 0.5, 0.5]
    assert qcog.find_sequence(endpoints).reason.startswith("Step 1. No projector")
    assert qcog.find_sequence(endpoints, steps=2).joint == pytest.approx(1 / 4)
    assert qcog.find_sequence(endpoints, steps=3).joint == pytest.approx(27 / 64)
    midpoints = np.random.default_rng(0).dirichlet(np.ones(3), 30)
    assert (
        max(
            qcog.find_sequence([endpoints[0], midpoint, endpoints[1]]).joint
            for midpoint in midpoints
        )
        < 1 / 4
    )


def test_invalid_steps_error_names_keyword():
    with pytest.raises(qcog.InputError, match=r"^steps "):
        qcog.find_sequence([[1, 0], [0, 1]], steps=0)
