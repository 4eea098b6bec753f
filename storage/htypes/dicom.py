"""DICOM files, which keep their bytes and decode to their stored pixel values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tql.storage.codecs import dicom
from tql.storage.codecs.codec import Codec
from tql.storage.codecs.links import LinkedFiles
from tql.storage.columns.encoded import EncodedSample
from tql.storage.columns.types import type_of_numpy
from tql.storage.errors import ArgumentError, SampleError
from tql.storage.htypes.htype import Htype
from tql.storage.schema import TensorSpec


class Dicom(Htype):
    name = "dicom"
    kinds = ("int", "uint", "float")
    shapes = ((None, None), (None, None, None), (None, None, None, None))
    compressions = ("dcm",)
    options: ClassVar[Mapping[str, Any]] = {"all_axes": False}
    takes_files = True

    def configure(self, spec: TensorSpec) -> TensorSpec:
        if type(spec.options["all_axes"]) is not bool:
            raise ArgumentError(f"all_axes is True or False, not {spec.options['all_axes']!r}")
        return super().configure(spec)

    def encodes_arrays(self, spec: TensorSpec) -> bool:
        return True

    def codec(self, spec: TensorSpec, links: LinkedFiles) -> Codec:
        return dicom.DicomCodec()

    def inspect(self, spec: TensorSpec, data: bytes) -> tuple[TensorSpec, EncodedSample]:
        pixels = dicom.pixels_of(data)
        frames, rows, columns, samples = shape = pixels.shape
        if not spec.options["all_axes"]:  # as pydicom's pixel_array
            shape = (frames,) * (frames > 1) + (rows, columns) + (samples,) * (samples > 1)
        if spec.rank not in (None, len(shape)):
            hint = "To mix gray, colour and multi-frame files, create the tensor with all_axes=True."
            raise SampleError(f"each sample has {spec.rank} axes, but this file has the shape {shape}", hint=hint)
        return self.admit_values(spec, pixels, type_of_numpy(pixels.dtype))[0], EncodedSample(data, shape)
