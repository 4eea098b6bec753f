"""The steps of a cast that can fail. Under TRY_CAST, a row that fails is NULL instead."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tql.engine.functions.building import constant, elementwise
from tql.engine.plan.expressions import Columnwise, Constant, Expr
from tql.storage.columns.column import Column, DenseColumn, offsets_of
from tql.storage.columns.spelling import text_of
from tql.storage.columns.types import INT64, TEXT, Array, ColumnType, DataType
from tql.storage.errors import ExecutionError

Converted = tuple[Column, Array | None]
"""A column, and a mask of the elements that could not be converted."""


def by_column(x: Expr, target: DataType, convert: Callable[..., Converted], *options: Any, is_try: bool) -> Expr:
    """`convert(column, source, target, *options)` does the work."""
    parameters = (convert, x.dtype, target, options, is_try)
    return Columnwise(ColumnType(target, x.type.shape), "cast", _run, parameters, is_try, not is_try, args=(x,))


def by_element(x: Expr, target: DataType, body: Callable[..., Any], *bounds: Constant | int, is_try: bool) -> Expr:
    """`body(x, *bounds)` gives the value and whether it failed. Unless it is tried, this step fuses."""
    constants = [constant(each, INT64) if isinstance(each, int) else each for each in bounds]
    if is_try:
        return by_column(x, target, _by_body, body, *constants, is_try=True)
    return elementwise("cast", body, target, x, *constants, fault=f"the value {{0}} does not fit in {target}")


def _by_body(column: Column, source: DataType, target: DataType, body: Any, *bounds: Constant) -> Converted:
    values, failed = body(column.values.astype(source.numpy), *(each.dtype.numpy.type(each.value) for each in bounds))
    return column.with_values(values.astype(target.numpy)), failed


def _run(column: Column, convert: Any, source: DataType, target: DataType, options: Any, is_try: bool) -> Column:
    result: Column
    result, failed = convert(column, source, target, *options)
    if failed is None or not failed.any():
        return result
    if is_try:
        return without_failed_rows(result, failed)
    first = DenseColumn(column.values[failed][:1], None, column.dictionary)
    if source == TEXT:
        raise ExecutionError(f"the text {first.strings()[0].as_py()!r} cannot be converted to {target}")
    raise ExecutionError(f"the value {text_of(first.values[0], source)} does not fit in {target}")


def without_failed_rows(column: Column, failed: Array) -> Column:
    """An element cannot be NULL, so a tensor with one that failed is NULL as a whole."""
    values = column.values.copy()
    values[failed] = 0
    column = column.with_values(values, column.dictionary)
    if column.rank:
        failed = np.diff(offsets_of(failed.reshape(-1))[column.as_ragged().offsets]) > 0
    return column.with_valid(~failed)
