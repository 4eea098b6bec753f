"""The values under one key as a column: scalars of one type, tensors, or else JSON, which holds anything."""

from __future__ import annotations

import json
from itertools import chain
from typing import Any

import pyarrow as pa

from tql.federation.text_files import shortened
from tql.federation.text_types import as_type, inferred_times
from tql.storage.columns.arrow import from_arrow, type_of_arrow
from tql.storage.errors import SampleError

_MOST_AXES = 16
_CANDIDATES: dict[frozenset[type], tuple[pa.DataType, ...]] = {
    frozenset(): (pa.large_string(),),
    frozenset([str]): (pa.large_string(),),
    frozenset([bool]): (pa.bool_(),),
    frozenset([int]): (pa.int64(), pa.uint64(), pa.decimal128(38, 0)),
    frozenset([float]): (pa.float64(),),
    frozenset([int, float]): (pa.float64(),),  # Arrow refuses an integer beyond 2^53
}

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), check_circular=False).encode


class Misfit(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def column_of(values: list[Any], wanted: pa.DataType | None) -> pa.ChunkedArray:
    if wanted is not None:
        return _json_column(values) if isinstance(wanted, pa.JsonType) else _declared_column(values, wanted)
    column = plain_column_of(values)
    return inferred_times(column) if column.type == pa.large_string() else column


def plain_column_of(values: list[Any]) -> pa.ChunkedArray:
    """Of JSON's own types, in which a date is a string."""
    elements, rank = values, 0
    while (kinds := frozenset(map(type, elements)) - ({type(None)} if not rank else set())) == {list}:
        elements, rank = list(chain.from_iterable(filter(None, elements))), rank + 1
    for candidate in _CANDIDATES.get(kinds, ()) if rank <= _MOST_AXES else ():
        if (column := _typed(values, candidate, rank)) is not None:
            return column
    return _json_column(values)


def _typed(values: list[Any], arrow_type: pa.DataType, rank: int) -> pa.ChunkedArray | None:
    for _ in range(rank):
        arrow_type = pa.large_list(arrow_type)
    try:
        array = pa.array(values, arrow_type)
        if rank > 1:
            from_arrow(array)  # which refuses lists that are not rectangular
    except (pa.ArrowException, OverflowError, UnicodeEncodeError, SampleError):
        return None
    return pa.chunked_array([array])


def _texts(values: list[Any], keeps_strings: bool) -> pa.Array:
    texts: list[bytes | None] = []
    try:
        for value in values:
            is_kept = keeps_strings and isinstance(value, str)
            texts.append(None if value is None else (value if is_kept else _encode(value)).encode())
    except UnicodeEncodeError:
        raise Misfit(len(texts), "a string is not valid Unicode") from None
    except (ValueError, RecursionError):
        raise Misfit(len(texts), "JSON cannot hold NaN or an infinity, nor nesting this deep") from None
    return pa.array(texts, pa.large_string())


def _json_column(values: list[Any]) -> pa.ChunkedArray:
    return pa.chunked_array([pa.ExtensionArray.from_storage(pa.json_(pa.large_string()), _texts(values, False))])


def _declared_column(values: list[Any], wanted: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_floating(wanted):  # NaN has a spelling as a number, though not as JSON
        values = [repr(value) if isinstance(value, float) else value for value in values]
    texts = pa.chunked_array([_texts(values, keeps_strings=True)])
    if isinstance(column := as_type(texts, wanted), int):
        raise Misfit(column, f"{shortened(texts[column].as_py())} is no {type_of_arrow(wanted)}")
    return column
