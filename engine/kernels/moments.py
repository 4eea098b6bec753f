"""Counts, means and sums of products of distances from the means, by group, in two passes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.kernels.compiler import contiguous, try_function
from tql.storage.columns.types import Array

_NONE = contiguous(np.zeros(0))


def moments_of(
    means: Sequence[Array], groups: Array | None, count: int, counts: Array | None = None, sums: Sequence[Array] = ()
) -> Array | None:
    """Rows of (n, y, yy) for one variable, and of (n, y, x, yy, xx, yx) for two. Without counts, each is 1."""
    numbers = np.zeros(0, np.int64) if groups is None else contiguous(groups.astype(np.int64, copy=False))
    states, means = np.zeros((count, 3 * len(means))), [*map(contiguous, means), _NONE]
    inner = [*map(contiguous, sums), _NONE, _NONE, _NONE][:3]
    done = try_function(
        _accumulate,
        means[0],
        means[1],
        _NONE if counts is None else contiguous(counts.astype(np.float64, copy=False)),
        *inner,
        numbers,
        states,
    )
    return None if done is None else states


def _accumulate(
    y: Array, x: Array, counts: Array, yy: Array, xx: Array, yx: Array, groups: Array, states: Array
) -> None:
    # Measured from one of the group's own values, equal values have exactly that mean, and no variance.
    is_pair, are_single, is_grouped, has_sums = states.shape[1] > 3, not len(counts), len(groups) > 0, len(yy) > 0
    sums = 3 if is_pair else 2
    for row in range(len(y)):
        weight, group = 1.0 if are_single else counts[row], np.uint64(groups[row] if is_grouped else 0)
        if weight:
            if not states[group, 0]:
                states[group, 1] = y[row] if np.isfinite(y[row]) else 0.0
                if is_pair:
                    states[group, 2] = x[row] if np.isfinite(x[row]) else 0.0
            states[group, 0] += weight
            states[group, sums] += weight * (y[row] - states[group, 1])
            if is_pair:
                states[group, 4] += weight * (x[row] - states[group, 2])
    for own in range(len(states)):
        for variable in range(sums - 1):
            states[own, 1 + variable] += states[own, sums + variable] / max(states[own, 0], 1.0)
            states[own, sums + variable] = 0.0
    for row in range(len(y)):
        weight, group = 1.0 if are_single else counts[row], np.uint64(groups[row] if is_grouped else 0)
        if weight:
            up = y[row] - states[group, 1]
            states[group, sums] += weight * up * up + (yy[row] if has_sums else 0.0)
            if is_pair:
                across = x[row] - states[group, 2]
                states[group, 4] += weight * across * across + (xx[row] if has_sums else 0.0)
                states[group, 5] += weight * up * across + (yx[row] if has_sums else 0.0)
