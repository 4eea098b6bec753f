"""One tensor's uncommitted rows: chunks already written, then rows held until they fill one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tql.storage.columns.column import Column, DenseColumn, concat, null_column, offsets_of, typed_if_empty
from tql.storage.columns.encoded import EncodedColumn
from tql.storage.columns.types import Array, ColumnType
from tql.storage.commits.commit import TensorVersion
from tql.storage.index import tree
from tql.storage.index.entries import Entry, HeldEntry, NullEntry, RunEntry
from tql.storage.index.statistics import Summary
from tql.storage.schema import TensorSpec
from tql.storage.store import Store

_MOST_HELD_PIECES = 64
_STRING_OFFSET_BYTES = 8


@dataclass(frozen=True)
class StagedTensor:
    """Immutable, so that a write which fails halfway leaves the previous value untouched."""

    spec: TensorSpec
    written: tuple[Entry, ...] = ()
    held: tuple[Column | EncodedColumn, ...] = ()
    held_bytes: int = 0
    summary: Summary = Summary()  # noqa: RUF009  (immutable)

    def with_rows(self, store: Store, column: Column | EncodedColumn) -> StagedTensor:
        return self._holding(store, column, Summary.of(column))

    def with_nulls(self, store: Store, rows: int) -> StagedTensor:
        summary = Summary(nulls=rows)
        if not self.held:
            written = tree.joined(self.written, [NullEntry(rows)])
            return replace(self, written=written, summary=self.summary + summary)
        last = self.held[-1]
        if isinstance(last, EncodedColumn):
            return self._holding(store, EncodedColumn.of([None] * rows, last.shapes.shape[1]), summary)
        nulls = null_column(ColumnType(self.spec.dtype, (None,) * last.rank), rows)
        return self._holding(store, nulls, summary)

    def with_run(self, run: RunEntry) -> StagedTensor:
        """Add rows that need no chunk. Nothing may be held."""
        last = [first + (run.rows - 1) * step for first, step in zip(run.first, run.step, strict=True)]
        shape, both = (len(last),), [*run.first, *last]
        summary = Summary(0, run.rows * len(last), (shape, shape), (min(both), max(both)))
        return replace(self, written=tree.joined(self.written, [run]), summary=self.summary + summary)

    def with_shapes_of(self, store: Store, column: Column | EncodedColumn) -> StagedTensor:
        """Add rows to a hidden shape tensor. While all shapes are the same, they are one run."""
        shapes = column.row_shapes()
        if not self.held and column.valid is None and (isinstance(column, DenseColumn) or (shapes == shapes[0]).all()):
            run = RunEntry(len(shapes), tuple(shapes[0].tolist()), (0,) * shapes.shape[1])
            if len(tree.joined(self.written, [run])) == max(1, len(self.written)):
                return self.with_run(run)
        return self.with_rows(store, DenseColumn(np.array(shapes), column.valid))

    def _holding(self, store: Store, column: Column | EncodedColumn, summary: Summary) -> StagedTensor:
        held, held_bytes = (*self.held, column), self.held_bytes + _size(column)
        staged = replace(self, held=held, held_bytes=held_bytes, summary=self.summary + summary)
        if held_bytes >= self.spec.max_chunk_size:
            return staged.flushed(store, keep_rest=True)
        return replace(staged, held=(staged._all_held(),)) if len(held) > _MOST_HELD_PIECES else staged

    def flushed(self, store: Store, keep_rest: bool = False) -> StagedTensor:
        """Write held rows as chunks, each as full as the upper bound allows."""
        if not self.held:
            return self
        column, limit = self._all_held(), self.spec.max_chunk_size
        offsets = _byte_offsets(column)
        entries, start = [], 0
        while start < len(column) and not (keep_rest and offsets[-1] - offsets[start] < limit):
            stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + limit, "right")) - 1)
            entries.append(self._write(store, column.take(range(start, stop))))
            start = stop
        # Taken by index, which copies: a slice would keep all the written rows in memory.
        rest = (column.take(np.arange(start, len(column))),) if start < len(column) else ()
        written = tree.joined(self.written, entries)
        return replace(self, written=written, held=rest, held_bytes=int(offsets[-1] - offsets[start]))

    def _write(self, store: Store, column: Column | EncodedColumn) -> Entry:
        if column.valid is not None and not column.valid.any():
            return NullEntry(len(column))
        return store.write_chunk(self.spec.id, column)

    def _all_held(self) -> Column | EncodedColumn:
        if self.spec.encoded:
            return EncodedColumn.concat([piece for piece in self.held if isinstance(piece, EncodedColumn)])
        return concat([typed_if_empty(piece, self.spec.dtype) for piece in self.held if isinstance(piece, Column)])

    def after(self, base: TensorVersion) -> TensorVersion:
        """The version that a reader sees when these rows follow `base`."""
        held = [HeldEntry(len(column), column)] if self.held and len(column := self._all_held()) else []
        return TensorVersion(self.spec, (*base.index, *self.written, *held), base.summary + self.summary)


def _size(column: Column | EncodedColumn) -> int:
    if isinstance(column, DenseColumn) and column.dictionary is None:
        return max(column.values.nbytes, len(column))
    return int(_byte_offsets(column)[-1])


def _byte_offsets(column: Column | EncodedColumn) -> Array:
    """Where each row would start in a chunk, before integers are narrowed and strings shared."""
    if isinstance(column, EncodedColumn):
        offsets = offsets_of(np.array([len(file) for file in column.files], np.int64))
    elif isinstance(column, DenseColumn) and column.dictionary is None:
        return np.arange(len(column) + 1) * max(1, column.values[:1].nbytes)
    elif column.dictionary is None:
        offsets = column.as_ragged().offsets * column.values.itemsize
    else:
        import pyarrow.compute as pc  # slow to import, and only text needs it

        lengths = pc.binary_length(column.dictionary).to_numpy()[column.values.reshape(-1)]
        offsets = offsets_of(lengths + _STRING_OFFSET_BYTES)[column.as_ragged().offsets]
    return offsets + np.arange(len(offsets))  # a byte a row, so that empty rows fill a chunk too
