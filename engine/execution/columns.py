"""From a lazy column to its values."""

from __future__ import annotations

from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.project import ProjectOperator
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch
from tql.storage.columns.column import Column, concat


def read_column(rows: Batch, expr: Expr) -> Column:
    """The expression's value for each row. Inputs are read a morsel at a time, however small the result."""
    if isinstance(expr, ColumnRef) and not expr.is_wide:
        return rows.read(expr.id)
    project = ProjectOperator({0: expr}, len(rows))
    return concat(list(Pipeline(rows).run(lambda batch: project.compute(batch)[0], [project])))
