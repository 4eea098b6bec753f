"""Between columns and the NumPy and Python values that users hand in and get back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tql.storage.columns.column import Column, DenseColumn, as_dictionary, from_flat, with_null_rows
from tql.storage.columns.decimals import decimals_of
from tql.storage.columns.json_text import json_value
from tql.storage.columns.scaled import as_integers
from tql.storage.columns.small_arrays import arrow_strings, numpy_of
from tql.storage.columns.types import FLOAT64, INT64, NULL, TEXT, Array, DataType, type_of_numpy
from tql.storage.errors import SampleError

MOST_AXES = 64  # NumPy's limit
_NUMPY_VALUES = (np.ndarray, np.generic)
_EXACT_INTEGERS = np.float64(2**53)


def as_array(value: Any) -> tuple[Array, DataType]:
    """A number, string, nested list or array as an array. Text is an array of objects.

    Dates, decimals and the like are refused, so that their stored forms are never taken for numbers.
    """
    if type(value) is float:
        return np.array(value), FLOAT64
    if type(value) is int and -(2**63) <= value < 2**63:
        return np.array(value, np.int64), INT64
    if type(value) is str and value.isascii():
        return np.array(value, object), TEXT
    if isinstance(value, str):
        return _checked_text(np.array(value, object)), TEXT
    if isinstance(value, _NUMPY_VALUES) and value.dtype.kind in "biufc" and not isinstance(value, np.ma.MaskedArray):
        return np.asarray(value), type_of_numpy(value.dtype)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise SampleError("an element is masked, but only a whole sample can be NULL")
    try:
        # NumPy would give every string the room of the longest.
        array = np.asarray(without_torch(value), object if _starts_with_text(value) else None)
    except ValueError:
        raise _not_rectangular(value) from None
    except (TypeError, OverflowError, RuntimeError) as error:
        raise SampleError(f"this {type(value).__name__} cannot be made an array: {error}") from None
    return _from_array(value, array)


def _from_array(value: Any, array: Array) -> tuple[Array, DataType]:
    if array.dtype.kind in "UT":
        # Built again from the input: NumPy turns numbers among strings into strings.
        return _checked_text(np.array(value, object)), TEXT
    if array.dtype.kind == "O":
        return _from_objects(array)
    if array.dtype.kind in "MS":
        raise SampleError(f"expected numbers or text, but found {'bytes' if array.dtype.kind == 'S' else 'a time'}")
    if array.dtype.kind in "fc" and isinstance(value, list | tuple) and (np.abs(array) >= _EXACT_INTEGERS).any():
        return _from_large_numbers(np.array(value, object), array)
    return array, type_of_numpy(array.dtype)


def without_torch(value: Any) -> Any:
    """A torch tensor as an array, though it may track gradients or live on a GPU. Anything else as it is."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return np.asarray(value.float() if str(value.dtype) == "torch.bfloat16" else value)


def _starts_with_text(value: Any) -> bool:
    depth = 0  # a list may contain itself
    while isinstance(value, list | tuple) and value and (depth := depth + 1) <= MOST_AXES:
        value = value[0]
    return isinstance(value, str)


def _not_rectangular(value: Any) -> SampleError:
    return SampleError(f"this {type(value).__name__} is not a rectangular array")


def _from_objects(array: Array) -> tuple[Array, DataType]:
    items = array.reshape(-1).tolist()
    if not items:
        return np.empty(array.shape, bool), NULL
    if all(isinstance(item, str) for item in items):
        return _checked_text(array.copy()), TEXT
    for item in items:
        if item is None:
            raise SampleError("an element is None, but only a whole sample can be NULL")
        if isinstance(item, int) and not -(2**63) <= item < 2**64:
            raise SampleError(f"the integer {item} does not fit in 64 bits")
        if not isinstance(item, int | float | complex | str | list | tuple | np.number | np.bool_ | np.ndarray):
            raise SampleError(f"a {type(item).__name__} is not a number, a string or an array of them")
    try:
        plain = np.asarray(array.tolist())
    except ValueError:
        raise _not_rectangular(items) from None
    if plain.dtype == object and plain.shape == array.shape:
        raise SampleError("the values have no type in common")
    return _from_array(array.tolist(), plain)


def _from_large_numbers(given: Array, floats: Array) -> tuple[Array, DataType]:
    """NumPy rounds a list's integers to floats when it holds a float, or one above int64."""
    items = given.reshape(-1).tolist()
    if all(isinstance(item, int | np.integer) and item >= 0 for item in items):
        floats = given.astype(np.uint64)
    for item, kept in zip(items, floats.reshape(-1).tolist(), strict=True):
        if isinstance(item, int | np.integer) and int(item) != kept:
            raise SampleError(f"the integer {item} would be rounded to share an array with the other values")
    return floats, type_of_numpy(floats.dtype)


def _checked_text(array: Array) -> Array:
    for item in array.reshape(-1).tolist():
        if not isinstance(item, str):
            raise SampleError(f"{item!r} is not a string, but the values beside it are")
        if not item.isascii():
            try:
                item.encode()
            except UnicodeEncodeError:
                raise SampleError(f"{item!a} is not valid Unicode") from None
    return array


def column_of_array(rows: Array, dtype: DataType) -> DenseColumn:
    """A column whose rows are the first axis of an array from `as_array` or `as_elements`."""
    if not dtype.is_coded:
        return DenseColumn(rows)
    arrow_type = pa.large_binary() if dtype.kind == "bytes" else pa.large_string()
    dictionary = as_dictionary(arrow_strings(rows.reshape(-1), arrow_type))
    return DenseColumn(np.arange(rows.size, dtype=np.int32).reshape(rows.shape), None, dictionary)


def column_of_samples(samples: Sequence[Array | None], dtype: DataType, rank: int) -> Column:
    """A column from arrays of one rank, with None for NULL."""
    present = [sample for sample in samples if sample is not None]
    element = np.dtype(object) if dtype.is_coded else dtype.numpy
    # Empty samples may be older than the dtype, and NumPy joins nothing else to two limbs.
    filled = [sample for sample in present if sample.size] if dtype.is_wide else present
    if not filled:
        flat = np.empty(0, element)
    elif len(filled) == 1:
        flat = filled[0].reshape(-1).astype(element, copy=False)
    else:
        flat = np.concatenate(filled, axis=None, dtype=element, casting="unsafe")
    elements = column_of_array(flat, dtype)
    shapes = np.array([sample.shape for sample in present], np.int64).reshape(len(present), rank)
    column = from_flat(elements.values, shapes, elements.dictionary)
    if len(present) == len(samples):
        return column
    return with_null_rows(column, np.array([sample is not None for sample in samples]))


def for_user(column: Column, dtype: DataType) -> Column:
    """The column with elements as users see them: at full width, writable, and not in their stored form."""
    values = column.values
    if dtype.kind == "json":
        values = _json_values(column)
    elif column.dictionary is not None:
        values = _strings(column, column.dictionary)
    elif dtype.is_time:
        values = values.astype(np.int64, order="C").view(f"M8[{dtype.unit}]")
    elif dtype.kind == "decimal":
        values = decimals_of(values, dtype)
    elif dtype.kind == "interval":
        values = values["span"].astype("m8[us]", order="C")
    elif dtype.is_wide:
        values = as_integers(values).reshape(values.shape).copy()
    elif values.dtype != dtype.numpy or not values.flags.writeable or not values.flags.c_contiguous:
        # Mapped files and columns that a view keeps are read-only, so they are never handed out.
        values = values.astype(dtype.numpy, order="C")
    return column.with_values(values)


def _strings(column: Column, dictionary: pa.Array) -> Array:
    if 0 < 2 * len(dictionary) <= column.values.size:  # then rows share their objects
        return numpy_of(dictionary).take(column.values, mode="clip")
    return numpy_of(column.strings()).reshape(column.values.shape)


def _json_values(column: Column) -> Array:
    """Parsed for each element, so that no two share a dict. What a NULL row holds need not be JSON."""
    texts = column.strings().to_pylist()
    present = np.repeat(column.validity(), np.diff(column.as_ragged().offsets)).tolist()
    parsed = (json_value(text) if is_present else None for text, is_present in zip(texts, present, strict=True))
    return np.fromiter(parsed, object, len(texts)).reshape(column.values.shape)


def raw_bytes_of(row: Column, dtype: DataType) -> bytes | None:
    """One row's elements in stored form and at full width, in C order. Strings are in UTF-8, one on each line."""
    if not row.validity()[0]:
        return None
    if dtype.kind == "bytes":
        return b"".join(row.strings().to_pylist())
    if dtype.is_coded:
        return "\n".join(row.strings().to_pylist()).encode()
    return (row.astype(dtype.numpy) if dtype.is_scaled else for_user(row, dtype)).values.tobytes()


def samples_of(column: Column) -> list[Any]:
    """One array, scalar or None for each row of a column from `for_user`."""
    if isinstance(column, DenseColumn):
        samples = list(column.values)
    else:
        samples = [column.row(index) for index in range(len(column))]
    if column.valid is not None:
        for index in np.flatnonzero(~column.valid):
            samples[index] = None
    return samples


def stacked(column: Column) -> Array | None:
    """The rows as one array, if none is NULL and all have one shape."""
    if column.valid is not None and not column.valid.all():
        return None
    if isinstance(column, DenseColumn):
        return column.values
    dense = from_flat(column.values, column.row_shapes())
    return dense.values if isinstance(dense, DenseColumn) else None
