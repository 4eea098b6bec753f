"""Writing the rows that a tensor holds in memory as chunks, each as full as the upper bound allows.

Rows that lie apart share a chunk too, so that many scattered updates make one object.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from tql.storage.chunks.packing import lie_end_to_end
from tql.storage.codecs.tiling import needs_tiles
from tql.storage.columns.column import Column, DenseColumn, typed_if_empty
from tql.storage.columns.encoded import EncodedColumn, Stored, Tiles
from tql.storage.columns.python import stacked
from tql.storage.commits.version import TensorVersion
from tql.storage.htypes import htype_named
from tql.storage.index import tree
from tql.storage.index.entries import (
    ChunkEntry,
    Entry,
    HeldEntry,
    Leaf,
    NullEntry,
    RunEntry,
    TiledEntry,
    joined,
    rounded_up,
)
from tql.storage.index.statistics import Block, blocks_of
from tql.storage.reading.joining import joined_columns
from tql.storage.schema import TensorSpec
from tql.storage.writing.sizes import byte_offsets, held
from tql.storage.writing.writer import Writer


def flushed(writer: Writer, tensor: TensorVersion, keep_rest: bool = False) -> TensorVersion:
    """With `keep_rest`, the rows that do not fill the last chunk stay held."""
    if not tensor.index.held:
        return tensor
    packer = _Packer(writer, tensor.spec)

    def pack(entries: Sequence[Entry]) -> Sequence[Entry]:
        for is_held, stretch in groupby(entries, HeldEntry.__instancecheck__):
            if is_held:
                packer.add_stretch([entry.column for entry in stretch if isinstance(entry, HeldEntry)])
        return entries

    def substitute(entries: Sequence[Entry]) -> Sequence[Entry]:
        stretches: list[Sequence[Entry]] = []
        for is_held, stretch in groupby(entries, HeldEntry.__instancecheck__):
            stretches += [[leaf] for leaf in next(packed)] if is_held else [list(stretch)]
        return joined(*stretches)

    tree.rebuilt(tensor.index, pack, held_only=True)
    packed = iter(packer.finish(keep_rest))
    return replace(tensor, index=tree.rebuilt(tensor.index, substitute, held_only=True))


class _Packer:
    """Takes stretches of neighbouring rows, and gives the leaves that stand for each."""

    def __init__(self, writer: Writer, spec: TensorSpec) -> None:
        self._writer, self._spec = writer, spec
        self._leaves: list[list[Leaf]] = []
        self._open: dict[int, list[Stored]] = {}
        self._size = 0

    def add_stretch(self, columns: Sequence[Stored]) -> None:
        self._leaves.append([])
        for column in columns:
            self._add(typed_if_empty(column, self._spec.dtype).compact() if isinstance(column, Column) else column)

    def _add(self, column: Stored) -> None:
        if isinstance(column, DenseColumn) and column.dictionary is None:  # whose size is known without offsets
            size = held(self._spec, column).raw_size
            if 0 < size <= self._spec.max_chunk_size - self._size:
                self._open.setdefault(len(self._leaves) - 1, []).append(column)
                self._size += size
                return
        offsets, start = byte_offsets(self._spec, column), 0
        while start < len(column):
            stop = int(np.searchsorted(offsets, offsets[start] + self._spec.max_chunk_size - self._size, "right")) - 1
            if stop <= start and self._open:
                self._close()
                continue
            stop = max(stop, start + 1)
            self._open.setdefault(len(self._leaves) - 1, []).append(column.take(range(start, stop)))
            self._size += int(offsets[stop] - offsets[start])
            start = stop

    def finish(self, keep_rest: bool) -> list[list[Leaf]]:
        if keep_rest and self._size < self._spec.max_chunk_size:
            for stretch, columns in self._open.items():
                self._leaves[stretch].append(held(self._spec, _detached(joined_columns(columns))))
        elif self._open:
            self._close()
        return self._leaves

    def _close(self) -> None:
        (stretch, columns), *others = self._open.items()
        if not others and len(columns) > 1 and lie_end_to_end(columns):
            rows, chunk = sum(map(len, columns)), self._writer.write_chunk(self._spec, *columns)
            self._leaves[stretch].append(ChunkEntry(rows, chunk, rounded_up(self._size), (Block(rows),), 0, rows))
        else:
            self._write_joined()
        self._open, self._size = {}, 0

    def _write_joined(self) -> None:
        stored: dict[int, Stored] = {}
        for stretch, columns in self._open.items():
            column = joined_columns(columns)
            if leaf := self._without_chunk(column) or self._tiled(column):
                self._leaves[stretch].append(leaf)
            else:
                stored[stretch] = column
        if stored:
            whole, start = joined_columns(list(stored.values())), 0
            chunk = self._writer.write_chunk(self._spec, whole)
            for stretch, column in stored.items():
                entry = ChunkEntry(len(column), chunk, rounded_up(self._size), blocks_of(column), start, len(whole))
                self._leaves[stretch].append(entry)
                start += len(column)

    def _without_chunk(self, column: Stored) -> Leaf | None:
        if column.valid is not None and not column.valid.any():
            return NullEntry(len(column))
        vectors = stacked(column) if self._spec.is_bookkeeping and isinstance(column, Column) else None
        if vectors is None:
            return None
        first = vectors[0].tolist()
        # A lone row id steps as the next one would, so that the two can join.
        step = [0, 1] if self._spec.dtype.kind == "uint" and first else [0] * len(first)
        for axis, (start, each) in enumerate(zip(first, step, strict=True)):
            if (vectors[:, axis] != (np.arange(start, start + len(vectors)) if each else start)).any():
                return None
        return RunEntry(len(vectors), tuple(first), tuple(step))

    def _tiled(self, column: Stored) -> TiledEntry | None:
        spec = self._spec
        if isinstance(column, EncodedColumn):
            files, shape = column.files[0], tuple(column.shapes[0].tolist())
            return self._writer.write_tiled_files(spec, shape, files) if isinstance(files, Tiles) else None
        can_tile = len(column) == 1 and column.dictionary is None and htype_named(spec.htype).is_tiled
        if can_tile and needs_tiles(column.values.size * spec.dtype.numpy.itemsize, spec):
            return self._writer.write_tiled_array(spec, column.row(0))
        return None


def _detached(column: Stored) -> Stored:
    """A slice would keep all the rows that were written from its array in memory."""
    if isinstance(column, Column) and getattr(column.values.base, "nbytes", 0) > column.values.nbytes:
        return column.take(np.arange(len(column)))
    return column
