"""Reading rows from a chunk. Each byte is checked against its checksum before its first use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.array_utils import byte_bounds
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from tql.storage.chunks.layout import array_at, unpack_header
from tql.storage.columns.column import Column, DenseColumn, RaggedColumn, Rows, offsets_of, pick, sizes_of
from tql.storage.columns.encoded import EncodedColumn
from tql.storage.columns.types import Array
from tql.storage.errors import CorruptionError
from tql.storage.index.entries import ChunkEntry

_MALFORMED = (ValueError, KeyError, TypeError, IndexError, OverflowError, RecursionError)


class Chunk:
    """An open chunk. Offsets are derived from the shapes and checked here: kernels check no bounds."""

    def __init__(self, data: memoryview, entry: ChunkEntry, location: str, count_bytes: Callable[[int], None]) -> None:
        self._location, self._count_bytes = location, count_bytes
        if len(data) != entry.size:
            raise self.damaged(f"it has {len(data)} bytes, not {entry.size}")
        header, self._payload = data[: entry.header_size], data[entry.header_size :]
        count_bytes(len(header))
        if xxh3_64_hexdigest(header) != entry.header_checksum:
            raise self.damaged("its header does not match its checksum")
        try:
            self._parse(entry.rows, *unpack_header(header))
        except _MALFORMED as error:
            raise self.damaged(f"its header is malformed ({error})") from error

    def damaged(self, reason: str) -> CorruptionError:
        return CorruptionError(f"the chunk {self._location} is damaged: {reason}")

    def _parse(self, rows: int, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        self._checksums = arrays["block_checksums"]
        self._block_offsets = np.concatenate([[0], arrays["block_ends"].astype(np.int64)])
        self._unchecked = np.ones(len(self._checksums), bool)
        self._all_checked = False
        _require(self._block_offsets.shape == (len(self._checksums) + 1,), "blocks and checksums differ in number")
        _require((np.diff(self._block_offsets) >= 0).all(), "blocks overlap")
        _require(self._block_offsets[-1] == len(self._payload), "blocks do not cover the payload")
        _require(description["rows"] == rows, "it has another number of rows than the index says")
        self.valid = None
        if "valid" in arrays:
            _require(arrays["valid"].shape == ((rows + 7) // 8,), "the NULL bitmap has the wrong length")
            self.valid = np.unpackbits(arrays["valid"], count=rows, bitorder="little").view(bool)
        self.shape: tuple[int, ...] | None = None
        if "shapes" in arrays:
            self.shapes = arrays["shapes"].astype(np.int64)
        else:
            self.shape = tuple(description["shape"])
            self.shapes = np.broadcast_to(np.array(self.shape, np.int64), (rows, len(self.shape)))
        distinct = self.shapes if self.shape is None else self.shapes[:1]
        _require(self.shapes.ndim == 2 and len(self.shapes) == rows, "shapes do not match the rows")
        _require((distinct >= 0).all(), "a shape is negative")
        self.encoding: str = description["encoding"]
        if self.encoding == "files":
            self._hints = arrays["hints"]
            _require(self._hints.shape == self._checksums.shape == (rows,), "files do not match the rows")
        else:
            self._parse_buffers(rows, description["buffers"])

    def _parse_buffers(self, rows: int, buffers: dict[str, Any]) -> None:
        arrays = {name: array_at(self._payload, at, dtype, [count]) for name, (at, dtype, count) in buffers.items()}
        values = arrays["values"]
        _require(buffers["values"][0] == 0, "the values do not come first")
        self._column: Column
        if self.shape is not None:
            self._column = DenseColumn(values.reshape(rows, *self.shape), self.valid)
        else:
            # In floats first, so that no product can wrap around to the right total.
            _require(self.shapes.astype(float).prod(axis=1).sum() == len(values), "shapes do not match the values")
            self._column = RaggedColumn(values, offsets_of(sizes_of(self.shapes)), self.shapes, self.valid)
        if self.encoding != "plain":
            _require(self.encoding in ("dictionary", "binary") and values.dtype.kind in "iu", "the encoding is unknown")
            self._check_blocks(range(len(self._checksums)))
            offsets, text = arrays["string_offsets"].astype(np.int64), arrays["string_bytes"]
            self._count_bytes(len(self._payload) - values.nbytes)
            kind = pa.large_binary() if self.encoding == "binary" else pa.large_string()
            dictionary = pa.Array.from_buffers(kind, len(offsets) - 1, [None, *map(pa.py_buffer, (offsets, text))])
            dictionary.validate(full=True)
            _require(values.min(initial=0) >= 0 and values.max(initial=0) < len(dictionary), "a code has no string")
            self._column = self._column.with_values(self._column.values, dictionary)
        self.dtype = values.dtype if values.size else None

    @property
    def memory(self) -> int:
        """Roughly the bytes that this object holds beside the mapped file."""
        per_row = (self.valid is not None) + (0 if self.shape is not None else 8 * (self.shapes.shape[1] + 1))
        return per_row * len(self.shapes) + 9 * len(self._checksums)

    def read(self, rows: Rows) -> Column | EncodedColumn:
        if self.encoding == "files":
            return self._read_files(rows)
        if not self._all_checked and len(rows):
            self._check_rows(rows)
        column = self._column.take(rows)
        self._count_bytes(column.values.nbytes)
        return column

    def read_part(self, row: int, key: tuple[Any, ...]) -> Column:
        """One row under a basic index, as a column. Only the blocks that the part spans are touched."""
        whole = self._column.take(range(row, row + 1))
        if not whole.validity()[0]:
            return whole
        part = whole.row(0)[None][:, *key]
        if part.size:
            start, stop = np.subtract(byte_bounds(part), byte_bounds(self._column.values)[0])
            first = np.searchsorted(self._block_offsets, start, "right") - 1
            self._check_blocks(range(first, np.searchsorted(self._block_offsets, stop, "left")))
        self._count_bytes(part.nbytes)
        return DenseColumn(part, None, whole.dictionary)

    def _read_files(self, rows: Rows) -> EncodedColumn:
        indexes = rows if isinstance(rows, range) else rows.tolist()
        self._check_blocks(indexes)
        files = [self._block(index) for index in indexes]
        self._count_bytes(sum(map(len, files)))
        valid = None if self.valid is None else pick(self.valid, rows)
        return EncodedColumn(files, pick(self.shapes, rows), pick(self._hints, rows), valid)

    def _check_rows(self, rows: Rows) -> None:
        starts, stops = (np.array([rows.start]), np.array([rows.stop])) if isinstance(rows, range) else (rows, rows + 1)
        first = np.searchsorted(self._block_offsets, self._byte_offsets(starts), "right") - 1
        past = np.searchsorted(self._block_offsets, self._byte_offsets(stops), "left")
        edges = len(self._block_offsets) + 1
        touched = np.cumsum(np.bincount(first, minlength=edges) - np.bincount(past, minlength=edges)) > 0
        self._check_blocks(np.flatnonzero(touched[: len(self._unchecked)] & self._unchecked).tolist())
        self._all_checked = not self._unchecked.any()

    def _byte_offsets(self, rows: Array) -> Array:
        column = self._column
        elements = column.offsets[rows] if isinstance(column, RaggedColumn) else rows * math.prod(self.shape or ())
        return elements * column.values.itemsize

    def _check_blocks(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            if self._unchecked[index]:
                if xxh3_64_intdigest(self._block(index)) != int(self._checksums[index]):
                    raise self.damaged(f"block {index} does not match its checksum")
                self._unchecked[index] = False

    def _block(self, index: int) -> memoryview:
        return self._payload[self._block_offsets[index] : self._block_offsets[index + 1]]


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
