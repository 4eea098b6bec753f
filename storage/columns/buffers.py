"""Memory for bytes that come and go."""

from __future__ import annotations

import mmap

_SMALL_BUFFER = 64 << 10


def untouched(size: int) -> memoryview:
    """It takes up room only where it has been written, and goes back to the system as soon as it is dropped."""
    if size <= _SMALL_BUFFER:
        return memoryview(bytearray(size))
    return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
