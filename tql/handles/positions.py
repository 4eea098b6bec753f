"""A user's row index, slice, list or mask as row positions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tql.storage.columns.column import Rows
from tql.storage.errors import ArgumentError, OutOfRangeError


def is_single(key: Any) -> bool:
    return hasattr(key, "__index__") and not isinstance(key, bool) and not getattr(key, "ndim", 0)


def positions_of(key: Any, length: int) -> Rows:
    if is_single(key):
        index = operator.index(key)
        if not -length <= index < length:
            raise _out_of_range(index, length)
        return range(index % length, index % length + 1)
    try:
        chosen = range(length)[key] if isinstance(key, slice) else np.asarray(key)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"rows cannot be chosen by {key!r}: {error}") from None
    if isinstance(chosen, range):
        return (chosen or range(0)) if chosen.step == 1 else np.arange(chosen.start, chosen.stop, chosen.step)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
        raise ArgumentError(f"rows are chosen by an integer, a slice, a list of integers or a mask, not by {key!r}")
    if chosen.dtype == bool:
        if len(chosen) != length:
            raise OutOfRangeError(f"the mask has {len(chosen)} values, for {length} rows")
        return np.flatnonzero(chosen)
    for extreme in (int(chosen.min()), int(chosen.max())) if chosen.size else ():
        if not -length <= extreme < length:
            raise _out_of_range(extreme, length)
    return chosen.astype(np.int64) % max(1, length)


def _out_of_range(index: int, length: int) -> OutOfRangeError:
    return OutOfRangeError(f"there is no row {index} among {length} rows")
