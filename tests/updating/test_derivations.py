"""The closed forms of the derivations, evaluated against the code that relies on them."""

import numpy as np
import pytest

from derivations import basieva, cromwell, projector_existence, reverse_conditional, updating_rules
from qcog.updating import bounds, phases, rules, sequences
from qcog.updating.bounds import ReverseBound

PRIOR, POSTERIOR = np.array([0.8, 0.15, 0.05]), np.array([0.6, 0.1, 0.3])


def evaluate_formula(expression, symbols, numbers):
    return complex(expression.subs(dict(zip(symbols, numbers, strict=True))))


def test_equation_9_matches_published_values():
    assert round(float(basieva.compute_evidence()), 9) == 0.272330486
    assert round(float(basieva.compute_posterior()[0]), 9) == 0.648227283


def test_evidence_range_and_phases_match_derivation():
    derivation = projector_existence
    symbols, numbers = derivation.p + derivation.q, [*PRIOR, *POSTERIOR]
    endpoints = [
        evaluate_formula(endpoint, symbols, numbers)
        for endpoint in derivation.compute_evidence_range()
    ]
    assert bounds.compute_evidence_range(PRIOR, POSTERIOR) == pytest.approx(endpoints)
    phase = evaluate_formula(
        derivation.compute_triangle_phase(), [derivation.X, derivation.Y, derivation.Z], [4, 3, 2]
    )
    assert phases.solve_triangle(4, 3, 2) == pytest.approx(phase)


def test_reverse_bound_matches_derivation():
    derivation, bound = (
        reverse_conditional,
        ReverseBound(2, 0.05, 0.3, np.sqrt(PRIOR * POSTERIOR), 2),
    )
    hypothesis_symbols = [derivation.p, derivation.q]
    maximum = evaluate_formula(
        derivation.compute_upper_bound(),
        [*hypothesis_symbols, derivation.s, derivation.t],
        [0.05, 0.3, 0.7, 0.65],
    )
    assert bound.compute_maximum(0.7, 0.65) == pytest.approx(maximum)
    max_amplitude = evaluate_formula(
        derivation.compute_max_amplitude(), [*hypothesis_symbols, derivation.c], [0.05, 0.3, 0.8]
    )
    assert pytest.approx(max_amplitude) in bound.find_critical_amplitudes(0.8)


def test_classical_rules_and_sequences_match_derivation():
    likelihoods, derivation = np.array([0.2, 0.5, 0.9]), updating_rules
    symbols, numbers = cromwell.p + cromwell.likelihoods, [*PRIOR, *likelihoods]
    posterior = [
        evaluate_formula(entry, symbols, numbers) for entry in cromwell.compute_posterior()
    ]
    assert rules.apply_bayes_rule(PRIOR, likelihoods)[0] == pytest.approx(posterior)
    retained_fraction = evaluate_formula(
        derivation.compute_friedman_retention(),
        [derivation.ball_count, derivation.colour_count],
        [5, 3],
    )
    assert 1 - rules.compute_friedman_weight(5, 1, 3) == pytest.approx(retained_fraction)
    weight = evaluate_formula(
        derivation.compute_dempster_weight(), [derivation.mass, derivation.support], [0.2, 0.7]
    )
    assert rules.compute_dempster_weight(PRIOR, rules.ShaferGroup(2, (1, 2)), 0.7) == pytest.approx(
        weight
    )
    angle = np.arccos(np.sqrt(PRIOR * POSTERIOR).sum())
    joint_probability = evaluate_formula(
        derivation.compute_max_joint_probability(),
        [derivation.angle, derivation.step_count],
        [angle, 3],
    )
    assert sequences.compute_max_joint(
        sequences.compute_angle(PRIOR, POSTERIOR), 3
    ) == pytest.approx(joint_probability)
