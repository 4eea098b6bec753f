"""Joining the rows that many small writes have left in memory, so that a scan finds them in one piece."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from tql.storage.commits.version import TensorVersion, Version
from tql.storage.index.entries import Entry, HeldEntry, Node, NullEntry
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.store import Store
from tql.storage.writing.sizes import held

_MOST_NULLS = 4096


def consolidated(store: Store, version: Version) -> Version:
    """The same rows. It is the very same version if there was nothing to join."""
    tensors = [
        joined
        for tensor in version.tensors.values()
        if len(tensor.index.entries) > 1 and tensor.index.held and (joined := _joined(store, tensor)) is not tensor
    ]
    return version.with_tensors(*tensors) if tensors else version


def _joined(store: Store, tensor: TensorVersion) -> TensorVersion:
    if tensor.spec.encoded or (tensor.spec.rank and not tensor.spec.is_bookkeeping):
        return tensor  # copying samples that may be large would cost more than it saves
    entries: list[Entry] = []
    for is_small, group in groupby(tensor.index.entries, _is_in_memory):
        stretch: Sequence[Entry] = tuple(group)
        if is_small and len(stretch) > 1:
            node = Node(tuple(stretch))
            stretch = [
                held(tensor.spec, TensorReader(store, replace(tensor, index=node)).read_stored(range(node.rows)))
            ]
        entries += stretch
    return replace(tensor, index=Node(tuple(entries))) if len(entries) < len(tensor.index.entries) else tensor


def _is_in_memory(entry: Entry) -> bool:
    return isinstance(entry, HeldEntry) or (isinstance(entry, NullEntry) and entry.rows <= _MOST_NULLS)
