"""Questions about many ranges of one array, answered together in at most O(n log n) time and O(n) memory."""

from __future__ import annotations

from functools import reduce

import numpy as np

from tql.engine.execution.pool import stop_if_abandoned
from tql.engine.kernels import sliding
from tql.engine.kernels.compiler import contiguous, try_function
from tql.engine.plan import accumulators as folds
from tql.engine.plan.accumulators import Fold, Mergeable
from tql.engine.windows.frames import Frames
from tql.storage.columns.column import offsets_of
from tql.storage.columns.types import Array

_SLIDING: dict[Mergeable, int] = {folds.SUM: 0, folds.MAX: 1, folds.MIN: 2}


def merged_over(accumulator: Mergeable, states: Array, frames: Frames) -> Array:
    """The merged states of each frame's rows."""
    if accumulator == folds.SUM and states.dtype.kind == "i":
        totals = offsets_of(states)
        return reduce(np.add, (totals.take(ends) - totals.take(starts) for starts, ends in frames.stretches))
    with np.errstate(all="ignore"):
        if (merged := _by_sliding(accumulator, states, frames)) is not None:
            return merged
        if frames.sizes().sum() <= 2 * len(states):
            places, groups = frames.members()
            return accumulator.merge(states[places], groups, len(frames))
        return _by_doubling(accumulator, states, frames)


def _by_sliding(fold: Mergeable, states: Array, frames: Frames) -> Array | None:
    if fold not in _SLIDING or states.ndim > 1 or states.dtype.kind not in "if":
        return None
    assert isinstance(fold, Fold)
    wide = np.ascontiguousarray(states, f"{states.dtype.kind}8")
    identity, parts = wide.dtype.type(fold.identity(states.dtype)), []
    for starts, ends in frames.stretches:
        parts.append(np.empty(len(frames), wide.dtype))
        arrays = contiguous(wide), contiguous(starts), contiguous(ends), np.empty(len(wide) + 1, wide.dtype), parts[-1]
        if not try_function(sliding.fold_frames, *arrays, identity.item(), _SLIDING[fold], callees=[sliding.folded]):
            return None
    return reduce(fold.combine, parts).astype(states.dtype, copy=False)


def _by_doubling(accumulator: Mergeable, states: Array, frames: Frames) -> Array:
    """A range is made of blocks whose lengths are powers of two.

    Nothing is ever subtracted, so a huge value, an infinity or a NaN affects only the frames that hold it.
    """
    merged = accumulator.merge(states[:0], np.zeros(0, np.int64), len(frames))
    stretches = [(starts, ends - starts) for starts, ends in frames.stretches]
    for bit in range(max(int(lengths.max()) for _, lengths in stretches).bit_length()):
        stop_if_abandoned()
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
    """The `nth` smallest rank in each frame, counted from 0. NumPy finds it bit by bit, as in a wavelet matrix."""
    found, tree = np.zeros(len(frames), np.int64), np.zeros(1 << len(ranks).bit_length(), np.int32)
    inputs = map(contiguous, (ranks, *frames.stretches[0], nth))
    if len(frames.stretches) == 1 and try_function(sliding.smallest_in_frames, *inputs, tree, found):
        return found
    found[:] = 0
    edges = np.stack(frames.edges())
    for bit in reversed(range(len(ranks).bit_length())):
        stop_if_abandoned()
        is_low = (ranks & (1 << bit)) == 0
        lows_before = offsets_of(is_low)
        low_edges = lows_before[edges]
        lows = (low_edges[1::2] - low_edges[::2]).sum(axis=0)
        is_high = nth >= lows
        found, nth = 2 * found + is_high, nth - lows * is_high
        # With the low ranks moved before the high ones, a frame's rows of either kind are a range again.
        edges = np.where(is_high, lows_before[-1] + edges - low_edges, low_edges)
        ranks = np.concatenate([ranks[is_low], ranks[~is_low]])
    return found
