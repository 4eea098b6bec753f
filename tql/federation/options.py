"""The options of read_parquet, read_csv and read_json."""

from __future__ import annotations

import codecs
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tql.language.binder.type_names import type_named
from tql.storage.columns.arrow import to_arrow
from tql.storage.columns.column import null_column
from tql.storage.columns.types import ColumnType
from tql.storage.errors import BindError, Error, UnsupportedError, suggest

_ALIASES = {"sep": "delim", "delimiter": "delim", "dtypes": "types", "column_types": "types", "column_names": "names"}
_DECLARABLE = ("bool", "int", "uint", "float", "decimal", "date", "timestamp", "text", "json")
_FLAGS = ("filename", "hive_partitioning", "union_by_name", "header", "all_varchar")


@dataclass(frozen=True)
class ReadOptions:
    """What is None is detected."""

    filename: bool = False
    hive_partitioning: bool = True
    columns: Mapping[str, pa.DataType] | None = None
    """All of them, in order."""
    types: Mapping[str, pa.DataType] | tuple[pa.DataType, ...] = ()
    """Those of some columns, or of the first few."""
    names: tuple[str, ...] = ()
    """Those of the first few columns."""
    delim: str | None = None
    header: bool | None = None
    skip: int | None = None
    nullstr: tuple[str, ...] = ()
    all_varchar: bool = False
    decimal_separator: str = "."
    encoding: str = "utf-8"


def checked_options(function: str, given: Mapping[str, Any], known: Collection[str]) -> ReadOptions:
    values: dict[str, Any] = {}
    for spelling, value in given.items():
        name = _ALIASES.get(spelling.lower(), spelling.lower())
        if name not in known:
            raise UnsupportedError(f'{function} has no option "{spelling}"', hint=suggest(spelling, known, "options"))
        if name in values:
            raise BindError(f"{function} is given {name} twice")
        try:
            values[name] = _checked(name, value)
        except Error as error:
            raise error.within(f"the option {spelling} of {function}") from None
    if not values.pop("union_by_name", True):
        raise UnsupportedError("union_by_name = false is not supported: files are always unified by name")
    if "columns" in values and values.keys() & {"types", "names"}:
        raise BindError(f"columns gives both names and types, so {function} takes neither beside it")
    return ReadOptions(**values)


def _checked(name: str, value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    match name, value:
        case _, bool() | 0 | 1 if name in _FLAGS:
            return bool(value)
        case "columns" | "types", Mapping() if value and all(isinstance(each, str) for each in value.values()):
            return {str(column): _arrow_type_named(spelling) for column, spelling in value.items()}
        case "types", list() | tuple() if all(isinstance(each, str) for each in value):
            return tuple(map(_arrow_type_named, value))
        case "delim", "\\t":
            return "\t"
        case "delim", str() if len(value) == 1 and value.isascii() and value not in '"\r\n\0':
            return value
        case "skip", int() if value >= 0 and not isinstance(value, bool):
            return value
        case "nullstr", str():
            return (value,)
        case "nullstr" | "names", list() | tuple() if all(isinstance(each, str) for each in value):
            return tuple(value)
        case "decimal_separator", "." | ",":
            return value
        case "encoding", str() if _is_encoding(value):
            return codecs.lookup(value).name
    wanted = {
        "columns": "names with their types, as in {'id': 'BIGINT'}",
        "types": "a list of types, as in ['BIGINT', 'TEXT']",
        "names": "a list of strings",
        "delim": "one ASCII character, other than a quote or a line break",
        "skip": "a number of lines",
        "nullstr": "a string or a list of strings",
        "decimal_separator": "'.' or ','",
        "encoding": "the name of an encoding, such as 'latin-1' or 'utf-16'",
    }.get(name, "true or false")
    raise BindError(f"expected {wanted}, not {value!r}")


def _is_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def _arrow_type_named(spelling: str) -> pa.DataType:
    name = " ".join(spelling.upper().split())
    if match := re.fullmatch(r"(.+?) ?\(( ?\d{1,9} ?(?:, ?\d{1,9} ?)?)\)", name):
        dtype = type_named(match[1], tuple(map(int, match[2].split(","))))
    else:
        dtype = type_named(name)
    if dtype.kind not in _DECLARABLE:
        raise UnsupportedError(f"reading text as {spelling} is not supported", hint="Read it as TEXT, and CAST that.")
    return to_arrow(null_column(ColumnType(dtype), 0), ColumnType(dtype)).type
