"""Samples of format 1 load without loss. Version 0.1.0 wrote them and their expected values."""

import dataclasses
import json
import math
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args, get_origin, get_type_hints

import pytest

import qcog
from qcog.results import to_json_compatible
from qcog.storage.codec import compute_digest
from qcog.storage.result_file import decode_result, encode_result
from qcog.storage.schema import KINDS, STORED_KEYS

SAMPLES = sorted((Path(__file__).parents[1] / "saved").glob("*.json"))
BODY_KEYS = ("kind", "seed", "settings", "notes", "result")

parametrize_samples = pytest.mark.parametrize(
    "sample", SAMPLES, ids=[path.stem for path in SAMPLES]
)


def find_differences(actual, expected, path=""):
    """List the paths at which `actual` lacks or changes a value. It may have additional keys."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        missing_paths = [f"{path}/{key}" for key in expected if key not in actual]
        children = {key: value for key, value in expected.items() if key in actual}
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        missing_paths, children = [], dict(enumerate(expected))
    elif isinstance(expected, float) and isinstance(actual, float):
        return [] if math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12) else [path]
    else:
        return [] if actual == expected else [path]
    return missing_paths + [
        difference
        for key, value in children.items()
        for difference in find_differences(actual[key], value, f"{path}/{key}")
    ]


def collect_records(annotation, records):
    """Add every dataclass that a value of this annotation can hold to `records`."""
    record = get_origin(annotation) or annotation
    children = list(get_args(annotation))
    if dataclasses.is_dataclass(record) and record not in records:
        records.add(record)
        hints = get_type_hints(record)
        children += [hints[field.name] for field in dataclasses.fields(record)]
        children += [
            argument
            for base in getattr(record, "__orig_bases__", ())
            for argument in get_args(base)
        ]
    for child in children:
        collect_records(child, records)


def test_every_kind_of_result_has_a_sample():
    sampled_kinds = {json.loads(sample.read_bytes())["kind"] for sample in SAMPLES}
    assert sampled_kinds == set(KINDS), "see tests/saved/add.py"


def test_schema_lists_every_field_of_every_stored_record():
    records = set()
    for path in KINDS.values():
        collect_records(resolve_name(path), records)
    fields = {
        f"{record.__module__}:{record.__qualname__}": {
            field.name for field in dataclasses.fields(record)
        }
        - ({"settings", "notes"} if issubclass(record, qcog.Result) else set())
        for record in records
    }
    assert fields == {path: set(keys) for path, keys in STORED_KEYS.items()}


@parametrize_samples
def test_loading_keeps_every_stored_value(sample):
    stored_document, encoded_document = (
        json.loads(sample.read_bytes()),
        json.loads(encode_result(qcog.load(sample))),
    )
    assert (
        find_differences(encoded_document, {key: stored_document[key] for key in BODY_KEYS}) == []
    )


@parametrize_samples
def test_loaded_sample_has_its_expected_document_and_tables(sample):
    expected = json.loads((sample.parent / "expected" / sample.name).read_bytes())
    result = qcog.load(sample)
    actual = to_json_compatible({"document": result.document(), "tables": result.tables()})
    assert find_differences(actual, expected) == []


@parametrize_samples
def test_loaded_sample_prints_and_draws(sample):
    result = qcog.load(sample)
    assert str(result) and result.methods() and result._repr_html_()
    assert all(figure.axes for figure in qcog.figures(result).values())


@parametrize_samples
def test_unknown_key_is_rejected(sample):
    document = json.loads(sample.read_bytes())
    document["result"]["renamed_field"] = 1
    document["sha256"] = compute_digest({key: document[key] for key in BODY_KEYS})
    with pytest.raises(qcog.InputError, match="renamed_field"):
        decode_result(json.dumps(document).encode(), sample)


@pytest.mark.parametrize(
    ("actual", "expected_paths"),
    [
        ({"a": [1.0, "x"], "added": 0}, []),
        ({}, ["/a"]),
        ({"a": [1.0]}, ["/a"]),
        ({"a": [1.00001, None]}, ["/a/0", "/a/1"]),
    ],
)
def test_find_differences_reports_dropped_and_changed_values(actual, expected_paths):
    assert find_differences(actual, {"a": [1.0, "x"]}) == expected_paths
