"""Checksummed JSON: the form of every stored object but chunks and index pages."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from xxhash import xxh3_64_hexdigest

from tql.storage import metadata_limits
from tql.storage.errors import CorruptionError, LimitError, check_limit
from tql.storage.providers.provider import Provider

T = TypeVar("T")

_OPENING, _MIDDLE, _CLOSING = b'{"checksum":"', b'","body":', b"}\n"
_BODY_START = len(_OPENING) + 16 + len(_MIDDLE)
_DEEPEST = 200  # above what can be written


def _refuse_constant(spelling: str) -> None:
    raise ValueError(f"JSON has no {spelling}")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def seal(body: Any) -> bytes:
    try:
        record = _wrap(json.dumps(body, separators=(",", ":"), allow_nan=False).encode())
    except ValueError as error:  # such as 1e999, which only a record that was read can have brought in
        raise CorruptionError(f"the dataset's metadata is malformed: {error}") from None
    hint = "Use fewer tensors, or less info or fewer class names in them."
    check_limit(len(record), metadata_limits.MOST_RECORD_BYTES, "a record would have {} bytes", hint=hint)
    return record


def fetch(provider: Provider, key: str) -> bytes:
    """The object's bytes, if they are few enough for a record."""
    if len(record := provider.get(key, 0, (most := metadata_limits.MOST_RECORD_BYTES) + 1)) > most:
        provider.forget(key)
        raise LimitError(f"{provider.url}/{key} has {provider.size(key):,} bytes, and the limit is {most:,}")
    return record


def read(provider: Provider, key: str, parse: Callable[[Any], T]) -> T:
    try:
        return unseal(fetch(provider, key), f"{provider.url}/{key}", parse)
    except CorruptionError:
        provider.forget(key)
        raise


def unseal(record: bytes, location: str, parse: Callable[[Any], T]) -> T:
    text = record[_BODY_START : -len(_CLOSING)]
    if record != _wrap(text):
        raise CorruptionError(f"{location} is damaged: it {'does not match its checksum' if record else 'is empty'}")
    with well_formed(location):
        return parse(_decode(text.decode()))


def shallow(value: T) -> T:
    """JSON of the user's own, which whoever copies, prints or compares it walks by recursion."""
    level: list[Any] = [value]
    for _ in range(_DEEPEST):
        inner = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return value
    raise ValueError(f"a value is nested more than {_DEEPEST} deep")


@contextmanager
def well_formed(location: str) -> Iterator[None]:
    """Around the parsing of an object that has matched its checksum."""
    try:
        yield
    except (
        ValueError,
        KeyError,
        TypeError,
        IndexError,
        AttributeError,
        OverflowError,
        RecursionError,
        zlib.error,
    ) as error:
        raise CorruptionError(f"{location} is malformed: {error!r}") from error


def _wrap(text: bytes) -> bytes:
    return b"".join((_OPENING, xxh3_64_hexdigest(text).encode(), _MIDDLE, text, _CLOSING))
