"""Functions of text. Beside constants, they run once for each dictionary entry and not for each row."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pyarrow as pa

from tql.engine.functions.building import broadcast_type, mismatch, null_of
from tql.engine.functions.casts import cast
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Columnwise, Constant, Expr
from tql.engine.vectorized.broadcasting import aligned
from tql.storage.columns.column import Column, as_dictionary
from tql.storage.columns.types import BOOL, INT64, NULL, TEXT, DataType
from tql.storage.errors import ExecutionError, UnsupportedError

_COMPARISONS = {"=": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_LIKE_WILDCARDS = {"%": ".*", "_": "."}


def _text_function(name: str, operation: str, dtype: DataType, *args: Expr) -> Expr:
    for arg in args:
        if arg.dtype not in (TEXT, NULL):
            hint = "CLASS_NAME(...) gives a label's name." if arg.type.class_names else "Convert it with CAST."
            raise mismatch("text", arg, hint)
    return _string_function(name, operation, dtype, *(cast(arg, TEXT) for arg in args))


def _string_function(name: str, operation: str, dtype: DataType, *args: Expr) -> Expr:
    result = broadcast_type(dtype, args)
    if any(isinstance(arg, Constant) and arg.value is None for arg in args):
        return null_of(result)
    per_entry = all(isinstance(arg, Constant) and not arg.rank for arg in args[1:])
    apply = _apply_per_entry if per_entry else _apply_per_element
    return Columnwise(result, name, apply, (operation,), args=args)


def _apply_per_entry(column: Column, *arguments: Any) -> Column:
    *constants, operation = arguments
    column = column.compact()
    results = _compute(operation, column.dictionary, *(each.dictionary[0] for each in constants))
    if pa.types.is_large_string(results.type):
        return column.with_values(column.values, results)
    return column.with_values(results.to_numpy(zero_copy_only=False).take(column.values))


def _apply_per_element(*arguments: Any) -> Column:
    *columns, operation = arguments
    codes, layout = aligned(columns)
    strings = [column.dictionary.take(each.reshape(-1)) for column, each in zip(columns, codes, strict=True)]
    results = _compute(operation, *strings)
    if pa.types.is_large_string(results.type):
        return layout.with_values(
            np.arange(len(results), dtype=np.int32).reshape(codes[0].shape), as_dictionary(results)
        )
    return layout.with_values(results.to_numpy(zero_copy_only=False).reshape(codes[0].shape))


def _compute(operation: str, *strings: Any) -> pa.Array:
    import pyarrow.compute as pc  # slow to import, and only text needs it

    if operation == "concatenate":
        return pc.binary_join_element_wise(*strings, pa.scalar("", pa.large_string()))
    if operation not in ("like", "ilike", "contains"):
        return pc.call_function(operation, list(strings))
    texts, patterns = strings
    if isinstance(patterns, pa.Scalar):
        return _match(operation, texts, patterns.as_py())
    coded, matches = patterns.dictionary_encode(), np.zeros(len(texts), bool)
    codes = coded.indices.to_numpy()
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    for rows, pattern in zip(groups, coded.dictionary.to_pylist(), strict=False):
        matches[rows] = _match(operation, texts.take(rows), pattern).to_numpy(zero_copy_only=False)
    return pa.array(matches)


def _match(operation: str, texts: pa.Array, pattern: str) -> pa.Array:
    import pyarrow.compute as pc

    if operation == "contains":
        return pc.match_substring(texts, pattern)
    # Arrow's own LIKE takes a backslash for an escape; in SQL it is a plain character.
    expression = re.sub(r"[\x00-/:-@\[-`{-~]", lambda m: _LIKE_WILDCARDS.get(m[0], f"\\x{ord(m[0]):02x}"), pattern)
    try:
        return pc.match_substring_regex(texts, f"(?s)\\A{expression}\\z", ignore_case=operation == "ilike")
    except pa.ArrowInvalid:
        raise ExecutionError(f"a pattern of {len(pattern)} characters is too long to match") from None


def compare_text(operator: str, left: Expr, right: Expr) -> Expr:
    return _text_function(operator, _COMPARISONS[operator], BOOL, left, right)


def compare_bytes(operator: str, left: Expr, right: Expr) -> Expr:
    return _string_function(operator, _COMPARISONS[operator], BOOL, left, right)


def like(text: Expr, pattern: Expr, ignore_case: bool) -> Expr:
    operation = "ilike" if ignore_case else "like"
    return _text_function(operation, operation, BOOL, text, pattern)


def has_substring(text: Expr, part: Expr) -> Expr:
    return _text_function("contains", "contains", BOOL, text, part)


def concatenate(left: Expr, right: Expr) -> Expr:
    for arg in (left, right):
        if arg.dtype.kind == "bytes":
            raise UnsupportedError("joining bytes with || is not supported", arg.span)
        if arg.rank and arg.dtype != TEXT:
            raise mismatch("text or a scalar", arg, "|| joins strings, not tensors.")
    return _text_function("||", "concatenate", TEXT, cast(left, TEXT), cast(right, TEXT))


def character_count(text: Expr) -> Expr:
    return _text_function("length", "utf8_length", INT64, text)


@function("LOWER", example="LOWER(caption)")
def lower(text: Expr) -> Expr:
    """The text in lower case."""
    return _text_function("lower", "utf8_lower", TEXT, text)


@function("UPPER", example="UPPER(caption)")
def upper(text: Expr) -> Expr:
    """The text in upper case."""
    return _text_function("upper", "utf8_upper", TEXT, text)
