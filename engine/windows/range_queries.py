"""Questions about many ranges of one array, answered together in O(n log n) time and O(n) memory."""

from __future__ import annotations

import numpy as np

from tql.engine.plan import accumulators as folds
from tql.engine.plan.accumulators import Mergeable
from tql.engine.windows.frames import Frames
from tql.storage.columns.types import Array


def merged_over(accumulator: Mergeable, states: Array, frames: Frames) -> Array:
    """The merged states of each frame's rows."""
    if accumulator == folds.SUM and states.dtype.kind == "i":
        totals = np.append(0, np.cumsum(states))
        return np.asarray(np.sum([totals[ends] - totals[starts] for starts, ends in frames.stretches], axis=0))
    with np.errstate(all="ignore"):
        if frames.sizes().sum() <= 2 * len(states):
            places, groups = frames.members()
            return accumulator.merge(states[places], groups, len(frames))
        return _by_doubling(accumulator, states, frames)


def _by_doubling(accumulator: Mergeable, states: Array, frames: Frames) -> Array:
    """A range is made of blocks whose lengths are powers of two.

    Nothing is ever subtracted, so a huge value, an infinity or a NaN affects only the frames that hold it.
    """
    merged = accumulator.merge(states[:0], np.zeros(0, np.int64), len(frames))
    stretches = [(starts, ends - starts) for starts, ends in frames.stretches]
    for bit in range(max(int(lengths.max()) for _, lengths in stretches).bit_length()):
        size = 1 << bit
        if bit:  # the state of `size` rows from each place
            states = accumulator.combine(states[: -size // 2], states[size // 2 :])
        for starts, lengths in stretches:
            chosen = np.flatnonzero((lengths & size) != 0)
            merged[chosen] = accumulator.combine(
                merged[chosen], states[starts[chosen] + (lengths[chosen] & (size - 1))]
            )
    return merged


def smallest_in(ranks: Array, frames: Frames, nth: Array) -> Array:
    """The `nth` smallest rank in each frame, counted from 0, found bit by bit as in a wavelet matrix."""
    found = np.zeros(len(frames), np.int64)
    edges = np.stack([array for stretch in frames.stretches for array in stretch])
    for bit in reversed(range(len(ranks).bit_length())):
        is_low = (ranks & (1 << bit)) == 0
        lows_before = np.append(0, np.cumsum(is_low))
        low_edges = lows_before[edges]
        lows = (low_edges[1::2] - low_edges[::2]).sum(axis=0)
        is_high = nth >= lows
        found, nth = 2 * found + is_high, nth - lows * is_high
        # With the low ranks moved before the high ones, a frame's rows of either kind are a range again.
        edges = np.where(is_high, lows_before[-1] + edges - low_edges, low_edges)
        ranks = np.concatenate([ranks[is_low], ranks[~is_low]])
    return found
