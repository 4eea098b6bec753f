"""Basic indexing within each row: integers, slices and new axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tql.engine.functions.slices import index_position, slice_window
from tql.engine.vectorized.strided import gather, strides_of
from tql.storage.columns.column import Column, DenseColumn, from_flat
from tql.storage.columns.types import Array

Steps = Sequence[str | int]


def subscript(base: Column, bounds: Sequence[Column], steps: Steps) -> Column:
    numbers = [bound.values.astype(np.int64, copy=False) for bound in bounds]
    if isinstance(base, DenseColumn) and len(base) and all(number.strides == (0,) for number in numbers):
        key = numpy_key([number[0] for number in numbers], steps)
        try:
            return DenseColumn(base.values[:, *key], None, base.dictionary)
        except IndexError:
            pass  # the general way makes the rows NULL
    source = base.as_ragged()
    starts, shapes, strides, inside = _windows(source.shapes, numbers, steps)
    starts += source.offsets[:-1]
    if not (all_inside := inside.all()):
        starts, shapes, strides = starts[inside], shapes[inside], strides[inside]
    result = from_flat(gather(source, starts, shapes, strides).values, shapes, source.dictionary)
    return result if all_inside else result.spread(inside)


def subscript_shapes(shapes: Column, *arguments: Any) -> Column:
    """The shapes that `subscript` would give. The arguments are its bounds and then its steps."""
    *bounds, steps = arguments
    numbers = [bound.values.astype(np.int64, copy=False) for bound in bounds]
    _, result, _, inside = _windows(shape_matrix(shapes), numbers, steps)
    return DenseColumn(result, None if inside.all() else inside)


def shape_matrix(shapes: Column) -> Array:
    """A column of shapes without NULLs as an int64 array of (rows, rank)."""
    return shapes.values.astype(np.int64, copy=False).reshape(len(shapes), -1)


def numpy_key(bounds: Sequence[int], steps: Steps) -> tuple[Any, ...]:
    constants = map(int, bounds)
    key: list[Any] = []
    for step in steps:
        if isinstance(step, int):
            key.append(slice(next(constants), next(constants), step))
        else:
            key.append(next(constants) if step == "index" else slice(None) if step == "all" else None)
    return tuple(key)


def _windows(shapes: Array, numbers: Sequence[Array], steps: Steps) -> tuple[Array, Array, Array, Array]:
    """For each row: its first element, its new shape and strides, and whether every index is in range."""
    rows, rank = len(shapes), sum(step != "index" for step in steps)
    starts, inside = np.zeros(rows, np.int64), np.ones(rows, bool)
    new_shapes, new_strides = np.ones((rows, rank), np.int64), np.zeros((rows, rank), np.int64)
    axes, bounds, new_axis = zip(shapes.T, strides_of(shapes).T, strict=True), iter(numbers), 0
    for step in steps:
        if step != "new":
            length, stride = next(axes)
            if step == "index":
                position, in_range = index_position(next(bounds), length)
                starts += position * stride
                inside &= in_range
                continue
            if isinstance(step, int):
                first, length = slice_window(next(bounds), next(bounds), step, length)
                starts += first * stride
                stride = stride * step
            new_shapes[:, new_axis], new_strides[:, new_axis] = length, stride
        new_axis += 1
    return starts, new_shapes, new_strides, inside
