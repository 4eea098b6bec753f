"""The key index: a scalar tensor's values in order, each with its entry."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.filter import FilterOperator
from tql.engine.operators.skipping import candidate_ranges
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch, concat_batches
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.column import Column, DenseColumn, Rows, row_array
from tql.storage.columns.types import INT64, Array, ColumnType
from tql.storage.index.runs import Runs
from tql.storage.index.statistics import Block
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.search.coverage import Coverage
from tql.storage.search.writing import Parts

FENCE_STEP = 8192


def fences_of(keys: Column) -> Column:
    """The first key of each step, and then the last key."""
    return keys.take(np.append(np.arange(0, len(keys), FENCE_STEP), len(keys) - 1))


def read_fences(coverage: Coverage, keys: str) -> list[Any]:
    coverage.require(coverage.rows_in("fences") == -(-coverage.rows_in(keys) // FENCE_STEP) + 1)
    fences = coverage.part("fences").read(range(coverage.rows_in("fences")))
    return list(fences.values.tolist() if fences.dictionary is None else fences.strings().to_pylist())


class KeyIndex:
    """It is also a field of the sorted keys, so that a condition is tested on them as it would be on the tensor."""

    takes = "scalars other than JSON, complex numbers and decimals of over 18 digits"

    def __init__(self, coverage: Coverage) -> None:
        self.coverage = coverage

    @staticmethod
    def fits(values: ColumnType) -> bool:
        return not (values.rank or values.dtype.is_wide or values.dtype.kind in ("json", "complex", "null"))

    @staticmethod
    def build(entries: TensorReader) -> Parts:
        column, dtype = entries.read(range(entries.tensor.index.rows)), entries.type.dtype
        if not len(present := np.flatnonzero(column.validity())):
            return {}
        order = present[sorted_rows(sort_arrays(column.take(present).with_valid(None)))]
        keys = column.take(order).with_valid(None)
        return {"keys": (keys, dtype), "entries": (DenseColumn(order), INT64), "fences": (fences_of(keys), dtype)}

    def read(self, rows: Rows) -> Column:
        return self.coverage.part("keys").read(rows)

    def boundaries(self) -> Sequence[int]:
        return ()

    def blocks(self) -> list[Block]:
        return self._blocks

    @cached_property
    def _blocks(self) -> list[Block]:
        count, fences = self.coverage.rows_in("keys"), read_fences(self.coverage, "keys")
        self.coverage.require(self.coverage.rows_in("entries") == count)
        fences = [fence if fence == fence else None for fence in fences]  # NaN sorts last, and bounds nothing
        return [
            Block(min(FENCE_STEP, count - start), nans=-(high is None), low=low, high=high)
            for start, low, high in zip(range(0, count, FENCE_STEP), fences, fences[1:], strict=False)
        ]

    def _table(self, column: ColumnRef) -> Batch:
        return Batch(self.coverage.rows_in("keys")).with_source({column.id: self})

    def keys_to_read(self, column: ColumnRef, conditions: Sequence[Expr]) -> int:
        return sum(stop - start for start, stop in candidate_ranges(self._table(column), conditions))

    def look_up(self, table: Batch, own_rows: range, column: ColumnRef, conditions: Sequence[Expr]) -> Batch:
        """The table's rows that meet the conditions. `own_rows` are those that it has of the indexed tensor."""
        places = _matches(self._table(column), column, conditions)
        found = self.coverage.rows_of(self.coverage.read("entries", places))
        found = found[(found >= own_rows.start) & (found < own_rows.stop)]
        if len(others := self.coverage.uncovered & Runs.of_ranges([own_rows])):
            rest = Runs(others.starts - own_rows.start, others.stops - own_rows.start).rows()
            found = np.concatenate([found, _matches(table.take(rest), column, conditions)])
        return table.take(np.sort(found) - own_rows.start)


def _matches(table: Batch, column: ColumnRef, conditions: Sequence[Expr]) -> Array:
    """Rows of the column's own source."""
    pipeline = Pipeline(table, tuple(conditions)).then(FilterOperator(conditions, 0))
    source = concat_batches(list(pipeline.run(lambda batch: batch))).source_of(column.id)
    assert source is not None
    return row_array(source.rows)
