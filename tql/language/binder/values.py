"""Binds VALUES."""

from __future__ import annotations

from collections.abc import Sequence

from tql.engine.plan import nodes
from tql.engine.plan.expressions import Constant, Expr
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.language import syntax
from tql.language.binder.context import Bound, Context
from tql.language.binder.expressions import ExpressionBinder
from tql.language.binder.scope import Scope
from tql.language.binder.set_operations import in_one_type, union_all
from tql.language.binder.subquery_joins import SubqueryJoins
from tql.storage.columns.column import Column, concat
from tql.storage.columns.python import column_of_array
from tql.storage.columns.scaled import stored_array
from tql.storage.columns.types import FLOAT64, INT64, TEXT, ColumnType
from tql.storage.errors import BindError

_PLAIN = (ColumnType(INT64), ColumnType(FLOAT64), ColumnType(TEXT))
"""A column of such literals alone is made at once."""


def bind_values(values: syntax.Values, context: Context) -> Bound:
    binder, width = ExpressionBinder(Scope([]), context), len(values.rows[0].items)
    for row in values.rows:
        if len(row.items) != width:
            raise BindError(f"the first row has {width} values, but this one has {len(row.items)}", row.span)
    rows = [[binder.for_each_row(item, "VALUES") for item in row.items] for row in values.rows]
    names = [f"col{at}" for at in range(width)]
    if len(rows) == 1 or not all(expr.is_constant for row in rows for expr in row):
        branches = []
        for exprs in rows:
            joins = SubqueryJoins(nodes.Scan("values", Batch(1)), context)
            columns = list(zip(names, map(joins.lift, exprs), strict=True))
            branches.append(Bound(joins.plan, columns))
        return union_all(branches, context) if len(branches) > 1 else branches[0]
    refs, computed = [], {}
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        column_type, cells = _column_of(column)
        refs.append(context.new_column(name, column_type))
        computed[refs[-1].id] = cells
    return Bound(
        nodes.Scan("values", Batch(len(rows), computed=computed).as_table()), list(zip(names, refs, strict=True))
    )


def _column_of(cells: Sequence[Expr]) -> tuple[ColumnType, Column]:
    first = cells[0].type
    values = [cell.value for cell in cells if isinstance(cell, Constant) and cell.type == first]
    if len(values) == len(cells) and first in _PLAIN and None not in values:
        return first, column_of_array(stored_array(values, first.dtype), first.dtype)
    column_type, converted = in_one_type(cells)
    evaluator = Evaluator(Batch(1))
    return column_type, concat([evaluator.evaluate(expr) for expr in converted])
