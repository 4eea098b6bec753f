"""Checksummed JSON: the form of every stored object but chunks and index pages."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from xxhash import xxh3_64_hexdigest

from tql.storage.errors import CorruptionError

T = TypeVar("T")

_OPENING, _MIDDLE, _CLOSING = b'{"checksum":"', b'","body":', b"}\n"
_BODY_START = len(_OPENING) + 16 + len(_MIDDLE)


def seal(body: Any) -> bytes:
    return _wrap(json.dumps(body, separators=(",", ":"), allow_nan=False).encode())


def unseal(record: bytes, location: str, parse: Callable[[Any], T]) -> T:
    text = record[_BODY_START : -len(_CLOSING)]
    if record != _wrap(text):
        raise CorruptionError(f"{location} is damaged: it {'does not match its checksum' if record else 'is empty'}")
    with well_formed(location):
        return parse(json.loads(text))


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
