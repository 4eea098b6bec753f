"""Folds values into their groups' states. NumPy's `ufunc.at` does the same, but holds the GIL."""

from __future__ import annotations

import functools

import numpy as np

from tql.engine.kernels.compiler import contiguous, try_source
from tql.engine.kernels.recipes import source_of
from tql.storage.columns.types import Array

_FEWEST_VALUES = 1 << 13


def fold_at(ufunc: np.ufunc, states: Array, groups: Array, values: Array) -> None:
    """Each group must be the place of a state."""
    is_plain = values.ndim == 1 and values.dtype == states.dtype and values.dtype in (np.int64, np.float64)
    if is_plain and len(values) >= _FEWEST_VALUES:
        arguments = states, contiguous(groups.astype(np.int64, copy=False)), contiguous(values)
        if try_source(_source_for(ufunc.__name__), arguments, {}) is not None:
            return
    ufunc.at(states, groups, values)


@functools.cache
def _source_for(name: str) -> str:
    return source_of(_fold).replace("np.add(", f"np.{name}(")


def _fold(states: Array, groups: Array, values: Array) -> None:
    own, second, third = groups[0], groups[1], groups[2]  # loaded ahead of the stores
    for row in range(len(values)):
        fourth = groups[np.uint64(min(row + 3, len(values) - 1))]
        states[np.uint64(own)] = np.add(states[np.uint64(own)], values[row])
        own, second, third = second, third, fourth
