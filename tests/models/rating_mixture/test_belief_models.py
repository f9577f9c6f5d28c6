import numpy as np
import pytest
import sympy

from derivations import rating_classes
from qcog.inference.identifiability import compute_rank
from qcog.language.parser import parse_question
from qcog.models.rating_mixture.belief_models import (
    BASELINES,
    AveragingModel,
    CommutingModel,
    QuantumModel,
    build_parameterization,
)
from qcog.models.rating_mixture.design import Formulas
from qcog.models.ratings.planning.questions import build_full_design
from qcog.quantum.model import HilbertModel

QUESTIONS = build_full_design("ABC")
FORMULAS = Formulas.from_questions(QUESTIONS)
QUANTUM_MODEL = QuantumModel(FORMULAS, build_parameterization("ABC", 4))


def parse_formulas(*texts):
    return Formulas.from_questions([parse_question(text) for text in texts])


def draw_parameters(model, class_count=2):
    local_size, shared_size = model.sizes
    rng = np.random.default_rng(1)
    return rng.standard_normal((class_count, local_size)), rng.standard_normal(shared_size)


@pytest.mark.parametrize(("dimension", "real"), [(2, False), (3, True), (4, False)])
def test_quantum_model_matches_luders_rule(dimension, real):
    sequences = ["A then B then ~A", "C | A then B", "A or then B"]
    questions = [*QUESTIONS, *map(parse_question, sequences)]
    parameterization = build_parameterization("ABC", dimension, real=real)
    model = QuantumModel(Formulas.from_questions(questions), parameterization)
    local, shared = draw_parameters(model)
    projectors = dict(
        zip("ABC", parameterization.evaluate_projectors(shared).projectors[::2], strict=True)
    )
    oracles = [HilbertModel(state, projectors) for state in model.compute_states(local)]
    expected = [
        [oracle.compute_probability(question) for question in questions] for oracle in oracles
    ]
    assert np.allclose(
        model.linearize_probabilities(local, shared, gate_width=1e-9)[0], expected, atol=1e-6
    )


@pytest.mark.parametrize("model", [QUANTUM_MODEL, *(baseline(FORMULAS) for baseline in BASELINES)])
def test_jacobian_matches_central_differences(model):
    local, shared = draw_parameters(model)
    direction = np.random.default_rng(2).standard_normal(sum(model.sizes))
    local_step, shared_step = np.split(1e-6 * direction, [local.shape[1]])
    forward_values = model.predict_probabilities(local + local_step, shared + shared_step)
    backward_values = model.predict_probabilities(local - local_step, shared - shared_step)
    jacobian = model.linearize_probabilities(local, shared)[1]
    assert np.allclose(jacobian @ direction, (forward_values - backward_values) / 2e-6, atol=1e-5)


def test_averaging_model_interpolates_joint_probability_and_mean_marginal():
    formulas = parse_formulas("A", "B", "A and B", "A or B", "B | A")
    joint_amplitudes = np.sqrt([0.1, 0.2, 0.3, 0.4])  # ~A~B, ~AB, A~B, AB
    coherent_probabilities = CommutingModel(formulas).predict_probabilities(
        joint_amplitudes[None], np.empty(0)
    )
    averaged_probabilities = AveragingModel(formulas).predict_probabilities(
        np.append(joint_amplitudes, np.pi / 4)[None], np.empty(0)
    )
    assert np.allclose(coherent_probabilities, [0.7, 0.6, 0.4, 0.9, 4 / 7])
    assert np.allclose(
        averaged_probabilities, [0.7, 0.6, (0.4 + 0.65) / 2, (0.9 + 0.65) / 2, 4 / 7]
    )


def test_commuting_model_has_one_distribution_per_set_of_linked_events():
    assert CommutingModel(parse_formulas("A and B", "C | D", "B or E", "F")).sizes == (8 + 4 + 2, 0)


@pytest.mark.parametrize("class_count", [2, 4])
def test_quantum_model_of_three_events_has_rank_6k_plus_9(class_count):
    model = QUANTUM_MODEL.build_sequence_model(class_count)
    prediction = model.compute_prediction(model.draw_parameters(np.random.default_rng(0)))
    jacobian = (
        FORMULAS.linearize_probabilities(prediction.probabilities)[1]
        @ prediction.compute_jacobian()
    )
    assert compute_rank(jacobian.reshape(-1, model.size)) == 6 * class_count + 9


def test_gate_matches_derived_value_and_gradient():
    point = [0.3, 0.2, 0.52, 0.5]
    evaluate_derivation = sympy.lambdify(
        rating_classes.TERMS, [rating_classes.GATED_CONJUNCTION, rating_classes.compute_gradient()]
    )
    value, gradient = parse_formulas("A and B").linearize_probabilities(np.array(point))
    assert np.allclose(np.append(value, gradient), np.append(*evaluate_derivation(*point)))
