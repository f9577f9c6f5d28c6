"""Random models, and a reference evaluation of the language that shares no code with proofs."""

import numpy as np
import sympy

import qcog
from qcog.language import tree
from qcog.language.parser import parse_assumption, parse_claim
from qcog.language.tree import RELATIONS, Commute

CHSH_PAIRS = ("AC", "AD", "BC", "BD")


def format_commutes(*pairs):
    return [f"commute({first}, {second})" for first, second in pairs]


def format_correlation(first, second):
    return f"(1 - 2*(P({first} then ~{second}) + P(~{first} then {second})))"


CHSH = "{} + {} + {} - {}".format(*(format_correlation(*pair) for pair in CHSH_PAIRS))


def sample_model(rng, *, classical=False, pairs=()):
    """Sample a complex state (d,) and projectors (d, d) of any rank, diagonal for `pairs`."""
    dimension = int(rng.integers(2, 5))
    diagonal_events = set("ABCD" if classical else "".join(map("".join, pairs)))

    def sample_gaussian(*shape):
        return rng.normal(size=shape) + 1j * rng.normal(size=shape)

    projectors = {}
    for event in "ABCD":
        unitary = np.eye(dimension)
        if event not in diagonal_events:
            unitary = np.linalg.qr(sample_gaussian(dimension, dimension))[0]
        basis = unitary[:, rng.permutation(dimension)[: rng.integers(1, dimension)]]
        projectors[event] = basis @ basis.conj().T
    state = sample_gaussian(dimension)
    return state / np.linalg.norm(state), projectors


def evaluate_in_model(expression, model):
    """Evaluate `expression` in floats. A condition of probability ≈ 0 raises ZeroDivisionError."""
    state, projectors = model

    def compute_probability(answers):
        vector = state
        for answer in answers:
            projected_vector = projectors[answer.event] @ vector
            vector = projected_vector if answer.affirmed else vector - projected_vector
        return round(float(np.vdot(vector, vector).real), 14)

    order_rule = tree.build_order_rule(compute_probability)
    return tree.evaluate_expression(
        expression,
        lambda question: tree.evaluate_question(question, compute_probability, order_rule),
    )


def is_satisfied(claim, model, *, tolerance=0):
    """Return whether `claim` holds in `model`, with each comparison relaxed by `tolerance`."""
    for left, relation, right in claim.comparisons:
        difference = evaluate_in_model(left, model) - evaluate_in_model(right, model)
        relaxed_difference = {
            "<": difference - tolerance,
            ">": difference + tolerance,
            "=": difference * (abs(difference) > tolerance),
        }[relation[0]]
        if not RELATIONS[relation](relaxed_difference, 0):
            return False
    return True


def sample_feasible_models(given, rng, sample_count, *, classical=False):
    """Sample `sample_count` models, and yield those that satisfy the assumptions `given`."""
    assumptions = [parse_assumption(text) for text in given]
    pairs = [(node.first, node.second) for node in assumptions if isinstance(node, Commute)]
    claims = [node for node in assumptions if not isinstance(node, Commute)]
    for _ in range(sample_count):
        model = sample_model(rng, classical=classical, pairs=pairs)
        try:
            if all(is_satisfied(claim, model) for claim in claims):
                yield model
        except ZeroDivisionError:
            continue


def parse_model(document):
    """Convert a model of the `--json` output to a sympy state (d, 1) and projectors (d, d)."""
    projectors = {event: sympy.Matrix(rows) for event, rows in document["projectors"].items()}
    return sympy.Matrix(document["state"]), projectors


def is_satisfied_exactly(text, state, projectors):
    """Return whether a claim or `commute` holds for a sympy state (d, 1) and projectors (d, d)."""
    if isinstance(node := parse_assumption(text), Commute):
        first, second = projectors[node.first], projectors[node.second]
        return (first * second - second * first).expand().is_zero_matrix
    return all(
        RELATIONS[relation](qcog.probability(f"({left}) - ({right})", state, projectors), 0)
        for left, relation, right in parse_claim(text).comparisons
    )
