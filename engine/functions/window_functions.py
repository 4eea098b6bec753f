"""The functions that exist only over a window. Each is built without one, and `window_call` then adds it."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from tql.engine.functions.aggregate_states import EVERY_ROW, require_scalar
from tql.engine.functions.building import constant, is_untyped_null, mismatch
from tql.engine.functions.casts import cast
from tql.engine.functions.conditionals import case
from tql.engine.functions.labels import as_label_like
from tql.engine.functions.logic import connect, is_null, negation
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Expr, Windowed
from tql.engine.plan.windows import OtherRow, Ranking, WindowCall
from tql.storage.columns.types import FLOAT64, INT64, NULL, ColumnType, DataType


def as_count(x: Expr) -> Expr:
    require_scalar(x)
    if not (x.dtype.is_number or x.dtype.kind in ("decimal", "null")):
        raise mismatch("a number of rows", x)
    return cast(x, INT64)


def _ranking(ranking: Ranking, dtype: DataType, *inputs: Expr) -> Expr:
    return Windowed(ColumnType(dtype), WindowCall(ranking, len(inputs)), args=inputs)


def _other_row(which: OtherRow, x: Expr, distance: Expr | None = None) -> Windowed:
    inputs = x, constant(1) if distance is None else as_count(distance), EVERY_ROW
    return Windowed(x.type, WindowCall(which, len(inputs)), args=inputs)


@function("ROW_NUMBER", example="ROW_NUMBER() OVER (ORDER BY score)")
def row_number() -> Expr:
    """The row's place in its partition, from 1. Rows that tie keep their order. Without OVER, the row's position in
    its source, from 0."""
    return _ranking(Ranking("row_number"), INT64)


@function("RANK", example="RANK() OVER (ORDER BY score DESC)")
def rank() -> Expr:
    """The place of the first row that ties with this one."""
    return _ranking(Ranking("rank"), INT64)


@function("DENSE_RANK", "RANK_DENSE", example="DENSE_RANK() OVER (ORDER BY LEN(labels))")
def dense_rank() -> Expr:
    """The rank without gaps."""
    return _ranking(Ranking("dense_rank"), INT64)


@function("PERCENT_RANK", example="PERCENT_RANK() OVER (ORDER BY score)")
def percent_rank() -> Expr:
    """The rank, scaled to run from 0 to 1."""
    return _ranking(Ranking("percent_rank"), FLOAT64)


@function("CUME_DIST", example="CUME_DIST() OVER (ORDER BY score)")
def cumulative_share() -> Expr:
    """The share of the partition that comes before this row or ties with it."""
    return _ranking(Ranking("cume_dist"), FLOAT64)


@function("NTILE", example="NTILE(2) OVER (ORDER BY score)")
def bucket(buckets: Expr) -> Expr:
    """The row's bucket, from 1, with the partition split as evenly as it can be."""
    return _ranking(Ranking("ntile"), INT64, as_count(buckets))


def _neighbour(name: Literal["lag", "lead"], x: Expr, offset: Expr | None, default: Expr | None) -> Expr:
    if default is None or is_untyped_null(default):
        return _other_row(OtherRow(name), x, offset)
    if x.dtype != NULL:
        default = cast(as_label_like(default, x.type) if x.type.class_names else default, x.dtype)
    value = _other_row(OtherRow(name), x, offset)
    mark = replace(value, type=EVERY_ROW.type, args=(EVERY_ROW, *value.args[1:]))
    is_beyond = connect("and", [is_null(mark), negation(is_null(value.args[1]))])
    return case([is_beyond], [default, value])


@function("LAG", example="LAG(score, 1, 0) OVER (ORDER BY id)")
def lag(x: Expr, offset: Expr | None = None, default: Expr | None = None) -> Expr:
    """`x` one row before, or `offset` rows. Beyond the partition, the default or NULL. Here and below, `x` may be a
    tensor, and IGNORE NULLS counts only the rows that have one."""
    return _neighbour("lag", x, offset, default)


@function("LEAD", example="LEAD(images) OVER (ORDER BY id)")
def lead(x: Expr, offset: Expr | None = None, default: Expr | None = None) -> Expr:
    """As LAG, for a later row."""
    return _neighbour("lead", x, offset, default)


@function("FIRST_VALUE", example="FIRST_VALUE(caption) OVER (ORDER BY score)")
def first_value(x: Expr) -> Expr:
    """`x` in the frame's first row."""
    return _other_row(OtherRow("first_value"), x)


@function("LAST_VALUE", example="LAST_VALUE(score IGNORE NULLS) OVER (ORDER BY id)")
def last_value(x: Expr) -> Expr:
    """`x` in the frame's last row. With ORDER BY, the default frame ends at the last row that ties with this one."""
    return _other_row(OtherRow("last_value"), x)


@function("NTH_VALUE", example="NTH_VALUE(caption, 2) OVER ()")
def nth_value(x: Expr, n: Expr) -> Expr:
    """`x` in the frame's row `n`, from 1."""
    return _other_row(OtherRow("nth_value"), x, n)
