"""Arrow's lists and structs, taken apart. A column's elements are what lies inside all its levels of lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tql.storage.columns.arrow import type_of_arrow
from tql.storage.columns.column import offsets_of
from tql.storage.columns.types import Array
from tql.storage.errors import Error

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_MEANINGFUL = ("arrow.uuid",)
"""Extension types that are misread as what they are stored as."""


def is_list(arrow_type: pa.DataType) -> bool:
    return isinstance(arrow_type, _LISTS) and not pa.types.is_map(arrow_type)


def stored_kind(arrow_type: pa.DataType) -> str | None:
    """The kind of dtype that holds the type's elements, if a tensor can have one."""
    try:
        kind = type_of_arrow(arrow_type).dtype.kind
    except Error:
        return None
    return None if kind == "interval" else kind


def bare_type(arrow_type: pa.DataType) -> pa.DataType:
    """Without a dictionary, run lengths or another library's extension type around it."""
    if pa.types.is_dictionary(arrow_type) or pa.types.is_run_end_encoded(arrow_type):
        return bare_type(arrow_type.value_type)
    return bare_type(arrow_type.storage_type) if _is_foreign(arrow_type) else arrow_type


def bare(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        values = array.dictionary
        return bare((values.cast(pa.large_string()) if values.type == pa.string_view() else values).take(array.indices))
    if pa.types.is_run_end_encoded(array.type):
        return bare(pc.run_end_decode(array))
    return bare(array.storage) if _is_foreign(array.type) else array


def _is_foreign(arrow_type: pa.DataType) -> bool:
    is_extension = isinstance(arrow_type, pa.BaseExtensionType)
    return is_extension and arrow_type.extension_name not in _MEANINGFUL and stored_kind(arrow_type) is None


def levels_of(arrow_type: pa.DataType) -> tuple[list[int | None], pa.DataType]:
    """The length of each level of lists, where the type fixes it, and the type of the elements."""
    if not is_list(arrow_type := bare_type(arrow_type)):
        return [], arrow_type
    inner, element = levels_of(arrow_type.value_type)
    return [getattr(arrow_type, "list_size", None), *inner], element


def elements_of(array: pa.Array) -> pa.Array:
    return elements_of(array.flatten()) if is_list((array := bare(array)).type) else array


def lengths_of(lists: pa.Array) -> Array:
    return lists.value_lengths().fill_null(0).to_numpy()


def with_elements(array: pa.Array, convert: Callable[[pa.Array], pa.Array] = bare) -> pa.Array:
    """The same lists around other elements."""
    if not is_list((array := bare(array)).type):
        return convert(array)
    inner, nulls = with_elements(array.flatten(), convert), array.is_null() if array.null_count else None
    if pa.types.is_fixed_size_list(array.type) and array.type.list_size and nulls is None:
        return pa.FixedSizeListArray.from_arrays(inner, array.type.list_size)
    return pa.LargeListArray.from_arrays(offsets_of(lengths_of(array)), inner, mask=nulls)


def member_of(array: pa.Array, path: Sequence[str]) -> pa.Array:
    """A member of a struct. That of a list of structs is a list."""
    for name in path:
        array = with_elements(array, partial(_member, name))
    return array


def _member(name: str, structs: pa.Array) -> pa.Array:
    return structs.flatten()[structs.type.get_field_index(name)]


def in_lists(array: pa.Array, convert: Callable[[pa.Array], list[Any]]) -> list[Any]:
    """As `to_pylist`, with the elements made by `convert`."""
    if not is_list((array := bare(array)).type):
        return convert(array)
    inner, ends = in_lists(array.flatten(), convert), offsets_of(lengths_of(array)).tolist()
    return [inner[ends[at] : ends[at + 1]] if valid else None for at, valid in enumerate(array.is_valid().to_pylist())]


def irregular_rows(array: pa.Array) -> Array:
    """Whether each row has a NULL inside a list, or inner lists of different lengths, and so is no array."""
    irregular, owners, depth = np.zeros(len(array), bool), np.arange(len(array)), 0
    while is_list(bare_type(array.type)):
        lengths = lengths_of(array := bare(array))
        if depth:
            irregular[owners[1:][(owners[1:] == owners[:-1]) & (lengths[1:] != lengths[:-1])]] = True
        array, depth = array.flatten(), depth + 1
        if array.null_count or is_list(bare_type(array.type)):
            owners = np.repeat(owners, lengths)
        if array.null_count:
            irregular[owners[array.is_null().to_numpy(zero_copy_only=False)]] = True
    return irregular
