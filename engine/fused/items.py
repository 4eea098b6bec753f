"""A reduction of short ragged rows, restated for one item at a time.

The loop over items then runs across rows and is vectorized, and each row folds its run of the results.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tql.engine.functions.casts import cast
from tql.engine.functions.primitives import run_max, run_min, run_sum
from tql.engine.fused.inputs import is_generated
from tql.engine.plan import accumulators as folds
from tql.engine.plan import expressions as ex
from tql.storage.columns.types import FLOAT16, FLOAT32, FLOAT64, INT64

_RUN_FOLDS = {folds.SUM: run_sum, folds.MAX: run_max, folds.ANY: run_max, folds.MIN: run_min, folds.ALL: run_min}
_MOST_ROW_BYTES = 2048  # of longer rows, a plain loop's end costs nothing to speak of


@dataclass
class ByItem:
    fold: Callable[..., Any]
    is_by_element: bool
    """An item is then an element, and otherwise what lies along the first axis."""
    items: dict[ex.Expr, ex.ColumnRef] = field(default_factory=dict)
    """For each tensor that is read, what stands for its item. In each row all must have as many."""

    def restated(self, expr: ex.Expr) -> ex.Expr | None:
        """For one item of the tensor, if that depends on no other item and not on the row."""
        if expr.type.shape[:1] != (None,) and not (self.is_by_element and None in expr.type.shape):
            return None
        item = replace(expr.type, shape=() if self.is_by_element else expr.type.shape[1:])
        if item.fixed_shape is None or not math.prod(item.fixed_shape):
            return None
        if not is_generated(expr):
            return self.items.setdefault(expr, ex.ColumnRef(item, len(self.items), "item", has_nulls=False))
        match expr:
            case ex.Map():
                is_same = [isinstance(arg, ex.Constant) and arg.rank <= item.rank for arg in expr.args]
                if any(
                    arg.nullable if same else arg.rank != expr.rank
                    for arg, same in zip(expr.args, is_same, strict=True)
                ):
                    return None
                args = [arg if same else self.restated(arg) for arg, same in zip(expr.args, is_same, strict=True)]
                return replace(expr, type=item, args=tuple(filter(None, args))) if all(args) else None
            case ex.Subscript(steps=("all", *steps), args=(base, *bounds)) if not self.is_by_element:
                if all(isinstance(bound, ex.Constant) for bound in bounds) and (inner := self.restated(base)):
                    part = replace(expr, type=item, steps=tuple(steps), args=(inner, *bounds))
                    return None if part.nullable else part
        return None


def by_item(expr: ex.Expr) -> tuple[ByItem, ex.Expr] | None:
    """How to fold the rows, and the scalar that each item adds."""
    if not isinstance(expr, ex.Reduce) or expr.rank or expr.fold not in _RUN_FOLDS or not is_generated(expr):
        return None
    if sum(column.row_bytes for column in expr.columns) > _MOST_ROW_BYTES:
        return None
    for is_by_element in (True, False):
        plan = ByItem(_RUN_FOLDS[expr.fold], is_by_element)
        value = plan.restated(expr.args[0])
        # Equal numbers of elements do not prove equal shapes.
        if value is None or (is_by_element and len(plan.items) > 1 and expr.args[0].rank > 1):
            continue
        if value.rank:
            return plan, replace(expr, axes=tuple(range(value.rank)), args=(value,))
        if value.dtype == FLOAT16:
            return None
        widens = (value.dtype, expr.dtype) == (FLOAT32, FLOAT64) or (
            value.dtype.kind != "float" and expr.dtype == INT64
        )
        return plan, value if expr.fold is folds.SUM and widens else cast(value, expr.dtype)
    return None
