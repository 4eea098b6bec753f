"""Keys of a grouping that come from the small side of a join are told apart there, once, and go on as one number."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.grouping import numbered_rows
from tql.engine.operators.join import JoinOperator
from tql.engine.operators.merging import in_order
from tql.engine.plan import nodes
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import computed_column
from tql.storage.columns.column import DenseColumn
from tql.storage.columns.types import INT64, Array, ColumnType, narrowest_integer

_OWN_IDS = -(2**41)  # below any that a plan has
_ROWS_FOR_A_PARTNER = 4  # at least, unless numbering costs nothing


def with_numbered_keys(
    pipeline: Pipeline, node: nodes.Aggregate, aggregate: Callable[[Pipeline, nodes.Aggregate], Batch]
) -> Batch:
    operators, keys = list(pipeline.operators), list(node.keys)
    replaced: list[tuple[ColumnRef, Batch, Array, list[tuple[ColumnRef, Expr]]]] = []
    for at, join in enumerate(operators):
        if not isinstance(join, JoinOperator) or not len(right := join.right):
            continue
        own = [key for key in keys if _is_from(key[1], join)]
        if own and (numbers := _numbers_of(join, [expr for _, expr in own], node.expected_rows)):
            given, key = (computed_column(_OWN_IDS - 2 * at - n, "key", ColumnType(INT64), False) for n in range(2))
            narrow = DenseColumn(numbers[0].astype(narrowest_integer(0, len(numbers[1]))))
            operators[at] = join.with_right_column(given.id, narrow)
            keys = [each for each in keys if each not in own] + [(key, given)]
            replaced.append((key, right, numbers[1], own))
    if not replaced:
        return aggregate(pipeline, node)
    groups = aggregate(replace(pipeline, operators=tuple(operators)), replace(node, keys=tuple(keys), is_ordered=False))
    columns = dict(groups.computed)
    for key, right, firsts, own in replaced:
        rows = right.take(firsts.take(columns.pop(key.id).values))
        columns |= {ref.id: read_column(rows, expr) for ref, expr in own}
    groups = Batch(len(groups), computed=columns)
    return in_order(groups, node) if node.is_ordered else groups


def _is_from(key: Expr, join: JoinOperator) -> bool:
    return bool(key.columns) and key.is_harmless and all(column.id in join.right_ids for column in key.columns)


def _numbers_of(join: JoinOperator, keys: list[Expr], expected_rows: float) -> tuple[Array, Array] | None:
    """Each right row's number, and each number's first row. None where that would not pay."""
    if len(keys) == 1 and isinstance(keys[0], ColumnRef) and not keys[0].dtype.is_coded:
        return None
    if join.is_told_apart_by(keys):
        return (rows := np.arange(len(join.right))), rows
    if len(join.right) * _ROWS_FOR_A_PARTNER > expected_rows:
        return None
    return numbered_rows(read_column(join.right, key) for key in sorted(keys, key=lambda key: key.dtype.is_coded))
