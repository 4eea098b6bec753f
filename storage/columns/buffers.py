"""Memory for bytes that come and go."""

from __future__ import annotations

import contextlib
import mmap
import weakref
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np
from numpy.typing import DTypeLike

from tql.storage.columns.types import Array

_SMALL_BUFFER = 64 << 10
_SMALLEST_RECYCLED = 1 << 20


def untouched(size: int) -> memoryview:
    """It takes up room only where it has been written, and goes back to the system as soon as it is dropped."""
    if size <= _SMALL_BUFFER:
        return memoryview(bytearray(size))
    return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))


class Recycler:
    """Large arrays in memory that serves again once no view of them is left.

    New memory costs a fault for each page, and what malloc frees stays with the thread that had asked for it.
    """

    def __init__(self, most_spare: int) -> None:
        self._spare: deque[mmap.mmap] = deque(maxlen=most_spare)

    def take(self, size: int) -> Array:
        unit = 1 << (size.bit_length() - 4)  # so that batches of about one size can share
        buffer, rounded = self._spare_of(size), -(-size // unit) * unit
        if buffer is None:
            buffer = mmap.mmap(-1, rounded, mmap.MAP_PRIVATE)
            with contextlib.suppress(AttributeError, OSError):
                buffer.madvise(mmap.MADV_HUGEPAGE)
        array = np.frombuffer(buffer, np.uint8, size)
        weakref.finalize(array, _give_back, weakref.ref(self._spare), buffer).atexit = False
        return array

    def _spare_of(self, size: int) -> mmap.mmap | None:
        with contextlib.suppress(IndexError):
            for _ in range(len(self._spare)):
                if size <= len(buffer := self._spare.popleft()) <= 1.25 * size:
                    return buffer
                self._spare.append(buffer)
            self._spare.popleft()  # the new one takes its place
        return None


def _give_back(spare: weakref.ref[deque[mmap.mmap]], buffer: mmap.mmap) -> None:
    if (kept := spare()) is not None:
        kept.append(buffer)


_recycler: ContextVar[Recycler | None] = ContextVar("recycler", default=None)


@contextlib.contextmanager
def recycling(recycler: Recycler) -> Iterator[None]:
    token = _recycler.set(recycler)
    try:
        yield
    finally:
        _recycler.reset(token)


def result_array(count: int, dtype: DTypeLike) -> Array:
    """`np.empty`, flat, for what may become a loader's batch."""
    recycler, size = _recycler.get(), int(count) * np.dtype(dtype).itemsize
    if recycler is None or size < _SMALLEST_RECYCLED or np.dtype(dtype).hasobject:
        return np.empty(count, dtype)
    try:
        return recycler.take(size).view(dtype)
    except (OSError, OverflowError):
        raise MemoryError(f"there is no memory for {size:,} bytes") from None
