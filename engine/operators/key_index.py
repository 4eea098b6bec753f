"""Finds rows by their keys. Equal keys are known by one of their rows, and a NULL equals nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tql.engine.kernels.probing import HashTable
from tql.engine.vectorized.ordering import sort_arrays
from tql.storage.columns.column import Column, both_valid, offsets_of
from tql.storage.columns.types import Array

_ALWAYS_DIRECT = 1 << 16  # slots
_SLOTS_PER_ROW = 256
_MOST_SLOTS = 1 << 25  # unless there are about as many rows
_MOST_SEARCHED = 4096  # rows; more are worth a compiled kernel


class KeyIndex:
    def __init__(self, keys: Sequence[Column], dtypes: Sequence[np.dtype[Any]]) -> None:
        self._dtypes, self._length = dtypes, len(keys[0])
        self._strings = [None if (each := key.compact().dictionary) is None else each.unique() for key in keys]
        valid = both_valid([key.valid for key in keys])
        self._rows = None if valid is None else np.flatnonzero(valid)
        arrays = [array if self._rows is None else array[self._rows] for array in self._integers(keys)]
        self._ranges = [(int(each.min()), int(each.max())) if len(each) else (0, 0) for each in arrays]
        self._tables: list[_Table] = []
        numbers = self._numbers(arrays, building=True)
        self.is_unique = bool((numbers == np.arange(len(numbers))).all())
        self._numbers_of_rows = numbers if self._rows is None else self._rows[numbers]

    def list_rows(self) -> None:
        """Make `rows[starts[n]:starts[n] + counts[n]]` the rows with the key that `find` calls n, also for -1."""
        if not self.is_unique:
            self.counts = np.bincount(self._numbers_of_rows, minlength=self._length + 1)
            self.starts = offsets_of(self.counts)[:-1]
            order = np.argsort(self._numbers_of_rows, kind="stable")
            self.rows = order if self._rows is None else self._rows[order]

    def find(self, keys: Sequence[Column]) -> Array:
        """For each, a row that has the same key, or -1."""
        if not len(keys[0]) or not len(self._numbers_of_rows):
            return np.full(len(keys[0]), -1)
        found = self._numbers(self._integers(keys), building=False)
        if self._rows is not None:
            found = np.where(found >= 0, self._rows[found], -1)
        valid = both_valid([key.valid for key in keys])
        return found if valid is None else np.where(valid, found, -1)

    def _integers(self, keys: Sequence[Column]) -> list[Array]:
        arrays = []
        for key, dtype, strings in zip(keys, self._dtypes, self._strings, strict=True):
            if strings is not None:
                import pyarrow.compute as pc  # slow to import, and only text needs it

                key = key.compact()
                arrays.append(pc.index_in(key.dictionary, strings).fill_null(-1).to_numpy()[key.values])
            elif dtype.kind in "biu":
                arrays.append(key.values)
            else:
                arrays += sort_arrays(key.astype(dtype).with_valid(None), ordered=False)
        return [array.astype(np.int64, copy=False) for array in arrays]

    def _numbers(self, arrays: Sequence[Array], building: bool) -> Array:
        """The parts of a key are packed into one integer, and are numbered first whenever they would not fit."""
        if building:
            self._tables = []
        tables, count = iter(self._tables), len(arrays[0]) if building else len(self._numbers_of_rows)

        def numbered(values: Array) -> Array:
            if building:
                self._tables.append(_Table(values))
            return (self._tables[-1] if building else next(tables)).find(values)

        if len(arrays) == 1:
            return numbered(arrays[0])
        packed, span, inside = np.zeros(len(arrays[0]), np.int64), 1, np.ones(len(arrays[0]), bool)
        for array, (low, high) in zip(arrays, self._ranges, strict=True):
            if high - low >= 2**31:
                array, low, high = numbered(array), 0, count
            if span * (high - low + 1) >= 2**63:
                packed, span = numbered(packed).astype(np.int64), count + 1
                inside &= packed >= 0
            inside &= (array >= low) & (array <= high)
            packed, span = packed * (high - low + 1) + (array - low), span * (high - low + 1)
        return np.where(inside, numbered(packed), -1)


class _Table:
    """From an int64 to one of the places at which it stands, or -1."""

    def __init__(self, values: Array) -> None:
        self._slots: Array | None = None
        self._hashed: HashTable | None = None
        self._low = int(values.min()) if len(values) else 0
        span = int(values.max()) - self._low + 1 if len(values) else 0
        if span <= max(_ALWAYS_DIRECT, min(_SLOTS_PER_ROW * len(values), _MOST_SLOTS), 4 * len(values)):
            self._slots = np.full(span + 1, -1, np.int32 if len(values) < 2**31 else np.int64)
            self._slots[values - self._low] = np.arange(len(values))
        elif len(values) > _MOST_SEARCHED:
            self._hashed = HashTable(values)
        else:
            self._sorted, self._places = np.unique(values, return_index=True)

    def find(self, values: Array) -> Array:
        if self._slots is not None:
            # Whatever is out of range wraps to a large number, and so reads the last slot, which is empty.
            places = np.minimum((values - self._low).view(np.uint64), len(self._slots) - 1)
            return self._slots.take(places.view(np.int64))
        if self._hashed is not None:
            return self._hashed.find(values)
        places = np.minimum(np.searchsorted(self._sorted, values), len(self._sorted) - 1)
        return np.where(self._sorted[places] == values, self._places[places], -1)
