"""Any number of polygons for each row, of any numbers of points.

A row is stored as its points, each followed by the number of its polygon, so no element is padding.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tql.storage.columns.python import as_array, without_torch
from tql.storage.columns.types import FLOAT16, FLOAT32, Array
from tql.storage.errors import ArgumentError, SampleError
from tql.storage.htypes.htype import Htype
from tql.storage.schema import TensorSpec


class Polygon(Htype):
    name = "polygon"
    default_dtype = FLOAT32
    kinds = ("int", "uint", "float")
    shapes = ((None, None),)
    options: ClassVar[Mapping[str, Any]] = {"dimensions": None}
    always_ragged = True
    takes_uneven_lists = True

    def configure(self, spec: TensorSpec) -> TensorSpec:
        if spec.dtype == FLOAT16:
            raise ArgumentError("a polygon tensor cannot be float16, which would round the polygons' numbers")
        dimensions = spec.options["dimensions"]
        if dimensions is not None and (type(dimensions) is not int or dimensions not in (2, 3)):
            raise ArgumentError(f"dimensions is 2 or 3, not {dimensions!r}")
        return super().configure(spec)

    def adapt(self, spec: TensorSpec, value: Any) -> tuple[TensorSpec, Any]:
        if is_assumed := spec.options["dimensions"] is None:
            spec = replace(spec, options={**spec.options, "dimensions": 2})
        dimensions, value = spec.options["dimensions"], without_torch(value)
        if not isinstance(value, list | tuple) and not (isinstance(value, np.ndarray) and value.ndim):
            raise SampleError(f"polygons are a list of arrays of (points, {dimensions}), not a {type(value).__name__}")
        if not len(value):
            return spec, np.empty((0, dimensions + 1), spec.dtype.numpy)
        first = as_array(value[0])[0].shape
        if first == (dimensions + 1,):
            if is_assumed:
                raise SampleError(
                    "three columns may be points in space, or x, y and the number of each point's polygon",
                    hint="Create the tensor with dimensions=3 for the first, or dimensions=2 for the second.",
                )
            return spec, _checked_numbering(_points(value, dimensions + 1))
        polygons = [_points(each, dimensions) for each in ([value] if first == (dimensions,) else value)]
        numbers = np.repeat(np.arange(len(polygons), dtype=np.uint32), [len(each) for each in polygons])
        return spec, np.column_stack([np.concatenate(polygons), numbers])

    def takes_columns(self, spec: TensorSpec, rank: int) -> bool:
        return False

    def list_depth(self, spec: TensorSpec) -> int:
        return 1

    def present(self, spec: TensorSpec, sample: Any) -> Any:
        points = np.ascontiguousarray(sample[:, :-1])
        return np.split(points, np.flatnonzero(sample[1:, -1] != sample[:-1, -1]) + 1) if len(points) else []


def _points(value: Any, width: int) -> Array:
    points, dtype = as_array(value)
    if points.ndim != 2 or points.shape[1] != width or not len(points):
        hint = "For a flat list such as COCO's x, y, x, y, use np.reshape(flat, (-1, 2))."
        raise SampleError(f"a polygon has the shape (1 or more, {width}), not {points.shape}", hint=hint)
    if not dtype.is_number:
        raise SampleError(f"a polygon's points are numbers, not {dtype}")
    return points


def _checked_numbering(points: Array) -> Array:
    if points[0, -1] != 0 or not np.isin(np.diff(points[:, -1].astype(np.float64)), (0, 1)).all():
        raise SampleError(
            f"in an array of {points.shape}, the last column numbers the polygons 0, 1, 2 and so on, in order",
            hint="Pass a list of polygons. For points in space, create the tensor with dimensions=3.",
        )
    return points
