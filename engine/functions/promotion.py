"""The type in which several values meet."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.functions.building import LABEL_HINT
from tql.engine.functions.casts import as_float_literal, cast, holds
from tql.engine.functions.literals import as_written_decimals, is_decimal_literal, read_beside
from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.types import (
    BOOL,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    INT128,
    MOST_DIGITS,
    NULL,
    TEXT,
    UINT64,
    DataType,
    decimal_type,
    timestamp_type,
    type_of_numpy,
)
from tql.storage.errors import BindError


def common_type(args: Sequence[Expr]) -> DataType:
    """DuckDB's rules, in which a literal takes the type of the column beside it if it can."""
    typed = [arg for arg in args if arg.dtype != NULL]
    if not typed:
        return NULL
    if not all(arg.dtype.is_basic for arg in typed):
        return _common_special_type(typed)
    if any(arg.dtype == TEXT for arg in typed):
        if other := next((arg for arg in typed if arg.dtype != TEXT), None):
            hint = LABEL_HINT if other.type.class_names else "Convert one of them with CAST."
            raise BindError(f"text and {other.dtype} cannot be mixed", hint=hint)
        return TEXT
    if any(arg.dtype.kind == "float" for arg in typed):
        return float_type(typed)
    columns, literals = _split_literals(typed)
    dtypes = {arg.dtype for arg in columns}
    widest = INT64 if any(arg.rank for arg in typed) else INT128  # in a tensor, a value beyond int64 is an error
    if INT128 in dtypes or (UINT64 in dtypes and any(dtype.kind == "int" for dtype in dtypes)):
        return widest
    common = type_of_numpy(np.result_type(*(dtype.numpy for dtype in dtypes or {INT64})))
    if not literals:
        return common
    candidates = (INT64, UINT64) if common == BOOL else (common, INT64, UINT64)
    return next((dtype for dtype in candidates if all(holds(dtype, arg.value) for arg in literals)), widest)


def _common_special_type(args: Sequence[Expr]) -> DataType:
    dtypes = [arg.dtype for arg in args]
    first = next(dtype for dtype in dtypes if not dtype.is_basic)
    for other in dtypes:
        if not (
            other.kind == first.kind
            or (first.is_time and other.is_time)
            or (first.kind == "decimal" and other.is_number)
        ):
            hint = "Only a literal or a parameter is read from text." if other == TEXT else None
            raise BindError(f"{first} and {other} cannot be mixed", hint=hint)
    if all(dtype == first for dtype in dtypes):
        return first
    if first.kind == "complex":
        return COMPLEX128
    if first.is_time:
        # Beside an instant, a date or a time without a zone is taken to be in UTC.
        finest = min(dtypes, key=lambda dtype: dtype.step)
        return timestamp_type(finest.unit, next((dtype.zone for dtype in dtypes if dtype.zone), None))
    if floats := [dtype for dtype in dtypes if dtype.kind == "float"]:
        return FLOAT64 if FLOAT64 in floats else FLOAT32
    decimals = list(map(as_decimal_type, args))
    scale = max(dtype.scale for dtype in decimals)
    # Where 38 digits are too few, places give way to another decimal's whole digits, but not to an integer's.
    # A decimal without places is how a HUGEINT is stored.
    scale = min([scale, *(MOST_DIGITS - dtype.precision + dtype.scale for dtype in dtypes if dtype.scale)])
    return with_scale(decimals, scale)


def as_decimal_type(x: Expr) -> DataType:
    """The decimal that stands for an integer. A literal is DuckDB's INTEGER if it can be."""
    if x.dtype.kind == "decimal":
        return x.dtype
    is_small = isinstance(x, Constant) and (x.value is None or (x.adapts == "always" and holds(INT32, x.value)))
    return decimal_type(min(len(str((INT32 if is_small else x.dtype).limits[1])), MOST_DIGITS), 0)


def with_scale(decimals: Sequence[DataType], scale: int) -> DataType:
    """The decimal of this scale that has room for the whole digits of them all, as far as there can be."""
    return decimal_type(min(max(dtype.precision - dtype.scale for dtype in decimals) + scale, MOST_DIGITS), scale)


def with_literals_read(args: Sequence[Expr]) -> list[Expr]:
    """Text as a value of the type beside it, and a literal such as 0.1 as a float beside floats and tensors."""
    dtypes = {arg.dtype for arg in args} - {NULL}
    if any(dtype.kind == "decimal" for dtype in dtypes):
        if has_decimal := any(arg.dtype.kind == "decimal" and not is_decimal_literal(arg) for arg in args):
            args = list(map(as_written_decimals, args))
        if any(arg.dtype.kind == "float" or (arg.rank and not has_decimal) for arg in args):
            args = with_float_literals(args)
    if TEXT in dtypes and len(dtypes) > 1:
        dtype = common_type([arg for arg in args if arg.dtype != TEXT])
        return [read_beside(arg, dtype) for arg in args]
    return list(args)


def with_float_literals(args: Sequence[Expr]) -> list[Expr]:
    return [as_float_literal(arg) if isinstance(arg, Constant) and is_decimal_literal(arg) else arg for arg in args]


def float_type(args: Sequence[Expr]) -> DataType:
    """The float in which to compute. Tensors of 8 or 16 bits use float32, which halves an image's memory."""
    columns, literals = _split_literals([arg for arg in with_float_literals(args) if arg.dtype != NULL])
    floats = [arg.dtype for arg in columns if arg.dtype.kind == "float"]
    small = any(arg.rank for arg in columns) and all(arg.dtype.numpy.itemsize <= 2 for arg in columns)
    single = FLOAT64 not in floats if floats else small
    return FLOAT32 if single and all(holds(FLOAT32, arg.value) for arg in literals) else FLOAT64


def _split_literals(args: Sequence[Expr]) -> tuple[list[Expr], list[Constant]]:
    beside_tensor = any(arg.rank and not _adapts(arg, True) for arg in args)
    literals = [arg for arg in args if isinstance(arg, Constant) and _adapts(arg, beside_tensor)]
    return [arg for arg in args if not _adapts(arg, beside_tensor)], literals


def _adapts(arg: Expr, beside_tensor: bool) -> bool:
    return isinstance(arg, Constant) and (arg.adapts == "always" or (arg.adapts == "to_tensors" and beside_tensor))


def unified(args: Sequence[Expr]) -> list[Expr]:
    """The values in their common type."""
    args = with_literals_read(args)
    dtype = common_type(args)
    return [cast(arg, dtype) for arg in args]
