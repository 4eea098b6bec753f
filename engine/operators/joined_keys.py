"""Keys of a grouping that come from one side of a join are told apart there, once, and go on as one number."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.memory import retained, working_bytes
from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.grouping import numbered_rows
from tql.engine.operators.join import JoinOperator
from tql.engine.operators.key_sets import KeySet, filterable
from tql.engine.operators.merging import in_order
from tql.engine.plan import nodes
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.fields import Field, MemoryField, PositionField
from tql.engine.tables.relation import computed_column
from tql.storage.columns.column import DenseColumn, row_array
from tql.storage.columns.types import INT64, INTERVAL, Array, ColumnType, narrowest_integer

Key = tuple[ColumnRef, Expr]

_OWN_IDS = -(2**41)  # below any that a plan has
_ROWS_FOR_A_PARTNER = 4  # at least, unless numbering costs nothing
_MOST_CHECKED = 8  # rows of the table for each that reaches the aggregate
_TEMPORARY_BYTES = 128


class _Numbering(NamedTuple):
    rows: Batch
    keys: list[Key]
    numbers: Field
    firsts: Array | None = None
    """A row for each number, unless that is the row's own."""


def with_numbered_keys(
    pipeline: Pipeline, node: nodes.Aggregate, aggregate: Callable[[Pipeline, nodes.Aggregate], Batch]
) -> Batch:
    operators, table, keys = list(pipeline.operators), pipeline.table, list(node.keys)
    replaced: dict[int, _Numbering] = {}
    for at, side in enumerate([*operators, table]):
        if not isinstance(side, JoinOperator | Batch) or (side is table and pipeline.runner):  # others read that
            continue
        if (found := _of_join(side, node) if isinstance(side, JoinOperator) else _by_id(side, node)) is None:
            continue
        given, key = (computed_column(_OWN_IDS - 2 * at - n, "key", ColumnType(INT64), False) for n in range(2))
        if isinstance(side, JoinOperator):
            operators[at] = side.with_right_field(given.id, found.numbers)
        else:
            table = table.with_source({given.id: found.numbers})
        keys, replaced[key.id] = [*(each for each in keys if each not in found.keys), (key, given)], found
    if not replaced:
        return aggregate(pipeline, node)
    groups = aggregate(
        replace(pipeline, table=table, operators=tuple(operators)), replace(node, keys=tuple(keys), is_ordered=False)
    )
    numbers, groups = groups.computed, groups.only(groups.computed.keys() - replaced.keys())
    for key_id, (rows, own, _, firsts) in replaced.items():
        places = numbers[key_id].values.astype(np.int64, copy=False)
        groups = groups.beside(_keys_of(rows.take(places if firsts is None else firsts.take(places)), own))
    return in_order(groups, node) if node.is_ordered else groups


def _keys_of(rows: Batch, keys: Sequence[Key]) -> Batch:
    """A plain column is read when it is needed, which may be for the first few groups only."""
    plain = rows.renumbered((ref.id, expr.id) for ref, expr in keys if isinstance(expr, ColumnRef)).without_tables()
    return plain.with_columns(
        {ref.id: read_column(rows, expr) for ref, expr in keys if not isinstance(expr, ColumnRef)}
    )


def _keys_from(rows: Batch, node: nodes.Aggregate, ids: Set[int]) -> list[Key]:
    """No keys if they are one number anyway."""
    keys = [(ref, e) for ref, e in node.keys if e.columns and e.is_harmless and all(c.id in ids for c in e.columns)]
    keys = [(ref, e) for ref, e in keys if not any(rows.may_fail_to_read(c.id) for c in e.columns)]
    return [] if len(keys) == 1 and isinstance(keys[0][1], ColumnRef) and not keys[0][1].dtype.is_coded else keys


def _of_join(join: JoinOperator, node: nodes.Aggregate) -> _Numbering | None:
    right, keys = join.right, _keys_from(join.right, node, join.right_ids)
    if not keys or not len(right):
        return None
    exprs = sorted((expr for _, expr in keys), key=lambda expr: expr.dtype.is_coded)
    if join.is_told_apart_by(exprs):
        return _Numbering(right, keys, PositionField())
    if len(right) * _ROWS_FOR_A_PARTNER > node.expected_rows or len(right) * _TEMPORARY_BYTES > working_bytes():
        return _by_id(right, node)
    if any(expr.dtype == INTERVAL or expr.dtype.kind == "float" for expr in exprs):
        # A row without a partner could lend its group -0.0 for 0.0, or 1 month for 30 days.
        return _by_id(right, node)
    numbers, firsts = numbered_rows(read_column(right, expr) for expr in exprs)
    narrow = DenseColumn(retained(numbers.astype(narrowest_integer(0, len(firsts)))))
    return _Numbering(right, keys, MemoryField(narrow), firsts)


def _by_id(rows: Batch, node: nodes.Aggregate) -> _Numbering | None:
    """A table's text need not be read beside an integer that tells its rows apart."""
    if not 0 < len(rows) <= min(_MOST_CHECKED * node.expected_rows, working_bytes() // 32):
        return None
    for source in rows.sources:
        keys = _keys_from(rows, node, source.fields.keys())
        column = next(filter(None, (filterable(expr) for _, expr in keys)), None)
        if not column or not any(expr.dtype.is_coded for _, expr in keys):
            continue
        if (read := rows.read(column.id)).valid is not None:  # as a left join's row of NULLs makes it
            continue
        ids, places = KeySet(read.values), KeySet(row_array(source.rows))
        if ids.is_dense and places.is_dense and ids.count == places.count:
            numbers, firsts = ids.own_numbers(), np.empty(ids.count, np.int64)
            firsts[numbers] = np.arange(len(numbers))
            return _Numbering(rows, keys, MemoryField(DenseColumn(numbers)), firsts)
    return None
