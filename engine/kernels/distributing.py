"""One pass of a radix sort, and the first bytes of strings."""

from __future__ import annotations

import numpy as np

from tql.storage.columns.types import Array


def distribute(words: Array, shift: int, buckets: Array, cursors: Array, out: Array, first: int, row_bits: int) -> None:
    """Appends each word, with its row below it, to the bucket of its top bits. Without `out`, only moves the cursors."""
    if not len(out):
        for word in words:
            cursors[word >> np.uint64(shift)] += 1
        return
    for at in range(len(words)):
        bucket = buckets[words[at] >> np.uint64(shift)]
        out[np.uint64(cursors[bucket])] = (words[at] << np.uint64(row_bits)) + np.uint64(first + at)
        cursors[bucket] += 1


def load_eights(offsets: Array, data: Array, rows: Array, depth: int, words: Array, lefts: Array) -> None:
    """Eight bytes of each string from that depth, the first one highest and padded with zeros, and how many it has."""
    for at in range(len(rows)):  # apart, so that the processor overlaps the cache misses of each loop
        words[at] = offsets[np.uint64(rows[at])] + depth
        lefts[at] = offsets[np.uint64(rows[at] + 1)] - np.int64(words[at])
    for at in range(len(rows)):
        start, word = words[at], np.uint64(0)
        if start + np.uint64(8) <= np.uint64(len(data)):
            for byte in range(8):
                word |= np.uint64(data[start + np.uint64(byte)]) << np.uint64(56 - 8 * byte)
            kept = np.uint64(4 * min(lefts[at], 8))
            word &= ~(~np.uint64(0) >> kept >> kept)
        else:
            for byte in range(lefts[at]):
                word |= np.uint64(data[start + np.uint64(byte)]) << np.uint64(56 - 8 * byte)
        words[at] = word
