"""Copies a strided window for each row into one flat buffer."""

from __future__ import annotations

import numpy as np

from tql.engine.kernels.compiler import contiguous, run_function
from tql.storage.columns.types import Array


def strided_copy(values: Array, starts: Array, shapes: Array, strides: Array, total: int) -> Array:
    """The windows must lie within `values`, have at least one axis, and hold `total` elements."""
    if values.itemsize > 8:  # no integer is that wide, so the positions are copied instead
        return values[strided_copy(np.arange(len(values)), starts, shapes, strides, total)]
    output = np.empty(total, values.dtype)
    if total:
        bits = f"u{values.itemsize}"  # one compile for each width, whatever the type
        windows, counters = map(contiguous, (starts, shapes, strides)), np.zeros(shapes.shape[1], np.int64)
        run_function(_copy, contiguous(values).view(bits), *windows, counters, output.view(bits))
    return output


def _copy(values: Array, starts: Array, shapes: Array, strides: Array, counters: Array, output: Array) -> None:
    last = shapes.shape[1] - 1
    written = 0
    for row in range(len(starts)):
        lines = 1
        for axis in range(last):
            lines *= shapes[row, axis]
        length, step, position = shapes[row, last], strides[row, last], starts[row]
        for _ in range(lines if length else 0):
            for index in range(length):
                output[np.uint64(written + index)] = values[np.uint64(position + index * step)]
            written += length
            for axis in range(last - 1, -1, -1):  # an odometer, which ends back at zero
                counters[axis] += 1
                position += strides[row, axis]
                if counters[axis] < shapes[row, axis]:
                    break
                position -= counters[axis] * strides[row, axis]
                counters[axis] = 0
