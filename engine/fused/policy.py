"""When to fuse: once the work on a query's shape, done and expected, is worth a compile."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tql.engine.execution.settings import settings
from tql.engine.plan.expressions import ColumnRef, Constant, Expr, columns_of, walk

# In bytes of input. A kernel is cached on disk, so its compile is repaid over later queries too.
_WORTH_A_CALL = 256 << 10
_WORTH_A_COMPILE = 48 << 20
_MOST_SHAPES = 4096

_work_by_shape: dict[Hashable, int] = {}


def is_worth_fusing(kind: str, exprs: Sequence[Expr], rows: int) -> bool:
    if settings.fusion != "auto":
        return settings.fusion == "always"
    work = rows * sum(column.row_bytes for column in columns_of(exprs))
    if work < _WORTH_A_CALL:
        return False
    if len(_work_by_shape) >= _MOST_SHAPES:
        _work_by_shape.clear()
    shape = (kind, *map(_shape_of, walk(exprs)))
    total = _work_by_shape[shape] = _work_by_shape.get(shape, 0) + work
    return total >= _WORTH_A_COMPILE


def _shape_of(node: Expr) -> Hashable:
    """A node apart from the literals and columns that it is applied to."""
    operation = None if isinstance(node, ColumnRef | Constant) else getattr(node, "name", None)
    return type(node).__name__, operation, node.dtype.name, node.rank
