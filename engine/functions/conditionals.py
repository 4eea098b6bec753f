"""Choosing between values. A value that is not chosen is not evaluated, so it cannot fail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tql.engine.functions.building import is_untyped_null, null_of
from tql.engine.functions.comparison import compare
from tql.engine.functions.labels import as_label_like
from tql.engine.functions.logic import condition, is_null, negation
from tql.engine.functions.promotion import unified
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Case, Constant, Expr
from tql.storage.columns.types import ColumnType, common_shape
from tql.storage.errors import BindError


def case(conditions: Sequence[Expr], results: Sequence[Expr]) -> Expr:
    """The result beside the first condition that holds. The last result is for rows where none does."""
    labels = next((result.type for result in results if result.type.class_names), None)
    results = [as_label_like(result, labels) if labels else result for result in results]
    types = [result.type for result in results if not is_untyped_null(result)] or [results[0].type]
    if len({each.rank for each in types}) > 1:
        raise BindError(f"the alternatives differ in their number of axes: {' and '.join(map(str, types))}")
    converted = unified(results)
    shape = common_shape(each.shape for each in types)
    meanings = {(r.type.htype, r.type.class_names) for r in results if not isinstance(r, Constant)}
    result_type = ColumnType(converted[0].dtype, shape)
    if len(meanings) == 1:
        ((htype, class_names),) = meanings
        result_type = replace(result_type, htype=htype, class_names=class_names)
    values = [
        null_of(result_type) if is_untyped_null(old) else new for old, new in zip(results, converted, strict=True)
    ]
    pairs = [part for test, value in zip(conditions, values, strict=False) for part in (condition(test), value)]
    return Case(result_type, args=(*pairs, values[-1]))


@function("COALESCE", "IFNULL", example="COALESCE(score, 0)")
def coalesce(x: Expr, *others: Expr) -> Expr:
    """The first argument that is not NULL."""
    values = (x, *others)
    return case([negation(is_null(value)) for value in values[:-1]], values)


@function("NULLIF", example="NULLIF(score, 0)")
def nullif(x: Expr, y: Expr) -> Expr:
    """NULL if the scalars are equal, and otherwise `x`."""
    return case([compare("=", x, y)], [null_of(x.type), x])
