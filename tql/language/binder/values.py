"""Binds VALUES."""

from __future__ import annotations

from tql.engine.plan import nodes
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.language import syntax
from tql.language.binder.context import Bound, Context
from tql.language.binder.expressions import ExpressionBinder
from tql.language.binder.scope import Scope
from tql.language.binder.set_operations import in_one_type, union_all
from tql.language.binder.subquery_joins import SubqueryJoins
from tql.storage.columns.column import concat
from tql.storage.errors import BindError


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
    evaluator, refs, computed = Evaluator(Batch(1)), [], {}
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        column_type, converted = in_one_type(column)
        refs.append(context.new_column(name, column_type))
        computed[refs[-1].id] = concat([evaluator.evaluate(expr) for expr in converted])
    return Bound(
        nodes.Scan("values", Batch(len(rows), computed=computed).as_table()), list(zip(names, refs, strict=True))
    )
