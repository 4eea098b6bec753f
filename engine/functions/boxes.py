"""Functions of bounding boxes. Each reads its arguments in their own formats; plain numbers are x, y, width, height."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tql.engine.functions import coordinates
from tql.engine.functions.arithmetic import subtract_floats
from tql.engine.functions.box_formats import FORMATS, PLAIN
from tql.engine.functions.building import (
    constant,
    elementwise,
    is_untyped_null,
    mismatch,
    null_of,
    require_numbers,
    text_constant,
)
from tql.engine.functions.casts import cast
from tql.engine.functions.coordinates import as_boxes, coordinates_of, known_format, moved_boxes, with_coordinates
from tql.engine.functions.images import as_image, may_be_boxes
from tql.engine.functions.indexing import subscript
from tql.engine.functions.promotion import float_type
from tql.engine.functions.registry import function
from tql.engine.functions.shapes import array_of, shape_of
from tql.engine.kernels import overlaps
from tql.engine.plan.expressions import Columnwise, Expr
from tql.storage.columns.column import Column, DenseColumn, RaggedColumn, from_flat
from tql.storage.columns.types import BOOL, FLOAT64, INT64, NULL, Array, ColumnType
from tql.storage.errors import BindError, ExecutionError


def _area(width: Any, height: Any) -> Any:
    return np.maximum(width, 0) * np.maximum(height, 0)


@function("BOX_AREA", example="BOX_AREA(boxes)")
def box_area(boxes: Expr) -> Expr:
    """The area of each box, as a float; 0 if its width or height is negative."""
    boxes = as_boxes(boxes)
    dtype = float_type([boxes])
    x, y, *sides = (cast(subscript(boxes, [..., constant(at)]), dtype) for at in range(4))
    if known_format(boxes) == "xyxy":
        sides = [elementwise("-", subtract_floats, dtype, end, start) for end, start in zip(sides, (x, y), strict=True)]
    area = elementwise("box_area", _area, dtype, *sides)
    return replace(area, type=ColumnType(dtype, area.type.shape))  # the areas of four boxes are no box


def _format_named(name: Expr) -> str:
    if (found := text_constant(name, "a box format").lower()) not in FORMATS:
        raise BindError(f"no box format named {found!r}", name.span, f"The formats are {', '.join(FORMATS)}.")
    return found


def _convert(boxes: Column, result: ColumnType, source: str, target: str) -> Column:
    return with_coordinates(boxes, coordinates.converted(coordinates_of(boxes), source, target), result)


@function("BOX_CONVERT", example="BOX_CONVERT(boxes, 'xyxy')")
def box_convert(boxes: Expr, to_format: Expr, from_format: Expr | None = None) -> Expr:
    """The boxes as floats in the format 'xywh', 'xyxy' or 'cxcywh', which other functions and `materialize` then know.

    They are read in their tensor's `box_format`, or as 'xywh' if they have none, unless `from_format` says otherwise.
    """
    boxes, target = as_boxes(boxes), _format_named(to_format)
    source = known_format(boxes) if from_format is None else _format_named(from_format)
    return moved_boxes("box_convert", _convert, boxes, box_format=target, options=(source, target))


def _in_window(name: str, move: Any, boxes: Expr, window: Expr) -> Expr:
    if window.rank > 1 and not may_be_boxes(window):
        height, width = (subscript(shape_of(as_image(window)), [constant(axis)]) for axis in (0, 1))
        window = array_of([constant(0), constant(0), width, height])
    elif is_untyped_null(window):
        window = null_of(ColumnType(FLOAT64, (4,)))
    elif window.type.shape not in ((4,), (None,)) or window.dtype == NULL:
        raise mismatch("a window such as [x, y, width, height], or an image", window)
    boxes, window = as_boxes(boxes), as_boxes(window)
    formats = known_format(boxes), known_format(window)
    return moved_boxes(name, move, boxes, window, box_format=formats[0], options=formats)


def _windows(column: Column, window_format: str, may_be_empty: bool) -> Array:
    windows = coordinates.converted(coordinates_of(column), window_format, PLAIN)
    has_size = windows[:, 2:] >= 0 if may_be_empty else windows[:, 2:] > 0
    if not (is_right := has_size.all(axis=1) & np.isfinite(windows).all(axis=1)).all():
        listed = ", ".join(f"{number:g}" for number in windows[np.argmin(is_right)])
        least = "at least" if may_be_empty else "more than"
        raise ExecutionError(f"a window is finite, and its width and height are {least} 0, but this is [{listed}]")
    return windows


def _clip(boxes: Column, window: Column, result: ColumnType, box_format: str, window_format: str) -> Column:
    windows = coordinates.for_each_box(boxes, _windows(window, window_format, may_be_empty=True))
    return with_coordinates(boxes, coordinates.clipped(coordinates_of(boxes), box_format, windows), result)


@function("BOX_CLIP", example="BOX_CLIP(boxes, [0, 0, 8, 8])")
def box_clip(boxes: Expr, window: Expr) -> Expr:
    """The part of each box within a window: `[x, y, width, height]`, another box, or an image, which is not read.

    A box outside it is left without area, so that the boxes stay in step with their labels.
    """
    return _in_window("box_clip", _clip, boxes, window)


def _normalize(boxes: Column, window: Column, result: ColumnType, box_format: str, window_format: str) -> Column:
    windows = coordinates.for_each_box(boxes, _windows(window, window_format, may_be_empty=False))
    return with_coordinates(boxes, coordinates.relative(coordinates_of(boxes), box_format, windows), result)


@function("NORMALIZE", example="NORMALIZE(boxes, [0, 0, 10, 20])")
def normalize(boxes: Expr, window: Expr) -> Expr:
    """The boxes relative to a window, as BOX_CLIP takes one, in units of its width and height. They are not clipped."""
    return _in_window("normalize", _normalize, boxes, window)


def _floats(boxes: Column) -> RaggedColumn:
    """Kernels are compiled for two types only."""
    return boxes.astype(np.dtype(np.float32 if boxes.values.dtype == np.float32 else np.float64)).as_ragged()


def _iou(a: Column, b: Column, a_format: str, b_format: str) -> Column:
    return DenseColumn(overlaps.mean_best_overlaps(_floats(a), _floats(b), a_format, b_format))


@function("IOU", example="IOU(boxes, [0, 0, 10, 10])")
def iou(a: Expr, b: Expr) -> Expr:
    """The mean, over the boxes of `a`, of the best intersection over union with a box of `b`.

    It is 1 if both have no boxes, and 0 if one has none. A box without area, or with a NaN, overlaps nothing.
    """
    a, b = as_boxes(a, most_axes=2), as_boxes(b, most_axes=2)
    return Columnwise(ColumnType(FLOAT64), "iou", _iou, (known_format(a), known_format(b)), args=(a, b))


def _iou_matrix(a: Column, b: Column, result: ColumnType, a_format: str, b_format: str) -> Column:
    values = overlaps.all_overlaps(_floats(a), _floats(b), a_format, b_format, result.dtype.numpy)
    return from_flat(values, np.hstack([a.row_shapes()[:, :-1], b.row_shapes()[:, :-1]]))


@function("IOU_MATRIX", example="IOU_MATRIX(boxes, boxes)")
def iou_matrix(a: Expr, b: Expr) -> Expr:
    """The intersection over union of every pair, of the shape (boxes of `a`, boxes of `b`).

    A single box, of the shape (4,), adds no axis.
    """
    a, b = as_boxes(a, most_axes=2), as_boxes(b, most_axes=2)
    result = ColumnType(float_type([a, b]), a.type.shape[:-1] + b.type.shape[:-1])
    return Columnwise(result, "iou_matrix", _iou_matrix, (result, known_format(a), known_format(b)), args=(a, b))


def _one_for_each_box(x: Expr, role: str) -> Expr:
    require_numbers(x)
    if x.rank > 1:
        raise mismatch(f"one {role} for each box", x)
    return x


def _flat(column: Column, counts: Array, role: str) -> Array:
    given = column.row_shapes().prod(axis=1)
    if (differs := given != counts).any():
        row = np.argmax(differs)
        raise ExecutionError(f"NMS needs one {role} for each box, but a row has {given[row]} for {counts[row]} boxes")
    return column.values.reshape(-1)


def _nms(boxes: Column, scores: Column, threshold: Column, *rest: Any) -> Column:
    *labels, box_format = rest
    ragged, limits = _floats(boxes), threshold.values
    if not (is_right := (limits >= 0) & (limits <= 1)).all():
        raise ExecutionError(f"the threshold of NMS is from 0 to 1, but this is {limits[np.argmin(is_right)]:g}")
    counts = np.diff(ragged.offsets) // 4
    flat_scores = _flat(scores, counts, "score").astype(np.float64)
    flat_labels = _flat(labels[0], counts, "label").astype(np.int64) if labels else np.zeros(len(flat_scores), np.int64)
    return overlaps.unsuppressed(ragged, box_format, flat_scores, flat_labels, limits)


@function("NMS", example="NMS(boxes, BOX_AREA(boxes), 0.5)")
def nms(boxes: Expr, scores: Expr, threshold: Expr, labels: Expr | None = None) -> Expr:
    """Non-maximum suppression: the indexes of the boxes that are kept, by falling score, and in order among equals.

    A box goes if its intersection over union with a better one that is kept exceeds the threshold. With `labels`, only
    boxes of the same label are compared.
    """
    boxes, scores = as_boxes(boxes, most_axes=2), _one_for_each_box(scores, "score")
    if threshold.rank or not (threshold.dtype.is_number or threshold.dtype.kind in ("decimal", "null")):
        raise mismatch("a number from 0 to 1 as the threshold", threshold)
    args = [boxes, scores, cast(threshold, FLOAT64)]
    if labels is not None:
        if labels.dtype.is_wide or not (labels.dtype.is_integer or labels.dtype in (BOOL, NULL)):
            raise mismatch("class labels or integers", labels)
        args.append(_one_for_each_box(labels, "label"))
    return Columnwise(ColumnType(INT64, (None,)), "nms", _nms, (known_format(boxes),), may_fail=True, args=tuple(args))
