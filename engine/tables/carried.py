"""Values that travel between processes with their row positions, so that the receiver need not read them again.

A field's value at a position never changes. So what is carried can spare a read, and cannot change a result.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from tql.engine.execution.memory import retained, retained_column
from tql.engine.kernels.gathering import picked_rows
from tql.engine.tables.fields import Field, MemoryField, read_only, unpadded
from tql.storage.columns.column import Column, Rows, concat, row_array, with_null_rows
from tql.storage.reading.padded_reader import PaddedReader


@dataclass(eq=False)
class CarriedField(MemoryField):
    """Another field's values at some positions, which rise."""

    positions: Rows

    def places_of(self, rows: Rows) -> Rows | None:
        """Where the rows are in `column`. None unless it has them all."""
        own = self.positions
        if not len(rows) or not len(own):
            return None if len(rows) else range(0)
        if isinstance(rows, range):
            first = rows.start - own.start if isinstance(own, range) else int(np.searchsorted(own, rows.start))
            stop = first + len(rows)
            is_there = first >= 0 and stop <= len(own) and own[stop - 1] == rows[-1]
            return range(first, stop) if is_there else None
        if isinstance(own, range):
            return rows - own.start if own.start <= rows.min() and rows.max() < own.stop else None
        places = np.searchsorted(own, rows)
        return places if np.array_equal(own.take(places, mode="clip"), rows) else None

    def read(self, rows: Rows) -> Column:
        places = self.places_of(rows)
        assert places is not None, "the sender carries every row that the receiver has"
        return picked_rows(read_only(self.column), places)


def distinct_positions(rows: Rows) -> Rows:
    return rows if isinstance(rows, range) or (rows[1:] > rows[:-1]).all() else np.unique(rows)


def without_padding(field: Field) -> Field:
    return field.unpadded if isinstance(field, PaddedReader) else unpadded(field)


class CarriedValues:
    """What has come back from other processes during one query."""

    def __init__(self) -> None:
        self._parts: defaultdict[Field, list[CarriedField]] = defaultdict(list)
        self._lock = threading.Lock()

    def add(self, field: Field, part: CarriedField) -> None:
        positions = part.positions if isinstance(part.positions, range) else retained(part.positions)
        with self._lock:
            self._parts[without_padding(field)].append(CarriedField(retained_column(part.column), positions))

    def has(self, field: Field, rows: Rows) -> bool:
        whole = self._whole(field)
        return whole is not None and whole.places_of(rows if isinstance(rows, range) else rows[rows >= 0]) is not None

    def read(self, field: Field, rows: Rows) -> Column | None:
        if (whole := self._whole(field)) is None or not len(rows):
            return None
        present = None if isinstance(rows, range) or (rows >= 0).all() else rows >= 0
        places = whole.places_of(rows if present is None else row_array(rows)[present])
        if places is None or not len(places):
            return None
        column = picked_rows(read_only(whole.column), places)
        return column if present is None else with_null_rows(column, present)

    def _whole(self, field: Field) -> CarriedField | None:
        with self._lock:
            if not (parts := self._parts.get(without_padding(field))):
                return None
            if len(parts) > 1:
                parts[:] = [_joined(parts)]
            return parts[0]


def _joined(parts: list[CarriedField]) -> CarriedField:
    column = concat([part.column for part in parts])
    positions = np.concatenate([row_array(part.positions) for part in parts])
    if not (positions[1:] > positions[:-1]).all():
        positions, firsts = np.unique(positions, return_index=True)
        column = column.take(firsts)
    first, last = int(positions[0]), int(positions[-1])
    is_gapless = last - first + 1 == len(positions)
    return CarriedField(retained_column(column), range(first, last + 1) if is_gapless else retained(positions))


_carried: ContextVar[CarriedValues | None] = ContextVar("carried", default=None)
carried_values = _carried.get


@contextmanager
def carrying(values: CarriedValues) -> Iterator[None]:
    """Within the block, fields are read from these values where they can be."""
    token = _carried.set(values)
    try:
        yield
    finally:
        _carried.reset(token)
