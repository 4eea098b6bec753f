"""The names by which CAST knows types: SQL's and NumPy's."""

from __future__ import annotations

from tql.language import syntax
from tql.storage.columns import types
from tql.storage.errors import BindError, UnsupportedError, suggest

_SPELLINGS = {
    types.BOOL: "BOOLEAN BOOL",
    types.INT8: "TINYINT",
    types.INT16: "SMALLINT INT16",
    types.INT32: "INTEGER INT INT32",
    types.INT64: "BIGINT INT64",
    types.UINT8: "UTINYINT UINT8",
    types.UINT16: "USMALLINT UINT16",
    types.UINT32: "UINTEGER UINT32",
    types.UINT64: "UBIGINT UINT64",
    types.FLOAT16: "FLOAT16",
    types.FLOAT32: "FLOAT REAL FLOAT32",
    types.FLOAT64: "DOUBLE FLOAT64",
    types.TEXT: "VARCHAR TEXT STRING",
}
_TYPES = {name: dtype for dtype, names in _SPELLINGS.items() for name in names.split()}
_UNSUPPORTED = frozenset({"DECIMAL", "NUMERIC", "HUGEINT", "DATE", "TIME", "TIMESTAMP", "INTERVAL", "BLOB", "JSON"})


def type_named(name: syntax.Name) -> types.DataType:
    spelling = name.path.upper()
    if spelling in _TYPES:
        return _TYPES[spelling]
    if spelling == "INT8":
        raise BindError("INT8 means 8 bytes in SQL and 8 bits in NumPy", name.span, "Write BIGINT or TINYINT.")
    if spelling in _UNSUPPORTED:
        raise UnsupportedError(f"the type {spelling} is not supported", name.span)
    raise BindError(f'no type named "{name.path}"', name.span, suggest(spelling, _TYPES, "types"))
