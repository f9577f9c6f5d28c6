import random
from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest

import qcog
from benchmarks.studies.proofs import CLAIM_KINDS, generate_claim, generate_statement
from qcog.language.parser import parse_claim, parse_expression
from tests.proofs.models import (
    evaluate_in_model,
    format_commutes,
    is_satisfied,
    sample_feasible_models,
)


@pytest.mark.parametrize("kind", CLAIM_KINDS)
def test_proved_claim_holds_in_random_models(kind):
    claim_rng, model_rng = random.Random(f"claims {kind}"), np.random.default_rng(0)
    model_count = 0
    for _ in range(8):
        claim, given = generate_claim(claim_rng, kind)
        if qcog.prove(claim, given=given, seconds=0.3).verdict == "proved":
            for model in sample_feasible_models(given, model_rng, 50):
                with suppress(ZeroDivisionError):
                    assert is_satisfied(parse_claim(claim), model, tolerance=1e-7), (claim, given)
                    model_count += 1
    assert model_count >= 20


@pytest.mark.parametrize("theory", ["quantum", "classical"])
@pytest.mark.parametrize("kind", CLAIM_KINDS)
def test_bound_contains_values_of_random_models(kind, theory):
    claim_rng, model_rng = random.Random(f"bounds {kind}"), np.random.default_rng(1)
    model_count = 0
    for _ in range(5):
        expression, given = generate_statement(claim_rng, kind)
        # No random model satisfies an equality.
        given = [text.replace("==", ">=") for text in given]
        result = qcog.bound(expression, given=given, theory=theory, seconds=0.3)
        for model in sample_feasible_models(given, model_rng, 80, classical=theory == "classical"):
            with suppress(ZeroDivisionError):
                value = evaluate_in_model(parse_expression(expression), model)
                assert not result.vacuous, (expression, given)
                assert float(result.min.lower) - 1e-7 <= value <= float(result.max.upper) + 1e-7
                model_count += 1
    assert model_count >= 10


@pytest.mark.parametrize("contexts", ["AB BC CD", "ABC CD", "ABC BCD", "AB AC AD"])
def test_bound_equals_classical_bound_for_chordal_contexts(contexts):
    rng, contexts = random.Random(contexts), contexts.split()
    given = format_commutes(*(pair for context in contexts for pair in combinations(context, 2)))
    for _ in range(3):
        orders = [rng.sample(context, rng.randint(2, len(context))) for context in contexts * 2]
        terms = [
            " then ".join(rng.choice(["", "~"]) + event for event in order) for order in orders
        ]
        expression = " + ".join(f"{rng.randint(-3, 3)}*P({term})" for term in terms)
        quantum_bound = qcog.bound(expression, given=given)
        classical_bound = qcog.bound(expression, given=given, theory="classical")
        assert quantum_bound.verdict == classical_bound.verdict == "sharp", expression
        assert (quantum_bound.min.lower, quantum_bound.max.upper) == (
            classical_bound.min.lower,
            classical_bound.max.upper,
        )


def test_prove_decides_random_linear_claims():
    rng = random.Random(2)
    verdicts = [qcog.prove(generate_claim(rng, "linear")[0], seconds=2).verdict for _ in range(40)]
    assert set(verdicts) == {"proved", "refuted"}


def test_random_formula_gives_result_or_input_error():
    atoms = ["P(A)", "P(~A then B)", "P(A or ~A)", "P(A and B)", "P(B | A)", "P(A | B then ~B)"]
    atoms += ["0", "1", "0.5", "1e-40", "1e60", "sqrt(2)", "sqrt(0)", 'P("$x^")', "(P(A) - P(A))"]
    operators = [*"++--**/", "^2 + ", "^0*", "^-1 - ", "*-", " (", ")"]
    rng, verdicts = random.Random(3), set()

    def sample_expression():
        suffixes = (rng.choice(operators) + rng.choice(atoms) for _ in range(rng.randint(0, 2)))
        return rng.choice(atoms) + "".join(suffixes)

    def sample_claim():
        relations = ["<", "<=", "==", ">", ">="]
        return f"{sample_expression()} {rng.choice(relations)} {sample_expression()}"

    for _ in range(120):
        command, text = rng.choice(
            [(qcog.prove, sample_claim()), (qcog.bound, sample_expression())]
        )
        given = rng.choice([[], [], [sample_claim()], ["commute(A, A)"], ["commute(A, Z)"]])
        theory = rng.choice(["quantum", "classical"])
        with suppress(qcog.InputError):
            result = command(text, given=given, theory=theory, seconds=0.1)
            assert str(result) and result.latex() and result._repr_html_() and result.methods()
            assert "checker rejected" not in (result.reason or "")
            verdicts.add(result.verdict)
    assert verdicts >= {"proved", "refuted", "sharp", "vacuous"}
