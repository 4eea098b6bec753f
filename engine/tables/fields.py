"""Where a column's values come from: a stored tensor, memory, or the row's own position."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import pyarrow as pa

from tql.storage.columns.arrow import from_arrow
from tql.storage.columns.column import Column, DenseColumn, Rows, row_array
from tql.storage.errors import Error
from tql.storage.index.statistics import Block


class Field(Protocol):
    """`TensorReader` is one."""

    def read(self, rows: Rows) -> Column: ...

    def boundaries(self) -> Sequence[int]:
        """Rows at which a morsel should end, because a read across one costs a copy."""

    def blocks(self) -> Iterable[Block] | None:
        """Statistics that cover every row, if there are any."""


class _Unindexed:
    def boundaries(self) -> Sequence[int]:
        return ()

    def blocks(self) -> None:
        return None


@dataclass(eq=False)
class MemoryField(_Unindexed):
    column: Column

    def read(self, rows: Rows) -> Column:
        return read_only(self.column).take(rows)


@dataclass(eq=False)
class ArrowField(_Unindexed):
    """Converted on first use, so that a query pays only for the columns that it names."""

    name: str
    array: pa.ChunkedArray

    @cached_property
    def _column(self) -> Column:
        try:
            return read_only(from_arrow(self.array))
        except Error as error:
            raise error.within(f'column "{self.name}"') from None

    def read(self, rows: Rows) -> Column:
        return self._column.take(rows)


class PositionField(_Unindexed):
    def read(self, rows: Rows) -> Column:
        return DenseColumn(row_array(rows).copy())


def read_only(column: Column) -> Column:
    # Read-only arrays are copied before a user gets them, so a view cannot be changed through one.
    values = column.values.view()
    values.flags.writeable = False
    return column.with_values(values, column.dictionary)
