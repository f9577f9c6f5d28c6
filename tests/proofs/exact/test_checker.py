import copy
import json
import random
import re
import subprocess
import sys
from functools import cache
from itertools import permutations
from pathlib import Path

import pytest

import qcog
from tests.proofs.models import CHSH, CHSH_PAIRS, format_commutes, is_satisfied_exactly, parse_model

NUMERIC_KEYS = {
    "weight",
    "coefficient",
    "limit",
    "reached",
    "state",
    "weights",
    "projectors",
    "facts",
}
# Each line is a file that version 0.1.0 wrote with --certificate.
SAVED_CERTIFICATES = Path(__file__).with_name("certificates-0.1.0.jsonl").read_text().splitlines()
AXIS, BISECTOR = [["1", "0"], ["0", "0"]], [["1/2", "1/2"], ["1/2", "1/2"]]
OBLIQUE = [["1/5", "2/5"], ["2/5", "4/5"]]
COMMANDS = {
    "square": lambda: qcog.prove("P(A then B) - P(B) <= 1/3"),
    "lemma": lambda: qcog.prove("P(A then B) == P(B)", given="P(A) == 1"),
    "minor": lambda: qcog.prove("P(A then B)^2 <= P(A)*P(A then B then A)"),
    "split": lambda: qcog.prove("P(A | B) - P(B | A) < 1"),
    "cases": lambda: qcog.prove("P(A and B) <= P(A)", given="P(A) >= P(B)"),
    "vacuous": lambda: qcog.prove("P(A) > 2", given=["P(A) > 0.6", "P(A) < 0.5"]),
    "classical": lambda: qcog.prove("P(A and B) <= P(B)", theory="classical"),
    "refuted": lambda: qcog.prove("P(A then B) <= P(B)"),
    "bound": lambda: qcog.bound("P(A then B) - P(B then A)"),
}


@cache
def get_certificate(name):
    return COMMANDS[name]().certificate.to_dict()


def remove_digest(document):
    return {key: copy.deepcopy(value) for key, value in document.items() if key != "digest"}


def iterate_paths(node, path=()):
    """Yield the path and the value of every descendant of a JSON node."""
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for key, value in children:
        yield (*path, key), value
        if isinstance(value, dict | list):
            yield from iterate_paths(value, (*path, key))


def replace_at_path(document, path, replacement):
    document = parent = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = replacement
    return document


def iterate_alterations(document):
    """Yield a path and a copy of `document` for each number, with that number changed."""
    for path, value in iterate_paths(document):
        if NUMERIC_KEYS & set(path) and isinstance(value, int | str):
            yield (
                path,
                replace_at_path(
                    document, path, value + (1 if isinstance(value, int) else " + 1/97")
                ),
            )


def get_verdict(document):
    try:
        return qcog.verify(document).verdict
    except qcog.InputError:
        return "input error"


@pytest.mark.parametrize("text", SAVED_CERTIFICATES, ids=range(len(SAVED_CERTIFICATES)))
def test_certificate_from_version_0_1_0_verifies_and_round_trips(text, tmp_path):
    path = tmp_path / "certificate.json"
    path.write_text(text)
    result = qcog.verify(path)
    assert result.valid and result.certificate.digest
    assert json.loads(result.certificate_json()) == json.loads(text)


@pytest.mark.parametrize("name", COMMANDS)
def test_verify_rejects_any_altered_number(name):
    assert get_verdict(get_certificate(name)) == "valid"
    assert {
        get_verdict(document) for _, document in iterate_alterations(get_certificate(name))
    } == {"invalid"}


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"refuted"}))
def test_verify_rejects_altered_proof_or_projector_without_digest(name):
    assert get_verdict(remove_digest(get_certificate(name))) == "valid"
    for path, document in iterate_alterations(remove_digest(get_certificate(name))):
        # A state may be rescaled, and a minor is invariant to adding a multiple of one vector.
        if not {"state", "weights", "minors"} & set(path):
            assert get_verdict(document) == "invalid", path


def test_altered_counterexample_is_valid_only_if_claim_still_fails():
    verdicts = set()
    for _, document in iterate_alterations(remove_digest(get_certificate("refuted"))):
        verdicts.add(get_verdict(document))
        if get_verdict(document) == "valid":
            assert not is_satisfied_exactly(
                document["claim"], *parse_model(document["counterexample"])
            )
    assert verdicts == {"valid", "invalid"}


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("square", {"claim": "P(A then B) - P(B) <= 0.3333"}),
        ("square", {"claim": "P(A then B) - P(B) < 1/3"}),
        ("square", {"claim": "P(A then B) - P(B) == 1/3"}),
        ("square", {"claim": "0 <= P(A then B) - P(B) <= 1/3"}),
        ("square", {"claim": "P(A and B) - P(B) <= 1/3"}),
        ("square", {"verdict": "vacuous"}),
        ("square", {"proofs": []}),
        ("lemma", {"given": []}),
        ("lemma", {"given": ["P(A) <= 1"]}),
        ("vacuous", {"given": ["P(A) > 0.4", "P(A) < 0.5"]}),
        ("classical", {"theory": "quantum"}),
        ("refuted", {"theory": "classical"}),
        ("refuted", {"given": ["commute(A, B)"]}),
        ("refuted", {"given": ["P(B) > 0"]}),
        ("refuted", {"claim": "P(A then B) <= P(A)"}),
        ("refuted", {"claim": "P(A | B) > 2"}),
        ("refuted", {"verdict": "proved"}),
        ("bound", {"expression": "P(A then B) - P(B)"}),
    ],
)
def test_verify_rejects_evidence_for_other_statement(name, overrides):
    assert get_verdict(remove_digest(get_certificate(name)) | overrides) == "invalid"


def test_tsirelson_certificate_requires_every_commutation():
    document = remove_digest(
        qcog.bound(CHSH, given=format_commutes(*CHSH_PAIRS)).certificate.to_dict()
    )
    assert get_verdict(document | {"given": format_commutes(*CHSH_PAIRS[:3], "AB")}) == "invalid"


def build_vector(**coefficients):
    """Build a certificate's vector from the coefficient of each word; `_` is the empty word."""
    return [
        {"coefficient": str(coefficient), "word": list(word.strip("_"))}
        for word, coefficient in coefficients.items()
    ]


def verify_sums(claim, *sums, given=()):
    statement = {"format": 1, "theory": "quantum", "given": list(given), "claim": claim}
    return qcog.verify(statement | {"verdict": "proved", "proofs": [{"sums": list(sums)}]})


def test_verify_accepts_externally_written_proof():
    square = {"weight": "1/3", "norms": [build_vector(_=1, A=-2, B=1, BA=1)]}
    assert verify_sums("P(A then B) - P(B) <= 1/3", [{"facts": [0]}, square]).valid


@pytest.mark.parametrize(
    ("claim", "sums", "fragment"),
    [
        ("P(A) <= 0", [[{"facts": [0]}, {"weight": "-1", "probabilities": ["A"]}]], "negative"),
        (
            "P(A) <= 0",
            [[{"facts": [0]}, {"inners": [[build_vector(_=-1), build_vector(A=1)]]}]],
            "negative",
        ),
        ("P(A) <= 0", [[{"facts": [0], "weight": "0"}]], "negative"),
        ("P(A) <= 0", [[{"facts": [0], "probabilities": ["A then ~A"]}]], "no contradiction"),
        ("P(A) < 1", [[{"facts": [0]}, {"probabilities": ["~A"]}]], "no contradiction"),
        ("P(A) > 0", [[{"facts": [0]}, {"probabilities": ["A"]}]], "no contradiction"),
        ("P(A) <= 0", [[{"minors": [[build_vector(A=1), build_vector(A=1)]]}]], "no contradiction"),
        ("P(A) == 0", [[{"facts": [0]}, {"probabilities": ["A"]}]], "does not expand"),
        ("1/(P(A) - 1/2) >= 0", [[{"facts": [1]}, {}]], "no proof"),  # the divisor may be negative
        ("P(A) <= 0", [[{"facts": [-1]}]], "no known fact"),
        ("P(~A) >= 1", [[{"facts": [0]}, {"probabilities": ["A or A"]}]], "sequence"),
        (  # ‖ψ‖² times a zero is zero, which does not make ψ zero
            "P(A) <= 0",
            [
                [{"norms": [build_vector(_=1)], "probabilities": ["A then ~A"]}],
                [{}, {"weight": "-1", "inners": [[build_vector(_=1), build_vector(_=1)]]}],
            ],
            "negative",
        ),
    ],
)
def test_verify_rejects_sum_without_valid_signs(claim, sums, fragment):
    result = verify_sums(claim, *sums)
    assert not result and fragment in result.reason


@pytest.mark.parametrize(
    ("overrides", "fragment"),
    [
        ({"weights": ["1", "-1"]}, "weight"),
        ({"weights": ["1", "0"]}, "weight"),
        ({"state": ["0", "0"]}, "state is zero"),
        ({"projectors": {"A": [["2", "0"], ["0", "0"]]}}, "idempotent"),
        ({"projectors": {"A": [["1", "1"], ["0", "0"]]}}, "self-adjoint"),
        ({"projectors": {"A": [["1", "0"]]}}, "shape"),
        ({"projectors": {}}, "Each event"),
    ],
)
def test_verify_rejects_invalid_counterexample_model(overrides, fragment):
    model = {"state": ["1", "1"], "weights": ["1", "1"], "projectors": {"A": [["1/2"] * 2] * 2}}
    document = remove_digest(get_certificate("refuted")) | {
        "claim": "P(A) <= 1",
        "counterexample": model | overrides,
    }
    assert fragment in qcog.verify(document).reason


def test_split_keeps_models_where_form_is_zero():
    # ⟨A - AA⟩ is 0 in every model. If both branches were strict, both would be infeasible.
    proofs = [{"split": build_vector(A=1, AA=-1)}, *[{"sums": [[{"facts": [1]}]]}] * 2]
    document = remove_digest(get_certificate("square")) | {"claim": "P(A) <= 0", "proofs": proofs}
    assert "no contradiction" in qcog.verify(document).reason


def test_conjunction_orders_keep_models_at_tie():
    # P(B) - P(A) and P(A) - P(B) are both 0. A strict inequality would make either case infeasible.
    proofs = [{"sums": [[{"facts": [0]}, {"facts": [1], "weight": sign}]]} for sign in ("1", "-1")]
    overrides = {"claim": "P(A and B) <= 0", "given": ["P(A) == P(B)"], "proofs": proofs}
    assert (
        "no contradiction"
        in qcog.verify(remove_digest(get_certificate("square")) | overrides).reason
    )


def verify_counterexample(claim, *, given=(), **projectors):
    """Verify a counterexample to `claim` with the state (1, 0) and 2 by 2 `projectors`."""
    model = {"state": ["1", "0"], "weights": ["1", "1"], "projectors": projectors}
    overrides = {"claim": claim, "given": list(given), "counterexample": model}
    return qcog.verify(remove_digest(get_certificate("refuted")) | overrides)


@pytest.mark.parametrize(("first", "second"), list(permutations([AXIS, BISECTOR, OBLIQUE], 2)))
def test_counterexample_must_commute_where_assumed(first, second):
    assert verify_counterexample("P(A) + P(B) <= 0", A=first, B=second).valid
    assert (
        "do not commute"
        in verify_counterexample(
            "P(A) + P(B) <= 0", given=["commute(A, B)"], A=first, B=second
        ).reason
    )


@pytest.mark.parametrize("chain", ["0 <= P(A) <= 1/4", "3/4 <= P(A) <= 1"])
def test_chain_fails_if_one_comparison_fails(chain):
    assert verify_counterexample(chain, A=BISECTOR).valid
    assert (
        "breaks an assumption"
        in verify_counterexample("P(A) <= 0", given=[chain], A=BISECTOR).reason
    )


@pytest.mark.parametrize(("first", "second"), [(AXIS, BISECTOR), (BISECTOR, AXIS)])
def test_counterexample_orders_more_likely_event_first(first, second):
    # Asking the certain event first gives 1/2. The other order gives 1/4.
    assert verify_counterexample("P(A and B) < 1/2", A=first, B=second).valid
    assert "obeys the claim" in verify_counterexample("P(A and B) == 1/2", A=first, B=second).reason


def test_mutated_certificate_gives_result_or_input_error():
    invalid_values = [
        None,
        True,
        -1,
        7,
        1.5,
        10**30,
        "",
        "0",
        "1/0",
        "sqrt(0)",
        "sqrt(-1)",
        "Z",
        "P(A)",
    ]
    invalid_values += [
        "__import__('os')",
        "9" * 5000,
        "\ud800",
        [],
        [[]],
        [{}],
        [[], []],
        {},
        {"x": 1},
    ]
    rng, verdicts = random.Random(0), set()
    for _ in range(1500):
        document = remove_digest(get_certificate(rng.choice(list(COMMANDS))))
        for _ in range(rng.randint(1, 2)):
            paths, values = zip(*iterate_paths(document), strict=True)
            replacement = rng.choice(rng.choice([invalid_values, values]))
            document = replace_at_path(document, rng.choice(paths), copy.deepcopy(replacement))
        try:
            result = qcog.verify(document)
        except qcog.InputError as error:
            assert "\n" not in str(error)
            verdicts.add("input error")
        else:
            assert str(result) and result.latex() and result._repr_html_() and result.document()
            verdicts.add(result.verdict)
    assert verdicts == {"valid", "invalid", "unknown", "input error"}


def test_verify_imports_neither_search_nor_solver():
    script = (
        f"import sys, qcog; assert qcog.verify({get_certificate('bound')!r}); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "qcog.proofs.exact.checker" in modules
    assert not re.search(r"proofs\.search|clarabel|conic|scipy", modules)


def test_verify_stops_at_time_limit():
    rows = [[f"{'3' * 90}/{'7' * 90}{row + column}" for column in range(100)] for row in range(100)]
    model = {"state": ["1"] * 100, "weights": ["1"] * 100, "projectors": {"A": rows, "B": rows}}
    document = remove_digest(get_certificate("refuted")) | {"counterexample": model}
    assert "time limit" in qcog.verify(document, seconds=0.2).reason


@pytest.mark.parametrize(
    "proofs",
    [
        [{"split": build_vector(A=1)}] * 100,
        [{"sums": [[{"facts": [0] * 100}]]}],
        [{"sums": [[{"norms": [build_vector(**{"AB" * 100: 1})]}]]}],
        [{"sums": [[{"weight": " + ".join(["1"] * 100)}]]}],
    ],
)
def test_certificate_over_size_limit_is_unknown(proofs):
    assert get_verdict(remove_digest(get_certificate("square")) | {"proofs": proofs}) == "unknown"


def test_model_with_huge_numbers_is_valid_and_not_printed():
    weight = " + ".join(f"{'7' * 3000}*sqrt({prime})" for prime in (2, 3))
    model = {"state": ["1", "1"], "weights": [weight] * 2, "projectors": {"A": [["1/2"] * 2] * 2}}
    result = qcog.verify(
        remove_digest(get_certificate("refuted")) | {"claim": "P(A) < 1", "counterexample": model}
    )
    assert result.valid and "too long to print" in str(result) and result.latex()
