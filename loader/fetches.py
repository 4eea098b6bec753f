"""A window of tasks as fetches: groups of one tensor's rows that lie close enough together for one request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tql.engine.execution.stored_reads import StoredRead, stored_reads
from tql.engine.tables.batch import concat_rows
from tql.engine.tables.fields import read_only
from tql.engine.tables.relation import Relation
from tql.storage.chunks.layout import BLOCK_SIZE
from tql.storage.chunks.payload import LONGEST_GAP
from tql.storage.columns.column import Rows, row_array
from tql.storage.columns.encoded import EncodedColumn, Stored
from tql.storage.columns.types import Array
from tql.storage.errors import CorruptionError
from tql.storage.reading.joining import joined_columns
from tql.storage.reading.tensor_reader import TensorReader

_NARROW_ROW = 512
_SMALL_TENSOR = 32 << 20
_CHEAP_GAP = 8 << 10
_MOST_WASTE = 0.1  # of the wanted bytes, in gaps that are fetched to save requests


@dataclass(eq=False)
class Fetch:
    read: Callable[[Array], Stored]
    rows: Array
    size: int
    """The bytes that it holds: a guess, until it is done."""
    first_task: int
    """Tasks go by the number of their first step."""
    last_task: int
    result: Future[Stored] | None = None

    def run(self) -> Stored:
        """Read-only, so that a batch never shares memory with a row that a later step needs."""
        stored = self.read(self.rows)
        return stored if isinstance(stored, EncodedColumn) else read_only(stored)


@dataclass(frozen=True)
class _TensorFetches:
    rows: Array
    """Ascending. Each fetch has a run of them."""
    starts: Array
    fetches: list[Fetch]


class Window:
    def __init__(self, relation: Relation, tasks: Mapping[int, Rows], fetch_bytes: int, patience: float) -> None:
        rows, by_reader = relation.rows.take(concat_rows(list(tasks.values()))), defaultdict(list)
        for expr in relation.columns.values():
            for read in stored_reads(rows, expr):
                if len(read.rows) and is_fetched_ahead(read.reader):
                    by_reader[read.reader].append(read)
        task_of = np.repeat(list(tasks), list(map(len, tasks.values())))
        self._tensors: dict[object, _TensorFetches] = {
            reader: _fetches_of(reader, reads, task_of, fetch_bytes, patience) for reader, reads in by_reader.items()
        }
        each = (fetch for tensor in self._tensors.values() for fetch in tensor.fetches)
        self.fetches = sorted(each, key=lambda fetch: fetch.first_task)

    def read(self, reader: object, rows: Rows, wait_for: Callable[[Future[Stored]], Stored]) -> Stored | None:
        if (tensor := self._tensors.get(reader)) is None:
            return None
        places = tensor.rows.searchsorted(wanted := row_array(rows))
        if (tensor.rows.take(places, mode="clip") != wanted).any():
            return None
        owners = tensor.starts.searchsorted(places, "right") - 1
        by_owner = np.argsort(owners, kind="stable")
        owners, places = owners[by_owner], (places - tensor.starts[owners])[by_owner]
        parts = []
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(owners)]):
            if (result := tensor.fetches[owners[start]].result) is None:
                return None
            try:
                only = int(places[start])
                parts.append(wait_for(result).take(places[start:stop] if stop > start + 1 else range(only, only + 1)))
            except CorruptionError:
                return None  # the damage may be in a row of a later step
        return parts[0] if len(parts) == 1 else joined_columns(parts, np.argsort(by_owner))


def is_fetched_ahead(reader: TensorReader) -> bool:
    """Large arrays in a mapped file go into their batch with one copy, and would only be copied twice."""
    return reader.store.provider.is_remote or reader.spec.encoded or reader.tensor.row_size <= _NARROW_ROW


def bytes_of(stored: Stored) -> int:
    return sum(map(len, stored.files)) if isinstance(stored, EncodedColumn) else stored.values.nbytes


def _fetches_of(
    reader: TensorReader, reads: Sequence[StoredRead], task_of: Array, fetch_bytes: int, patience: float
) -> _TensorFetches:
    wanted, tasks = np.concatenate([read.rows for read in reads]), task_of[np.concatenate([r.places for r in reads])]
    in_order = np.argsort(wanted)
    rows, firsts = np.unique(wanted[in_order], return_index=True)
    needed_at = np.minimum.reduceat(tasks[in_order], firsts)
    size, read, starts = reader.tensor.row_size, reader.read_stored, np.zeros(1, np.int64)
    # A small tensor, such as one of labels, stays among its handle's open chunks and is fetched only once.
    if reader.store.provider.is_remote and (size > _NARROW_ROW or size * reader.tensor.index.rows > _SMALL_TENSOR):
        read, starts = reader.read_apart, _request_starts(reader, rows, needed_at, fetch_bytes, patience)
    first, last = (fold.reduceat(tasks[in_order], firsts[starts]).tolist() for fold in (np.minimum, np.maximum))
    spans = zip(pairwise([*starts.tolist(), len(rows)]), first, last, strict=True)
    return _TensorFetches(rows, starts, [Fetch(read, rows[a:b], (b - a) * size, *used) for (a, b), *used in spans])


def _request_starts(reader: TensorReader, rows: Array, needed_at: Array, fetch_bytes: int, patience: float) -> Array:
    """The shortest gaps are bridged first, for as long as little is fetched in vain.

    Neighbours that are needed more than `patience` steps apart are fetched apart.
    """
    size, positions = reader.tensor.row_size, row_array(reader.deletions.positions_of(np.maximum(rows, 0)))
    gaps = np.maximum(np.diff(positions) - 1, 0) * size
    # Anything but a file shares its checksummed block with its neighbours, which therefore cost nothing.
    costs = np.where(gaps <= (_CHEAP_GAP if reader.spec.encoded else BLOCK_SIZE), 0, gaps)
    shortest_first = np.argsort(costs, kind="stable")
    is_bridged = np.empty(len(gaps), bool)
    is_bridged[shortest_first] = costs[shortest_first].cumsum() <= _MOST_WASTE * size * len(rows)
    is_first = np.concatenate([[True], ~is_bridged | (gaps > LONGEST_GAP) | (np.abs(np.diff(needed_at)) > patience)])
    run_starts = np.maximum.accumulate(np.where(is_first, positions, 0))
    pieces = (positions - run_starts) // max(1, fetch_bytes // size)
    is_first[1:] |= pieces[1:] != pieces[:-1]
    return np.flatnonzero(is_first)
