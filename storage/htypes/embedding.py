"""Vectors of one length: one for each row, or several."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from tql.storage.columns.types import FLOAT32
from tql.storage.errors import ArgumentError, SampleError
from tql.storage.htypes.htype import Htype
from tql.storage.schema import TensorSpec


class Embedding(Htype):
    name = "embedding"
    default_dtype = FLOAT32
    kinds = ("int", "uint", "float")
    shapes = ((None,), (None, None))
    options: ClassVar[Mapping[str, Any]] = {"dimension": None}

    def configure(self, spec: TensorSpec) -> TensorSpec:
        dimension = spec.options["dimension"]
        if dimension is not None and (type(dimension) is not int or dimension < 1):
            raise ArgumentError(f"dimension is a positive int, not {dimension!r}")
        return super().configure(spec)

    def check_shape(self, spec: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
        super().check_shape(spec, shape)
        dimension = spec.options["dimension"]
        if shape[-1] == dimension:
            return spec
        if not shape[-1]:
            raise SampleError("an embedding cannot be empty", hint="Use None for a missing one.")
        if dimension is not None:
            raise SampleError(f"the embeddings have {dimension} values each, but this one has the shape {shape}")
        return replace(spec, options={**spec.options, "dimension": shape[-1]})
