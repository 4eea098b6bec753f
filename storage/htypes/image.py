"""Images of height x width x channels, kept as their files' bytes or as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from PIL import Image as Pillow

from tql.storage.codecs import images
from tql.storage.codecs.codec import Codec
from tql.storage.codecs.decoding import decode_sample
from tql.storage.codecs.links import LinkedFiles
from tql.storage.codecs.tiling import encode_sample
from tql.storage.columns.column import Column
from tql.storage.columns.encoded import EncodedColumn, EncodedSample
from tql.storage.columns.python import column_of_samples
from tql.storage.columns.types import UINT8
from tql.storage.errors import ArgumentError, SampleError
from tql.storage.htypes.downsampling import checked_factors, downsampled, downsampled_specs
from tql.storage.htypes.htype import Htype
from tql.storage.schema import TensorSpec


class Image(Htype):
    name = "image"
    default_dtype = UINT8
    kinds = ("bool", "int", "uint", "float")
    shapes = ((None, None, None), (None, None))
    compressions = ("jpeg", "png", "webp")
    takes_files = True
    options: ClassVar[Mapping[str, Any]] = {"channels": 3, "downsample": None}

    def configure(self, spec: TensorSpec) -> TensorSpec:
        channels = spec.options["channels"]
        if type(channels) is not int or channels not in (1, 3, 4):
            raise ArgumentError(f"channels is 1 (gray), 3 (RGB) or 4 (RGBA), not {channels!r}")
        if spec.sample_compression and spec.dtype != UINT8:
            raise ArgumentError(f"{spec.sample_compression} images are uint8, not {spec.dtype}")
        options = {**spec.options, "downsample": checked_factors(spec.options["downsample"])}
        return super().configure(replace(spec, options=options))

    def codec(self, spec: TensorSpec, links: LinkedFiles) -> Codec:
        return images.ImageCodec(spec.sample_compression)

    def companions(self, spec: TensorSpec) -> list[TensorSpec]:
        return list(downsampled_specs(spec).values())

    def derive(
        self, spec: TensorSpec, companion: TensorSpec, column: Column | EncodedColumn, links: LinkedFiles
    ) -> Column | EncodedColumn:
        factor = next(factor for factor, each in downsampled_specs(spec).items() if each.id == companion.id)
        codec, rank = self.codec(spec, links), companion.rank or 0
        if isinstance(column, Column):
            rows = (column.row(at) if is_valid else None for at, is_valid in enumerate(column.validity()))
            small = [None if each is None else downsampled(each.astype(spec.dtype.numpy), factor) for each in rows]
            return column_of_samples(small, spec.dtype, rank)

        def reduced(sample: EncodedSample) -> EncodedSample:
            pixels = downsampled(decode_sample(codec, sample, spec.dtype.numpy), factor)
            # A JPEG tensor may hold files with alpha, which JPEG cannot.
            return encode_sample(codec, pixels, companion, lossless=pixels.shape[2:] in ((2,), (4,)))

        samples = map(column.sample, range(len(column)))
        return EncodedColumn.of([sample and reduced(sample) for sample in samples], rank)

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
