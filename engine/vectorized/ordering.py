"""Scalars of any type as integers that sort, and are equal, exactly as the scalars do in SQL."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.storage.columns.column import Column
from tql.storage.columns.types import WIDE_INTEGER, Array


def sort_arrays(
    column: Column, descending: bool = False, nulls_first: bool = False, ordered: bool = True
) -> list[Array]:
    """Arrays to compare one after the other. Without `ordered`, only their equality has meaning."""
    values = column.values
    if column.dictionary is not None:
        arrays = [_string_numbers(column.compact(), ordered)]
    elif values.dtype == WIDE_INTEGER:
        arrays = [values["high"], values["low"]]
    else:
        arrays = [_float_bits(values) if values.dtype.kind == "f" else values]
    if descending:
        arrays = [~array for array in arrays]
    if column.valid is None:
        return arrays
    return [column.valid if nulls_first else ~column.valid, *(array * column.valid for array in arrays)]


def sorted_rows(arrays: Sequence[Array]) -> Array:
    """The stable order of the rows."""
    return np.argsort(arrays[0], kind="stable") if len(arrays) == 1 else np.lexsort(arrays[::-1])


def _string_numbers(column: Column, ordered: bool) -> Array:
    import pyarrow.compute as pc  # slow to import, and only text needs it

    assert column.dictionary is not None
    numbers = (
        pc.rank(column.dictionary, tiebreaker="dense") if ordered else column.dictionary.dictionary_encode().indices
    )
    return np.asarray(numbers.to_numpy().astype(np.int64)[column.values])


def _float_bits(values: Array) -> Array:
    """Adding zero makes -0.0 equal to 0.0, and every NaN becomes the one that sorts last."""
    integers = np.dtype(f"i{values.itemsize}")
    largest = np.iinfo(integers).max
    with np.errstate(invalid="ignore"):
        bits = (values + 0).view(integers)
    return np.where(np.isnan(values), largest, bits ^ ((bits >> (8 * values.itemsize - 1)) & largest))
