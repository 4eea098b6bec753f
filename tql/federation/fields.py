"""Columns of files, as the engine reads them: at any rows, a part at a time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tql.engine.tables.fields import read_only
from tql.federation.decoded_parts import DecodedParts, allowance
from tql.federation.parts import Part, PartedTable
from tql.storage.columns.arrow import from_arrow
from tql.storage.columns.column import Column, Rows, concat, offsets_of, row_array, with_null_rows
from tql.storage.columns.rows import shifted
from tql.storage.columns.types import Array
from tql.storage.errors import CorruptionError, Error
from tql.storage.index.statistics import Block, blocks_of
from tql.storage.transfers import side_by_side


@dataclass(eq=False)
class _PartedField:
    starts: Sequence[int]
    """The first row of each part, and then the number of rows."""

    def boundaries(self) -> Sequence[int]:
        return self.starts

    def _parts_of(self, rows: Array) -> Array:
        return np.searchsorted(self.starts, rows, "right") - 1


@dataclass(eq=False)
class FileField(_PartedField):
    table: PartedTable
    name: str
    no_rows: Column
    decoded: DecodedParts
    is_nullable: bool
    has_unlabelled: bool = False
    """Whether -1 stands for NULL."""
    _blocks: list[Block] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_blocks": None}

    def blocks(self) -> list[Block]:
        if self._blocks is None:
            self._blocks = [self._block(part) for part in self.table.parts]
        return self._blocks

    def _block(self, part: Part) -> Block:
        block = self.table.block(part, self.name)
        # The file's statistics count -1 as a value.
        return Block(part.rows, -1) if self.has_unlabelled and (block.low is None or block.low < 0) else block

    def read(self, rows: Rows) -> Column:
        if not len(rows):
            return self.no_rows
        low, high = (rows[0], rows[-1]) if isinstance(rows, range) else (int(rows.min()), int(rows.max()))
        first, stop = bisect_right(self.starts, low) - 1, bisect_left(self.starts, high + 1)
        if stop - first == 1:
            return self._gathered({first: rows})
        if isinstance(rows, range):
            edges = [low, *self.starts[first + 1 : stop], high + 1]
            return self._gathered({first + at: range(*edges[at : at + 2]) for at in range(stop - first)})
        if (rows[1:] >= rows[:-1]).all():
            return self._gathered(self._split(rows, np.searchsorted(rows, self.starts)))
        # NumPy sorts 16-bit keys by radix.
        parts = self._parts_of(rows).astype(np.uint16 if stop <= 1 << 16 else np.int64)
        order = np.argsort(parts, kind="stable")
        places = np.empty(len(rows), np.int64)
        places[order] = np.arange(len(rows))
        return self._gathered(self._split(rows[order], offsets_of(np.bincount(parts))), is_in_order=False).take(places)

    @staticmethod
    def _split(rows: Array, cuts: Array) -> dict[int, Rows]:
        return {part: rows[cuts[part] : cuts[part + 1]] for part in np.flatnonzero(np.diff(cuts)).tolist()}

    def _gathered(self, wanted: dict[int, Rows], is_in_order: bool = True) -> Column:
        """The rows of each part in turn."""
        allowed = allowance(is_in_order)

        def take(part: int) -> Column:
            column = self.decoded.get(part, self.name, partial(self._decode, part), allowed)
            taken = column.take(shifted(wanted[part], -self.starts[part]))
            # So that a few strings do not hold on to a part that the cache has let go.
            return taken.compact() if len(wanted) > 1 else taken

        # Parts that are at hand go first, since decoding the others may push them out.
        columns = {part: take(part) for part in wanted if self.decoded.has(part, self.name)}
        missing = [part for part in wanted if part not in columns]
        columns.update(zip(missing, side_by_side(take, missing), strict=True))
        return concat([columns[part] for part in wanted])

    def _decode(self, number: int) -> Column:
        part = self.table.parts[number]
        path = self.table.files[part.file].path
        try:
            column = from_arrow(self.table.read(part, self.name), part.first_row)
            if column.valid is not None and not self.is_nullable:
                raise CorruptionError("it has NULLs, but the file's statistics say that it has none")
        except Error as error:
            raise error if path in error.message else error.within(f'{path}: column "{self.name}"') from None
        if self.has_unlabelled and not (is_labelled := column.values != -1).all():
            column = with_null_rows(column.take(np.flatnonzero(is_labelled)), is_labelled)
        return read_only(column)


@dataclass(eq=False)
class PathField(_PartedField):
    """A value that a whole part shares, because its file's path gives it."""

    values: Column
    """One for each part."""

    def blocks(self) -> list[Block]:
        ones = (blocks_of(self.values.take(range(at, at + 1)))[0] for at in range(len(self.values)))
        sizes = np.diff(self.starts).tolist()
        return [one._replace(rows=rows, nulls=one.nulls * rows) for one, rows in zip(ones, sizes, strict=True)]

    def read(self, rows: Rows) -> Column:
        return self.values.take(self._parts_of(row_array(rows)))
