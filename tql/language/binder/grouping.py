"""GROUP BY: moves keys and aggregates out of expressions and into one Aggregate node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tql.engine.functions.building import constant, require_comparable
from tql.engine.functions.indexing import subscript
from tql.engine.plan import nodes
from tql.engine.plan.explain import describe
from tql.engine.plan.expressions import Accumulate, ColumnRef, Constant, Expr
from tql.language.binder.context import Context
from tql.language.binder.subquery_joins import SubqueryJoins
from tql.storage.columns.types import INT64, ColumnType
from tql.storage.errors import BindError, Error, Span, UnsupportedError


@dataclass(frozen=True, eq=False)
class GroupingBits(Expr):
    """GROUPING(...): a bit for each argument, which is set where the grouping set leaves that key out."""

    @property
    def has_aggregate(self) -> bool:
        return True


class Grouping:
    def __init__(
        self,
        context: Context,
        child: nodes.Plan,
        keys: Sequence[Expr],
        sets: Sequence[Sequence[Expr]],
        tensor_reductions: Mapping[Expr, str],
        allows_tensors: bool = False,
    ) -> None:
        self._context, self._child, self._sets, self._tensor_reductions = context, child, sets, tensor_reductions
        for key in keys:
            require_comparable(key, "grouping by")
            if key.rank and not allows_tensors:
                hint = "Use a scalar that is computed from it, such as labels[0] or LEN(labels)."
                raise UnsupportedError("grouping by a tensor is not supported", key.span, hint)
        self._keys = {
            key: context.new_column(describe(key), key.type, key.nullable or bool(sets)) for key in dict.fromkeys(keys)
        }
        self._set_number = context.new_column("grouping set", ColumnType(INT64), nullable=False) if sets else None
        self._states: dict[Expr, ColumnRef] = {}
        self._lifted: dict[Expr, Expr] = {}

    def node(self, below: SubqueryJoins) -> nodes.Aggregate:
        """Call this after every expression has been lifted."""
        keys, states = (tuple((r, below.lift(e)) for e, r in part.items()) for part in (self._keys, self._states))
        sets = tuple(frozenset(self._keys[key].id for key in each) for each in self._sets)
        return nodes.Aggregate(below.plan, keys, states, sets, self._set_number)

    def lift(self, expr: Expr, place: Span | None = None) -> Expr:
        """The expression in terms of the Aggregate node's columns."""
        if expr.is_constant and not (self._sets and place is None and expr in self._keys):
            return expr
        if expr not in self._lifted:
            self._lifted[expr] = self._lift(expr, expr.span or place)
        return self._lifted[expr].at(expr.span)

    def _lift(self, expr: Expr, place: Span | None) -> Expr:
        if expr in self._keys:
            return self._keys[expr]
        if isinstance(expr, Accumulate):
            self._states[expr] = self._context.new_column(describe(expr.at(place)), expr.type)
            return self._states[expr]
        if isinstance(expr, GroupingBits):
            return self._bits(expr)
        if isinstance(expr, ColumnRef):
            if expr.id in self._child.column_ids:
                raise self._ungrouped(expr, place)
            return expr  # from an outer query, and so the same in every row
        if expr in self._tensor_reductions and not expr.has_aggregate and any(c.rank for c in expr.columns):
            raise _bare_reduction(self._tensor_reductions[expr], expr)
        # A column of a view is itself an expression, whose parts lie in another query's text.
        args = (arg if arg.span and place and arg.span.query == place.query else arg.at(None) for arg in expr.args)
        return replace(expr, args=tuple([self.lift(arg, place) for arg in args]))

    def _bits(self, call: GroupingBits) -> Expr:
        for arg in call.args:
            if arg not in self._keys:
                raise BindError("GROUPING takes only keys of GROUP BY", arg.span or call.span)
        if self._set_number is None:
            return constant(0)
        bits = [sum((arg not in keys) << at for at, arg in enumerate(call.args[::-1])) for keys in self._sets]
        return subscript(Constant(ColumnType(INT64, (len(bits),)), np.array(bits)), [self._set_number])

    def _ungrouped(self, column: ColumnRef, place: Span | None) -> Error:
        name = column.name if place is None or place.text == "*" else place.text
        if place is not None and place.text == "*":
            hint = "Name the keys and the aggregates to select."
            return UnsupportedError(f'collecting "{name}" into a sequence for each group is not supported', place, hint)
        if column.rank:
            return UnsupportedError(
                f'collecting the tensor "{name}" into a sequence for each group is not supported',
                place,
                f"Aggregate a scalar that is computed from it, such as SUM(LEN({name})).",
            )
        return BindError(
            f'"{name}" has many values in a group',
            place,
            f"Add it to GROUP BY, or aggregate it, as in MIN({name}).",
        )


def _bare_reduction(function: str, call: Expr) -> BindError:
    text = describe(call)
    return BindError(
        f"{text} reduces a tensor within each row, but this query combines rows",
        call.span,
        f"For one number for each group, write {function}({text}). For a mean tensor, use ELEMENTWISE_AVG.",
    )
