"""Aggregates of frames whose edges only move forward."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.storage.columns.types import Array


def folded(a: Any, b: Any, fold: int) -> Any:
    """The sum, the maximum or the minimum, where NaN is the largest number."""
    if fold == 0:
        return a + b
    if fold == 1:
        return a if a > b or a != a else b
    return a if a < b or b != b else b


def fold_frames(values: Array, starts: Array, ends: Array, tails: Array, out: Array, identity: Any, fold: int) -> int:
    """In linear time. Gives 0 if an edge moves back.

    A frame is a tail of the values before `middle`, which were folded backward, and the fold of those from there on.
    Nothing is subtracted, so a huge value, an infinity or a NaN affects only the frames that hold it.
    """
    last_start, middle, reached, rest = 0, -1, 0, identity
    for frame in range(len(starts)):
        start, end = starts[frame], ends[frame]
        if start < last_start or end < reached:
            return 0
        if start > middle:
            middle, rest, tail = end, identity, identity
            tails[end] = identity
            for place in range(end - 1, start - 1, -1):
                tail = folded(values[np.uint64(place)], tail, fold)
                tails[np.uint64(place)] = tail
        else:
            for place in range(reached, end):
                rest = folded(rest, values[np.uint64(place)], fold)
        last_start, reached = start, end
        out[frame] = folded(tails[np.uint64(start)], rest, fold)
    return 1
