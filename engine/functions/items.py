"""Between a sequence and its items: their types, and UNNEST."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tql.engine.functions.box_formats import format_of_alternatives
from tql.engine.functions.building import is_untyped_null, mismatch, null_of, with_shape
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Expr, Planned
from tql.storage.columns.types import NULL, ColumnType


@dataclass(frozen=True, eq=False)
class Unnested(Planned):
    """An item of the argument, which has a row for each."""


def is_sequence(column_type: ColumnType) -> bool:
    return bool(column_type.rank) and column_type.htype.startswith(("sequence[", "video", "link[video"))


def sequence_type(item: Expr) -> ColumnType:
    shape, htype = (None, *item.type.shape), f"sequence[{item.type.htype}]"
    return replace(item.type, shape=shape, htype=htype, box_format=format_of_alternatives([item]))


def item_type(tensor: ColumnType) -> ColumnType:
    shape = tensor.shape[1:]
    if not is_sequence(tensor):
        return with_shape(tensor, shape)
    htype = tensor.htype.removeprefix("sequence[")[:-1] if tensor.htype.startswith("sequence[") else "image"
    return with_shape(replace(tensor, shape=shape, htype=htype), shape)


@function("UNNEST", example="UNNEST(boxes)")
def unnest(tensor: Expr) -> Expr:
    """A row for each item along the first axis. See [Items and sequences](tensors.md#items-and-sequences)."""
    if is_untyped_null(tensor):
        tensor = null_of(ColumnType(NULL, (None,)))
    if not tensor.rank:
        raise mismatch("a tensor to split", tensor)
    return Unnested(item_type(replace(tensor.type, box_format=format_of_alternatives([tensor]))), args=(tensor,))
