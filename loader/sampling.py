"""Orders that the user chooses: by a sampler, or by weights."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from tql.engine.execution.reading import read_values
from tql.engine.tables.draws import uniform
from tql.engine.tables.relation import Relation
from tql.loader.order import Order, order_seed
from tql.storage.columns.python import without_torch
from tql.storage.columns.types import Array
from tql.storage.errors import ArgumentError, OutOfRangeError


def sampled(sampler: Any, rows: int, seed: int, epoch: int) -> Order:
    """The sampler gives the whole epoch, which the ranks then share."""
    with _torch_seeded(order_seed(seed, epoch)):
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
        try:
            given = sampler(epoch) if callable(sampler) else sampler
            chosen = np.array(without_torch(given) if hasattr(given, "__array__") else list(given))
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"a sampler gives row numbers, one by one, and may take the epoch ({error})") from error
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise ArgumentError(f"a sampler gives row numbers, one by one, not {chosen.dtype} in the shape {chosen.shape}")
    if (outside := (chosen < 0) | (chosen >= rows)).any():
        raise OutOfRangeError(f"the sampler gave row {chosen[outside][0]}, but the view has {rows} rows")
    chosen = chosen.astype(np.int64)
    return Order(len(chosen), chosen.take, xxh3_64_hexdigest(chosen.data))


@contextlib.contextmanager
def _torch_seeded(seed: int) -> Iterator[None]:
    """torch's samplers draw from its global generator. Seeded for them alone, they agree on all ranks and runs."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    before = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(before)


class Weights:
    """As many draws as there are rows, with replacement."""

    def __init__(self, weights: Any, relation: Relation) -> None:
        values = _column_values(relation, weights) if isinstance(weights, str) else _given_values(weights)
        if values.shape != (len(relation),):
            raise ArgumentError(f"weights has the shape {values.shape}, but the view has {len(relation)} rows")
        if (wrong := ~(np.isfinite(values) & (values >= 0))).any():
            row = int(np.argmax(wrong))
            raise ArgumentError(f"a weight is finite and not negative, but that of row {row} is {values[row]}")
        if len(values) and not values.any():
            raise ArgumentError("all weights are zero")
        self._ends = np.cumsum(values / values.max(initial=0))
        self._digest = xxh3_64_hexdigest(self._ends.data)

    def order(self, seed: int, epoch: int) -> Order:
        key, ends = order_seed(seed, epoch), self._ends
        return Order(len(ends), lambda at: ends.searchsorted(uniform(key, at) * ends[-1], "right"), self._digest)


def _column_values(relation: Relation, name: str) -> Array:
    expr = relation.column(name)
    if expr.rank or not (expr.dtype.is_number or expr.dtype.kind in ("bool", "decimal")):
        raise ArgumentError(f'weights are one number for each row, but "{name}" holds {expr.type}')
    column = read_values(relation.rows, expr)
    if not (valid := column.validity()).all():
        raise ArgumentError(f"the weight of row {np.argmin(valid)} is NULL", hint="Give it one with COALESCE.")
    return column.values.astype(np.float64)


def _given_values(weights: Any) -> Array:
    try:
        return np.asarray(without_torch(weights), np.float64)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"weights is a column's name, or a number for each row ({error})") from None
