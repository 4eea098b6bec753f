"""Scaling 8-bit images to floats in one pass.

However long the formula, a channel has only 256 values. It is evaluated for those, and each pixel is looked up, in the
order of axes that is wanted. NumPy would make a pass for each operation, and a slow one for each list of three.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tql.engine.functions.pixels import are_kernels_worth_loading
from tql.engine.kernels.compiler import contiguous, run_function
from tql.engine.plan.expressions import ColumnRef, Columnwise, Expr, Map, rewrite
from tql.engine.tables.batch import Batch
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.types import UINT8, Array, ColumnType
from tql.storage.errors import ExecutionError

if TYPE_CHECKING:
    from tql.engine.vectorized.evaluator import Evaluator

_MOST_CHANNELS = 4
_AS_STORED, _CHANNELS_FIRST = (0, 1, 2), (2, 0, 1)
_LEVELS = ColumnRef(ColumnType(UINT8, (256, 1, None)), 0, "levels", has_nulls=False)


def scaled_image(expr: Expr) -> tuple[Expr, tuple[int, ...]] | None:
    """The one 8-bit image of which the expression is made by constants and transposing, and the order of its axes."""
    if expr.rank != 3:
        return None
    if isinstance(expr, Columnwise) and expr.name == "transpose":
        inner = scaled_image(expr.args[0])
        return inner and (inner[0], tuple(inner[1][axis] for axis in expr.parameters[0]))
    if expr.dtype == UINT8:
        return expr, _AS_STORED
    if not isinstance(expr, Map) or expr.fault:
        return None
    varying = {arg for arg in expr.args if not _is_small_constant(arg)}
    return scaled_image(varying.pop()) if len(varying) == 1 else None


def _is_small_constant(expr: Expr) -> bool:
    return expr.is_constant and all(length and length <= _MOST_CHANNELS for length in expr.type.shape)


def looked_up(evaluator: Evaluator, expr: Expr) -> Column | None:
    """None if the expression is no such thing, or if the images are too few to load a kernel for."""
    found = scaled_image(expr) if expr.dtype.kind == "float" else None
    if found is None or found[0] is _LEVELS or found[1] not in (_AS_STORED, _CHANNELS_FIRST):
        return None
    (image, order), column = found, evaluator.evaluate(found[0])
    is_dense = isinstance(column, DenseColumn)
    channels = column.values.shape[-1] if is_dense else image.type.shape[2]
    if not channels or channels > _MOST_CHANNELS or column.values.dtype != np.uint8:
        return None
    if not (is_dense or order == _AS_STORED) or not column.values.size or column.values.size % channels:
        return None
    if not are_kernels_worth_loading(column.values.size // channels):
        return None
    if (table := _table(type(evaluator), expr, image, order, channels)) is None:
        return None
    pixels = contiguous(column.values).reshape(len(column) if is_dense else 1, -1)
    output, bits = np.empty(pixels.shape, table.dtype), f"u{table.itemsize}"
    run_function(_look_up, pixels, contiguous(table).view(bits), order == _CHANNELS_FIRST, output.view(bits))
    shape = column.values.shape
    return column.with_values(output.reshape((shape[0], *(shape[1 + axis] for axis in order)) if is_dense else shape))


def _table(kind: type[Evaluator], expr: Expr, image: Expr, order: tuple[int, ...], channels: int) -> Array | None:
    """Of (channels, 256). None unless the constants vary only by channel, which the shape of the result shows."""
    levels = np.repeat(np.arange(256, dtype=np.uint8), channels).reshape(1, 256, 1, channels)
    evaluator = kind(Batch(1, computed={_LEVELS.id: DenseColumn(levels)}))
    try:
        result = evaluator.evaluate(rewrite(expr, lambda node: node, {image: _LEVELS}))
    except ExecutionError:
        return None
    if not result.validity()[0] or result.row(0).transpose(np.argsort(order)).shape != levels.shape[1:]:
        return None
    return result.row(0).transpose(np.argsort(order))[:, 0].T.astype(expr.dtype.numpy, order="C")


def _look_up(images: Array, table: Array, is_planar: bool, output: Array) -> None:
    channels = len(table)
    count = images.shape[1] // channels
    step, gap = (1, count) if is_planar else (channels, 1)
    for row in range(len(images)):
        for start in range(0, count, 1024):  # so that each channel finds the pixels still in the cache
            for channel in range(channels):
                for at in range(start, min(start + 1024, count)):
                    level = images[row, np.uint64(at * channels + channel)]
                    output[row, np.uint64(at * step + channel * gap)] = table[channel, level]
