from itertools import permutations, product

import numpy as np
import pytest
import sympy
from scipy.linalg import expm

from derivations import density_matrices as derived
from qcog.models.population.matrices import compute_adjoint, compute_purity, minimize_purity
from qcog.models.population.projectors import ProjectorParameterization, build_balanced_assignments
from qcog.models.population.sequences import SequenceModel
from qcog.quantum.model import compute_projected_norm


def build_full_mask(model):
    return np.ones((model.state_count, len(model.sequences)), dtype=bool)


def build_model(
    questions, dimension, rank, *, lengths=None, commute=(), real=False, state_count=1
) -> SequenceModel:
    parameterization = ProjectorParameterization.from_assignment(
        build_balanced_assignments(dict.fromkeys(questions, 2), dimension, commute)[0], real=real
    )
    sequences = tuple(
        tuple(map(parameterization.get_event_index, order, answers, strict=False))
        for length in lengths or [len(questions)]
        for order in permutations(questions, length)
        for answers in product((0, 1), repeat=length)
    )
    return SequenceModel(parameterization, sequences, state_count, rank)


MODELS = [
    build_model("ABC", 3, 2, lengths=[1, 3], state_count=2),
    build_model("ABCD", 6, 1, lengths=[2], commute=["AB", "BC", "CD"], state_count=3),
    build_model("ABCD", 4, 4, lengths=[1, 2], commute=["AB", "BC", "CD", "DA"], real=True),
    build_model("AB", 4, 2, lengths=[1, 2], commute=["AB"], state_count=2),
]


@pytest.mark.parametrize("model", MODELS)
def test_probabilities_match_luders_rule(model: SequenceModel):
    prediction = model.compute_prediction(3 * model.draw_parameters(np.random.default_rng(0)))
    expected = [
        [
            compute_projected_norm(factor, prediction.projectors[list(steps)])
            for steps in model.sequences
        ]
        for factor in prediction.factors
    ]
    np.testing.assert_allclose(prediction.probabilities, expected, atol=1e-14)
    np.testing.assert_allclose(np.trace(prediction.densities, axis1=1, axis2=2), 1, atol=1e-14)


@pytest.mark.parametrize("model", MODELS)
def test_jacobian_matches_central_differences(model: SequenceModel):
    rng = np.random.default_rng(1)
    points, steps = rng.normal(size=(2, model.size)), 1e-6 * np.eye(model.size)[:, None]
    differences = (
        model.predict_probabilities(points + steps) - model.predict_probabilities(points - steps)
    ) / 2e-6
    np.testing.assert_allclose(
        model.compute_prediction(points).compute_jacobian(),
        np.moveaxis(differences, 0, -1),
        atol=1e-8,
    )


def test_unitary_and_tangents_match_derivation():
    parameterization = build_model("AB", 3, 1).parameterization
    angles, generators = (
        np.random.default_rng(2).normal(size=parameterization.angle_count),
        parameterization.generators[1],
    )
    exponent, evaluated_projectors = (
        np.tensordot(angles, generators, 1),
        parameterization.evaluate_projectors(angles),
    )
    unitary = expm(exponent)
    np.testing.assert_allclose(
        evaluated_projectors.projectors[2],
        unitary @ parameterization.reference_projectors[2] @ compute_adjoint(unitary),
    )
    phases, eigenvectors = np.linalg.eigh(-1j * exponent)
    compute_weight = sympy.lambdify(
        [derived.first_eigenvalue, derived.second_eigenvalue], derived.compute_tangent_weight()
    )
    eigenbasis_tangents = (
        compute_adjoint(eigenvectors)
        @ generators
        @ eigenvectors
        * compute_weight(phases[:, None] + 1e-9, phases)
    )
    np.testing.assert_allclose(
        evaluated_projectors.compute_tangents()[1],
        eigenvectors @ eigenbasis_tangents @ compute_adjoint(eigenvectors),
        atol=1e-7,
    )


@pytest.mark.parametrize(
    ("questions", "length", "dimension", "pure_count", "mixed_count"),
    [
        ("AB", 2, 2, 3, 3),
        ("AB", 2, 3, 4, 4),
        ("AB", 2, 4, 5, 5),
        ("AB", 2, 6, 5, 5),
        ("ABC", 3, 2, 5, 6),
        ("ABC", 3, 3, 8, 12),
        ("ABC", 3, 4, 15, 24),
        ("ABC", 3, 6, 29, 30),
        ("ABC", 2, 4, 12, 12),
    ],
)
def test_count_parameters_matches_known_counts(
    questions, length, dimension, pure_count, mixed_count
):
    models = (build_model(questions, dimension, rank, lengths=[length]) for rank in (1, dimension))
    assert [model.count_parameters(build_full_mask(model)) for model in models] == [
        pure_count,
        mixed_count,
    ]


@pytest.mark.parametrize(
    ("questions", "real", "expected"),
    [("AB", False, False), ("AB", True, True), ("ABC", False, True)],
)
def test_qubit_purity_is_identified_by_three_questions_or_real_amplitudes(
    questions, real, expected
):
    qubit = build_model(questions, 2, 2, real=real)

    def compute_purities(points):
        return compute_purity(qubit.compute_prediction(points).densities)

    assert qubit.find_identified(compute_purities, build_full_mask(qubit)) == [expected]


def test_minimize_purity_matches_qubit_derivation():
    values = {derived.x: 0.3, derived.y: 0.5, derived.z: -0.4, derived.angle: 1.1}
    state, projector_a, projector_b = (
        np.array(matrix.subs(values), dtype=complex) for matrix in derived.build_qubit_model()
    )
    values |= {
        derived.p_a: np.trace(projector_a @ state).real,
        derived.p_b: np.trace(projector_b @ state).real,
    }
    expected = float(derived.compute_min_qubit_purity().subs(values))
    assert minimize_purity(np.array([projector_a, projector_b]), state) == pytest.approx(
        expected, abs=1e-7
    )


def test_minimize_purity_is_one_for_determined_pure_state():
    effect = np.diag([1.0, 0, 0]).astype(complex)
    assert minimize_purity(effect[None], effect) == pytest.approx(1, abs=1e-6)
