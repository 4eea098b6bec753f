"""Runs functions that take or give text. Beside constants, they run once for each dictionary entry, not each row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tql.engine.execution.limits import (
    SURELY_SMALL,
    check_total,
    held_bytes,
    spelled_bytes,
    taken_bytes,
)
from tql.engine.execution.pool import stop_if_abandoned
from tql.engine.functions.building import (
    LABEL_HINT,
    broadcast_type,
    columnwise,
    is_null_constant,
    may_not_broadcast,
    mismatch,
    null_of,
)
from tql.engine.functions.casts import cast
from tql.engine.functions.conversions import without_failed_rows
from tql.engine.kernels.gathering import looked_up
from tql.engine.plan.expressions import Columnwise, Constant, Expr
from tql.engine.vectorized.broadcasting import aligned
from tql.storage.columns.column import Column, DenseColumn, RaggedColumn, as_dictionary, concat, offsets_of
from tql.storage.columns.small_arrays import arrow_numbers, numpy_of
from tql.storage.columns.types import NULL, TEXT, Array, ColumnType, DataType
from tql.storage.errors import BindError, ExecutionError


def as_text(arg: Expr) -> Expr:
    if arg.dtype not in (TEXT, NULL):
        hint = LABEL_HINT if arg.type.class_names else "Convert it with CAST."
        raise mismatch("text", arg, hint)
    return cast(arg, TEXT)


def with_settings(
    name: str,
    compute: Callable[..., Any],
    dtype: DataType,
    subject: Expr,
    *settings: Expr,
    options: tuple[Any, ...] = (),
    may_fail: bool = False,
    makes_nulls: bool = False,
    makes_lists: bool = False,
) -> Expr:
    """`compute(subject's elements, *settings, *options)`, for kernels that take one pattern or length at a time.

    The settings are Python values: where they vary, it is called once for each combination. Text and lists are
    Arrow's arrays, and all else NumPy's. With `makes_nulls` it also returns a mask of the elements that are NULL.
    """
    args = (subject, *settings)
    result = broadcast_type(dtype, args)
    if makes_lists:
        if result.rank:
            raise mismatch("a scalar", next(arg for arg in args if arg.rank))
        result = ColumnType(dtype, (None,))
    if any(map(is_null_constant, args)):
        return null_of(result)
    parameters = (compute, subject.dtype, dtype, options, may_fail)
    return Columnwise(
        result, name, _run_with_settings, parameters, makes_nulls, may_fail or may_not_broadcast(args), args=args
    )


def check_constants(check: Callable[..., Any], *settings: Expr) -> None:
    """Report a bad pattern or format before any row is read."""
    values = [each.value for each in settings if isinstance(each, Constant) and not each.rank]
    if len(values) == len(settings) and None not in values:
        try:
            check(*values)
        except ExecutionError as error:
            raise BindError(error.message, settings[0].span, error.hint) from None


def _is_constant(column: Column) -> bool:
    return not column.rank and (len(column) == 1 or column.values.strides == (0,))


def _elements(column: Column, flat: Array) -> Any:
    if column.dictionary is None:
        return flat
    check_total(spelled_bytes(column.dictionary, flat), "repeated text")
    return column.dictionary.take(arrow_numbers(flat))


def _value(column: Column, element: Any) -> Any:
    return element.item() if column.dictionary is None else column.dictionary[int(element)].as_py()


def _run_with_settings(subject: Column, *arguments: Any) -> Column:
    *settings, compute, source, dtype, options, may_fail = arguments
    if subject.dictionary is None:
        subject = subject.astype(source.numpy)
    elif all(map(_is_constant, settings)) and subject.values.size:
        subject = _used_entries(subject) if may_fail else subject.compact()
        results = compute(subject.dictionary, *(_value(each, each.values[0]) for each in settings), *options)
        return _placed(_as_column(results, dtype), subject.values, subject)
    shaped, layout = aligned([subject, *settings])
    elements, *chosen = (array.reshape(-1) for array in shaped)
    if not elements.size:
        dictionary = as_dictionary(pa.array([], pa.large_string() if dtype == TEXT else pa.large_binary()))
        return layout.with_values(np.empty(shaped[0].shape, dtype.numpy), dictionary if dtype.is_coded else None)
    parts, places, done, size = [], np.empty(len(elements), np.int64), 0, 0
    for rows in _groups(settings, chosen, len(elements)):
        stop_if_abandoned()
        check_total(size * len(elements) / max(1, done) if size > SURELY_SMALL else 0, "a function of text")
        values = (_value(column, flat[rows[0]]) for column, flat in zip(settings, chosen, strict=True))
        parts.append(_as_column(compute(_elements(subject, elements[rows]), *values, *options), dtype))
        size += held_bytes(parts[-1])
        places[rows] = np.arange(done, done := done + len(rows))
    return _placed(concat(parts), places.reshape(shaped[0].shape), layout)


def _used_entries(column: Column) -> Column:
    """An entry that no row uses must not be the cause of an error."""
    column = column.compact()
    assert column.dictionary is not None
    is_used = np.zeros(len(column.dictionary), bool)
    is_used[column.values] = True
    if is_used.all():
        return column
    return column.with_values(
        (np.cumsum(is_used, dtype=np.int32) - 1)[column.values], column.dictionary.filter(is_used)
    )


def _groups(settings: Sequence[Column], chosen: Sequence[Array], count: int) -> Iterator[Array]:
    """The positions that share each combination of settings."""
    keys = [
        flat if column.dictionary is None else numpy_of(_elements(column, flat).dictionary_encode().indices)
        for column, flat in zip(settings, chosen, strict=True)
        if not _is_constant(column)
    ]
    if not keys:
        yield np.arange(count)
        return
    order = np.lexsort(keys)
    differs = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
    yield from np.split(order, np.flatnonzero(differs) + 1)


def _as_column(results: Any, dtype: DataType) -> Column:
    if isinstance(results, tuple):
        return _as_column(results[0], dtype).with_valid(~results[1])
    if isinstance(results, pa.ListArray | pa.LargeListArray):
        lengths, items = numpy_of(results.value_lengths()).astype(np.int64), _as_column(results.flatten(), dtype)
        return RaggedColumn(items.values, offsets_of(lengths), lengths[:, None], None, items.dictionary)
    if dtype.is_coded:
        return DenseColumn(np.arange(len(results), dtype=np.int32), None, as_dictionary(results))
    return DenseColumn(
        (numpy_of(results) if isinstance(results, pa.Array) else results).astype(dtype.numpy, copy=False)
    )


def _placed(results: Column, places: Array, layout: Column) -> Column:
    if results.rank:
        check_total(taken_bytes(results, places), "a list of texts")
        return results.take(places.astype(np.int64))
    column = layout.with_values(looked_up(results.values, places), results.dictionary)
    return column if results.valid is None else without_failed_rows(column, ~results.valid.take(places))


def of_texts(
    name: str, compute: Callable[..., Any], dtype: DataType, *args: Expr, options: tuple[Any, ...] = ()
) -> Expr:
    """`compute(*texts, *options)`, for kernels that take Arrow's arrays, or a scalar for any but one of them."""
    return columnwise(name, _run_on_texts, dtype, *args, parameters=(compute, dtype, options))


def _run_on_texts(*arguments: Any) -> Column:
    *columns, compute, dtype, options = arguments
    varying = [column for column in columns if not _is_constant(column)] or columns[:1]
    if len(varying) == 1:
        layout = varying[0].compact()
        at = columns.index(varying[0])
        texts = [layout.dictionary if n == at else c.dictionary[int(c.values[0])] for n, c in enumerate(columns)]
        return _placed(_as_column(compute(*texts, *options), dtype), layout.values, layout)
    codes, layout = aligned(columns)
    texts = [_elements(column, each.reshape(-1)) for column, each in zip(columns, codes, strict=True)]
    results = _as_column(compute(*texts, *options), dtype)
    return layout.with_values(results.values.reshape(codes[0].shape), results.dictionary)
