"""Python's rules for an index and a slice, in ufunc syntax, so that both tiers share them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.functions.primitives import select


def index_position(index: Any, length: Any) -> tuple[Any, Any]:
    """The position that an index means, and whether it is in range."""
    position = index + length * (index < 0)
    return position, (position >= 0) & (position < length)


def slice_window(start: Any, stop: Any, step: Any, length: Any) -> tuple[Any, Any]:
    """The first position of a slice and its number of elements."""
    lowest = -1 * (step < 0)
    first = np.minimum(np.maximum(start + length * (start < 0), lowest), length + lowest)
    end = np.minimum(np.maximum(stop + length * (stop < 0), lowest), length + lowest)
    distance = select(step < 0, first - end, end - first)
    return first, np.maximum((distance - 1) // np.abs(step) + 1, 0)
