"""Scalars of any type as integers that sort, and are equal, exactly as the scalars do in SQL."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tql.storage.columns.column import Column
from tql.storage.columns.types import INTERVAL_PARTS, WIDE_INTEGER, Array

_FEWEST_PACKED_ROWS = 2048


def sort_arrays(
    column: Column, descending: bool = False, nulls_first: bool = False, ordered: bool = True
) -> list[Array]:
    """Arrays to compare one after the other. Without `ordered`, only their equality has meaning."""
    values = column.values
    if column.dictionary is not None:
        arrays = [_string_numbers(column.compact(), ordered)]
    elif values.dtype == WIDE_INTEGER:
        arrays = [values["high"], values["low"]]
    elif values.dtype == INTERVAL_PARTS:
        arrays = [values["span"]]
    else:
        arrays = [_float_bits(values) if values.dtype.kind == "f" else values]
    if descending:
        arrays = [~array for array in arrays]
    if column.valid is None:
        return arrays
    return [column.valid if nulls_first else ~column.valid, *(array * column.valid for array in arrays)]


def order_arrays(keys: Sequence[Column], directions: Sequence[tuple[bool, bool]]) -> list[Array]:
    """For several keys. A direction says whether one descends, and whether its NULLs come first."""
    return [array for key, direction in zip(keys, directions, strict=True) for array in sort_arrays(key, *direction)]


def sorted_rows(arrays: Sequence[Array]) -> Array:
    """The stable order of the rows."""
    rows = len(arrays[0])
    if rows < _FEWEST_PACKED_ROWS or any(array.dtype.kind not in "biu" for array in arrays):
        return np.argsort(arrays[0], kind="stable") if len(arrays) == 1 else np.lexsort(arrays[::-1])
    # NumPy sorts values many times faster than it finds their order, so each word carries its position.
    place_bits, places, order = rows.bit_length(), np.arange(rows, dtype=np.uint64), None
    for word in _words(arrays, 64 - place_bits):
        packed = word if order is None else word[order]
        if (packed[1:] < packed[:-1]).any():
            packed = (packed << place_bits) | places
            packed.sort()
            packed &= (1 << place_bits) - 1
            order = packed.view(np.int64) if order is None else order[packed.view(np.int64)]
    return places.view(np.int64) if order is None else order


def _words(arrays: Sequence[Array], word_bits: int) -> Iterator[Array]:
    """The bits that vary in each row, cut into words, the least significant first."""
    word, used = np.uint64(0), 0
    for array in reversed(arrays):
        low = array.min()
        bits = (int(array.max()) - int(low)).bit_length()
        digits = array.astype(np.uint64) - low.astype(np.uint64)  # wrapping is harmless: the difference fits
        while used + bits > word_bits:
            room = word_bits - used
            yield word | ((digits & ((1 << room) - 1)) << used)
            word, used, digits, bits = np.uint64(0), 0, digits >> room, bits - room
        word, used = word | (digits << used), used + bits
    yield np.asarray(word)


def _string_numbers(column: Column, ordered: bool) -> Array:
    import pyarrow.compute as pc  # slow to import, and only text needs it

    assert column.dictionary is not None
    distinct = column.dictionary.dictionary_encode()  # sorting only these is far faster where strings repeat
    numbers = distinct.indices.to_numpy()
    if ordered:
        numbers = pc.rank(distinct.dictionary).to_numpy()[numbers]
    return np.asarray(numbers.astype(np.int64)[column.values])


def _float_bits(values: Array) -> Array:
    """Adding zero makes -0.0 equal to 0.0, and every NaN becomes the one that sorts last."""
    integers = np.dtype(f"i{values.itemsize}")
    largest = np.iinfo(integers).max
    with np.errstate(invalid="ignore"):
        bits = (values + 0).view(integers)
    return np.where(np.isnan(values), largest, bits ^ ((bits >> (8 * values.itemsize - 1)) & largest))
