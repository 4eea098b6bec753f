"""The rows of several branches, one after the other. Tensors are not read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.plan import nodes
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch, Source, concat_rows
from tql.engine.tables.fields import Field, MemoryField, Unindexed
from tql.storage.columns.column import Column, Rows, concat, row_array
from tql.storage.columns.types import Array


def union(node: nodes.Union, branches: Sequence[Batch]) -> Batch:
    """Where all branches are rows of one table, so is the result, and its columns stay stored tensors."""
    starts = np.cumsum([0, *map(len, branches)])
    tables = [source for branch in branches for source in branch.tables() if len(branch.tables()) == 1]
    is_one_table = len(tables) == len(branches) and all(each.is_same_table(tables[0]) for each in tables)
    stored: dict[int, Field] = {}
    chained: dict[int, Field] = {}
    for ref, exprs in node.columns:
        fields = [t.fields.get(e.id) if isinstance(e, ColumnRef) else None for t, e in zip(tables, exprs, strict=False)]
        if is_one_table and fields[0] is not None and all(field is fields[0] for field in fields):
            stored[ref.id] = fields[0]
        else:
            chained[ref.id] = _ChainedField(branches, exprs, starts)
    sources = (Source(stored, concat_rows([each.rows for each in tables]), is_table=True),) if stored else ()
    return Batch(int(starts[-1]), sources).with_source(chained)


def lazy_field(rows: Batch, expr: Expr) -> Field:
    """The expression over these rows. A tensor is computed whenever it is read, and a scalar once."""
    if expr.rank:
        return _ChainedField([rows], [expr], np.array([0, len(rows)]))
    return MemoryField(read_column(rows, expr))


@dataclass(eq=False)
class _ChainedField(Unindexed):
    branches: Sequence[Batch]
    exprs: Sequence[Expr]
    starts: Array

    def read(self, rows: Rows) -> Column:
        if isinstance(rows, range):
            ends = np.clip(self.starts, rows.start, max(rows.start, rows.stop)).tolist()
            parts = [range(a - at, b - at) for a, b, at in zip(ends, ends[1:], self.starts.tolist(), strict=False)]
            return self._read(parts)
        owners = np.searchsorted(self.starts, rows, "right") - 1
        order, places = np.argsort(owners, kind="stable"), np.empty(len(rows), np.int64)
        places[order] = np.arange(len(rows))
        local = (row_array(rows) - self.starts[owners])[order]
        return self._read(np.split(local, np.cumsum(np.bincount(owners, minlength=len(self.exprs)))[:-1])).take(places)

    def _read(self, parts: Sequence[Rows]) -> Column:
        needed = [(at, rows) for at, rows in enumerate(parts) if len(rows)] or [(0, range(0))]
        return concat([read_column(self.branches[at].take(rows), self.exprs[at]) for at, rows in needed])
