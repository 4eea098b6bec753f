"""Reading any rows of one version of one tensor."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tql.storage.chunks.chunk import Chunk
from tql.storage.codecs.codec import Codec
from tql.storage.codecs.decoding import decode_column
from tql.storage.columns.column import (
    Column,
    DenseColumn,
    Rows,
    concat,
    null_column,
    row_array,
    typed_if_empty,
    unpadded_null_column,
)
from tql.storage.columns.encoded import EncodedColumn
from tql.storage.columns.types import Array, ColumnType, narrowest_integer
from tql.storage.commits.commit import TensorVersion
from tql.storage.errors import CorruptionError, SampleError
from tql.storage.htypes import htype_named
from tql.storage.index import tree
from tql.storage.index.entries import ChunkEntry, Entry, HeldEntry, NullEntry, RunEntry
from tql.storage.index.statistics import Block, shape_bounds
from tql.storage.store import Store


class TensorReader:
    def __init__(self, store: Store, tensor: TensorVersion) -> None:
        self._store, self._tensor = store, tensor
        self.spec, self.summary = tensor.spec, tensor.summary
        self.type = _column_type(tensor)
        self._width = _integer_width(tensor)
        self._index: tuple[list[Entry], list[int], Array] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorReader, (self._store, self._tensor)

    @property
    def codec(self) -> Codec:
        return htype_named(self.spec.htype).codec(self.spec, self._store.links)

    @property
    def elements_per_row(self) -> float:
        return self.summary.elements / max(1, sum(entry.rows for entry in self._tensor.index))

    def _load_index(self) -> tuple[list[Entry], list[int], Array]:
        """The entries, and the row at which each starts followed by the row count: as a list and an array."""
        if self._index is None:
            entries = list(tree.leaves(self._store, self.spec.id, self._tensor.index))
            starts = list(accumulate((entry.rows for entry in entries), initial=0))
            self._index = entries, starts, np.array(starts, np.int64)
        return self._index

    def boundaries(self) -> list[int]:
        """The rows at which a chunk starts or ends. A range between two of them is read without a copy."""
        return self._load_index()[1]

    def blocks(self) -> Iterator[Block]:
        """Statistics that cover every row, in order."""
        for entry in self._load_index()[0]:
            if isinstance(entry, ChunkEntry):
                yield from entry.blocks
            elif isinstance(entry, NullEntry):
                yield Block(entry.rows, nulls=entry.rows)
            else:  # nothing is known: some rows may be NULL, NaN or anything else
                yield Block(entry.rows, nulls=-1, nans=-1)

    def read(self, rows: Rows) -> Column:
        """The rows, decoded. Integers come at one width for the whole tensor, which may be narrow."""
        if not len(rows):
            return null_column(self.type, 0).with_valid(None)
        if not self.spec.encoded:
            pieces, order = self._read_pieces(rows)
            column = concat([piece for piece in pieces if isinstance(piece, Column)])
            column = column if self._width is None else column.astype(self._width)
            return column if order is None else column.take(order)
        try:
            return decode_column(self.codec, self.read_files(rows), self.type.dtype.numpy, rows)
        except SampleError as error:
            raise error.within(f'tensor "{self.spec.name}"') from error.__cause__

    def read_files(self, rows: Rows) -> EncodedColumn:
        """The rows of an encoded tensor, as stored."""
        pieces, order = self._read_pieces(rows)
        column = EncodedColumn.concat([piece for piece in pieces if isinstance(piece, EncodedColumn)])
        return column if order is None else column.take(order)

    def read_part(self, row: int, key: tuple[Any, ...]) -> Column | None:
        """One row under a basic index. None where that would save nothing: a file, or a row in no chunk."""
        entries, starts, _ = self._load_index()
        position = bisect_right(starts, row) - 1
        if self.spec.encoded and self.codec.reads_parts and (sample := self.read_files(range(row, row + 1)).sample(0)):
            assert isinstance(sample.data, bytes | memoryview)
            part = self.codec.decode_part(sample.data, sample.hint, sample.shape, self.type.dtype.numpy, key)
            return DenseColumn(part[None])
        if self.spec.encoded or not isinstance(entry := entries[position], ChunkEntry):
            return None
        try:
            chunk = self._store.open_chunk(self.spec.id, entry, self._check_chunk)
            return typed_if_empty(chunk.read_part(row - starts[position], key), self.type.dtype)
        except CorruptionError as error:
            raise error.within(self._place_of(position)) from error.__cause__

    def _place_of(self, position: int) -> str:
        starts = self.boundaries()
        return f'tensor "{self.spec.name}", rows {starts[position]} to {starts[position + 1] - 1}'

    def _read_pieces(self, rows: Rows) -> tuple[list[Column | EncodedColumn], Array | None]:
        """The rows entry by entry, and the order that restores the one asked for, if it differs."""
        _, starts, start_array = self._load_index()
        if isinstance(rows, range):
            pieces = []
            for at in range(bisect_right(starts, rows.start) - 1, bisect_right(starts, rows.stop - 1)):
                start, stop = max(rows.start, starts[at]), min(rows.stop, starts[at + 1])
                pieces.append(self._read_entry(at, range(start - starts[at], stop - starts[at])))
            return pieces, None
        first = bisect_right(starts, int(rows.min())) - 1
        if rows.max() < starts[first + 1]:
            return [self._read_entry(first, rows - starts[first])], None
        owners = np.searchsorted(start_array, rows, "right") - 1
        order = None
        if (owners[1:] < owners[:-1]).any():
            # A narrow type gets NumPy's radix sort.
            by_owner = np.argsort(owners.astype(narrowest_integer(0, len(starts))), kind="stable")
            rows, owners, order = rows[by_owner], owners[by_owner], np.empty_like(by_owner)
            order[by_owner] = np.arange(len(rows))
        local = rows - start_array[owners]
        cuts = [0, *(np.flatnonzero(owners[1:] != owners[:-1]) + 1).tolist(), len(rows)]
        return [self._read_entry(int(owners[a]), local[a:b]) for a, b in pairwise(cuts)], order

    def _read_entry(self, position: int, rows: Rows) -> Column | EncodedColumn:
        match entry := self._load_index()[0][position]:
            case ChunkEntry():
                try:
                    column = self._store.open_chunk(self.spec.id, entry, self._check_chunk).read(rows)
                except CorruptionError as error:
                    raise error.within(self._place_of(position)) from error.__cause__
            case HeldEntry():
                column = entry.column.take(rows)
            case RunEntry():
                return self._read_run(entry, rows)
            case _:
                if self.spec.encoded:
                    return EncodedColumn.of([None] * len(rows), self.type.rank)
                return unpadded_null_column(self.type, len(rows))
        return typed_if_empty(column, self.type.dtype) if isinstance(column, Column) else column

    def _read_run(self, entry: RunEntry, rows: Rows) -> Column:
        if self.type.shape != (len(entry.first),) or len(entry.step) != len(entry.first):
            raise CorruptionError(f'the index of tensor "{self.spec.name}" has a run of the wrong shape')
        first = np.array(entry.first, self._width)
        if not any(entry.step):
            return DenseColumn(np.broadcast_to(first, (len(rows), len(first))))
        return DenseColumn(first + row_array(rows).astype(first.dtype)[:, None] * np.array(entry.step, first.dtype))

    def _check_chunk(self, chunk: Chunk) -> None:
        """Kernels trust the tensor's type, so a chunk that contradicts it must not reach them."""
        dtype = self.type.dtype
        if self.spec.encoded != (chunk.encoding == "files") or chunk.shapes.shape[1] != self.type.rank:
            raise chunk.damaged("its encoding or rank is not its tensor's")
        if not self.spec.encoded and chunk.dtype is not None:
            kinds = "iu" if dtype.numpy.kind in "iu" else "iuV" if dtype.numpy.kind == "V" else dtype.numpy.kind
            if chunk.dtype.kind not in kinds or dtype.is_coded == (chunk.encoding == "plain"):
                raise chunk.damaged(f"its values are not {dtype}")
        shapes = chunk.shapes[:1] if chunk.shape is not None else chunk.shapes
        if chunk.valid is not None and chunk.shape is None:
            shapes = shapes[chunk.valid]
        if len(shapes):
            lows, highs = shape_bounds(shapes)
            least, greatest = self.summary.shape_bounds or ((), ())
            if len(least) != len(lows) or np.less(lows, least).any() or np.greater(highs, greatest).any():
                raise chunk.damaged("its shapes are outside its tensor's bounds")


def _column_type(tensor: TensorVersion) -> ColumnType:
    spec = tensor.spec
    shape = tensor.summary.shape
    if shape is None:
        # No sample yet: the htype's first shape stands in, so that queries can be checked.
        allowed = [s for s in htype_named(spec.htype).shapes if spec.rank in (None, len(s))]
        shape = allowed[0] if allowed else (None,) * (spec.rank or 0)
    return ColumnType(spec.dtype, shape, spec.htype, spec.class_names)


def _integer_width(tensor: TensorVersion) -> np.dtype[Any] | None:
    """One width for all chunks, or each width would compile a kernel of its own."""
    dtype, bounds = tensor.spec.dtype, tensor.summary.integer_bounds
    if dtype.is_coded or dtype.numpy.kind not in "iu":
        return None
    narrow = dtype.numpy if bounds is None else narrowest_integer(*bounds)
    return narrow if narrow.itemsize < dtype.numpy.itemsize else dtype.numpy
