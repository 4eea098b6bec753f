"""Class labels are ids, and are compared with names as well."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tql.engine.functions.building import is_untyped_null, mismatch, null_of
from tql.engine.functions.casts import cast
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Columnwise, Constant, Expr
from tql.storage.columns.column import Column
from tql.storage.columns.types import INT64, TEXT, ColumnType
from tql.storage.errors import BindError, ExecutionError, suggest


@function("CLASS_NAME", example="CLASS_NAME(labels)")
def class_name(label: Expr) -> Expr:
    """The name of each class id."""
    names = label.type.class_names
    if is_untyped_null(label):
        return null_of(ColumnType(TEXT))
    if not names:
        raise mismatch("class labels that have names", label)
    result = ColumnType(TEXT, label.type.shape)
    return Columnwise(result, "class_name", _names_of, (names,), may_fail=True, args=(label,))


def _names_of(ids: Column, names: tuple[str, ...]) -> Column:
    if ids.values.size and not 0 <= ids.values.min() <= ids.values.max() < len(names):
        raise ExecutionError(f"a class id has no name: the ids with names are 0 to {len(names) - 1}")
    return ids.with_values(ids.values.astype(np.int32), _dictionary(names))


@functools.lru_cache(maxsize=16)
def _dictionary(names: tuple[str, ...]) -> pa.Array:
    return pa.array(names, pa.large_string())


def comparable(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Two operands in a form in which equal classes are equal values."""
    if _differ_in_names(left.type, right.type):
        return class_name(left), class_name(right)
    return _beside(left, right), _beside(right, left)


def require_one_order(left: Expr, right: Expr) -> None:
    """Labels are in the order of their ids. Operands that meet by name would be in that of the alphabet."""
    for own, other in ((left, right), (right, left)):
        if _is_label_beside_varying_text(own, other) or _differ_in_names(own.type, other.type):
            message = "a label has no order with text that varies, or with labels of other class names"
            raise BindError(message, other.span, "To compare names, use CLASS_NAME(...).")


def _beside(own: Expr, other: Expr) -> Expr:
    if other.type.holds_labels and isinstance(own, Constant) and own.dtype == TEXT:
        return _ids_of(own, other.type.class_names)
    return class_name(own) if _is_label_beside_varying_text(own, other) else own


def _is_label_beside_varying_text(own: Expr, other: Expr) -> bool:
    return bool(own.type.class_names) and other.dtype == TEXT and not isinstance(other, Constant)


def as_label_like(value: Expr, labels: ColumnType) -> Expr:
    """A value that stands in for a label, as in COALESCE(labels, 'unknown')."""
    if _differ_in_names(value.type, labels):
        raise BindError("labels with different class names cannot be mixed", value.span, "Use CLASS_NAME on both.")
    return _ids_of(value, labels.class_names) if isinstance(value, Constant) and value.dtype == TEXT else value


def _differ_in_names(left: ColumnType, right: ColumnType) -> bool:
    return bool(left.class_names and right.class_names and left.class_names != right.class_names)


def _ids_of(names: Constant, class_names: tuple[str, ...]) -> Expr:
    if names.value is None:
        return cast(names, INT64)
    given = np.asarray(names.value, object)
    known = {name: at for at, name in reversed(list(enumerate(class_names)))} if given.size > 16 else None
    for name in given.flat:
        if name not in (known or class_names):
            hint = suggest(name, class_names, "classes") or "These labels have ids, and no names."
            raise BindError(f'no class named "{name}"', names.span, hint)
    ids = np.array([*map(known.get if known else class_names.index, given.flat)], np.int64).reshape(given.shape)
    return replace(names, type=ColumnType(INT64, given.shape), value=ids if names.rank else ids.item(), adapts="always")
