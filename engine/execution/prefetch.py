"""Fetches the chunks of a remote table ahead of the morsels that read them, many requests at once.

It only loads what the ordinary reads then find in place, and ignores its own failures. So it cannot change a result.
"""

from __future__ import annotations

import heapq
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import tee
from operator import attrgetter
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tql.engine.execution.memory import memory_limit
from tql.engine.execution.pool import parallel_map
from tql.engine.plan.expressions import ColumnRef
from tql.engine.tables.batch import Batch
from tql.engine.tables.carried import carried_values
from tql.engine.tables.relation import WIDE_ROW_BYTES
from tql.storage.columns.column import Rows, row_array
from tql.storage.columns.rows import chosen_from
from tql.storage.errors import Error
from tql.storage.index.entries import ChunkEntry
from tql.storage.reading.staging import is_staged
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.transfers import fetched_ahead

if TYPE_CHECKING:
    from tql.engine.execution.pipeline import Stage

Result = TypeVar("Result")
_Stored = tuple[TensorReader, Rows]

_MOST_BYTES = 128 << 20
_MOST_FETCHES = 256
_FEW_ROWS = 4096  # more than these, out of order, come back to each chunk again and again
_BLOCK_BYTES = 64 << 10  # the least that a row far from the others costs


def prefetching_map(
    work: Callable[[range], Result], morsels: Sequence[range], table: Batch, stages: Sequence[Stage], may_stop: bool
) -> Generator[Result, None, None]:
    """`parallel_map`. With `may_stop`, no more is fetched ahead than has been read already."""
    # Anything beside a wide tensor, or before it, may be what spares most of its rows.
    sure = stages[0].inputs if stages and len(stages[0].inputs) == 1 else ()
    if not (stored := _remote_columns(table, {column for stage in stages for column in stage.inputs}, sure)):
        return _first_alone(work, morsels) if may_stop else parallel_map(work, morsels)
    return _mapped(work, morsels, _Prefetch(stored, morsels, may_stop))


def _first_alone(work: Callable[[range], Result], morsels: Sequence[range]) -> Generator[Result, None, None]:
    """It is often enough."""
    yield work(morsels[0])
    yield from parallel_map(work, morsels[1:])


def _mapped(
    work: Callable[[range], Result], morsels: Sequence[range], ahead: _Prefetch
) -> Generator[Result, None, None]:
    def once_fetched(morsel: range) -> Result:
        ahead.wait_for(morsel)
        return work(morsel)

    with closing(ahead), closing(parallel_map(once_fetched, morsels)) as results:
        for morsel, result in zip(morsels, results, strict=True):
            ahead.release(morsel)
            yield result


def prefetched(pieces: Iterable[range], table: Batch, columns: Collection[ColumnRef]) -> Iterator[range]:
    """The pieces of a result, each once its narrow columns have arrived side by side."""
    if not (stored := _remote_columns(table, columns, ())):
        yield from pieces
        return
    pieces, again = tee(pieces)
    with closing(_Prefetch(stored, again, may_stop=True)) as ahead:
        for piece in pieces:
            ahead.wait_for(piece)
            yield piece
            ahead.release(piece)


def _remote_columns(table: Batch, columns: Iterable[ColumnRef], sure: Collection[ColumnRef]) -> list[_Stored]:
    found: list[_Stored] = []
    for column in columns:
        if (source := table.source_of(column.id)) is None:
            continue
        reader = source.fields[column.id]
        if not isinstance(reader, TensorReader) or not reader.store.provider.is_remote or is_staged():
            continue
        if (carried := carried_values()) is not None and carried.has(reader, source.rows):
            continue
        is_wide = column.is_wide or reader.tensor.row_size > WIDE_ROW_BYTES
        if not is_wide or (column in sure and not column.has_parts):
            rows = source.rows
            if isinstance(rows, range) or len(rows) <= _FEW_ROWS or (rows[1:] >= rows[:-1]).all():
                found.append((reader, rows))
    return [] if len(found) == 1 and len(table) == 1 else found  # one request has nothing to overlap with


@dataclass(eq=False)
class _Fetch:
    """Rows of one chunk, which the morsels from `start` to `stop` read."""

    reader: TensorReader
    entry: ChunkEntry
    parts: list[Rows]
    start: int
    stop: int
    not_before: int
    size: int = 0
    chunk: Future[object] | None = None
    """While it is held, readers find it, even if the handle's open chunks have let it go."""

    def rows(self) -> Rows:
        first, last = self.parts[0], self.parts[-1]
        if isinstance(first, range) and all(isinstance(part, range) for part in self.parts):
            return range(first.start, last[-1] + 1)
        return np.concatenate([row_array(part) for part in self.parts])

    def continues_with(self, entry: ChunkEntry, rows: Rows, not_before: int) -> bool:
        last = self.parts[-1]
        has_gap = isinstance(last, range) and isinstance(rows, range) and last.stop != rows.start
        return entry is self.entry and not_before == self.not_before and not has_gap


def _fetches(reader: TensorReader, rows: Rows, morsels: Iterable[range], may_stop: bool) -> Iterator[_Fetch]:
    """In the order of their first use. Morsels that follow each other in a chunk share a request."""
    fetch, not_before = None, 0
    for number, morsel in enumerate(filter(len, morsels)):
        if may_stop and number.bit_count() == 1:
            not_before = morsel.start
        for entry, _, own in reader.pieces(chosen_from(rows, morsel))[0]:
            if not isinstance(entry, ChunkEntry):
                continue
            if fetch and fetch.continues_with(entry, own, not_before):
                fetch.parts.append(own)
                fetch.stop = morsel.stop
                continue
            if fetch:
                yield fetch
            fetch = _Fetch(reader, entry, [own], morsel.start, morsel.stop, not_before)
    if fetch:
        yield fetch


def _size_of(fetch: _Fetch, rows: Rows) -> int:
    entry, spec = fetch.entry, fetch.reader.spec
    whole = entry.raw_size if spec.chunk_compression else entry.chunk.size
    if fetch.reader.type.dtype.is_coded:  # more than a few rows need the whole dictionary
        return whole
    blocks = 2 if isinstance(rows, range) else len(rows)
    return min(whole, whole * len(rows) // entry.chunk_rows + blocks * _BLOCK_BYTES)


class _Prefetch:
    def __init__(self, stored: Sequence[_Stored], morsels: Iterable[range], may_stop: bool) -> None:
        columns = (_fetches(*each, own, may_stop) for each, own in zip(stored, tee(morsels, len(stored)), strict=True))
        self._coming: Iterator[_Fetch] = heapq.merge(*columns, key=attrgetter("start"))
        self._process = os.getpid()
        self._next: _Fetch | None = None
        self._held: list[_Fetch] = []
        self._room, self._lock = min(_MOST_BYTES, memory_limit() // 8), threading.Lock()
        self._dictionaries: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)

    def wait_for(self, morsel: range) -> None:
        if os.getpid() != self._process:  # a forked child may go on reading a result, but has none of these threads
            return
        with self._lock:
            with suppress(Error):
                self._start_fetches(morsel)
            needed = [each.chunk for each in self._held if each.chunk and each.start <= morsel.start < each.stop]
        wait(needed)

    def release(self, morsel: range) -> None:
        """Once it, and all before it, are done."""
        with self._lock:
            self._room += sum(each.size for each in self._held if each.stop <= morsel.stop)
            self._held = [each for each in self._held if each.stop > morsel.stop]

    def close(self) -> None:
        with self._lock:
            held, self._held, self._coming, self._next = self._held, [], iter(()), None
        for each in held:
            if each.chunk:
                each.chunk.cancel()

    def _start_fetches(self, morsel: range) -> None:
        while (fetch := self._next or next(self._coming, None)) is not None:
            self._next = fetch
            if fetch.not_before > morsel.start:
                return
            rows = fetch.rows()
            fetch.parts, fetch.size = [rows], _size_of(fetch, rows)
            if fetch.size <= self._room and len(self._held) < _MOST_FETCHES:
                self._start(fetch, rows)
            elif fetch.start > morsel.start:
                return
            self._next = None  # one that is due and has no room is left to the ordinary read

    def _start(self, fetch: _Fetch, rows: Rows) -> None:
        reader, entry = fetch.reader, fetch.entry
        if reader.is_at_hand(entry):
            return
        # Two fetches from one chunk of text would each load its dictionary.
        lock = self._dictionaries[reader.spec.id, entry.chunk] if reader.type.dtype.is_coded else threading.Lock()

        def load() -> object:
            with lock, suppress(Error):
                return reader.load(entry, rows)
            return None

        fetch.chunk, fetch.parts = fetched_ahead(load), []
        self._room -= fetch.size
        self._held.append(fetch)
