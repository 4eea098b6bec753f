"""Hive's folders, as in year=2024/month=3/, as columns."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

from tql.federation.options import ReadOptions
from tql.storage.errors import BindError

_MISSING = "__HIVE_DEFAULT_PARTITION__"


def partition_columns(paths: Sequence[str], hint: str) -> dict[str, pa.ChunkedArray]:
    """Each key, in sorted order, with its value for each file."""
    found = [_keys_of(path) for path in paths]
    for path, keys in zip(paths, found, strict=True):
        if keys.keys() != found[0].keys():
            raise BindError(f"{paths[0]} and {path} lie in folders with different keys", hint=hint)
    return {key: _typed([keys[key] for keys in found]) for key in sorted(found[0])}


def _keys_of(path: str) -> dict[str, str | None]:
    pairs = [folder.split("=") for folder in path.split("/")[:-1] if folder.count("=") == 1]
    return {unquote(key): None if value == _MISSING else unquote(value) for key, value in pairs if key}


def _typed(values: list[str | None]) -> pa.ChunkedArray:
    from tql.federation.text_types import INTEGERS, TIMES, read_as  # whose pyarrow.compute is slow to import

    # As in DuckDB, NULL is a word among words.
    texts = pa.array([None if value in ("NULL", "") else value for value in values], pa.string())
    for reading in (*INTEGERS, *TIMES) if texts.null_count < len(texts) else ():
        if reading.spelling == "plain" and (typed := read_as(texts, reading, ReadOptions())) is not None:
            return pa.chunked_array([typed])
    return pa.chunked_array([values], pa.string())
