"""The bytes of a chunk, as `docs/format.md` specifies them: a header of arrays, then a payload."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from tql.storage.columns.types import WIDE_INTEGER, Array

BLOCK_SIZE = 64 << 10
"""The most payload bytes under one checksum, except that an encoded sample is one block."""

_MAGIC = b"TQLC"
_PREFIX = struct.Struct("<4sI")
_ALIGNMENT = 64
_NUMPY_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_DTYPES = {name: np.dtype(name) for name in _NUMPY_NAMES.split()} | {"int128": WIDE_INTEGER}
DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def padding(size: int) -> bytes:
    return bytes(-size % _ALIGNMENT)


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def pack_header(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    listing = [[name, array.dtype.name, array.shape] for name, array in arrays.items()]
    text = json.dumps({**description, "arrays": listing}, separators=(",", ":")).encode()
    parts: list[bytes | memoryview] = [_PREFIX.pack(_MAGIC, len(text)), text, padding(_PREFIX.size + len(text))]
    for array in arrays.values():
        parts += [raw_bytes(array), padding(array.nbytes)]
    return b"".join(parts)


def unpack_header(header: memoryview) -> tuple[dict[str, Any], dict[str, Array]]:
    """The inverse of `pack_header`. Malformed bytes raise a ValueError, KeyError or TypeError."""
    if len(header) < _PREFIX.size or header[:4] != _MAGIC:
        raise ValueError("it does not start as a chunk does")
    position = _PREFIX.size + _PREFIX.unpack_from(header)[1]
    description = json.loads(bytes(header[_PREFIX.size : position]))
    arrays = {}
    for name, dtype, shape in description["arrays"]:
        position += len(padding(position))
        arrays[name] = array_at(header, position, dtype, shape)
        position += arrays[name].nbytes
    return description, arrays


def array_at(buffer: memoryview, start: int, dtype: str, shape: list[int]) -> Array:
    if min([start, *shape]) < 0:
        raise ValueError("an array has a negative length or position")
    return np.frombuffer(buffer, _DTYPES[dtype], math.prod(shape), start).reshape(shape)
