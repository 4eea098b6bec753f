"""How each column appears in a batch. That is decided once, from the whole view, never by one batch's luck."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    unusual_rows: tuple[int, ...] = ()
    """One that is NULL, or else the shortest and the longest on each axis."""


def layout_of(rows: Batch, expr: Expr, options: LoaderOptions) -> Layout:
    if not expr.dtype.is_numeric_array:
        return Layout("list")
    if list_depth(rows, expr):
        return Layout("list")
    shape, extremes = expr.type.shape, dict[int, Array]()
    if len(rows) and (expr.nullable or None in shape):
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            some = range(start, min(start + _ROWS_AT_A_TIME, len(rows)))
            for first, shapes in _shapes_of_sound_rows(rows, some, expr, options.on_error == "skip"):
                if (is_null := shapes[:, 0] < 0).any():
                    return Layout("list", unusual_rows=(first + int(is_null.argmax()),))
                extremes |= {first + at: shapes[at].copy() for at in _extreme_places(shapes)}
        numbers, found = list(extremes), np.array(list(extremes.values()))
        extremes = {numbers[at]: found[at] for at in _extreme_places(found)} if extremes else {}
        if extremes and expr.rank:
            shape = common_shape([tuple(each.tolist()) for each in extremes.values()])
    always_ragged = htype_named(expr.type.htype).is_always_ragged(expr.rank)
    layout = layout_for(shape, expr.dtype.numpy, always_ragged, options.ragged)
    return replace(layout, unusual_rows=tuple(extremes))


def layout_for(shape: Shape, dtype: np.dtype[Any], always_ragged: bool, ragged: str) -> Layout:
    if always_ragged and shape:
        shape = (None, *shape[1:])
    return Layout("stack" if None not in shape else "pad" if ragged == "pad" else "list", shape, dtype, always_ragged)


def _extreme_places(shapes: Array) -> list[int]:
    return [*shapes.argmin(axis=0).tolist(), *shapes.argmax(axis=0).tolist()]


def _shapes_of_sound_rows(rows: Batch, some: range, expr: Expr, skips: bool) -> Iterator[tuple[int, Array]]:
    """Runs of rows: the number of the first, and the shapes of all."""
    try:
        yield some.start, _shapes(rows.take(some), expr)
    except (SampleError, ExecutionError):
        if not skips:
            raise
        for half in (some[: len(some) // 2], some[len(some) // 2 :]) if len(some) > 1 else ():
            yield from _shapes_of_sound_rows(rows, half, expr, skips)


def _shapes(rows: Batch, expr: Expr) -> Array:
    """-1 for a NULL row. A scalar counts as one element."""
    return read_shapes(rows, expr) if expr.rank else np.where(read_column(rows, expr).validity(), 1, -1)[:, None]
