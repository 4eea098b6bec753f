"""A tensor with one more row, numbered -1, that is NULL: what an outer join reads for a row without a partner."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tql.storage.columns.column import Rows, row_array
from tql.storage.columns.encoded import Stored
from tql.storage.columns.types import Array
from tql.storage.index.entries import Node, NullEntry
from tql.storage.reading.locating import Piece
from tql.storage.reading.tensor_reader import TensorReader


class PaddedReader(TensorReader):
    def __init__(self, reader: TensorReader) -> None:
        tensor = reader.tensor
        index, summary = Node((*tensor.index.entries, NullEntry(1))), tensor.summary
        padded = replace(tensor, index=index, summary=replace(summary, nulls=summary.nulls + 1))
        super().__init__(reader.store, padded, reader.deletions)
        self.unpadded = reader

    def __reduce__(self) -> tuple[Any, ...]:
        return PaddedReader, (self.unpadded,)

    def _read_rows(self, rows: Rows) -> Stored:
        return self._read_positions(self._positions_of(rows))

    def pieces(self, rows: Rows) -> tuple[list[Piece], Array | None]:
        return self._locator.pieces(self._positions_of(rows))

    def _positions_of(self, rows: Rows) -> Array:
        rows = row_array(rows)
        return np.where(rows < 0, self.tensor.index.rows - 1, self.deletions.positions_of(np.maximum(rows, 0)))
