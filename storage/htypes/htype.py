"""An htype says what a tensor's samples mean, and checks that each one fits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from tql.storage.codecs.codec import Codec
from tql.storage.codecs.files import FileSample
from tql.storage.codecs.links import LinkedFiles
from tql.storage.columns.column import Column
from tql.storage.columns.encoded import EncodedColumn
from tql.storage.columns.types import NULL, Array, DataType, Shape, format_shape
from tql.storage.errors import ArgumentError, CorruptionError, SampleError
from tql.storage.schema import TensorSpec


class Htype:
    """The generic htype, which takes any array. Methods return the spec, as a sample may settle it."""

    name = "generic"
    default_dtype: DataType = NULL
    kinds: tuple[str, ...] = ("bool", "int", "uint", "float", "text")
    shapes: tuple[Shape, ...] = ()
    """The shapes that a sample may have, at most one for each rank. Empty allows any."""
    compressions: tuple[str, ...] = ()
    options: ClassVar[Mapping[str, Any]] = {}
    """The extra arguments of `create_tensor`, with their defaults."""
    always_ragged = False
    """Whether batches are lists even when every row happens to have one shape."""

    def configure(self, spec: TensorSpec) -> TensorSpec:
        """Check and complete the spec of a new tensor."""
        if spec.class_names:
            raise ArgumentError(f'class_names needs htype="class_label", not "{self.name}"')
        return replace(spec, rank=len(self.shapes[0])) if len(self.shapes) == 1 else spec

    def codec(self, spec: TensorSpec, links: LinkedFiles) -> Codec:
        """For a tensor whose spec is `encoded`."""
        raise CorruptionError(f'the tensor "{spec.name}" holds files, which its htype {self.name} cannot')

    def companions(self, spec: TensorSpec) -> list[TensorSpec]:
        """Hidden tensors, from `spec.companion`, whose every row is derived from the same row of this one."""
        return []

    def derive(
        self, spec: TensorSpec, companion: TensorSpec, column: Column | EncodedColumn, links: LinkedFiles
    ) -> Column | EncodedColumn:
        """A companion's rows for these conformed rows, NULL where they are."""
        raise NotImplementedError

    def self_contained(self, spec: TensorSpec) -> TensorSpec:
        """The spec of a copy that holds the files to which this tensor only links."""
        return spec

    def embed(self, spec: TensorSpec, column: EncodedColumn, links: LinkedFiles) -> EncodedColumn:
        """Stored rows as the `self_contained` tensor stores them."""
        return column

    def adapt(self, spec: TensorSpec, value: Any) -> tuple[TensorSpec, Any]:
        """Turn a form of sample that is special to this htype into an array or an `EncodedSample`."""
        if isinstance(value, FileSample):
            raise SampleError(
                f"{value.path} is a file, which a {self.name} tensor cannot hold",
                hint='Create the tensor with htype="image".',
            )
        return spec, value

    def adapt_column(self, spec: TensorSpec, column: Column, dtype: DataType) -> tuple[TensorSpec, Column, DataType]:
        """As `adapt`, for many samples at once."""
        return spec, column, dtype

    def check_shape(self, spec: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
        for allowed in self.shapes:
            if len(allowed) == len(shape) and all(a in (None, b) for a, b in zip(allowed, shape, strict=True)):
                return spec
        if self.shapes:
            expected = " or ".join(map(format_shape, self.shapes))
            raise SampleError(f"a sample of htype {self.name} has the shape {expected}, not {shape}")
        return spec

    def check_values(self, spec: TensorSpec, values: Array) -> None:
        """Refuse elements that the dtype holds but that have no meaning here."""
