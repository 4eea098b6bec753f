"""Several integers of a row as one: as the digits of a number, or mixed into a hash."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.kernels.compiler import contiguous, try_function
from tql.storage.columns.types import Array


def scrambled(value: Any) -> Any:
    """Of an integer, or of an array of uint64. The top bits are the best."""
    word = np.uint64(value)
    return (word ^ (word >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)


def append_digit(packed: Array, values: Array, low: int, base: int) -> None:
    """To int64, in which there must be room. A value that is no such digit makes it -1, and so it stays."""
    values, origin = _numbers(values), np.uint64(low % 2**64)
    if try_function(_append_digit, contiguous(values), origin, np.uint64(base), packed) is None:
        digits = np.subtract(values, origin, dtype=np.uint64, casting="unsafe")
        is_outside = (digits >= base) | (packed < 0)
        packed *= base
        packed += digits.view(np.int64)
        packed[is_outside] = -1


def mix_in(hashes: Array, values: Array) -> None:
    """To uint64. Equal values have the same effect, whatever their width."""
    if try_function(_mix_in, contiguous(_numbers(values)), hashes, callees=(scrambled, _mixed)) is None:
        hashes[:] = _mixed(np.add(hashes, values, dtype=np.uint64, casting="unsafe"))


def _numbers(values: Array) -> Array:
    """With fewer types to compile for."""
    return values.view({"b": np.uint8}.get(values.dtype.kind, np.int64 if values.itemsize == 8 else values.dtype))


def _append_digit(values: Array, low: np.uint64, base: np.uint64, packed: Array) -> None:
    for row in range(len(values)):
        digit = np.uint64(np.int64(values[row])) - low
        is_outside = (digit >= base) | (packed[row] < 0)
        packed[row] = np.int64(np.uint64(packed[row]) * base + digit) | -np.int64(is_outside)


def _mixed(word: Any) -> Any:
    word = scrambled(word)
    return (word ^ (word >> np.uint64(29))) * np.uint64(0xD6E8FEB86659FD93)


def _mix_in(values: Array, hashes: Array) -> None:
    for row in range(len(values)):
        hashes[row] = _mixed(hashes[row] + np.uint64(np.int64(values[row])))
