"""Videos of frames x height x width x RGB, kept as their files' bytes or as plain pixels. They are never tiled."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tql.storage.codecs import video
from tql.storage.codecs.codec import Codec
from tql.storage.codecs.links import LinkedFiles
from tql.storage.columns.encoded import EncodedSample
from tql.storage.columns.types import UINT8, Array
from tql.storage.errors import ArgumentError, SampleError
from tql.storage.htypes.htype import Htype
from tql.storage.schema import TensorSpec


class Video(Htype):
    name = "video"
    is_tiled = False
    default_dtype = UINT8
    kinds = ("uint",)
    shapes = ((None, None, None, 3),)
    compressions = tuple(video.ENCODERS)
    options: ClassVar[Mapping[str, Any]] = {"fps": 30}
    takes_files = True

    def configure(self, spec: TensorSpec) -> TensorSpec:
        if spec.dtype != UINT8:
            raise ArgumentError(f"videos are uint8, not {spec.dtype}")
        fps = spec.options["fps"]
        if type(fps) not in (int, float) or not 0.001 <= fps <= 1000:
            raise ArgumentError(f"fps is a number from 0.001 to 1000, not {fps!r}")
        return super().configure(spec)

    def encodes_arrays(self, spec: TensorSpec) -> bool:
        return True  # even plain ones, so that a file may follow them and keep its bytes

    def codec(self, spec: TensorSpec, links: LinkedFiles) -> Codec:
        return video.VideoCodec(spec.sample_compression, spec.options["fps"])

    def adapt_axes(self, spec: TensorSpec, array: Array) -> Array:
        if array.ndim == 3 and array.shape[2] in (1, 3, 4):
            hint = "Pass image[None] for a video of one frame, or frames[..., None] for a gray one."
            raise SampleError(f"an array of {array.shape} may be one image or a gray video", hint=hint)
        is_gray = array.ndim == 3 or array.shape[3:] == (1,)
        return np.repeat(array.reshape(*array.shape[:3], 1), 3, axis=3) if is_gray else array

    def inspect(self, spec: TensorSpec, data: bytes) -> tuple[TensorSpec, EncodedSample]:
        return spec, video.inspect(data)
