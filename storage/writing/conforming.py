"""Checking what a user writes against its tensor, without changing anything.

Each function returns the spec as the samples leave it: they may settle a dtype or add a class.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tql.storage.codecs.links import LinkedFiles
from tql.storage.codecs.tiling import encode_sample, tile_file
from tql.storage.columns.arrow import from_arrow, type_of_arrow
from tql.storage.columns.column import Column, DenseColumn, sizes_of, with_null_rows
from tql.storage.columns.encoded import EncodedColumn, EncodedSample
from tql.storage.columns.fitting import fit
from tql.storage.columns.python import as_array, column_of_array, column_of_samples, for_user, samples_of
from tql.storage.columns.types import NULL, Array, DataType, format_shape
from tql.storage.errors import Error, SampleError
from tql.storage.htypes import htype_named
from tql.storage.index.statistics import shape_bounds
from tql.storage.schema import TensorSpec

Sample = Array | EncodedSample | None


def conform_sample(spec: TensorSpec, value: Any, links: LinkedFiles) -> tuple[TensorSpec, Sample]:
    """One sample, as a copy that later changes to the user's array cannot reach."""
    if value is None:
        return spec, None
    htype = htype_named(spec.htype)
    spec, adapted = htype.adapt(spec, value)
    if isinstance(adapted, EncodedSample):
        return _admit_shape(spec, adapted.shape), tile_file(htype.codec(spec, links), adapted, spec)
    array, dtype = as_array(adapted)
    if not array.size:
        is_list = not hasattr(value, "dtype")  # which says nothing of its elements, or of its inner axes
        if is_list or array.shape == (0,):
            array = array.reshape(array.shape + _shape_hint(spec)[array.ndim :])
        dtype = NULL if is_list else dtype
    spec, array = _fit(_admit_shape(spec, array.shape), array, dtype)
    htype.check_values(spec, array)
    return spec, encode_sample(htype.codec(spec, links), array, spec) if spec.encoded else array


def conform_column(
    spec: TensorSpec, values: Any, first_row: int, links: LinkedFiles
) -> tuple[TensorSpec, Column | EncodedColumn | None]:
    """Many samples, from a list, an array or an Arrow array. None means that all are NULL."""
    try:
        column, dtype = _as_column(spec, values, first_row)
    except Error as error:
        raise error.within(f'tensor "{spec.name}"') from None
    if column is None:
        return _conform_one_by_one(spec, values, first_row, links)
    if not column.validity().any():
        return spec, None
    if spec.encoded:
        return _conform_one_by_one(spec, samples_of(for_user(column, dtype)), first_row, links)
    try:
        return _conform_at_once(spec, column, dtype)
    except SampleError as error:
        refusal = error
    spec, row = _first_refused_row(spec, column, dtype)
    _conform_one_by_one(spec, samples_of(for_user(column.take(range(row, row + 1)), dtype)), first_row + row, links)
    raise refusal.within(f'tensor "{spec.name}", row {first_row + row}')


def _first_refused_row(spec: TensorSpec, column: Column, dtype: DataType) -> tuple[TensorSpec, int]:
    """Found by halving, as there may be millions. The spec is as the rows before it leave it."""
    start, stop = 0, len(column)
    while stop - start > 1:
        middle = (start + stop) // 2
        half = column.take(range(start, middle))
        try:
            spec, start = _conform_at_once(spec, half, dtype)[0] if half.validity().any() else spec, middle
        except SampleError:
            stop = middle
    return spec, start


def _conform_one_by_one(
    spec: TensorSpec, values: Iterable[Any], first_row: int, links: LinkedFiles
) -> tuple[TensorSpec, Column | EncodedColumn | None]:
    samples = []
    for row, value in enumerate(values, first_row):
        try:
            spec, sample = conform_sample(spec, value, links)
        except Error as error:
            raise error.within(f'tensor "{spec.name}", row {row}') from error.__cause__
        samples.append(sample)
    return spec, column_of(spec, samples)


def column_of(spec: TensorSpec, samples: Sequence[Any]) -> Column | EncodedColumn | None:
    """Conformed samples as a column, or None if all are NULL."""
    if spec.rank is None or all(sample is None for sample in samples):
        return None
    return EncodedColumn.of(samples, spec.rank) if spec.encoded else column_of_samples(samples, spec.dtype, spec.rank)


def _as_column(spec: TensorSpec, values: Any, first_row: int) -> tuple[Column | None, DataType]:
    """The values as a column, where that takes no Python work for each row."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        column, dtype = from_arrow(values, first_row, _shape_hint(spec)), type_of_arrow(values.type).dtype
        return _with_inner_axes(column, _shape_hint(spec)), dtype
    if isinstance(values, np.ndarray) and values.dtype != object and not np.ma.is_masked(values):
        array, dtype = as_array(values)
        return _with_inner_axes(column_of_array(array, dtype), _shape_hint(spec)), dtype
    kinds = set(map(type, values))
    if kinds - {type(None)} not in ({bool}, {str}, {int}, {float}, {int, float}):
        return None, NULL
    has_nulls = type(None) in kinds
    try:
        array, dtype = as_array([value for value in values if value is not None] if has_nulls else list(values))
    except SampleError:
        return None, NULL  # the slow way finds the row
    column = column_of_array(array, dtype)
    return with_null_rows(column, np.array([value is not None for value in values])) if has_nulls else column, dtype


def _with_inner_axes(column: Column, like: tuple[int, ...]) -> Column:
    """Rows that are all `[]` have one axis, whatever their tensor has."""
    if column.rank != 1 or len(like) < 2 or column.values.size:
        return column
    return DenseColumn(column.values.reshape(len(column), 0, *like[1:]), column.valid, column.dictionary)


def _conform_at_once(spec: TensorSpec, column: Column, dtype: DataType) -> tuple[TensorSpec, Column]:
    htype, present = htype_named(spec.htype), column.valid
    if present is not None:
        column = column.take(np.flatnonzero(present)).with_valid(None)
    spec, column, dtype = htype.adapt_column(spec, column, dtype)
    shapes = column.row_shapes()[:1] if isinstance(column, DenseColumn) else column.row_shapes()
    spec = _admit_shape(spec, tuple(shapes[np.argmax(sizes_of(shapes) > 0)].tolist()))
    for extreme in shape_bounds(shapes):  # an htype limits each axis separately
        spec = htype.check_shape(spec, extreme)
    spec, values = _fit(spec, column.values, dtype)
    htype.check_values(spec, values)
    column = column.with_values(values, column.dictionary)
    return spec, column if present is None else with_null_rows(column, present)


def _shape_hint(spec: TensorSpec) -> tuple[int, ...]:
    allowed = htype_named(spec.htype).shapes
    if spec.first_shape is not None:
        return spec.first_shape
    return tuple(length or 0 for length in allowed[0]) if len(allowed) == 1 else (0,) * (spec.rank or 0)


def _admit_shape(spec: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
    spec = htype_named(spec.htype).check_shape(spec, shape)
    if spec.rank is None:
        spec = replace(spec, rank=len(shape))
    elif spec.rank != len(shape):
        expected = f"the shape {format_shape((None,) * spec.rank)}" if spec.rank else "one value, of shape ()"
        raise SampleError(
            f"each sample has {expected}, but this one has the shape {shape}",
            hint="The first sample fixes a tensor's number of axes; only their lengths may vary.",
        )
    return replace(spec, first_shape=shape) if spec.first_shape is None and all(shape) else spec


def _fit(spec: TensorSpec, values: Array, dtype: DataType) -> tuple[TensorSpec, Array]:
    if spec.dtype == NULL and dtype != NULL:
        spec = replace(spec, dtype=dtype)
    return spec, fit(values, dtype, spec.dtype)
