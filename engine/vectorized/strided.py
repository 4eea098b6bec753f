"""Rearranging ragged rows. Slicing, broadcasting and transposing are all one strided copy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.kernels.strided_copy import strided_copy
from tql.storage.columns.column import RaggedColumn, offsets_of, sizes_of
from tql.storage.columns.types import Array


def strides_of(shapes: Array) -> Array:
    """For each row, how many elements lie between neighbours along each axis."""
    strides = np.ones(shapes.shape, np.int64)
    for axis in range(shapes.shape[1] - 1, 0, -1):
        strides[:, axis - 1] = strides[:, axis] * shapes[:, axis]
    return strides


def gather(source: RaggedColumn, starts: Array, shapes: Array, strides: Array) -> RaggedColumn:
    """A row for each start: the window of that shape and those strides on the source's elements."""
    offsets = offsets_of(sizes_of(shapes))
    if shapes.shape[1]:
        values = strided_copy(source.values, starts, shapes, strides, int(offsets[-1]))
    else:
        values = source.values[starts]
    return RaggedColumn(values, offsets, shapes, None, source.dictionary)


def transposed(source: RaggedColumn, axes: Sequence[int]) -> RaggedColumn:
    if list(axes) == sorted(axes):
        return source
    return gather(source, source.offsets[:-1], source.shapes[:, axes], strides_of(source.shapes)[:, axes])
