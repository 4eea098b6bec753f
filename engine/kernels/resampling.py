"""Kernels on 8-bit pixels. Importing this module imports Numba.

The bilinear filter has Pillow's arithmetic, and so its very pixels: weights of 22 bits, a pass along the rows that is
rounded to 8 bits, and then one down the columns.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tql.engine.kernels.compiler import run_function
from tql.engine.kernels.dispatching import Kernel, compiled, frozen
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
    if image.ndim == 2:
        image, output = image[:, :, None], output[:, :, None]
    if image.strides[1:] != (image.shape[2], 1):
        image = np.ascontiguousarray(image)
    _kernel()(image, *box, *size, *corner, flip, output)


@functools.cache
def _kernel() -> Kernel:
    """For an image with gaps between its rows, as a window has. Numba passes any other to it too."""
    output = np.zeros((2, 2, 2), np.uint8)
    return compiled(_resample, frozen(output)[:, :1], *[0.0] * 4, *[0] * 4, False, output, callees=_CALLEES)


def _resample(
    image: Array,
    box_x: float,
    box_y: float,
    box_width: float,
    box_height: float,
    new_height: int,
    new_width: int,
    x: int,
    y: int,
    flip: bool,
    output: Array,
) -> None:
    lefts, across = _weights(image.shape[1], box_x, box_width, new_width, x, output.shape[1], flip)
    tops, down = _weights(len(image), box_y, box_height, new_height, y, len(output), False)
    _down_columns(_along_rows(image[tops[0] : tops[-1] + down.shape[1]], lefts, across), tops, down, output)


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


def _blender(runs: int) -> Any:
    """Sums stretches of so many times `LANES` bytes, which lie `step` apart, by a row of weights.

    LLVM does not find these vectors by itself.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def run_at(array: int, at: Any, run: int) -> Any:
            at = builder.add(at, at.type(run * LANES))
            return _bytes_at(context, builder, signature.args[array], arguments[array], at)

        _, at, step, weights, row, _, to = arguments
        weights = context.make_array(signature.args[3])(context, builder, weights)
        taps, most = builder.extract_value(weights.shape, 1), _SUMS([255] * LANES)
        totals = [cgutils.alloca_once_value(builder, _SUMS([1 << (_PRECISION - 1)] * LANES)) for _ in range(runs)]
        with cgutils.for_range(builder, taps) as loop:
            weight = builder.load(builder.gep(weights.data, [builder.add(builder.mul(row, taps), loop.index)]))
            one = builder.insert_element(_SUMS(None), weight, _SUMS.element(0))
            spread, first = (
                builder.shuffle_vector(one, one, _SUMS(None)),
                builder.add(at, builder.mul(loop.index, step)),
            )
            for run, total in enumerate(totals):
                product = builder.mul(builder.zext(builder.load(run_at(0, first, run), align=1), _SUMS), spread)
                builder.store(builder.add(builder.load(total), product), total)
        for run, total in enumerate(totals):
            rounded = builder.lshr(builder.load(total), _SUMS([_PRECISION] * LANES))
            clipped = builder.select(builder.icmp_signed("<", rounded, most), rounded, most)
            builder.store(builder.trunc(clipped, _BYTES), run_at(5, to, run), align=1)
        return context.get_dummy_value()

    def blend(_context: Any, source: Any, at: Any, step: Any, weights: Any, row: Any, target: Any, to: Any) -> Any:
        return types.void(source, types.int64, types.int64, weights, types.int64, target, types.int64), generate

    return intrinsic(blend)


_blend, _blend_three = _blender(1), _blender(3)


@intrinsic  # type: ignore[untyped-decorator]
def _transpose(_context: Any, source: Any, at: Any, step: Any, last: Any, target: Any, to: Any, gap: Any) -> Any:
    """A square of `LANES` rows that lie `step` apart, into rows `gap` apart. Those after row `last` repeat it."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pixels, at, step, last, output, to, gap = arguments
        rows, half = [], LANES // 2
        for row in map(at.type, range(LANES)):
            place = builder.add(at, builder.mul(builder.select(builder.icmp_signed("<", row, last), row, last), step))
            rows.append(builder.load(_bytes_at(context, builder, source, pixels, place), align=1))
        zips = [_SUMS([first + n // 2 + n % 2 * LANES for n in range(LANES)]) for first in (0, half)]
        for _ in range(4):  # each perfect shuffle moves one bit of a byte's row into its column
            rows = [builder.shuffle_vector(rows[n], rows[n + half], order) for n in range(half) for order in zips]
        for row in rows:
            builder.store(row, _bytes_at(context, builder, target, output, to), align=1)
            to = builder.add(to, gap)
        return context.get_dummy_value()

    return types.void(source, types.int64, types.int64, types.int64, target, types.int64, types.int64), generate


def _along_rows(image: Array, lefts: Array, weights: Array) -> Array:
    """`LANES` rows at a time are turned on their side, so that they are blended as the columns are."""
    (rows, width, channels), stride = image.shape, image.strides[0]
    line, new_line = width * channels, len(lefts) * channels
    assert min(line, new_line) >= LANES
    target = np.empty((rows + LANES, new_line), np.uint8)
    turned, blended = np.empty((line, LANES), np.uint8), np.empty((new_line, LANES), np.uint8)
    for row in range(0, rows, LANES):
        for start in range(0, line, LANES):
            x = min(start, line - LANES)
            _transpose(image, row * stride + x, stride, rows - 1 - row, turned, x * LANES, LANES)
        if channels == 3:
            for x in range(len(lefts)):
                _blend_three(turned, lefts[x] * 3 * LANES, 3 * LANES, weights, x, blended, x * 3 * LANES)
        else:
            for channel in range(channels):
                for x in range(len(lefts)):
                    at, to = lefts[x] * channels + channel, x * channels + channel
                    _blend(turned, at * LANES, channels * LANES, weights, x, blended, to * LANES)
        for start in range(0, new_line, LANES):
            x = min(start, new_line - LANES)
            _transpose(blended, x * LANES, LANES, LANES, target, row * new_line + x, new_line)
    return target


def _down_columns(source: Array, tops: Array, weights: Array, target: Array) -> None:
    line = source.shape[1]
    in_threes = line - line % (3 * LANES)
    for y in range(len(tops)):
        first = (tops[y] - tops[0]) * line
        for x in range(0, in_threes, 3 * LANES):
            _blend_three(source, first + x, line, weights, y, target, y * line + x)
        for start in range(in_threes, line, LANES):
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
