"""The chunk encoder as a tree of immutable pages, whose root is part of the commit record.

Appending rewrites only the root, and now and then moves its newest entries into a page, so the
cost of a commit does not grow with the tensor or with its history.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tql.storage.errors import CorruptionError
from tql.storage.index.entries import Entry, NullEntry, PageEntry, RunEntry
from tql.storage.store import Store

_PAGE_ENTRIES = 16


def joined(entries: Sequence[Entry], more: Iterable[Entry]) -> tuple[Entry, ...]:
    """Both sequences, with neighbours merged where one entry can describe both."""
    result = list(entries)
    for entry in more:
        match result[-1:], entry:
            case [NullEntry() as last], NullEntry():
                result[-1] = NullEntry(last.rows + entry.rows)
            case [RunEntry() as last], RunEntry() if last.continues_into(entry):
                result[-1] = replace(last, rows=last.rows + entry.rows)
            case _ if entry.rows:
                result.append(entry)
    return tuple(result)


def appended(store: Store, tensor_id: str, root: Sequence[Entry], more: Iterable[Entry]) -> tuple[Entry, ...]:
    """A new root with more entries at its end. Pages that fill up are written."""
    result: list[Entry] = []
    for entry in joined(root, more):
        result.append(entry)
        while len(result) >= _PAGE_ENTRIES and _height(result[-_PAGE_ENTRIES]) == _height(result[-1]):
            page = store.write_page(tensor_id, result[-_PAGE_ENTRIES:], _height(result[-1]) + 1)
            result[-_PAGE_ENTRIES:] = [page]
    return tuple(result)


def leaves(store: Store, tensor_id: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    """The entries in row order, with every page replaced by what it holds."""
    for entry in entries:
        if isinstance(entry, PageEntry):
            children = store.read_page(tensor_id, entry)
            if sum(c.rows for c in children) != entry.rows or any(_height(c) >= entry.height for c in children):
                raise CorruptionError(f"the index page {entry.page} in {store.url} does not fit its place")
            yield from leaves(store, tensor_id, children)
        else:
            yield entry


def _height(entry: Entry) -> int:
    return entry.height if isinstance(entry, PageEntry) else 0
