"""What SQL calls each type."""

from __future__ import annotations

from tql.storage.columns.types import DataType

_NAMES = {
    "null": '"NULL"',
    "bool": "BOOLEAN",
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "int128": "HUGEINT",
    "uint8": "UTINYINT",
    "uint16": "USMALLINT",
    "uint32": "UINTEGER",
    "uint64": "UBIGINT",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "text": "VARCHAR",
    "bytes": "BLOB",
    "timestamp[s]": "TIMESTAMP_S",
    "timestamp[ms]": "TIMESTAMP_MS",
    "timestamp[us]": "TIMESTAMP",
    "timestamp[ns]": "TIMESTAMP_NS",
}


def sql_name(dtype: DataType) -> str:
    return "TIMESTAMP WITH TIME ZONE" if dtype.zone else _NAMES.get(dtype.name, dtype.name.upper())
