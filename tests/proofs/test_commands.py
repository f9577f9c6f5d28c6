import json
import re

import pytest

import qcog
from qcog import limits
from qcog.cli.app import run_command_line

EVENTS = [f"A{i}" for i in range(60)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["prove", "P(A then B) <= P(A)"], 0),
        (["prove", "P(A then B) <= P(B)"], 1),
        (["prove", "P(A then B) <= P(B)", "--theory", "classical"], 0),
        (["prove", "P(A then B) <= P(B)", "--given", "commute(A, B)"], 0),
        (["prove", "P(A then B) - P(B) <= 1/3", "--seconds", "1e-9"], 3),
        (["bound", "-P(A)"], 0),
        (["bound", "P(A)", "--given", "P(A) > 1"], 1),
    ],
)
def test_exit_status_matches_verdict(arguments, expected, capsys):
    assert run_command_line([*arguments, "--json"]) == expected
    assert json.loads(capsys.readouterr().out)["verdict"]


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        (["prove", "P(A then B)"], "qcog bound"),
        (["bound", "P(A) <= 1"], "qcog prove"),
        (["prove", "P(A) <= 1", "--given", "commute(A)"], "a comma"),
        (["prove", "P(A) <= 1", "--theory", "fuzzy"], "quantum or classical"),
        (["prove", "P(A) <= 1", "--seconds", "0"], "positive"),
        (["verify", "missing.json"], "Cannot read"),
    ],
)
def test_invalid_input_prints_one_error_line(arguments, fragment, capsys):
    assert run_command_line(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert fragment in line


def test_saved_certificate_verifies_and_is_not_overwritten(tmp_path, capsys):
    path = tmp_path / "proof.json"
    arguments = ["prove", "P(A then B) - P(B) <= 1/3", "--certificate", str(path)]
    assert [
        run_command_line(arguments),
        run_command_line(arguments),
        run_command_line(["verify", str(path)]),
    ] == [0, 2, 0]
    assert "valid     Every quantum model obeys" in capsys.readouterr().out
    path.write_text(path.read_text().replace("<= 1/3", "<= 1/4"))
    assert run_command_line(["verify", str(path)]) == 1
    path.write_text(path.read_text()[:-20])
    assert run_command_line(["verify", str(path)]) == 2


@pytest.mark.parametrize(
    ("claim", "reason_pattern"),
    [
        (" + ".join(f"P({event} and B)" for event in EVENTS) + " <= 60", "cases"),
        ("(P(A) + P(B) + P(C) + P(D) + P(E) + P(F))^64 <= 6^64", "terms|time"),
        ("P(~" + " then ~".join(EVENTS) + ") <= 1", "terms|time"),
        (f"P(A) <= sqrt({'7' * 99})", "square root"),
    ],
    ids=["cases", "power", "sequence", "root"],
)
def test_prove_over_limit_returns_unknown(claim, reason_pattern):
    result = qcog.prove(claim, seconds=0.3)
    assert result.verdict == "unknown" and re.search(reason_pattern, result.reason)


def test_prove_rejects_assumptions_over_length_limit():
    with pytest.raises(qcog.InputError, match="characters in all"):
        qcog.prove("P(A) <= 1", given=["P(A) >= 0"] * limits.PROOF_CHARACTERS)


def test_verify_rejects_file_over_part_limit(tmp_path):
    path = tmp_path / "many.json"
    path.write_text("[" + "{}," * limits.CERTIFICATE_PARTS + "{}]")
    with pytest.raises(qcog.InputError, match="parts"):
        qcog.verify(path)


def test_verify_rejects_result_with_certificate_of_other_claim():
    document = qcog.prove("P(A then B) <= P(A)").document()
    with pytest.raises(qcog.InputError, match="differs"):
        qcog.verify(document | {"claim": "P(A then B) <= P(B)"})
