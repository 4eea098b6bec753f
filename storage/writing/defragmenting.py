"""Re-chunking on the fly: where small commits or updates have left many small entries side by side, they become one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tql.storage.commits.version import TensorVersion
from tql.storage.index import tree
from tql.storage.index.entries import ChunkEntry, Entry, HeldEntry, Node, NullEntry, RunEntry
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.store import Store
from tql.storage.writing.sizes import ENTRY_COST, held

_WINDOW = 16
_NEVER = 1 << 40
_LARGEST_NULL = 64  # bytes: a NULL among large samples takes only the room of its shape


def defragmented(store: Store, tensor: TensorVersion) -> TensorVersion:
    """Only the root and the pages that have changed are looked at. The merged rows are held."""

    def merge(entries: Sequence[Entry]) -> Sequence[Entry]:
        result = list(entries)
        for start in reversed(_windows(tensor, entries)):
            window = Node(tuple(entries[start : start + _WINDOW]))
            rows = TensorReader(store, replace(tensor, index=window)).read_stored(range(window.rows))
            result[start : start + _WINDOW] = [held(tensor.spec, rows)]
        return result

    return replace(tensor, index=tree.rebuilt(tensor.index, merge))


def _windows(tensor: TensorVersion, entries: Sequence[Entry]) -> list[int]:
    """Where the windows start that are worth merging. They do not overlap."""
    if len(entries) < _WINDOW:
        return []
    row_size = tensor.row_size
    sizes = np.array([_sizes_of(entry, row_size) for entry in entries], np.int64)
    windows = np.lib.stride_tricks.sliding_window_view(sizes, _WINDOW, axis=0)
    stored, raw = windows.sum(axis=2).T
    # Merging into one entry that outweighs the rest, again and again, would rewrite its bytes at every turn.
    is_balanced = 2 * windows[:, 0].max(axis=1) <= np.maximum(stored, ENTRY_COST // 4)
    pays = (stored <= _WINDOW * ENTRY_COST) & (raw <= _WINDOW // 4 * tensor.spec.max_chunk_size) & is_balanced
    starts: list[int] = []
    for start in np.flatnonzero(pays).tolist():
        if not starts or start >= starts[-1] + _WINDOW:
            starts.append(start)
    return starts


def _sizes_of(entry: Entry, row_size: int) -> tuple[int, int]:
    """The bytes that rewriting the entry would store, and those that it would count against the upper bound."""
    if isinstance(entry, ChunkEntry):
        share = entry.rows / entry.chunk_rows
        return int((entry.chunk.size + entry.chunk.header_size) * share), int(entry.raw_size * share)
    if isinstance(entry, HeldEntry):
        return entry.raw_size, entry.raw_size
    if isinstance(entry, NullEntry | RunEntry):
        size = entry.rows * (row_size if row_size <= 8 * 4096 else _LARGEST_NULL)
        return min(size, _NEVER), min(size, _NEVER)
    return _NEVER, _NEVER
