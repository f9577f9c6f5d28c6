"""Every kind of result round-trips through storage, and escapes the user's names in each format."""

import csv
import io
import json
import re

import pytest

import qcog
from qcog.reports.documents import format_csv, format_report
from qcog.results import to_json_compatible
from qcog.storage.result_file import decode_result, encode_result
from tests.every_kind import EXAMPLE_CALLS


@pytest.mark.parametrize("call_name", EXAMPLE_CALLS)
def test_result_round_trips_and_escapes_names(call_name, tmp_path):
    result = EXAMPLE_CALLS[call_name]()
    loaded_result = decode_result(encode_result(result), tmp_path)
    assert str(loaded_result) == str(result)
    assert to_json_compatible(
        [loaded_result.document(), loaded_result.tables()]
    ) == to_json_compatible([result.document(), result.tables()])
    for candidate in (result, loaded_result):
        assert json.loads(json.dumps(candidate.document(), allow_nan=False)) == candidate.document()
    years = set(re.findall(r"[A-Za-z.],? \(?((?:19|20)\d\d)\)", result.methods()))
    assert years == {citation.partition("(")[2][:4] for citation in result.citations}
    assert (
        "<u>"
        not in format_report(loaded_result, loaded_result.tables(), [])
        + loaded_result._repr_html_()
    )
    for table in loaded_result.tables().values():
        rows = csv.reader(io.StringIO(format_csv(table), newline=""))
        assert not any(cell.startswith("=") for row in rows for cell in row)
    for figure in qcog.figures(loaded_result).values():
        figure.savefig(io.BytesIO(), dpi=20)  # mathtext would fail to parse unescaped dollar signs
