"""The type in which several values meet."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.functions.casts import cast, holds
from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    INT128,
    NULL,
    TEXT,
    UINT64,
    DataType,
    type_of_numpy,
)
from tql.storage.errors import BindError


def common_type(args: Sequence[Expr]) -> DataType:
    """DuckDB's rules, in which a literal takes the type of the column beside it if it can."""
    typed = [arg for arg in args if arg.dtype != NULL]
    if not typed:
        return NULL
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
    dtype = common_type(args)
    return [cast(arg, dtype) for arg in args]
