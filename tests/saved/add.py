"""`python -m tests.saved.add` saves a sample from each call in tests/every_kind.py that lacks one.

Every later release must open these files and reproduce the document and tables in `expected/`, so
neither is ever rewritten.
"""

import json
from pathlib import Path

import qcog
from qcog.results import to_json_compatible
from qcog.storage.result_file import encode_result
from tests.every_kind import EXAMPLE_CALLS

if __name__ == "__main__":
    for name, call in EXAMPLE_CALLS.items():
        sample = Path(__file__).with_name(f"{name.replace(' ', '_')}-{qcog.__version__}.json")
        if not sample.exists():
            result = call()
            sample.write_bytes(encode_result(result))
            expected = to_json_compatible(
                {"document": result.document(), "tables": result.tables()}
            )
            (sample.parent / "expected" / sample.name).write_text(
                json.dumps(expected, ensure_ascii=False) + "\n", encoding="utf-8"
            )
            print(f"Added {sample.name}")
