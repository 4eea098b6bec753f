"""Landmarks of one object, or of each of several: x, y, and then a visibility, a z, or both."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

from tql.storage.columns.types import FLOAT32, Array
from tql.storage.errors import ArgumentError, SampleError
from tql.storage.htypes.htype import Htype
from tql.storage.schema import TensorSpec


class Keypoints(Htype):
    name = "keypoints"
    default_dtype = FLOAT32
    kinds = ("int", "uint", "float")
    shapes = ((None, None, None), (None, None))
    options: ClassVar[Mapping[str, Any]] = {"keypoint_names": None, "connections": None}

    def configure(self, spec: TensorSpec) -> TensorSpec:
        names, connections = spec.options["keypoint_names"], spec.options["connections"]
        if names is not None:
            if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
                raise ArgumentError(f"keypoint_names is a list of strings, not {names!r}")
            names = [str(name) for name in names]
        if connections is not None:
            if not (isinstance(connections, list | tuple) and all(_is_pair(pair, names) for pair in connections)):
                raise ArgumentError(f"connections is a list of pairs of keypoints, counted from 0, not {connections!r}")
            connections = [[int(a), int(b)] for a, b in connections]
        options = {**spec.options, "keypoint_names": names, "connections": connections}
        return super().configure(replace(spec, options=options))

    def adapt_axes(self, spec: TensorSpec, array: Array) -> Array:
        return array[None] if array.ndim == 2 and spec.rank == 3 and array.size else array

    def takes_columns(self, spec: TensorSpec, rank: int) -> bool:
        return spec.rank in (None, rank)

    def is_always_ragged(self, rank: int) -> bool:
        return rank == 3

    def shape_hint(self, spec: TensorSpec) -> tuple[int, ...]:
        return spec.first_shape or (0, len(spec.options["keypoint_names"] or ()), 3)[-(spec.rank or 3) :]

    def check_shape(self, spec: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
        if len(shape) not in (2, 3) or not 2 <= shape[-1] <= 4:
            raise SampleError(f"keypoints have the shape (objects, points, 2 to 4) or (points, 2 to 4), not {shape}")
        names = spec.options["keypoint_names"]
        if names and shape[-2] != len(names):
            raise SampleError(f"the tensor names {len(names)} keypoints, but the sample has the shape {shape}")
        return spec


def _is_pair(pair: Any, names: list[str] | None) -> bool:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        return False
    return all(isinstance(end, Integral) and int(end) >= 0 and (not names or int(end) < len(names)) for end in pair)
