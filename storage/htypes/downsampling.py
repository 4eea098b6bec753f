"""Hidden copies of an image tensor at a fraction of its height and width."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.storage.columns.types import Array
from tql.storage.errors import ArgumentError
from tql.storage.schema import TensorSpec

_FACTORS = range(2, 1025)


def checked_factors(given: Any) -> list[int] | None:
    if given is None:
        return None
    factors = list(given) if isinstance(given, list | tuple) else [given]
    if not all(type(factor) is int and factor in _FACTORS for factor in factors):
        raise ArgumentError(f"downsample is a factor from 2 to {_FACTORS[-1]}, or a list of them, not {given!r}")
    return sorted(set(factors)) or None


def downsampled_specs(spec: TensorSpec) -> dict[int, TensorSpec]:
    """By factor. Each is stored as the tensor itself is."""
    return {
        factor: spec.companion(
            f"down{factor}",
            htype="image",
            dtype=spec.dtype,
            rank=spec.rank,
            sample_compression=spec.sample_compression,
            chunk_compression=spec.chunk_compression,
            encoded=spec.encoded,
            max_chunk_size=spec.max_chunk_size,
            options={**spec.options, "downsample": None},
        )
        for factor in spec.options.get("downsample") or ()
    }


def downsampled(pixels: Array, factor: int) -> Array:
    """The mean of each square of factor x factor pixels, or of what is left of it at an edge."""
    sums, counts = pixels, np.ones((1,) * pixels.ndim)
    for axis in (0, 1):
        lines = np.moveaxis(sums, axis, 0)
        total: Array = lines[::factor].astype(np.uint32 if pixels.dtype == np.uint8 else np.float64)
        for offset in range(1, min(factor, len(lines))):
            total[: len(lines[offset::factor])] += lines[offset::factor]
        sums = np.moveaxis(total, 0, axis)
        lengths = np.minimum(factor, len(lines) - np.arange(0, len(lines), factor))
        counts = counts * lengths.reshape(-1, *(1,) * (pixels.ndim - axis - 1))
    means = sums / counts
    return np.ascontiguousarray(means if pixels.dtype.kind == "f" else np.floor(means + 0.5), pixels.dtype)
