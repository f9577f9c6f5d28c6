import copy
import json
import os
import random
from pathlib import Path

import pytest

import qcog
from qcog import limits
from qcog.storage.codec import compute_digest
from qcog.storage.result_file import decode_result, encode_result
from qcog.storage.schema import FORMAT_VERSION
from tests.toy_job import read_files, run_toy_job

SAMPLES = sorted((Path(__file__).parents[1] / "saved").glob("*.json"))
INVALID_VALUES = [
    None,
    True,
    -1,
    10**30,
    0.5,
    "",
    "O",
    "nan",
    "os:system",
    [],
    [[]],
    [-1],
    {},
    {"a": 1},
]


def test_loaded_result_saves_identical_files(toy_command, tmp_path):
    run_toy_job(out=tmp_path / "first")
    qcog.save(qcog.load(tmp_path / "first"), tmp_path / "second")
    assert read_files(tmp_path / "first") == read_files(tmp_path / "second")


def test_encoded_result_has_format_version_seed_and_settings():
    document = json.loads(encode_result(run_toy_job(seed=7)))
    assert document["format_version"] == FORMAT_VERSION
    assert document["qcog_version"] == qcog.__version__
    assert document["seed"] == document["settings"]["seed"] == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "newer format version.*Upgrade qcog"),
        ({"format_version": "1"}, "not a result saved by qcog"),
        ({"kind": "os:system"}, "damaged or edited"),
        ({"notes": []}, "damaged or edited"),
    ],
)
def test_newer_or_altered_file_is_rejected(toy_command, change, message):
    document = json.loads(encode_result(run_toy_job())) | change
    with pytest.raises(qcog.InputError, match=message):
        decode_result(json.dumps(document).encode(), Path("result.json"))


def test_unknown_kind_is_rejected_with_upgrade_advice(toy_command):
    document = json.loads(encode_result(run_toy_job())) | {"kind": "later"}
    body = {key: document[key] for key in ("kind", "seed", "settings", "notes", "result")}
    with pytest.raises(qcog.InputError, match=r"'later'\. Upgrade qcog"):
        decode_result(
            json.dumps(document | {"sha256": compute_digest(body)}).encode(), Path("result.json")
        )


def test_reformatted_json_still_loads(toy_command):
    document = json.loads(encode_result(run_toy_job()))
    assert str(decode_result(json.dumps(document, indent=4).encode(), Path())) == "toy: 6 draws"


@pytest.mark.parametrize("content", [b"", b"[]", b"\x80\x04", b"[" * 100_000, b"1" * 100_000, None])
def test_load_rejects_content_that_is_no_result(tmp_path, content):
    if content is not None:
        (tmp_path / "result.json").write_bytes(content)
    with pytest.raises(qcog.InputError, match=r"result\.json"):
        qcog.load(tmp_path)


def test_load_rejects_file_over_size_limit(tmp_path):
    (tmp_path / "result.json").touch()
    os.truncate(tmp_path / "result.json", limits.RESULT_BYTES + 1)
    with pytest.raises(qcog.InputError, match="at most"):
        qcog.load(tmp_path)


def walk_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from walk_entries(node[key])


def corrupt_content(content, rng):
    """Delete or overwrite bytes, or replace or remove one value and recompute the checksum."""
    if rng.random() < 0.3:
        offset = rng.randrange(len(content))
        return (
            content[:offset] + rng.randbytes(1) + content[offset + rng.choice([0, 1, 9, 10**9]) :]
        )
    document = json.loads(content)
    node, key = rng.choice(list(walk_entries(document)))
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = copy.deepcopy(rng.choice(INVALID_VALUES))
    body = {key: document.get(key) for key in ("kind", "seed", "settings", "notes", "result")}
    return json.dumps(document | {"sha256": compute_digest(body)}).encode()


def test_fuzzed_file_loads_or_raises_input_error(toy_command):
    rng, rejected_count = random.Random(0), 0
    valid_contents = [encode_result(run_toy_job()), *(sample.read_bytes() for sample in SAMPLES)]
    for _ in range(600):
        try:
            assert isinstance(
                decode_result(corrupt_content(rng.choice(valid_contents), rng), Path()), qcog.Result
            )
        except qcog.InputError:
            rejected_count += 1
    assert 100 < rejected_count < 600


@pytest.mark.parametrize("name", ["../../up", "Result", "a/b\\c:*", "東" * 200, ".qcog-files"])
def test_user_text_in_file_name_stays_inside_directory(tmp_path, name):
    run_toy_job(name, out=tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]
    assert len(list(tmp_path.glob("out/[!.]*.csv"))) == 1
