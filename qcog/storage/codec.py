"""Convert values to JSON and back without loss, by their annotations. Nothing read is executed."""

import base64
import hashlib
import json
import math
import operator
from dataclasses import is_dataclass
from fractions import Fraction
from typing import Any, get_origin

from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.preconf.json import make_converter
lazy import numpy as np
lazy import pandas as pd
lazy from numpy.typing import NDArray

from qcog.results import simplify_for_json, to_json_compatible
from qcog.storage.schema import STORED_KEYS

_ARRAY_KINDS = "biufcUMm"  # numbers, text and times: never Python objects
_NULLABLE_DTYPES = ("Int64", "Float64", "boolean", "str", "string", "object")


def compute_digest(value: object) -> str:
    """Return a SHA-256 digest of the content of `value` that is equal in every process."""
    return hashlib.sha256(json.dumps(value, default=simplify_for_json).encode()).hexdigest()


def _encode_array(array: NDArray[Any]) -> dict[str, Any]:
    """Encode an array of any shape as its dtype, its shape and its bytes in base64."""
    if array.dtype.kind not in _ARRAY_KINDS:
        raise TypeError(f"an array of {array.dtype} cannot be saved")
    data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.str, "shape": list(array.shape), "base64": data}


def _decode_array(encoded: dict[str, Any]) -> NDArray[Any]:
    dtype = np.dtype(str(encoded["dtype"]))
    if dtype.kind not in _ARRAY_KINDS:
        raise TypeError(f"an array of {dtype} cannot be loaded")
    data = base64.b64decode(encoded["base64"], validate=True)
    return np.frombuffer(data, dtype).reshape(encoded["shape"]).copy()


def _encode_column(column: pd.Series[Any] | pd.Index[Any]) -> dict[str, Any]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in _ARRAY_KINDS:
        return {"name": column.name, "values": _encode_array(column.to_numpy())}
    # A long table repeats a few names many times, so each is written once.
    cells = pd.Categorical(column) if isinstance(column.dtype, pd.CategoricalDtype) else None
    codes, labels = (cells.codes, cells.categories) if cells is not None else column.factorize()
    return {
        "name": column.name,
        "dtype": str(column.dtype),
        "labels": to_json_compatible(list(labels)),
        "codes": _encode_array(codes.astype(np.min_scalar_type(-len(labels) - 1))),
    }


def _decode_column(encoded: dict[str, Any]) -> pd.Series[Any]:
    if "values" in encoded:
        return pd.Series(_decode_array(encoded["values"]), name=encoded["name"])
    codes, labels = _decode_array(encoded["codes"]), encoded["labels"]
    if encoded["dtype"] == "category":
        return pd.Series(pd.Categorical.from_codes(codes, labels), name=encoded["name"])
    cells = pd.Series([*labels, None], dtype=object).to_numpy()[codes]  # a missing cell is -1
    dtype = encoded["dtype"] if encoded["dtype"] in _NULLABLE_DTYPES else None
    return pd.Series(cells, dtype=dtype, name=encoded["name"])


def _encode_table(table: pd.DataFrame) -> dict[str, Any]:
    has_default_index = table.index.equals(pd.RangeIndex(len(table))) and table.index.name is None
    return {
        "index": None if has_default_index and table.size else _encode_column(table.index),
        "columns": [_encode_column(column) for _, column in table.items()],
    }


def _decode_table(encoded: dict[str, Any]) -> pd.DataFrame:
    columns = [_decode_column(column) for column in encoded["columns"]]
    table = pd.DataFrame({column.name: column for column in columns})
    if encoded["index"] is not None:
        table.index = pd.Index(_decode_column(encoded["index"]))
    return table


def _encode_float(value: float) -> float | str:
    return float(value) if math.isfinite(value) else str(value)  # JSON has no NaN


def _match_type_names(*names: str) -> Any:
    """Return a predicate on annotations. It compares names, to import neither numpy nor pandas."""
    return lambda annotation: getattr(get_origin(annotation) or annotation, "__name__", "") in names


def _get_key_overrides(record: type) -> dict[str, Any]:
    """Return the cattrs overrides that store each field of `record` under its key in the schema."""
    keys = STORED_KEYS.get(f"{record.__module__}:{record.__qualname__}", {})
    return {name: override(rename=key) for name, key in keys.items() if name != key}


# An unknown key is an error, or else a renamed field would load as its default.
converter = make_converter(detailed_validation=False, forbid_extra_keys=True)
converter.register_unstructure_hook_factory(
    is_dataclass,
    lambda record: make_dict_unstructure_fn(record, converter, **_get_key_overrides(record)),
)
converter.register_structure_hook_factory(
    is_dataclass,
    lambda record: make_dict_structure_fn(record, converter, **_get_key_overrides(record)),
)
converter.register_unstructure_hook(float, _encode_float)
converter.register_unstructure_hook_func(lambda annotation: annotation is int, operator.index)
converter.register_unstructure_hook(bool, bool)
converter.register_unstructure_hook(
    complex, lambda z: [_encode_float(z.real), _encode_float(z.imag)]
)
converter.register_structure_hook(complex, lambda parts, _: complex(*map(float, parts)))
converter.register_unstructure_hook(Fraction, lambda ratio: list(ratio.as_integer_ratio()))
converter.register_structure_hook(Fraction, lambda parts, _: Fraction(*map(operator.index, parts)))
converter.register_unstructure_hook_func(_match_type_names("ndarray", "NDArray"), _encode_array)
converter.register_structure_hook_func(
    _match_type_names("ndarray", "NDArray"), lambda encoded, _: _decode_array(encoded)
)
converter.register_unstructure_hook_func(_match_type_names("DataFrame"), _encode_table)
converter.register_structure_hook_func(
    _match_type_names("DataFrame"), lambda encoded, _: _decode_table(encoded)
)
