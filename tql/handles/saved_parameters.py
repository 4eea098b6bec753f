"""A query's parameters as JSON, for saved views and lineage. Whatever JSON lacks is an object with one key."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

from tql.storage.columns.python import without_torch
from tql.storage.errors import UnsupportedError

_AS_TEXT: dict[type, tuple[str, Callable[[Any], str], Callable[[str], Any]]] = {
    float: ("float", repr, float),
    complex: ("complex", repr, complex),
    Decimal: ("decimal", str, Decimal),
    bytes: ("bytes", bytes.hex, bytes.fromhex),
    date: ("date", date.isoformat, date.fromisoformat),
    datetime: ("datetime", datetime.isoformat, datetime.fromisoformat),
}
_PARSERS = {tag: parse for tag, _, parse in _AS_TEXT.values()}


def encoded_parameters(parameters: Any) -> Any:
    """Never fails: a value that cannot be recorded is noted as such, and only decoding it is an error."""
    if isinstance(parameters, Mapping):
        return {name: _encoded(value) for name, value in parameters.items() if isinstance(name, str)}
    return _encoded(parameters)


def decoded_parameters(encoded: Any) -> Any:
    return (
        {name: _decoded(value) for name, value in encoded.items()} if isinstance(encoded, dict) else _decoded(encoded)
    )


def _encoded(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple | range):
        return list(map(_encoded, value))
    if type(value) in _AS_TEXT:
        tag, spell, _ = _AS_TEXT[type(value)]
        return {tag: spell(value)}
    if not hasattr(value, "__array__"):
        return {"unrecorded": type(value).__name__}
    try:
        array = np.asarray(without_torch(value))
    except (TypeError, ValueError, RuntimeError):
        return {"unrecorded": type(value).__name__}
    if array.dtype.kind in "OT":
        return _encoded(array.tolist()) if array.ndim else {"unrecorded": type(value).__name__}
    np.save(output := io.BytesIO(), array, allow_pickle=False)
    return {"npy": base64.b64encode(output.getvalue()).decode()}


def _decoded(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(_decoded, value)) if isinstance(value, list) else value
    ((tag, text),) = value.items()
    if tag == "unrecorded":
        raise UnsupportedError(f"a parameter of type {text} cannot be saved", hint="Pass a plain or a NumPy value.")
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)[()] if tag == "npy" else _PARSERS[tag](text)
