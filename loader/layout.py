"""How each column appears in a batch. That is decided once, from the whole view, never by one batch's luck."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.reading import list_depth, read_shapes
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.loader.options import LoaderOptions
from tql.storage.columns.types import Array, Shape, common_shape
from tql.storage.errors import ExecutionError, SampleError
from tql.storage.htypes import htype_named

_ROWS_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class Layout:
    form: Literal["stack", "pad", "list"]
    shape: Shape = ()
    """What the samples have in common."""
    dtype: np.dtype[Any] | None = None
    """For a batch that has no sample to take it from."""
    always_ragged: bool = False


def layout_of(rows: Batch, expr: Expr, options: LoaderOptions) -> Layout:
    if not expr.dtype.is_numeric_array:
        return Layout("list")
    if list_depth(rows, expr):
        return Layout("list")
    shape = expr.type.shape
    if len(rows) and (expr.nullable or None in shape):
        low, high = np.full(expr.rank, np.iinfo(np.int64).max), np.zeros(expr.rank, np.int64)
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            some = rows.take(range(start, min(start + _ROWS_AT_A_TIME, len(rows))))
            for shapes in _shapes_of_sound_rows(some, expr, options.on_error == "skip"):
                if shapes is None:
                    return Layout("list")
                low, high = np.minimum(low, shapes.min(axis=0)), np.maximum(high, shapes.max(axis=0))
        shape = common_shape([tuple(low.tolist()), tuple(high.tolist())])
    always_ragged = htype_named(expr.type.htype).is_always_ragged(expr.rank)
    return layout_for(shape, expr.dtype.numpy, always_ragged, options.ragged)


def layout_for(shape: Shape, dtype: np.dtype[Any], always_ragged: bool, ragged: str) -> Layout:
    if always_ragged and shape:
        shape = (None, *shape[1:])
    return Layout("stack" if None not in shape else "pad" if ragged == "pad" else "list", shape, dtype, always_ragged)


def _shapes_of_sound_rows(rows: Batch, expr: Expr, skips: bool) -> Iterator[Array | None]:
    try:
        yield _shapes_unless_null(rows, expr)
    except (SampleError, ExecutionError):
        if not skips:
            raise
        for half in (range(len(rows) // 2), range(len(rows) // 2, len(rows))) if len(rows) > 1 else ():
            yield from _shapes_of_sound_rows(rows.take(half), expr, skips)


def _shapes_unless_null(rows: Batch, expr: Expr) -> Array | None:
    if not expr.rank:
        return np.zeros((1, 0), np.int64) if read_column(rows, expr).validity().all() else None
    shapes = read_shapes(rows, expr)
    return None if (shapes[:, 0] < 0).any() else shapes
