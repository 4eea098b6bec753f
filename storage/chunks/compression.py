"""Chunk compression. Each block is compressed alone, so that a sample is still read without the rest."""

from __future__ import annotations

import pyarrow as pa

_ARROW_NAMES = {"lz4": "lz4_raw", "zstd": "zstd"}


def is_known(compression: str) -> bool:
    return compression in _ARROW_NAMES


def compress(block: bytes | memoryview, compression: str) -> bytes | memoryview:
    """The block itself where compressing does not shorten it."""
    packed = pa.compress(block, _ARROW_NAMES[compression], asbytes=True)
    return packed if len(packed) < len(block) else block


def decompress(stored: memoryview, size: int, compression: str) -> memoryview:
    """Malformed bytes raise a ValueError."""
    if len(stored) == size:
        return stored
    try:
        return memoryview(pa.decompress(stored, size, _ARROW_NAMES[compression])).cast("B")
    except (OSError, pa.ArrowException) as error:
        raise ValueError(str(error)) from error
