"""Which rows a search index describes.

An index numbers the rows of whole chunks, its *entries*. Chunks never change, so it is right about every row that
still lies in one of them, whatever was appended, updated, deleted or merged since. Other rows must be scanned.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from tql.storage.columns.column import Rows, offsets_of, row_array
from tql.storage.columns.limits import check_fits
from tql.storage.columns.types import FLOAT32, INT64, TEXT, UINT8, Array
from tql.storage.commits.version import SearchIndex, TensorVersion
from tql.storage.errors import CorruptionError
from tql.storage.index import tree
from tql.storage.index.entries import ChunkEntry, Node, NullEntry
from tql.storage.index.runs import Runs, expanded
from tql.storage.index.statistics import Block
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.schema import MOST_CHUNK_SIZE
from tql.storage.store import Store

_PART_TYPES = {
    **dict.fromkeys(["chunks", "words"], (TEXT, 0)),
    **dict.fromkeys(["chunk_rows", "entries", "starts", "counts", "lengths", "irregular"], (INT64, 0)),
    **dict.fromkeys(["centroids", "recalls"], (FLOAT32, 1)),
    "records": (UINT8, 1),
}
"""The dtype and rank of each. Any other part has values of the indexed tensor."""


def whole_chunks(store: Store, tensor: TensorVersion) -> tuple[TensorReader, list[ChunkEntry]]:
    """A reader whose rows are the entries of a new index, and their chunks."""
    chunks = {
        leaf.chunk: replace(leaf, rows=leaf.chunk_rows, start=0, blocks=(Block(leaf.chunk_rows, nulls=-1, nans=-1),))
        for leaf in tree.leaves(store.pages_of(tensor.spec.id), tensor.index)
        if isinstance(leaf, ChunkEntry)
    }
    index = Node(tuple(chunks.values()))
    # Any overwritten row may be NULL. `row_size` then takes the whole size for that of one sample.
    summary = replace(tensor.summary, nulls=index.rows, size=tensor.row_size)
    return TensorReader(store, replace(tensor, index=index, summary=summary)), list(chunks.values())


class Coverage:
    """One index of one version of a tensor, with the way between its entries and that version's rows."""

    def __init__(self, reader: TensorReader, index: SearchIndex) -> None:
        self.store, self._deletions, self._name = reader.store, reader.deletions, reader.spec.name
        self._parts = {name: TensorReader(reader.store, part) for name, part in index.parts.items()}
        self._dtype = reader.spec.dtype
        self.entries, firsts = 0, dict[str, int]()
        if index.parts and index.tensor == reader.spec.id:
            names, sizes = self.part("chunks").read(range(self.rows_in("chunks"))), self.read("chunk_rows")
            self.require(len(names) == len(sizes) and (sizes > 0).all() and (sizes <= MOST_CHUNK_SIZE).all())
            ends = offsets_of(sizes)
            self.entries, firsts = int(ends[-1]), dict(zip(names.strings().to_pylist(), ends.tolist(), strict=False))
            check_fits(self.entries)
        position, covered, others = 0, [], []
        for leaf in tree.leaves(reader.store.pages_of(reader.spec.id), reader.tensor.index):
            if isinstance(leaf, ChunkEntry) and leaf.chunk.name in firsts:
                covered.append((firsts[leaf.chunk.name] + leaf.start, position, leaf.rows))
            elif not isinstance(leaf, NullEntry):
                others.append(range(position, position + leaf.rows))
            position += leaf.rows
        runs, past = [], 0
        for entry, position, rows in sorted(covered):
            if entry < past:  # a merge has brought a deleted row back
                others.append(range(position, position + rows))
            else:
                runs.append((entry, position, rows))
                past = entry + rows
        self.require(past <= self.entries)
        self._entries, self._positions, self._lengths = np.array(runs, np.int64).reshape(-1, 3).T
        self._others = Runs.of_ranges(sorted(others, key=lambda each: each.start))

    @property
    def has_content(self) -> bool:
        """False also if the entries had nothing worth indexing."""
        return bool(self.entries and self._parts.keys() - {"chunks", "chunk_rows"})

    def part(self, name: str) -> TensorReader:
        self.require(name in self._parts)
        part, (dtype, rank) = self._parts[name], _PART_TYPES.get(name, (self._dtype, 0))
        is_even = part.type.fixed_shape is not None or not part.tensor.index.rows
        self.require(part.type.dtype == dtype and part.type.rank == rank and is_even)
        self.require(not part.summary.nulls and not part.spec.encoded)
        return part

    def rows_in(self, part: str) -> int:
        return self.part(part).tensor.index.rows

    def read(self, part: str, rows: Rows | None = None) -> Array:
        """A part's numbers, or those in some of its rows."""
        reader = self.part(part)
        rows = range(reader.tensor.index.rows) if rows is None else rows
        span = rows if isinstance(rows, range) else range(rows.min(initial=0), rows.max(initial=-1) + 1)
        self.require(0 <= span.start <= span.stop <= reader.tensor.index.rows)
        return reader.read(rows).values.reshape(len(rows), *(length or 0 for length in reader.type.shape))

    def require(self, holds: object) -> None:
        if not holds:
            raise CorruptionError(f'an index of "{self._name}" is malformed', hint="Build it again with create_index.")

    @cached_property
    def uncovered(self) -> Runs:
        """The rows that the index knows nothing of. NULL rows may be neither here nor among its entries."""
        return self._deletions.rows_of(self._deletions.live_among(self._others))

    @cached_property
    def live(self) -> Array | None:
        """For each entry, whether it is still a row. None if all are."""
        if self._lengths.sum() == self.entries and not self._deletions.count:
            return None
        live = np.zeros(self.entries, bool)
        live[expanded(self._entries, self._lengths)] = self._deletions.are_live(
            expanded(self._positions, self._lengths)
        )
        return live

    def rows_of(self, entries: Array) -> Array:
        """-1 for an entry that is no longer a row."""
        positions = _mapped(entries, self._entries, self._positions, self._lengths)
        if not self._deletions.count:
            return positions
        return np.where((positions >= 0) & self._deletions.are_live(positions), self._deletions.rows_at(positions), -1)

    def entries_of(self, rows: Rows) -> Array:
        """-1 for a row that has none."""
        order, positions = np.argsort(self._positions), row_array(self._deletions.positions_of(rows))
        return _mapped(positions, self._positions[order], self._entries[order], self._lengths[order])


def _mapped(numbers: Array, starts: Array, targets: Array, lengths: Array) -> Array:
    """By runs whose starts ascend. A number outside all of them gives -1."""
    if not len(starts):
        return np.full(len(numbers), -1)
    if (starts == targets).all() and (starts[1:] == (starts + lengths)[:-1]).all():  # as it was built
        return np.where((numbers >= starts[0]) & (numbers < starts[-1] + lengths[-1]), numbers.astype(np.int64), -1)
    runs = np.searchsorted(starts, numbers, "right") - 1
    within = numbers - starts[runs]
    return np.where((runs >= 0) & (within < lengths[runs]), targets[runs] + within, -1)
