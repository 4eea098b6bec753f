"""Python objects for many integers. Making one costs far more than pointing at one, so equal integers share it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tql.storage.columns.types import Array

_FEWEST_TO_SHARE = 256


def shared_objects(numbers: Array, convert: Callable[[Array], Array]) -> Array:
    """`convert(numbers)`, for a flat array and objects that cannot change."""
    if len(numbers) < _FEWEST_TO_SHARE or numbers.dtype != np.int64:
        return convert(numbers)
    low, high = int(numbers.min()), int(numbers.max())
    if high - low > 4 * len(numbers):
        return convert(numbers)
    is_used = np.zeros(high - low + 1, bool)
    is_used[places := numbers - low] = True
    objects = np.empty(len(is_used), object)
    objects[is_used] = convert(np.flatnonzero(is_used) + low)
    return objects.take(places)
