"""JSON files, encodings and binary content."""

import bz2
import gzip
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

from qcog.errors import InputError
from qcog.tables.reader import read

FRAME = pd.DataFrame({"id": ["a", "b"], "P(A)": [60, 70], "P(B)": [20, 35]})
RECORDS = FRAME.to_dict("records")


def read_ratings(source, **options):
    return read(source, **options).levels["all"].rating.tolist()


@pytest.mark.parametrize(
    "document",
    [RECORDS, [[record] for record in RECORDS], {"version": 2, "trials": RECORDS}],
    ids=["array", "nested", "wrapped"],
)
def test_json_records_are_rows(document, write_file):
    assert read_ratings(write_file(json.dumps(document), "data.json")) == [60, 20, 70, 35]


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (FRAME.to_json(), "data.json", 'orient="records"'),
        ("[1, 2]", "data.json", "array"),
        ('{"id": 1}\n{"id": 2}', "data.json", "*.jsonl"),
        ('{"id": 1}\n\n{"id": }', "data.jsonl", "line 3"),
        ("[" * 1_000_000, "data.json", "not valid JSON"),
        ('[{"id": "\\ud800", "P(A)": 50}]', "data.json", "surrogate"),
        ("[]", "data.json", "no rows"),
        (json.dumps(RECORDS), "data.txt", "*.json"),
    ],
    ids=["columns", "numbers", "lines", "syntax", "nesting", "surrogate", "empty", "suffix"],
)
def test_json_without_records_is_rejected(text, name, expected, write_file):
    with pytest.raises(InputError, match=re.escape(expected)):
        read(write_file(text, name))


@pytest.mark.parametrize("encoding", [None, "cp1252", "latin-1", "utf-16"])
@pytest.mark.parametrize("name", ["data.csv", "data.dat", "data.json", "data.rda"])
@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(b"RDX3\nX\n", mtime=0),
        bz2.compress(b"id,P(A)\n1,50\n"),
        pickle.dumps({"rating": [0.5, 0.25]}),
        np.arange(500.0).tobytes(),
        np.random.default_rng(0).bytes(5000),
        b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n1 0 obj",
    ],
    ids=["gzip", "bzip2", "pickle", "array", "random", "pdf"],
)
def test_binary_file_is_not_reported_as_encoding_error(content, name, encoding, write_file):
    with pytest.raises(InputError, match="qcog reads") as error:
        read(write_file(content, name), encoding=encoding)
    assert "encoding" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "shift_jis"])
def test_text_in_wide_encoding_is_not_reported_as_binary(encoding, read_error, read_table):
    content = "id,P(A)\n東京,50\n".encode(encoding)
    assert "--encoding" in read_error(content)
    assert read_table(content, encoding=encoding).participants == ("東京",)
