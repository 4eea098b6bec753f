"""Numbers, booleans and times from JSON values, as DuckDB converts them. JSON's null is NULL."""

from __future__ import annotations

import json

import numpy as np
import pyarrow as pa

from tql.engine.functions.conversions import without_failed_rows
from tql.engine.functions.from_text import from_text
from tql.engine.plan.expressions import Columnwise, Expr
from tql.storage.columns.column import Column, DenseColumn, as_dictionary
from tql.storage.columns.types import BOOL, TEXT, ColumnType, DataType
from tql.storage.errors import ExecutionError

_DIGITS_OF_TRUTHS = {"true": "1", "false": "0"}


def from_json(x: Expr, target: DataType, is_try: bool) -> Expr:
    result = ColumnType(target, x.type.shape)
    return Columnwise(result, "cast", _converted, (target, is_try), makes_nulls=True, may_fail=not is_try, args=(x,))


def _converted(column: Column, target: DataType, is_try: bool) -> Column:
    column = column.compact()
    assert column.dictionary is not None
    distinct = column.dictionary.dictionary_encode()
    codes = distinct.indices.to_numpy()[column.values]
    entries = [entry.strip() for entry in distinct.dictionary.to_pylist()]
    texts = as_dictionary(pa.array([_readable(entry, target) for entry in entries], pa.large_string()))
    converted, unread = from_text(DenseColumn(np.arange(len(entries), dtype=np.int32), None, texts), TEXT, target)
    assert unread is not None
    result, failed = column.with_values(converted.values[codes]), unread[codes]
    if not is_try and (wrong := failed & np.array([entry != "null" for entry in entries])[codes]).any():
        shown = entries[codes[wrong][0]]
        hint = "TRY_CAST gives NULL for such a value, and ->> gives any value as text."
        raise ExecutionError(f"the JSON value {shown[:60]} cannot be converted to {target}", hint=hint)
    return without_failed_rows(result, failed) if failed.any() else result


def _readable(entry: str, target: DataType) -> str:
    """The text from which the target type is read. For null, an array or an object, none can be."""
    if entry.startswith('"'):
        text = str(json.loads(entry)).encode(errors="replace").decode() if "\\" in entry else entry[1:-1]
        return "" if target.is_integer and "." in text else text
    if not (target.is_exact or target.kind in ("float", "bool")):
        return ""
    if entry in _DIGITS_OF_TRUTHS or not entry[-1:].isdigit():
        return _DIGITS_OF_TRUTHS.get(entry, "")
    if target == BOOL:
        return "1" if float(entry) else "0"
    is_rounded = target.is_integer and not entry.lstrip("-").isdigit()
    return f"{float(entry):.0f}" if is_rounded else entry  # a tie goes to the even integer, as for any float
