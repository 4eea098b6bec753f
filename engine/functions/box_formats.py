"""Which coordinate format an expression's boxes have, after whatever a query has done with them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tql.engine.plan.expressions import Columnwise, Constant, Expr, ShapeOf
from tql.storage.columns.types import BOOL, ColumnType, Shape

FORMATS = ("xywh", "xyxy", "cxcywh")
PLAIN = "xywh"
"""That of literals, and of tensors that declare none."""
UNKNOWN = "unknown"
"""That of boxes of several formats, or put together from parts. Box functions refuse them."""


def box_format_of(expr: Expr) -> str:
    """Numbers that come from boxes of another format, by steps that do not keep it, must not pass for plain ones."""
    if expr.type.box_format:
        return expr.type.box_format
    pending, seen = [expr], set()
    while pending:
        part = pending.pop()
        if part in seen or not part.rank or part.dtype == BOOL or isinstance(part, ShapeOf):
            continue
        seen.add(part)
        if part.type.box_format is None:
            is_selection = isinstance(part, Columnwise) and part.name == "index"
            pending += part.args[:1] if is_selection else part.args
        elif part.type.box_format != PLAIN:
            return UNKNOWN
    return PLAIN


def format_of_elementwise(args: Sequence[Expr], shape: Shape) -> str | None:
    """Plain numbers beside boxes are offsets or scales, and take the boxes' format."""
    return _agreed(arg.type.box_format for arg in args if arg.type.box_format) if shape[-1:] == (4,) else None


def format_of_alternatives(values: Sequence[Expr]) -> str | None:
    """For values that take each other's place, or stand side by side: here plain numbers are boxes too."""
    found = _agreed(box_format_of(value) for value in values if not _is_the_same_in_any_format(value))
    declared = _agreed(value.type.box_format for value in values if value.type.box_format)
    if found is None:
        return declared
    return None if found == PLAIN and declared is None else found


def type_to_hold(value: Expr) -> ColumnType:
    """For a column that gets this value, and no longer shows how it was made."""
    return replace(value.type, box_format=format_of_alternatives([value])) if value.rank else value.type


def _is_the_same_in_any_format(value: Expr) -> bool:
    if not value.rank or not value.dtype.is_number or value.type.shape[-1] not in (4, None):
        return True
    return isinstance(value, Constant) and (value.value is None or not np.any(value.value))


def _agreed(formats: Iterable[str]) -> str | None:
    distinct = set(formats)
    return UNKNOWN if len(distinct) > 1 else next(iter(distinct), None)
