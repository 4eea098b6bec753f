"""The distinct arguments of a correlated subquery, for all of which it is then run at once."""

from __future__ import annotations

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.operators.distinct import first_rows
from tql.engine.operators.grouping import group_numbers
from tql.engine.operators.union import lazy_field
from tql.engine.plan import nodes
from tql.engine.tables.batch import Batch
from tql.storage.columns.column import Column, DenseColumn


def distinct_arguments(rows: Batch, node: nodes.Arguments) -> tuple[Batch, Batch]:
    """The rows with their call's number, and a row for each call."""
    calls, numbers = rows, np.arange(len(rows))
    # Telling tensors apart would mean reading them.
    if not any(expr.rank or expr.dtype.kind in ("json", "complex", "interval") for expr in node.expressions):
        groups, count = group_numbers([_exactly(read_column(rows, expr)) for expr in node.expressions])
        firsts, renumbered = first_rows(groups, count), np.empty(count, np.int64)
        renumbered[groups[firsts]] = np.arange(len(firsts))
        calls, numbers = rows.take(firsts), renumbered[groups]
    fields = {ref.id: lazy_field(calls, expr) for ref, expr in node.parameters}
    return rows.with_columns({node.number.id: DenseColumn(numbers)}), Batch(len(calls)).with_source(fields)


def _exactly(column: Column) -> Column:
    """0.0 and -0.0 are equal, but a subquery can tell them apart."""
    values = column.values
    return column.with_values(values.view(f"i{values.itemsize}")) if values.dtype.kind == "f" else column
