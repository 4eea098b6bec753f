"""The sequences into which GROUP BY collects a column. They hold row positions, and are read only on demand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.operators.union import Branch, Derived
from tql.engine.optimizer.use_hidden_shapes import is_slice_of_items, shapes_of
from tql.engine.plan import clauses
from tql.engine.plan.expressions import ColumnRef, Constant, Expr, Subscript
from tql.engine.tables.batch import Batch
from tql.engine.tables.fields import Field, Subscriptable, Unindexed, unpadded
from tql.engine.vectorized.evaluator import Evaluator
from tql.engine.vectorized.subscripts import shape_matrix, subscript
from tql.storage.columns.column import (
    Column,
    DenseColumn,
    RaggedColumn,
    Rows,
    offsets_of,
    row_array,
    sizes_of,
    with_null_rows,
)
from tql.storage.columns.types import Array
from tql.storage.errors import ExecutionError

_HINT = "Read it as it is, which gives lists; take an item, as in s[0]; or split it with UNNEST."


def collect(groups: Batch, items: Batch, node: clauses.Collect) -> Batch:
    members = groups.read(node.members.id).astype(np.dtype(np.int64)).as_ragged()
    members = members.with_valid(None) if members.validity().all() else members
    fields: dict[int, Field] = {}
    for ref, expr in node.columns:
        assert ref.shapes is not None
        fields |= {ref.id: _SequenceField(items, expr, members), ref.shapes.id: _ShapesField(items, expr, members)}
    return groups.with_source(fields)


class Collected(NamedTuple):
    """Some rows of a collected column."""

    rows: Batch
    expr: Expr
    members: RaggedColumn
    """Which of `rows` each sequence has."""

    @property
    def items(self) -> Batch:
        return self.rows.take(self.members.values)

    @property
    def is_uneven(self) -> bool:
        """Whether the items of a sequence may not make one array."""
        return self.expr.nullable or self.expr.type.fixed_shape is None


def collected(rows: Batch, expr: Expr) -> Collected | None:
    """If the expression is a collected column, or a constant slice of one's items."""
    if is_slice_of_items(expr) and all(isinstance(bound, Constant) and not bound.nullable for bound in expr.args[1:]):
        assert isinstance(expr, Subscript)
        if (whole := collected(rows, expr.args[0])) is None or not len(rows):
            return whole
        bounds = [Evaluator(rows).evaluate(bound) for bound in expr.args[1:]]
        members = subscript(whole.members, bounds, expr.steps[:1]).as_ragged()
        return whole._replace(members=members.with_valid(whole.members.valid))
    if not (isinstance(expr, ColumnRef) and expr.rank and (source := rows.source_of(expr.id))):
        return None
    if not isinstance(field := unpadded(source.fields[expr.id]), _SequenceField):
        return None
    if field is source.fields[expr.id]:
        return Collected(field.rows, field.expr, field.members.take(source.rows))
    groups = row_array(source.rows)
    return Collected(field.rows, field.expr, field.members.take(groups[groups >= 0]).spread(groups >= 0))


@dataclass(eq=False)
class _Grouped(Unindexed):
    rows: Batch
    expr: Expr
    members: RaggedColumn

    def _shapes(self, members: RaggedColumn, item_shapes: Array) -> Array:
        """Where items differ, this bounds their shapes, as it does for a stored sequence."""
        lengths = np.diff(members.offsets)
        shapes = np.zeros((len(members), 1 + self.expr.rank), np.int64)
        shapes[:, 0] = lengths
        if len(item_shapes):
            shapes[lengths > 0, 1:] = np.maximum.reduceat(item_shapes, members.offsets[:-1][lengths > 0])
        return shapes


class _ShapesField(_Grouped):
    def read(self, rows: Rows) -> Column:
        members = self.members.take(rows)
        item_shapes = np.zeros((len(members.values), self.expr.rank), np.int64)
        if item_shapes.size:
            column = read_column(self.rows.take(members.values), shapes_of(self.expr))
            if len(present := np.flatnonzero(column.validity())):
                item_shapes[present] = shape_matrix(column.take(present))
        return DenseColumn(self._shapes(members, item_shapes), members.valid)


class _SequenceField(_Grouped, Subscriptable, Derived):
    def made_from(self, rows: Array) -> list[Branch]:
        members = self.members.take(rows)
        return [
            Branch(np.repeat(np.arange(len(rows)), np.diff(members.offsets)), self.rows.take(members.values), self.expr)
        ]

    def read(self, rows: Rows) -> Column:
        return self._stacked(self.members.take(rows))

    def read_subscript(self, rows: Rows, expr: Subscript, bounds: Sequence[Column]) -> Column | None:
        first, *others = expr.steps
        used = 2 if isinstance(first, int) else int(first == "index")
        within, item = expr.args[1 + used :], self.expr
        if first == "new" or self.members.valid is not None or not all(isinstance(each, Constant) for each in within):
            return None
        if any(step != "all" for step in others):  # so that it reaches the items' own tiles, and may even them out
            shape = expr.type.shape[first != "index" :]
            if "index" in others and first != "index":  # one item out of range makes the whole row NULL
                return None
            item = Subscript(replace(expr.type, shape=shape), tuple(others), args=(item, *within))
        chosen = subscript(self.members.take(rows), bounds[:used], [first])
        if chosen.rank:
            return replace(self, expr=item)._stacked(chosen.as_ragged())
        items = read_column(self.rows.take(chosen.values[chosen.validity()]), item)
        return items if chosen.valid is None else with_null_rows(items, chosen.valid)

    def _stacked(self, members: RaggedColumn) -> Column:
        items = read_column(self.rows.take(members.values), self.expr)
        if not items.validity().all():
            raise ExecutionError("a sequence that has a NULL among its items is no tensor", hint=_HINT)
        shapes = self._shapes(members, item_shapes := items.row_shapes())
        bounds = np.repeat(shapes[:, 1:], shapes[:, 0], axis=0)
        if (differs := (bounds != item_shapes).any(axis=1)).any():
            own, bound = (tuple(each[np.argmax(differs)].tolist()) for each in (item_shapes, bounds))
            raise ExecutionError(
                f"a sequence with items of the shapes {own} and up to {bound} is no tensor", hint=_HINT
            )
        offsets = offsets_of(sizes_of(shapes))
        return RaggedColumn(items.values.reshape(-1), offsets, shapes, members.valid, items.dictionary)
