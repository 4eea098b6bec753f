"""Values that no dtype holds, written as text or as JSON so that nothing of them is lost."""

from __future__ import annotations

import base64
import json
import math
import uuid
from decimal import Decimal
from typing import Any

import pyarrow as pa

from tql.importers.tables.nesting import bare, in_lists, is_list, stored_kind

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def has_text_form(arrow_type: pa.DataType) -> bool:
    return pa.types.is_temporal(arrow_type) or pa.types.is_decimal(arrow_type) or arrow_type == pa.uuid()


def as_text(array: pa.Array) -> pa.Array:
    """Durations and intervals are spelled as `CAST(x AS INTERVAL)` reads them."""
    spell: Any
    if pa.types.is_duration(array.type):
        unit, array = array.type.unit, array.view(pa.int64())
        spell = lambda count: _seconds(count, unit)  # noqa: E731
    elif pa.types.is_interval(array.type):
        spell = _interval
    elif array.type == pa.uuid():
        array, spell = array.storage, _uuid
    else:
        return array.cast(pa.large_string())
    return pa.array([None if value is None else spell(value) for value in array.to_pylist()], pa.large_string())


def _seconds(count: int, unit: str) -> str:
    return f"{Decimal(f'{count}e-{_DIGITS[unit]}'):f} seconds"


def _interval(value: pa.MonthDayNano) -> str:
    return f"{value.months} months {value.days} days {_seconds(value.nanoseconds, 'ns')}"


def _uuid(data: bytes) -> str:
    return str(uuid.UUID(bytes=data))


def as_json(array: pa.Array) -> pa.Array:
    """One JSON value for each row."""
    texts = pa.array(_json_texts(array), pa.large_string())
    return pa.ExtensionArray.from_storage(pa.json_(texts.type), texts)


def _json_texts(array: pa.Array) -> list[Any]:
    """None stands for NULL. Not by way of Python's values, which would round decimals and times."""
    kind = (array := bare(array)).type
    if pa.types.is_map(kind):
        pairs = pa.ListArray.from_arrays(array.offsets, array.values)
        rows = zip(in_lists(pairs, _entries), array.is_valid().to_pylist(), strict=True)
        return [_map(entries) if valid else None for entries, valid in rows]
    if is_list(kind):
        return [None if row is None else _listed(row) for row in in_lists(array, _json_texts)]
    if pa.types.is_struct(kind):
        keys = [_quoted(field.name) for field in kind]
        members = zip(array.is_valid().to_pylist(), *map(_json_texts, array.flatten()), strict=True)
        return [_object(zip(keys, values, strict=True)) if valid else None for valid, *values in members]
    if pa.types.is_union(kind):
        return _chosen_texts(array)
    if isinstance(kind, pa.JsonType):
        return array.storage.to_pylist()
    if isinstance(kind, pa.FixedShapeTensorType):
        return _json_texts(_as_nested_lists(array))
    if isinstance(kind, pa.BaseExtensionType) and stored_kind(kind):
        return _json_texts(array.storage)
    if pa.types.is_decimal(kind):
        return as_text(array).to_pylist()
    values = (as_text(array) if has_text_form(kind) else array).to_pylist()
    return [None if value is None else _scalar(value) for value in values]


def _scalar(value: Any) -> str:
    if isinstance(value, bytes):
        return f'"{base64.b64encode(value).decode()}"'
    return f'"{_quoted(value)}"' if isinstance(value, float) and not math.isfinite(value) else _quoted(value)


def _listed(texts: Any) -> str:
    if not isinstance(texts, list):
        return texts or "null"
    return f"[{','.join(map(_listed, texts))}]"


def _object(members: Any) -> str:
    return "{" + ",".join(f"{key}:{value or 'null'}" for key, value in members) + "}"


def _entries(structs: pa.Array) -> list[Any]:
    return list(zip(*map(_json_texts, structs.flatten()), strict=True))


def _map(entries: list[tuple[str, str | None]]) -> str:
    """An object, unless a key repeats: then a list of pairs."""
    if len({key for key, _ in entries}) < len(entries):
        return _listed([list(entry) for entry in entries])
    return _object((key if key.startswith('"') else _quoted(key), value) for key, value in entries)


def _chosen_texts(union: pa.Array) -> list[Any]:
    scalars = (each.value for each in union)
    return [None if each is None else _json_texts(pa.repeat(each, 1))[0] for each in scalars]


def _as_nested_lists(tensors: pa.Array) -> pa.Array:
    array = tensors.storage.flatten()
    for length in reversed(tensors.type.shape):
        array = pa.FixedSizeListArray.from_arrays(array, length)
    present = tensors.is_valid().to_numpy(zero_copy_only=False)
    return array.take(pa.array(present.cumsum() - 1, mask=~present))
