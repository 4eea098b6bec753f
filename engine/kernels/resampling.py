"""Kernels on 8-bit pixels. Importing this module imports Numba.

The bilinear filter has Pillow's arithmetic, and so its very pixels: weights of 22 bits, a pass along the rows that is
rounded to 8 bits, and then one down the columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.lib.stride_tricks import as_strided

from tql.engine.kernels.compiler import frozen, run_function
from tql.storage.columns.types import Array

LANES = 16
_PRECISION = 22
_BYTES, _SUMS = ir.VectorType(ir.IntType(8), LANES), ir.VectorType(ir.IntType(32), LANES)


def resample(
    image: Array,
    box: tuple[float, float, float, float],
    size: tuple[int, int],
    corner: tuple[int, int],
    flip: bool,
    output: Array,
) -> None:
    """Makes the box (x, y, width, height) this high and wide, and writes the part of that from the corner (x, y).

    The output is contiguous. It and the image have at least `LANES` bytes in a row.
    """
    line = image[0].size
    assert min(line, output[0].size) >= LANES
    if not image[0].flags.c_contiguous or image.strides[0] < line:
        image = np.ascontiguousarray(image)
    # The bytes from its first pixel to its last, since a window of a larger image has gaps between its rows.
    source = as_strided(image, ((len(image) - 1) * image.strides[0] + line,), (1,), writeable=False)
    geometry = image.strides[0], *image.shape[:2], *box, *size, *corner, output.shape[1]
    run_function(_resample, source, *geometry, flip, output.reshape(len(output), -1), callees=_CALLEES)


def _resample(
    source: Array,
    stride: int,
    height: int,
    width: int,
    box_x: float,
    box_y: float,
    box_width: float,
    box_height: float,
    new_height: int,
    new_width: int,
    x: int,
    y: int,
    columns: int,
    flip: bool,
    output: Array,
) -> None:
    channels = output.shape[1] // columns
    lefts, across = _weights(width, box_x, box_width, new_width, x, columns, flip)
    tops, down = _weights(height, box_y, box_height, new_height, y, len(output), False)
    count = tops[-1] + down.shape[1] - tops[0]
    between = _along_rows(source[tops[0] * stride :], stride, count, width, channels, lefts, across)
    _down_columns(between, tops, down, output)


def _weights(
    length: int, start: float, extent: float, wanted: int, first: int, count: int, is_reversed: bool
) -> tuple[Array, Array]:
    """For `count` of the `wanted` pixels: where each one's sources start, and their weights. All have as many."""
    step = extent / wanted
    reach = max(step, 1.0)
    slope, taps = 1.0 / reach, 1
    for at in range(count):
        centre = start + (first + at + 0.5) * step
        taps = max(taps, min(int(centre + reach + 0.5), length) - max(int(centre - reach + 0.5), 0))
    starts, weights, exact = np.empty(count, np.int64), np.zeros((count, taps), np.int32), np.empty(taps)
    for at in range(count):
        centre, total, place = start + (first + at + 0.5) * step, 0.0, count - 1 - at if is_reversed else at
        low, high = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), length)
        for tap in range(high - low):
            exact[tap] = max(1.0 - abs((tap + low - centre + 0.5) * slope), 0.0)
            total += exact[tap]
        starts[place] = min(low, length - taps)
        for tap in range(high - low):
            weights[place, low - starts[place] + tap] = int(0.5 + exact[tap] / total * (1 << _PRECISION))
    return starts, weights


def _bytes_at(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.bitcast(
        builder.gep(context.make_array(kind)(context, builder, array).data, [at]), _BYTES.as_pointer()
    )


@intrinsic  # type: ignore[untyped-decorator]
def _blend(_context: Any, source: Any, at: Any, step: Any, weights: Any, row: Any, target: Any, to: Any) -> Any:
    """Sums runs of `LANES` bytes that lie `step` apart, by a row of weights. LLVM does not find this by itself."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pixels, at, step, table, row, output, to = arguments
        table = context.make_array(weights)(context, builder, table)
        taps, total = builder.extract_value(table.shape, 1), cgutils.alloca_once(builder, _SUMS)
        builder.store(_SUMS([1 << (_PRECISION - 1)] * LANES), total)
        with cgutils.for_range(builder, taps) as loop:
            run = _bytes_at(context, builder, source, pixels, builder.add(at, builder.mul(loop.index, step)))
            weight = builder.load(builder.gep(table.data, [builder.add(builder.mul(row, taps), loop.index)]))
            one = builder.insert_element(_SUMS(None), weight, _SUMS.element(0))
            spread = builder.shuffle_vector(one, one, _SUMS([0] * LANES))
            product = builder.mul(builder.zext(builder.load(run, align=1), _SUMS), spread)
            builder.store(builder.add(builder.load(total), product), total)
        rounded, most = builder.ashr(builder.load(total), _SUMS([_PRECISION] * LANES)), _SUMS([255] * LANES)
        rounded = builder.select(builder.icmp_signed(">", rounded, _SUMS(None)), rounded, _SUMS(None))
        clipped = builder.select(builder.icmp_signed("<", rounded, most), rounded, most)
        builder.store(builder.trunc(clipped, _BYTES), _bytes_at(context, builder, target, output, to), align=1)
        return context.get_dummy_value()

    return types.void(source, types.int64, types.int64, weights, types.int64, target, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _transpose(_context: Any, source: Any, at: Any, step: Any, last: Any, target: Any, to: Any, gap: Any) -> Any:
    """A square of `LANES` rows that lie `step` apart, into rows `gap` apart. None is read beyond the one at `last`."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pixels, at, step, last, output, to, gap = arguments
        rows, half = [], LANES // 2
        for _ in range(LANES):
            place = builder.select(builder.icmp_signed("<", at, last), at, last)
            rows.append(builder.load(_bytes_at(context, builder, source, pixels, place), align=1))
            at = builder.add(at, step)
        zips = [_SUMS([first + n // 2 + n % 2 * LANES for n in range(LANES)]) for first in (0, half)]
        for _ in range(4):  # each perfect shuffle moves one bit of a byte's row into its column
            rows = [builder.shuffle_vector(rows[n], rows[n + half], order) for n in range(half) for order in zips]
        for row in rows:
            builder.store(row, _bytes_at(context, builder, target, output, to), align=1)
            to = builder.add(to, gap)
        return context.get_dummy_value()

    return types.void(source, types.int64, types.int64, types.int64, target, types.int64, types.int64), generate


def _along_rows(
    source: Array, stride: int, rows: int, width: int, channels: int, lefts: Array, weights: Array
) -> Array:
    """`LANES` rows at a time are turned on their side, so that they are blended as the columns are."""
    line, new_line = width * channels, len(lefts) * channels
    target = np.empty((rows + LANES, new_line), np.uint8)
    turned, blended = np.empty((line, LANES), np.uint8), np.empty((new_line, LANES), np.uint8)
    for row in range(0, rows, LANES):
        for start in range(0, line, LANES):
            x = min(start, line - LANES)
            _transpose(source, row * stride + x, stride, (rows - 1) * stride + x, turned, x * LANES, LANES)
        for channel in range(channels):
            for x in range(len(lefts)):
                at, to = lefts[x] * channels + channel, x * channels + channel
                _blend(turned, at * LANES, channels * LANES, weights, x, blended, to * LANES)
        for start in range(0, new_line, LANES):
            x = min(start, new_line - LANES)
            _transpose(blended, x * LANES, LANES, blended.size, target, row * new_line + x, new_line)
    return target


def _down_columns(source: Array, tops: Array, weights: Array, target: Array) -> None:
    line = target.shape[1]
    for y in range(len(tops)):
        first = (tops[y] - tops[0]) * line
        for start in range(0, line, LANES):
            x = min(start, line - LANES)
            _blend(source, first + x, line, weights, y, target, y * line + x)


_CALLEES = (_weights, _along_rows, _down_columns)


def mirror(image: Array, output: Array) -> None:
    """Of three channels, into a contiguous output."""
    run_function(_mirror, frozen(image).reshape(len(image), -1), output.reshape(len(image), -1))


def _mirror(image: Array, output: Array) -> None:
    last = image.shape[1] - 3
    for y in range(len(image)):
        for x in range(image.shape[1] // 3):
            for channel in range(3):
                output[y, np.uint64(3 * x + channel)] = image[y, np.uint64(last - 3 * x + channel)]
