"""GROUP BY: moves keys and aggregates out of expressions and into one Aggregate node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tql.engine.functions.box_formats import type_to_hold
from tql.engine.functions.building import constant, null_unless, require_comparable
from tql.engine.functions.indexing import subscript
from tql.engine.functions.items import Unnested, sequence_type
from tql.engine.functions.keys import equality_key
from tql.engine.functions.logic import is_null, negation
from tql.engine.functions.picking import first, stacked
from tql.engine.functions.relevance import Scored
from tql.engine.plan import clauses, nodes
from tql.engine.plan.explain import describe
from tql.engine.plan.expressions import Accumulate, ColumnRef, Constant, Expr, ids_of, rewrite, walk
from tql.language.binder.context import Context
from tql.language.binder.subquery_joins import SubqueryJoins
from tql.storage.columns.types import INT64, ColumnType
from tql.storage.errors import BindError, Error, Span

_USUAL_ITEMS = 32  # in a sequence: a guess, by which morsels are sized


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
    ) -> None:
        self._context, self._child, self._sets, self._tensor_reductions = context, child, sets, tensor_reductions
        for key in keys:
            require_comparable(key, "grouping by")
        self._keys = {
            key: context.new_column(describe(key), equality_key(key).type, key.nullable or bool(sets))
            for key in dict.fromkeys(keys)
        }
        self._set_number = context.new_column("grouping set", ColumnType(INT64), nullable=False) if sets else None
        self._states: dict[Expr, ColumnRef] = {}
        self._lifted: dict[Expr, Expr] = {}
        self._sequences: dict[Expr, ColumnRef] = {}

    def node(self, below: SubqueryJoins) -> nodes.Plan:
        """Call this after every expression has been lifted."""
        keys = tuple((ref, equality_key(below.lift(key))) for key, ref in self._keys.items())
        states, sequences = (tuple((r, below.lift(e)) for e, r in of.items()) for of in (self._states, self._sequences))
        sets = tuple(frozenset(self._keys[key].id for key in each) for each in self._sets)
        if not sequences:
            return nodes.Aggregate(below.plan, keys, states, sets, self._set_number)
        slot, place = nodes.Slot("the rows to collect"), self._context.new_column("place", ColumnType(INT64), False)
        rows, places = nodes.Numbered(clauses.Kept(below.plan, slot), place, is_exact=True), stacked(place)
        members = self._context.new_column("the rows", places.type)
        groups = nodes.Aggregate(rows, keys, (*states, (members, places)), sets, self._set_number)
        return clauses.Collect(groups, sequences, slot, members)

    def collected(self, expr: Expr) -> Expr:
        """A sequence for each group, if the value differs within one. Otherwise the expression as it is."""
        if not self._keys or expr.has_aggregate or expr.has_window or not self._varies(expr):
            return expr
        if expr in self._tensor_reductions:
            raise _bare_reduction(self._tensor_reductions[expr], expr)
        if expr not in self._sequences:
            column = self._context.new_column(describe(expr), sequence_type(expr), bool(self._sets))
            row_bytes = _USUAL_ITEMS * max(1, sum(each.row_bytes for each in expr.columns))
            column = replace(column, row_bytes=row_bytes, is_wide=True, has_parts=True)
            self._sequences[expr] = self._context.with_shapes(column)
        return self._sequences[expr].at(expr.span)

    def _varies(self, expr: Expr) -> bool:
        keyless = rewrite(expr, lambda node: node, dict(self._keys))
        has_unnest = any(isinstance(node, Unnested) for node in walk([keyless]))
        return not has_unnest and not ids_of(keyless).isdisjoint(self._child.column_ids)

    def lift(self, expr: Expr, place: Span | None = None) -> Expr:
        """The expression in terms of the Aggregate node's columns."""
        if expr.is_constant and not (self._sets and place is None and expr in self._keys):
            return expr
        if expr not in self._lifted:
            self._lifted[expr] = self._lift(expr, expr.span or place)
        return self._lifted[expr].at(expr.span)

    def _lift(self, expr: Expr, place: Span | None) -> Expr:
        if expr in self._keys and expr.rank:  # its column holds a digest
            value = self.lift(first(expr), place)
            return null_unless(negation(is_null(self._keys[expr])), value) if self._sets else value
        if expr in self._keys:
            return self._keys[expr]
        if isinstance(expr, Accumulate):
            self._states[expr] = self._context.new_column(describe(expr.at(place)), type_to_hold(expr))
            return self._states[expr]
        if isinstance(expr, Scored) and not expr.has_aggregate:  # scored among the rows, not among the groups
            return null_unless(negation(is_null(self.lift(expr.args[0], place))), self.lift(first(expr), place))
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
        if column.rank:
            hint = f"Aggregate what is computed from it, as in SUM(LEN({name})). Selected by itself, it is collected."
            hint = hint if self._keys else f"Add GROUP BY, or aggregate it, as in SUM(LEN({name}))."
            return BindError(f'"{name}" has many values in a group', place, hint)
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
