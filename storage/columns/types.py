"""The type of a value, and the type of a column: a value type with a shape and a meaning."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tql.storage.errors import ArgumentError, UnsupportedError

Array = NDArray[Any]
Shape = tuple[int | None, ...]
"""None stands for an axis whose length differs between rows, or is not known ahead."""

WIDE_INTEGER = np.dtype([("low", "<u8"), ("high", "<i8")])
"""Two limbs, laid out as Arrow's decimal128. NumPy and Numba have no 128-bit integer."""


@dataclass(frozen=True)
class DataType:
    """What one element is. A column may hold its integers in a narrower array than `numpy`."""

    name: str
    kind: Literal["null", "bool", "int", "uint", "float", "text"]
    numpy: np.dtype[Any]

    def __str__(self) -> str:
        return self.name

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_coded(self) -> bool:
        """Whether a column's array holds codes into its dictionary."""
        return self.kind == "text"

    @property
    def is_number(self) -> bool:
        return self.kind in ("int", "uint", "float")


NULL = DataType("null", "null", np.dtype(bool))
BOOL = DataType("bool", "bool", np.dtype(bool))
INT8, INT16, INT32, INT64 = (DataType(f"int{n}", "int", np.dtype(f"int{n}")) for n in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (DataType(f"uint{n}", "uint", np.dtype(f"uint{n}")) for n in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (DataType(f"float{n}", "float", np.dtype(f"float{n}")) for n in (16, 32, 64))
INT128 = DataType("int128", "int", WIDE_INTEGER)
TEXT = DataType("text", "text", np.dtype("int32"))  # the array holds codes into a dictionary

STORED_TYPES = {
    dtype.name: dtype
    for dtype in (NULL, BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT16, FLOAT32, FLOAT64, TEXT)
}
_BY_NUMPY = {dtype.numpy: dtype for dtype in STORED_TYPES.values() if dtype not in (NULL, TEXT)}


def type_named(name: str) -> DataType:
    """The type whose `name` a dataset has stored. An unknown one raises a KeyError."""
    return STORED_TYPES[name]


def type_of_numpy(dtype: np.dtype[Any]) -> DataType:
    if dtype.kind in "UT":
        return TEXT
    found = _BY_NUMPY.get(dtype) or _BY_NUMPY.get(dtype.newbyteorder("="))
    if found is None:
        raise UnsupportedError(
            f"values of type {dtype} are not supported", hint="A tensor holds booleans, integers, floats or text."
        )
    return found


def parse_dtype(dtype: Any) -> DataType:
    """The type that a user means by a `dtype` argument."""
    if isinstance(dtype, str) and dtype in ("text", "string"):
        return TEXT
    try:
        parsed = np.dtype(dtype)
    except (TypeError, ValueError):
        raise ArgumentError(f"{dtype!r} is not a dtype", hint='Use a NumPy name such as "float32", or str.') from None
    return type_of_numpy(parsed)


def narrowest_integer(low: int, high: int) -> np.dtype[Any]:
    """The smallest integer type that holds both values."""
    for dtype in (UINT8, INT8, UINT16, INT16, INT32, UINT32, INT64):
        limits = np.iinfo(dtype.numpy)
        if limits.min <= low and high <= limits.max:
            return dtype.numpy
    return UINT64.numpy


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """The lengths on which shapes of one rank agree."""
    return tuple(axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True))


def format_shape(shape: Shape) -> str:
    axes = ["?" if length is None else str(length) for length in shape]
    return f"({', '.join(axes)}{',' if len(axes) == 1 else ''})"


@dataclass(frozen=True)
class ColumnType:
    """What every row of a column has in common. A scalar has the shape ()."""

    dtype: DataType
    shape: Shape = ()
    htype: str = "generic"
    class_names: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.dtype} tensor {format_shape(self.shape)}" if self.shape else str(self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if every axis is known."""
        known = tuple(length for length in self.shape if length is not None)
        return known if len(known) == self.rank else None
