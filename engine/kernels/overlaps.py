"""Intersection over union of boxes, which are read where they lie, in their own format and float type."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tql.engine.kernels.compiler import frozen, run_source
from tql.storage.columns.column import RaggedColumn, offsets_of
from tql.storage.columns.types import Array

Corners = tuple[float, float, float, float]


def _from_xywh(values: Array, at: int) -> Corners:
    x, y, width, height = _four(values, at)
    return x, y, x + width, y + height


def _from_xyxy(values: Array, at: int) -> Corners:
    return _four(values, at)


def _from_cxcywh(values: Array, at: int) -> Corners:
    x, y, width, height = _four(values, at)
    return x - width * 0.5, y - height * 0.5, x + width * 0.5, y + height * 0.5


def _four(values: Any, at: int) -> Corners:
    # An unsigned index spares the test for a negative one. In float64, no area of float32 sides overflows.
    return (
        np.float64(values[np.uint64(at)]),
        np.float64(values[np.uint64(at + 1)]),
        np.float64(values[np.uint64(at + 2)]),
        np.float64(values[np.uint64(at + 3)]),
    )


def _ratio(a: Corners, b: Corners) -> float:
    """NaN where the union is empty or a coordinate is NaN, which callers take as no overlap. It has no branches."""
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    shared = max(0.0, width) * max(0.0, height)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


# In a kernel, these two names stand for the readers of its boxes' formats.
_read_a = _read_b = _from_xywh
_READERS = {"xywh": _from_xywh, "xyxy": _from_xyxy, "cxcywh": _from_cxcywh}
_CALLEES: dict[str, Callable[..., Any]] = {each.__name__: each for each in (*_READERS.values(), _four, _ratio)}


@functools.cache
def _source_of(kernel: Callable[..., None], a_format: str, b_format: str) -> str:
    source = inspect.getsource(kernel).replace(f"def {kernel.__name__}(", "def kernel(", 1)
    return source.replace("_read_a(", f"_from_{a_format}(").replace("_read_b(", f"_from_{b_format}(")


def _arrays(boxes: RaggedColumn) -> tuple[Array, Array]:
    return frozen(boxes.values), frozen(boxes.offsets)


def mean_best_overlaps(a: RaggedColumn, b: RaggedColumn, a_format: str, b_format: str) -> Array:
    """Here and below, every row must hold a multiple of four floats, and all columns as many rows."""
    output = np.empty(len(a))
    run_source(_source_of(_mean_best, a_format, b_format), (*_arrays(a), *_arrays(b), output), _CALLEES)
    return output


def _mean_best(a: Array, a_offsets: Array, b: Array, b_offsets: Array, output: Array) -> None:
    for row in range(len(output)):
        a_start, b_start = a_offsets[row], b_offsets[row]
        a_count, b_count = (a_offsets[row + 1] - a_start) >> 2, (b_offsets[row + 1] - b_start) >> 2
        total = 0.0
        # Two boxes at a time, so that each box of b is read and measured half as often.
        for i in range(0, a_count, 2):
            has_second = i + 1 < a_count
            first, second = _read_a(a, a_start + 4 * i), _read_a(a, a_start + 4 * (i + has_second))
            first_best = second_best = 0.0
            for j in range(b_count):
                other = _read_b(b, b_start + 4 * j)
                first_ratio, second_ratio = _ratio(first, other), _ratio(second, other)
                first_best = first_ratio if first_ratio > first_best else first_best
                second_best = second_ratio if second_ratio > second_best else second_best
            total += first_best + second_best * has_second
        output[row] = total / a_count if a_count else 0.0 if b_count else 1.0


def all_overlaps(a: RaggedColumn, b: RaggedColumn, a_format: str, b_format: str, dtype: np.dtype[Any]) -> Array:
    """Each row's matrix, flat."""
    output = np.empty((np.diff(a.offsets) // 4) @ (np.diff(b.offsets) // 4), dtype)
    run_source(_source_of(_all_pairs, a_format, b_format), (*_arrays(a), *_arrays(b), output), _CALLEES)
    return output


def _all_pairs(a: Array, a_offsets: Array, b: Array, b_offsets: Array, output: Array) -> None:
    written = 0
    for row in range(len(a_offsets) - 1):
        for i in range(a_offsets[row], a_offsets[row + 1], 4):
            box = _read_a(a, i)
            for j in range(b_offsets[row], b_offsets[row + 1], 4):
                ratio = _ratio(box, _read_b(b, j))
                output[written] = ratio if ratio > 0 else 0.0
                written += 1


def unsuppressed(boxes: RaggedColumn, box_format: str, scores: Array, labels: Array, limits: Array) -> RaggedColumn:
    """Each row's kept indexes. There must be a score and a label for each box, and a limit for each row."""
    kept, counts = np.empty(len(scores), np.int64), np.zeros(len(boxes), np.int64)
    waiting = np.empty(np.diff(boxes.offsets).max(initial=0) // 4, np.int64)
    arguments = (*_arrays(boxes), frozen(scores), frozen(labels), frozen(limits), waiting, kept, counts)
    run_source(_source_of(_suppress, box_format, box_format), arguments, _CALLEES)
    offsets = offsets_of(counts)
    return RaggedColumn(kept[: offsets[-1]], offsets, counts[:, None])


def _suppress(
    boxes: Array,
    offsets: Array,
    scores: Array,
    labels: Array,
    limits: Array,
    waiting: Array,
    kept: Array,
    counts: Array,
) -> None:
    """Each kept box is compared with all that are waiting anyway, so looking for the best costs no more than a sort."""
    written = 0
    for row in range(len(counts)):
        first, left = offsets[row] >> 2, (offsets[row + 1] - offsets[row]) >> 2
        for at in range(left):
            waiting[at] = first + at
        while left:
            best = waiting[0]
            for at in range(1, left):
                score = scores[waiting[at]]
                if score > scores[best] or (np.isnan(score) and not np.isnan(scores[best])):
                    best = waiting[at]
            kept[written] = best - first
            written += 1
            counts[row] += 1
            box, staying = _read_a(boxes, 4 * best), 0
            for at in range(left):
                other = waiting[at]
                overlaps = labels[other] == labels[best] and _ratio(box, _read_a(boxes, 4 * other)) > limits[row]
                if other != best and not overlaps:
                    waiting[staying] = other
                    staying += 1
            left = staying
