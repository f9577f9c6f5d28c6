import numpy as np
import pytest
import sympy

import qcog
from qcog.updating.radicals import parse_matrix


@pytest.mark.parametrize(
    ("prior", "posterior", "options"),
    [
        ("0,50,20,20,10", "65,30,4,1,0", {}),
        ("1/2,1/2", "9/10,1/10", {"evidence": "1/3"}),
        ("1/2,1/2", "9/10,1/10", {"evidence": 0.2, "real": True}),
        ("1/2,1/2,0", "1/4,1/4,1/2", {"evidence": 0.25, "rank": 2}),
        ("1/4,1/4,1/4,1/4", "1/4,1/4,1/4,1/4", {"reverse": {1: "1/2"}}),
    ],
)
def test_exact_projector_satisfies_request_symbolically(prior, posterior, options):
    result = qcog.find_projector(prior, posterior, exact=True, **options)
    projector, image = result.exact_projector, result.exact_projector * result.exact_state
    probabilities = sympy.Matrix([sympy.Rational(text) for text in posterior.split(",")])
    joint_probabilities = sympy.sympify(result.exact.evidence) * probabilities / sum(probabilities)
    assert (projector.H - projector).expand().is_zero_matrix
    assert (projector**2 - projector).expand().is_zero_matrix
    assert (
        (image.multiply_elementwise(image.conjugate()) - joint_probabilities)
        .expand()
        .is_zero_matrix
    )


def test_exact_and_float_verdicts_agree():
    rng, verdicts = np.random.default_rng(3), set()
    for _ in range(16):
        hypothesis_count = int(rng.integers(2, 5))
        prior, posterior = rng.multinomial(10, np.ones(hypothesis_count) / hypothesis_count, 2) * 10
        choices = {
            "evidence": int(rng.integers(1, 10)) / 10,
            "reverse": {1: int(rng.integers(4, 11)) / 10},
            "rank": int(rng.integers(1, hypothesis_count)),
        }
        options = {name: value for name, value in choices.items() if rng.random() < 0.5}
        float_result = qcog.find_projector(prior, posterior, **options)
        exact_result = qcog.find_projector(prior, posterior, exact=True, **options)
        assert exact_result.feasible == float_result.feasible
        verdicts.add(exact_result.feasible)
        if exact_result.feasible:
            assert (
                exact_result.evidence == pytest.approx(float_result.evidence)
                and exact_result.error < 1e-14
            )
    assert verdicts == {True, False}


def test_exact_solver_rejects_value_within_float_tolerance():
    evidence = "0.80000000000000000001"
    assert qcog.find_projector([50, 50], [90, 10], evidence=evidence).feasible
    result = qcog.find_projector([50, 50], [90, 10], evidence=evidence, exact=True)
    assert not result.feasible and result.document()["evidence_range"] == ["1/5", "4/5"]


def test_parse_matrix_rejects_function_calls():
    with pytest.raises(qcog.InputError, match="only arithmetic"):
        parse_matrix([["print(1)"]])
