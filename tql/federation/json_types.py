"""The values under one key as a column: scalars of one type, tensors, or else JSON, which holds anything."""

from __future__ import annotations

import json
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tql.federation.options import ReadOptions
from tql.federation.text_choices import Holding
from tql.federation.text_files import DECLARED, shortened
from tql.federation.text_numbers import EXACT_INTEGERS
from tql.federation.text_types import NO_VALUE, OF_TIMES, Reading, as_type, misfits_in, time_readings_of
from tql.storage.columns.arrow import from_arrow, type_of_arrow
from tql.storage.errors import SampleError

_MOST_AXES = 16
_WIDE = pa.decimal128(38, 0)
_ELEMENTS = pa.large_string(), pa.bool_(), pa.int64(), pa.uint64(), _WIDE, pa.float64()
_CANDIDATES: dict[frozenset[type], tuple[pa.DataType, ...]] = {
    frozenset(): (pa.large_string(),),
    frozenset([str]): (pa.large_string(),),
    frozenset([bool]): (pa.bool_(),),
    frozenset([int]): (pa.int64(), pa.uint64(), _WIDE),
    frozenset([float]): (pa.float64(),),
    frozenset([int, float]): (pa.float64(),),  # Arrow refuses an integer beyond 2^53
}

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), check_circular=False).encode


class Misfits(Exception):
    def __init__(self, problems: dict[int, str]) -> None:
        self.problems = problems
        """By row."""


def _tensors(element: pa.DataType, rank: int) -> Reading:
    return Reading("json", reduce(lambda inner, _: pa.large_list(inner), range(rank), element))


TENSORS = tuple(_tensors(element, rank) for rank in range(_MOST_AXES + 1) for element in _ELEMENTS)
"""In the order of preference."""
JSON = Reading("json", pa.json_(pa.large_string()))


def readings_of(column: pa.Array, options: ReadOptions) -> Holding:
    """All that hold for a column of JSON's own types. Reading it as JSON always does, and is not among them."""
    if column.null_count == len(column):
        return frozenset(TENSORS) | OF_TIMES | {NO_VALUE}
    elements, rank = column, 0
    while isinstance(elements, pa.ListArray | pa.LargeListArray):
        elements, rank = elements.flatten(), rank + 1
    if not len(elements):
        return frozenset(TENSORS[rank * len(_ELEMENTS) :])
    kinds = [elements.type] if elements.type in _ELEMENTS else []
    if pa.types.is_integer(elements.type):
        low, high = (bound.as_py() for bound in pc.min_max(elements).values())
        kinds += [_WIDE, *[pa.uint64()] * (low >= 0), *[pa.float64()] * (max(-low, high) <= EXACT_INTEGERS)]
    found = frozenset(_tensors(each, rank) for each in kinds)
    return found | time_readings_of(column, options) if column.type == pa.large_string() else found


def values_of(values: list[Any], reading: Reading, options: ReadOptions) -> pa.Array | None:
    """In JSON's own types, unless another was declared. None if the reading does not hold."""
    if isinstance(reading.type, pa.JsonType):
        return _json_column(values)
    if reading.spelling == DECLARED:
        return _declared_column(values, reading.type, options)
    column, wanted = plain_column_of(values), parsed_type(reading)
    if column.type == wanted:
        return column
    if Reading("json", wanted) not in readings_of(column, options):
        return None
    return pa.array(values, wanted)


def parsed_type(reading: Reading) -> pa.DataType:
    return reading.type if reading.spelling == "json" else pa.large_string()


def plain_column_of(values: list[Any]) -> pa.Array:
    """Of JSON's own types, in which a date is a string."""
    elements, rank = values, 0
    while (kinds := frozenset(map(type, elements)) - ({type(None)} if not rank else set())) == {list}:
        elements, rank = list(chain.from_iterable(filter(None, elements))), rank + 1
    for candidate in _CANDIDATES.get(kinds, ()) if rank <= _MOST_AXES else ():
        if (column := _typed(values, candidate, rank)) is not None:
            return column
    return _json_column(values)


def _typed(values: list[Any], arrow_type: pa.DataType, rank: int) -> pa.Array | None:
    try:
        array = pa.array(values, _tensors(arrow_type, rank).type)
        if rank > 1:
            from_arrow(array)  # which refuses lists that are not rectangular
    except (pa.ArrowException, OverflowError, UnicodeEncodeError, SampleError):
        return None
    return array


def _texts(values: list[Any], keeps_strings: bool) -> pa.Array:
    texts, problems = list[bytes | None](), {}
    for row, value in enumerate(values):
        try:
            is_kept = keeps_strings and isinstance(value, str)
            texts.append(None if value is None else (value if is_kept else _encode(value)).encode())
        except UnicodeEncodeError:
            problems[row] = "a string is not valid Unicode"
        except (ValueError, RecursionError):
            problems[row] = "JSON cannot hold NaN or an infinity, nor nesting this deep"
    if problems:
        raise Misfits(problems)
    return pa.array(texts, pa.large_string())


def _json_column(values: list[Any]) -> pa.Array:
    return pa.ExtensionArray.from_storage(JSON.type, _texts(values, False))


def _declared_column(values: list[Any], wanted: pa.DataType, options: ReadOptions) -> pa.Array:
    if pa.types.is_floating(wanted):  # NaN has a spelling as a number, though not as JSON
        values = [repr(value) if isinstance(value, float) else value for value in values]
    texts = _texts(values, keeps_strings=True)
    column, fits = as_type(texts, wanted, options)
    if not fits:
        raise Misfits(
            {
                row: f"{shortened(texts[row].as_py())} is no {type_of_arrow(wanted)}"
                for row in misfits_in(column, wanted)
            }
        )
    return column
