"""Guesses at how many rows a node gives, from row counts and the ranges of integers. No data is read."""

from __future__ import annotations

import math
from typing import NamedTuple

from tql.engine.plan import nodes
from tql.engine.plan.equalities import MIRRORED, equated
from tql.engine.plan.expressions import ColumnRef, Columnwise, Constant, Expr, IsNull, Logical, Map
from tql.engine.tables.fields import Field
from tql.storage.reading.tensor_reader import TensorReader

_UNKNOWN_SHARE = 0.3
_SHARE_OF_ONE_VALUE = 0.05  # where the number of values is not known
_UNKNOWN_ROWS = 1000.0


class Spread(NamedTuple):
    rows: float
    """Of the column's table, before any filter."""
    bounds: tuple[int, int] | None = None

    @property
    def values(self) -> float:
        """No fewer than the distinct values."""
        return max(1.0, min(self.rows, self.bounds[1] - self.bounds[0] + 1) if self.bounds else self.rows)


class Estimator:
    def __init__(self, plan: nodes.Plan) -> None:
        self._rows: dict[nodes.Plan, float] = {}
        self._spreads: dict[int, Spread] = {}
        self._fields: dict[int, tuple[Field, int]] = {}
        self._calls: dict[nodes.Slot, nodes.Plan] = {}
        for node in nodes.walk_plan(plan):
            if isinstance(node, nodes.Scan):
                self._fields |= {i: (f, len(node.table)) for s in node.table.sources for i, f in s.fields.items()}
            elif isinstance(node, nodes.Arguments):
                self._calls[node.slot] = node.child

    def spread(self, expr: Expr) -> Spread | None:
        while isinstance(expr, Map | Columnwise) and len(expr.columns) == 1 and expr.args[0].columns:
            expr = expr.args[0]
        if not isinstance(expr, ColumnRef) or expr.id not in self._fields:
            return None
        if expr.id not in self._spreads:
            field, rows = self._fields[expr.id]
            self._spreads[expr.id] = Spread(rows, _bounds_of(field))
        return self._spreads[expr.id]

    def rows(self, node: nodes.Plan) -> float:
        if node not in self._rows:
            self._rows[node] = max(1.0, self._estimate(node))
        return self._rows[node]

    def note(self, node: nodes.Plan, rows: float) -> None:
        self._rows[node] = max(1.0, rows)

    def _estimate(self, node: nodes.Plan) -> float:
        match node:
            case nodes.Scan():
                return len(node.table)
            case nodes.Reference(slot=nodes.Slot(definition=nodes.Plan() as definition)):
                return Estimator(definition).rows(definition)
            case nodes.Reference():
                return self.rows(self._calls[node.slot]) if node.slot in self._calls else _UNKNOWN_ROWS
            case nodes.Filter():
                return self.rows(node.child) * math.prod(map(self.share, node.conditions))
            case nodes.Aggregate():
                spreads = [self.spread(expr) for _, expr in node.keys]
                return min(self.rows(node.child), math.prod(each.values if each else math.inf for each in spreads))
            case nodes.Limit() if node.count is not None and not node.within:
                return min(node.count, self.rows(node.child))
            case nodes.OneRow():
                return 1
            case nodes.Join(kind="semi" | "anti"):
                return self.rows(node.left) * _UNKNOWN_SHARE
            case nodes.Join(kind="inner" | "full"):
                sizes = self.rows(node.left), self.rows(node.right)
                return max(sizes) if node.conditions else math.prod(sizes)
            case nodes.Union() | nodes.Recursion():
                return sum(map(self.rows, node.children))
        return self.rows(node.children[0])

    def share(self, condition: Expr) -> float:
        """Of the rows, how many it keeps."""
        match condition:
            case _ if condition.written_out_size > 1000:
                return _UNKNOWN_SHARE
            case Logical(operator="and"):
                return math.prod(map(self.share, condition.args))
            case Logical():
                return min(1.0, sum(map(self.share, condition.args)))
            case Map(name="not"):
                return max(_SHARE_OF_ONE_VALUE, 1 - self.share(condition.args[0]))
            case IsNull():
                return _SHARE_OF_ONE_VALUE
            case Map(args=(column, Constant() as bound)) | Columnwise(args=(column, Constant() as bound)):
                if condition.name in MIRRORED:
                    return self._share_of_comparison(condition.name, column, bound)
        return _SHARE_OF_ONE_VALUE if equated(condition) else _UNKNOWN_SHARE

    def _share_of_comparison(self, operator: str, column: Expr, bound: Constant) -> float:
        spread = self.spread(column)
        if operator in ("=", "!="):
            share = 1 / spread.values if spread and spread.bounds else _SHARE_OF_ONE_VALUE
            return share if operator == "=" else 1 - share
        if not spread or not spread.bounds or not isinstance(bound.value, int):
            return _UNKNOWN_SHARE
        low, high = spread.bounds
        below = min(1.0, max(0.0, (bound.value - low) / (high - low + 1)))
        return max(1 / spread.values, below if operator in ("<", "<=") else 1 - below)


def _bounds_of(field: Field) -> tuple[int, int] | None:
    if isinstance(field, TensorReader):
        return field.summary.integer_bounds
    blocks = [block for block in field.blocks() or () if block.nulls != block.rows]
    if blocks and all(type(block.low) is type(block.high) is int for block in blocks):
        return min(block.low for block in blocks), max(block.high for block in blocks)
    return None
