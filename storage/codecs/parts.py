"""For codecs that decode only some of a sample's first axis: its frames, or its items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tql.storage.codecs.codec import ByteRanges

_LONGEST_GAP = 256 << 10  # bytes that are cheaper to read and drop than another request is


def split_key(key: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[range, tuple[Any, ...]]:
    """The positions that a basic index takes from the first axis, and the index to apply once they are stacked."""
    indexing = [part for part in key if part is not None and part is not Ellipsis]
    for at, part in enumerate(key):
        if part is Ellipsis and len(indexing) < len(shape):
            break
        if part is None or part is Ellipsis:
            continue
        np.broadcast_to(0, shape[:1])[part]  # raises NumPy's own error for a bad index
        chosen = range(shape[0])[part]
        if isinstance(chosen, range):
            return chosen, (*key[:at], slice(None), *key[at + 1 :])
        return range(chosen, chosen + 1), (*key[:at], 0, *key[at + 1 :])
    return range(shape[0]), key


def read_ranges(data: ByteRanges, ranges: Sequence[tuple[int, int]]) -> list[memoryview]:
    """The bytes of each (start, stop). Ranges that lie close together are read as one."""
    groups: list[list[int]] = []
    reach = 0
    for at in sorted(range(len(ranges)), key=ranges.__getitem__):
        if not groups or ranges[at][0] > reach + _LONGEST_GAP:
            groups.append([])
        groups[-1].append(at)
        reach = max(reach, ranges[at][1])
    pieces = [memoryview(b"")] * len(ranges)
    for group in groups:
        first, last = ranges[group[0]][0], max(ranges[at][1] for at in group)
        if first < last:
            read = memoryview(data[first:last])
            for at in group:
                pieces[at] = read[ranges[at][0] - first : ranges[at][1] - first]
    return pieces


@dataclass(frozen=True)
class Window:
    """A stretch of other bytes, which is read only when it is sliced."""

    source: ByteRanges
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, part: slice, /) -> bytes | memoryview:
        start, stop, _ = part.indices(len(self))
        return self.source[self.start + start : self.start + stop] if start < stop else b""
