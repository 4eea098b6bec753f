"""Images of height x width x channels, kept as their files' bytes or as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from PIL import Image as Pillow

from tql.storage.codecs import images
from tql.storage.codecs.codec import Codec
from tql.storage.codecs.links import LinkedFiles
from tql.storage.columns.encoded import EncodedSample
from tql.storage.columns.types import UINT8
from tql.storage.errors import ArgumentError, SampleError
from tql.storage.htypes.htype import Htype
from tql.storage.schema import TensorSpec


class Image(Htype):
    name = "image"
    default_dtype = UINT8
    kinds = ("bool", "int", "uint", "float")
    shapes = ((None, None, None), (None, None))
    compressions = ("jpeg", "png", "webp")
    takes_files = True
    options: ClassVar[Mapping[str, Any]] = {"channels": 3}

    def configure(self, spec: TensorSpec) -> TensorSpec:
        channels = spec.options["channels"]
        if type(channels) is not int or channels not in (1, 3, 4):
            raise ArgumentError(f"channels is 1 (gray), 3 (RGB) or 4 (RGBA), not {channels!r}")
        if spec.sample_compression and spec.dtype != UINT8:
            raise ArgumentError(f"{spec.sample_compression} images are uint8, not {spec.dtype}")
        return super().configure(replace(spec, encoded=spec.sample_compression is not None))

    def codec(self, spec: TensorSpec, links: LinkedFiles) -> Codec:
        return images.ImageCodec(spec.sample_compression)

    def adapt(self, spec: TensorSpec, value: Any) -> tuple[TensorSpec, Any]:
        if isinstance(value, Pillow.Image):
            # Like files, so that a gray photo among colour ones fits.
            is_like_files = spec.dtype == UINT8 and spec.rank != 2
            return spec, images.pixels_of(value, spec.options["channels"] if is_like_files else None)
        return super().adapt(spec, value)

    def inspect(self, spec: TensorSpec, data: bytes) -> tuple[TensorSpec, EncodedSample]:
        if spec.dtype != UINT8:
            raise SampleError(f"files decode to uint8, but the tensor is {spec.dtype}")
        return spec, images.inspect(data, spec.options["channels"])
