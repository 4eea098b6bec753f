"""The type in which several values meet."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.functions.casts import cast, holds
from tql.engine.functions.literals import read_beside
from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.types import (
    BOOL,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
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
        return _common_special_type([arg.dtype for arg in typed])
    if any(arg.dtype == TEXT for arg in typed):
        if other := next((arg for arg in typed if arg.dtype != TEXT), None):
            raise BindError(f"text and {other.dtype} cannot be mixed", hint="Convert one of them with CAST.")
        return TEXT
    if any(arg.dtype.kind == "float" for arg in typed):
        return float_type(typed)
    columns, literals = _split_literals(typed)
    dtypes = {INT64 if arg.dtype == INT128 else arg.dtype for arg in columns}
    if UINT64 in dtypes and any(dtype.kind == "int" for dtype in dtypes):
        return INT64  # no type holds both, so a value above int64 is an error
    common = type_of_numpy(np.result_type(*(dtype.numpy for dtype in dtypes or {INT64})))
    if not literals:
        return common
    candidates = (INT64, UINT64) if common == BOOL else (common, INT64, UINT64)
    return next((dtype for dtype in candidates if all(holds(dtype, arg.value) for arg in literals)), INT64)


def _common_special_type(dtypes: Sequence[DataType]) -> DataType:
    first = next(dtype for dtype in dtypes if not dtype.is_basic)
    for other in dtypes:
        if not (
            other.kind == first.kind
            or (first.is_time and other.is_time)
            or (first.kind == "decimal" and other.is_number)
        ):
            hint = "Only a literal or a parameter is read from text." if other == TEXT and first.is_time else None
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
    scale = max(dtype.scale for dtype in dtypes)
    whole_digits = max(len(str(dtype.limits[1])) - dtype.scale for dtype in dtypes)
    return decimal_type(min(whole_digits + scale, MOST_DIGITS), scale)


def with_literals_read(args: Sequence[Expr]) -> list[Expr]:
    """Each literal as a value of the kind beside it, if that is not a basic one."""
    special = [arg.dtype for arg in args if not arg.dtype.is_basic]
    if not special:
        return list(args)
    kind = _common_special_type(special)
    return [read_beside(arg, kind) for arg in args]


def float_type(args: Sequence[Expr]) -> DataType:
    """The float in which to compute. Tensors of 8 or 16 bits use float32, which halves an image's memory."""
    columns, literals = _split_literals([arg for arg in args if arg.dtype != NULL])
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
