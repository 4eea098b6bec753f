"""Checksummed JSON: the form of every stored object that is not a chunk."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

from xxhash import xxh3_64_hexdigest

from tql.storage.errors import CorruptionError

T = TypeVar("T")

_OPENING, _MIDDLE, _CLOSING = b'{"checksum":"', b'","body":', b"}\n"
_BODY_START = len(_OPENING) + 16 + len(_MIDDLE)


def seal(body: Any) -> bytes:
    return _wrap(json.dumps(body, separators=(",", ":"), allow_nan=False).encode())


def checksum_of(record: bytes) -> str:
    return record[len(_OPENING) : len(_OPENING) + 16].decode()


def unseal(record: bytes, location: str, parse: Callable[[Any], T]) -> T:
    text = record[_BODY_START : -len(_CLOSING)]
    if record != _wrap(text):
        raise CorruptionError(f"{location} is damaged: it {'does not match its checksum' if record else 'is empty'}")
    try:
        return parse(json.loads(text))
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        raise CorruptionError(f"{location} is malformed: {error!r}") from error


def _wrap(text: bytes) -> bytes:
    return b"".join((_OPENING, xxh3_64_hexdigest(text).encode(), _MIDDLE, text, _CLOSING))
