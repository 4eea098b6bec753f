"""Sorting an array of distinct words in place."""

from __future__ import annotations

import numpy as np

from tql.engine.execution.settings import thread_count
from tql.engine.sorting.pieces import for_each, is_one_piece
from tql.storage.columns.types import Array

WORD_BITS = 62
AS_FLOAT = 1 << 52
"""Added to a word, this makes it a normal, finite float. AVX2 sorts those in two thirds of the time of integers."""

_MOST_SORTED_AT_ONCE = 1 << 23  # Ctrl-C waits for it


def sort_words(parts: list[Array]) -> None:
    """Parts that are too long for one thread are halved around their median first."""
    rows = sum(map(len, parts))
    longest = rows if is_one_piece(rows) else min(_MOST_SORTED_AT_ONCE, -(-rows // thread_count()))
    parts = [part.view(np.float64) for part in parts]
    while long := [part for part in parts if len(part) > longest]:
        for_each(lambda part: part.partition(len(part) // 2), long)
        parts = [part for part in parts if len(part) <= longest]
        parts += [half for part in long for half in np.split(part, [len(part) // 2])]
    for_each(np.ndarray.sort, sorted(parts, key=len, reverse=True))
