"""How values are combined across a group's rows, or along a tensor's axes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from tql.storage.columns.column import Column, DenseColumn, from_flat
from tql.storage.columns.types import Array


class Accumulator(ABC):
    """Each morsel gives one state for each group, and the states are then merged.

    `groups` numbers each row's group below `count`; None means that there is one group.
    """

    name: str

    @abstractmethod
    def update(self, values: Column, groups: Array | None, count: int) -> Column: ...

    def merge(self, states: Column, groups: Array | None, count: int) -> Column:
        return self.update(states, groups, count)


@dataclass(frozen=True)
class Fold(Accumulator):
    """Repeats one ufunc. NumPy applies it to arrays, and a fused loop to scalars."""

    name: str
    ufunc: np.ufunc

    def identity(self, dtype: np.dtype[Any]) -> Any:
        if self.ufunc.identity is not None:
            return dtype.type(self.ufunc.identity)
        is_max = self.ufunc is np.maximum
        if dtype.kind == "b":
            return np.bool_(not is_max)
        if dtype.kind == "f":
            return dtype.type(-np.inf if is_max else np.nan)  # NaN is the largest number
        return dtype.type(np.iinfo(dtype).min if is_max else np.iinfo(dtype).max)

    def update(self, values: Column, groups: Array | None, count: int) -> Column:
        elements = from_flat(values.values, values.row_shapes()).values if values.rank else values.values
        identity = self.identity(elements.dtype)
        if groups is None:
            return DenseColumn(self.ufunc.reduce(elements, 0, elements.dtype, keepdims=True, initial=identity))
        states = np.full((count, *elements.shape[1:]), identity)
        self.ufunc.at(states, groups, elements)
        return DenseColumn(states)


SUM = Fold("sum", np.add)
PRODUCT = Fold("product", np.multiply)
MAX = Fold("max", np.maximum)  # yields a NaN if there is one
MIN = Fold("min", np.fmin)  # yields a NaN only if there is nothing else
ANY = Fold("any", np.logical_or)
ALL = Fold("all", np.logical_and)
