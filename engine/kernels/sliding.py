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


def smallest_in_frames(
    ranks: Array, starts: Array, ends: Array, nth: Array, tree: Array, out: Array, first: int, past: int
) -> int:
    """The `nth` smallest rank in the frames from `first` to `past`. Gives 0 if an edge moves back.

    The Fenwick tree, whose length is a power of two, counts the ranks of the frame before them.
    """
    left, reached = (starts[first - 1], ends[first - 1]) if first else (0, 0)
    for frame in range(first, past):
        start, end = starts[frame], ends[frame]
        if start < left or end < reached:
            return 0
        for low, high, change in ((left, min(start, reached), -1), (max(start, reached), end, 1)):
            for place in range(low, high):
                node = ranks[np.uint64(place)] + 1
                while node < len(tree):
                    tree[np.uint64(node)] += change
                    node += node & -node
        left, reached, found, skipped, step = start, end, 0, nth[frame], len(tree) >> 1
        while step:
            count = tree[np.uint64(found + step)]
            passes = -int(count <= skipped)
            found, skipped, step = found + (step & passes), skipped - (count & passes), step >> 1
        out[frame] = found
    return 1
