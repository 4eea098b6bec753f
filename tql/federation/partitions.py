"""Hive's folders, as in year=2024/month=3/, as columns."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

from tql.federation.files import File
from tql.storage.errors import BindError

_MISSING = "__HIVE_DEFAULT_PARTITION__"


def partition_columns(files: Sequence[File]) -> dict[str, pa.ChunkedArray]:
    """Each key, in sorted order, with its value for each file."""
    found = [_keys_of(file) for file in files]
    for file, keys in zip(files, found, strict=True):
        if keys.keys() != found[0].keys():
            raise BindError(
                f"{files[0].path} and {file.path} lie in folders with different keys",
                hint="To leave the folders' names out, give a read function hive_partitioning = false.",
            )
    return {key: _typed([keys[key] for keys in found]) for key in sorted(found[0])}


def _keys_of(file: File) -> dict[str, str | None]:
    pairs = [folder.split("=") for folder in file.path.split("/")[:-1] if folder.count("=") == 1]
    return {unquote(key): None if value == _MISSING else unquote(value) for key, value in pairs if key}


def _typed(values: list[str | None]) -> pa.ChunkedArray:
    from tql.federation.text_types import inferred  # whose pyarrow.compute is slow to import

    # As in DuckDB, NULL is a word among words.
    typed = inferred(pa.chunked_array([[None if value == "NULL" else value for value in values]], pa.string()))
    is_typed = pa.types.is_integer(typed.type) or pa.types.is_temporal(typed.type)
    return typed if is_typed else pa.chunked_array([values], pa.string())
