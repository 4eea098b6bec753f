"""From a lazy column to its values."""

from __future__ import annotations

from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.project import ProjectOperator
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.engine.vectorized.image_chains import are_files, base_of, is_cut
from tql.engine.vectorized.pixel_tables import scaled_image
from tql.storage.columns.column import Column, concat

_MOST_CUT_BYTES = 512 << 20


def read_column(rows: Batch, expr: Expr) -> Column:
    """The expression's value for each row. Inputs are read a morsel at a time, however small the result."""
    if isinstance(expr, ColumnRef) and not expr.is_wide:
        return rows.read(expr.id)
    if len(rows) and _is_made_in_place(rows, expr):
        step = max(1, _MOST_CUT_BYTES // sum(column.row_bytes for column in expr.columns))
        pieces = (rows.take(range(at, min(at + step, len(rows)))) for at in range(0, len(rows), step))
        return concat([Evaluator(piece).evaluate(expr) for piece in pieces])
    project = ProjectOperator({0: expr}, len(rows))
    return concat(list(Pipeline(rows).run(lambda batch: project.compute(batch)[0], [project])))


def _is_made_in_place(rows: Batch, expr: Expr) -> bool:
    """Stored images that are cut, and perhaps then scaled, are decoded one by one into the result, on all threads."""
    image = scaled[0] if (scaled := scaled_image(expr)) else expr
    if not is_cut(image) or image.calls_user:
        return False
    base = base_of(image)
    return all(column == base or not column.is_wide for column in image.columns) and are_files(rows, base)
