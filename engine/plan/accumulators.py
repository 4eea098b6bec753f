"""How values are combined across a group's rows, or along a tensor's axes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from tql.engine.kernels.folding import fold_at
from tql.storage.columns.column import Column, DenseColumn, both_valid, from_flat, null_column
from tql.storage.columns.types import Array, ColumnType

Part = TypeVar("Part")


class Direction(NamedTuple):
    descending: bool = False
    nulls_first: bool = False


class Accumulator:
    """What an `Accumulate` node computes: a `Mergeable` or a `Gathered`."""

    name: str
    depends_on_order: bool = False
    """Whether the order in which rows arrive can change the result, beyond float rounding."""
    makes_nulls: bool = False


class Summary(ABC):
    sorts_itself = False
    """Whether it takes a `Gathered`'s rows in any order."""

    @abstractmethod
    def of_groups(self, values: Sequence[Column], groups: Array, count: int, result: ColumnType) -> Column:
        """One value for each group. `groups` numbers each row's group below `count`."""


class Mergeable(Accumulator, Summary):
    """Each morsel gives a small state for each group, and the states are then merged.

    A row with a NULL argument is skipped. Where `groups` is None, there is one group.
    """

    @abstractmethod
    def singles(self, values: Sequence[Array]) -> Array:
        """The state of each row by itself."""

    @abstractmethod
    def merge(self, states: Array, groups: Array | None, count: int) -> Array: ...

    @abstractmethod
    def combine(self, left: Array, right: Array) -> Array:
        """States merged pair by pair."""

    def of_groups(self, values: Sequence[Column], groups: Array | None, count: int, result: ColumnType) -> Column:
        states, rows = self.of_rows(values, result)
        with np.errstate(all="ignore"):
            return DenseColumn(self.merge(states, groups if rows is None or groups is None else groups[rows], count))

    def of_rows(self, values: Sequence[Column], state: ColumnType) -> tuple[Array, Array | None]:
        """The single states of the rows that have no NULL, and which those are if they are not all."""
        valid = both_valid([column.valid for column in values])
        rows = None if valid is None else np.flatnonzero(valid)
        kept = values if rows is None else [column.take(rows) for column in values]
        if not len(kept[0]):  # no row is there to give the state its shape
            return null_column(state, 0).values, rows
        arrays = [from_flat(each.values, each.row_shapes()).values if each.rank else each.values for each in kept]
        return self.singles([array.astype(state.dtype.numpy, copy=False) for array in arrays]), rows


@dataclass(frozen=True)
class Fold(Mergeable):
    """Repeats one ufunc. NumPy applies it to arrays, and a fused loop to scalars."""

    name: str
    ufunc: np.ufunc

    def identity(self, dtype: np.dtype[Any]) -> Any:
        if self.ufunc.identity is not None:
            return np.array(self.ufunc.identity).astype(dtype)[()]
        is_max = self.ufunc is np.maximum
        if dtype.kind == "b":
            return np.bool_(not is_max)
        if dtype.kind == "f":
            return dtype.type(-np.inf if is_max else np.nan)  # NaN is the largest number
        return dtype.type(np.iinfo(dtype).min if is_max else np.iinfo(dtype).max)

    def singles(self, values: Sequence[Array]) -> Array:
        return values[0]

    def merge(self, states: Array, groups: Array | None, count: int) -> Array:
        identity = self.identity(states.dtype)
        if groups is None:
            return np.asarray(self.ufunc.reduce(states, 0, states.dtype, keepdims=True, initial=identity))
        merged = np.full((count, *states.shape[1:]), identity)
        fold_at(self.ufunc, merged, groups, states)
        return merged

    def combine(self, left: Array, right: Array) -> Array:
        return np.asarray(self.ufunc(left, right))


@dataclass(frozen=True)
class Gathered(Accumulator):
    """Needs the rows themselves: those that meet a condition, without repeats, in some order.

    The arguments are the condition, the keys that must be distinct, the keys of the order, and the values.
    Rows that tie stay in the order in which they came.
    """

    name: str
    outcome: Summary | Literal["first", "last"]
    """A summary that is not mergeable gets the rows group by group. "first" and "last" give that row's value."""
    distinct_keys: int = 0
    order: tuple[Direction, ...] = ()
    depends_on_order: bool = False
    makes_nulls: bool = True

    def parts(self, args: Sequence[Part]) -> tuple[Part, Sequence[Part], Sequence[Part], Sequence[Part]]:
        order_start = 1 + self.distinct_keys
        values_start = order_start + len(self.order)
        return args[0], args[1:order_start], args[order_start:values_start], args[values_start:]


SUM = Fold("sum", np.add)
PRODUCT = Fold("product", np.multiply)
MAX = Fold("max", np.maximum)  # yields a NaN if there is one
MIN = Fold("min", np.fmin)  # yields a NaN only if there is nothing else
ANY = Fold("any", np.logical_or)
ALL = Fold("all", np.logical_and)
BIT_AND = Fold("bit_and", np.bitwise_and)
BIT_OR = Fold("bit_or", np.bitwise_or)
BIT_XOR = Fold("bit_xor", np.bitwise_xor)
