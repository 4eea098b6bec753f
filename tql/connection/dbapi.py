"""The constants, constructors and type objects that DB-API 2.0 asks of a module."""

from __future__ import annotations

from datetime import date, datetime, time

apilevel = "2.0"
threadsafety = 2
"""Threads may share a connection, but not a cursor."""
paramstyle = "qmark"

Date, Time, Timestamp, Binary = date, time, datetime, bytes
DateFromTicks, TimestampFromTicks = date.fromtimestamp, datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> time:
    return datetime.fromtimestamp(ticks).time()


class TypeGroup:
    """Equal to the type codes of one family. A type code is the type's name in SQL."""

    def __init__(self, names: str) -> None:
        self._names = names.split()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return not other.endswith("]") and other.replace("(", " ").partition(" ")[0] in self._names
        return self is other

    __hash__ = object.__hash__


STRING = TypeGroup("VARCHAR")
BINARY = TypeGroup("BLOB")
NUMBER = TypeGroup(
    "TINYINT SMALLINT INTEGER BIGINT HUGEINT UTINYINT USMALLINT UINTEGER UBIGINT FLOAT16 FLOAT DOUBLE DECIMAL"
)
DATETIME = TypeGroup("DATE TIMESTAMP TIMESTAMP_S TIMESTAMP_MS TIMESTAMP_NS")
ROWID = TypeGroup("")
