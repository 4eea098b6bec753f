"""The names by which CAST knows types: SQL's and NumPy's."""

from __future__ import annotations

from tql.storage.columns import types
from tql.storage.errors import BindError, UnsupportedError, suggest

_SPELLINGS = {
    types.BOOL: "BOOLEAN, BOOL, LOGICAL",
    types.INT8: "TINYINT, INT1",
    types.INT16: "SMALLINT, INT2, INT16, SHORT",
    types.INT32: "INTEGER, INT, INT4, INT32, SIGNED",
    types.INT64: "BIGINT, INT64, LONG",
    types.INT128: "HUGEINT, INT128",
    types.UINT8: "UTINYINT, UINT8",
    types.UINT16: "USMALLINT, UINT16",
    types.UINT32: "UINTEGER, UINT32",
    types.UINT64: "UBIGINT, UINT64",
    types.FLOAT16: "FLOAT16",
    types.FLOAT32: "FLOAT, REAL, FLOAT4, FLOAT32",
    types.FLOAT64: "DOUBLE, DOUBLE PRECISION, FLOAT8, FLOAT64",
    types.decimal_type(18, 3): "DECIMAL, NUMERIC, DEC",
    types.TEXT: "VARCHAR, TEXT, STRING, CHAR, CHARACTER, CHARACTER VARYING, CHAR VARYING, NVARCHAR, NCHAR, BPCHAR",
    types.BYTES: "BLOB, BYTEA, BINARY, VARBINARY",
    types.JSON: "JSON",
    types.DATE: "DATE",
    types.DEFAULT_TIMESTAMP: "TIMESTAMP, DATETIME, TIMESTAMP WITHOUT TIME ZONE, TIMESTAMP_US",
    types.timestamp_type("s"): "TIMESTAMP_S",
    types.timestamp_type("ms"): "TIMESTAMP_MS",
    types.timestamp_type("ns"): "TIMESTAMP_NS",
    types.INSTANT: "TIMESTAMP WITH TIME ZONE, TIMESTAMPTZ",
    types.INTERVAL: "INTERVAL",
}
_TYPES = {name: dtype for dtype, names in _SPELLINGS.items() for name in names.split(", ")}
_UNSUPPORTED = (
    *("TIME", "TIMETZ", "TIME WITH TIME ZONE", "TIME WITHOUT TIME ZONE", "UUID", "UHUGEINT", "BIGNUM", "VARINT"),
    *("BIT", "BITSTRING", "ENUM", "STRUCT", "MAP", "UNION", "VARIANT", "GEOMETRY"),
)


def type_named(name: str, arguments: tuple[int, ...] = ()) -> types.DataType:
    """The name is in upper case, with one space between its words."""
    if name == "INT8":
        raise BindError("INT8 means 8 bytes in SQL and 8 bits in NumPy", hint="Write BIGINT or TINYINT.")
    if name in _UNSUPPORTED:
        raise UnsupportedError(f"the type {name} is not supported")
    if (dtype := _TYPES.get(name)) is None:
        raise BindError(f'no type named "{name}"', hint=suggest(name, _TYPES, "types"))
    match arguments:
        case ():
            return dtype
        case (precision,) | (precision, _) if dtype.kind == "decimal":
            return types.decimal_type(precision, sum(arguments[1:]))
        case (_,) if dtype == types.TEXT:  # as in DuckDB, the length is not enforced
            return dtype
        case (bits,) if name == "FLOAT" and 1 <= bits <= 53:
            return dtype if bits <= 24 else types.FLOAT64
        case (places,) if dtype == types.DEFAULT_TIMESTAMP and 0 <= places <= 9:
            return types.timestamp_type(("s", "ms", "us", "ns")[-(-places // 3)])
    raise BindError(f"there is no type {name}({', '.join(map(str, arguments))})")
