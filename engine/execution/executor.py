"""From a plan to its rows, and from a lazy column to its values."""

from __future__ import annotations

from tql.engine.execution.pipeline import Pipeline
from tql.engine.functions.casts import cast
from tql.engine.operators.aggregate import aggregate
from tql.engine.operators.filter import FilterOperator
from tql.engine.operators.limit import limit
from tql.engine.operators.project import ProjectOperator
from tql.engine.operators.sort import sort
from tql.engine.plan import nodes
from tql.engine.plan.expressions import ColumnRef, Expr, columns_of
from tql.engine.tables.batch import Batch, concat_batches
from tql.engine.tables.relation import Relation
from tql.storage.columns.column import Column, concat
from tql.storage.columns.types import INT64, INT128


def execute(plan: nodes.Output) -> Relation:
    rows = _rows_of(plan.child)
    columns = {name: _plain_integer_if_possible(rows, expr) for name, expr in plan.columns}
    return Relation(rows.keeping({column.id for column in columns_of(columns.values())}), columns)


def _plain_integer_if_possible(rows: Batch, expr: Expr) -> Expr:
    """A sum leaves the engine with two limbs only if some row needs them."""
    if expr.dtype == INT128 and (not len(rows) or read_column(rows, expr).values.dtype != INT128.numpy):
        return cast(expr, INT64)
    return expr


def read_column(rows: Batch, expr: Expr) -> Column:
    """The expression's value for each row. Inputs are read a morsel at a time, however small the result."""
    if isinstance(expr, ColumnRef) and not expr.is_wide:
        return rows.read(expr.id)
    project = ProjectOperator({0: expr}, len(rows))
    return concat(list(Pipeline(rows).run(lambda batch: project.compute(batch)[0], [project])))


def _rows_of(node: nodes.Plan) -> Batch:
    match node:
        case nodes.Fetch() | nodes.Output():
            return _rows_of(node.child)
        case nodes.Aggregate(child=nodes.Filter() as below):
            rows = aggregate(_pipeline_of(below.child), below.conditions, node)
        case nodes.Aggregate():
            rows = aggregate(_pipeline_of(node.child), (), node)
        case nodes.Sort():
            rows = sort(_pipeline_of(node.child), node.keys, node.keep)
        case nodes.Limit():
            rows = limit(_pipeline_of(node.child), node.count, node.offset)
        case _:
            rows = concat_batches(list(_pipeline_of(node).run(lambda batch: batch)))
    return rows.as_table()


def _pipeline_of(node: nodes.Plan) -> Pipeline:
    match node:
        case nodes.Scan():
            return Pipeline(node.table, node.skip_by)
        case nodes.Filter():
            pipeline = _pipeline_of(node.child)
            return pipeline.then(FilterOperator(node.conditions, len(pipeline.table)))
        case nodes.Project():
            pipeline = _pipeline_of(node.child)
            return pipeline.then(ProjectOperator({ref.id: expr for ref, expr in node.columns}, len(pipeline.table)))
    return Pipeline(_rows_of(node))
