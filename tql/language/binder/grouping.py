"""GROUP BY: moves keys and aggregates out of expressions and into one Aggregate node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tql.engine.functions.building import require_comparable
from tql.engine.plan import nodes
from tql.engine.plan.explain import describe
from tql.engine.plan.expressions import Accumulate, ColumnRef, Expr
from tql.language.binder.scope import Scope
from tql.storage.errors import BindError, Error, Span, UnsupportedError


class Grouping:
    def __init__(self, scope: Scope, keys: Sequence[Expr], tensor_reductions: Mapping[Expr, str]) -> None:
        self._scope, self._tensor_reductions = scope, tensor_reductions
        for key in keys:
            require_comparable(key, "grouping by")
            if key.rank:
                hint = "Use a scalar that is computed from it, such as labels[0] or LEN(labels)."
                raise UnsupportedError("grouping by a tensor is not supported", key.span, hint)
        self._keys = {key: scope.new_column(describe(key), key.type, key.nullable) for key in dict.fromkeys(keys)}
        self._states: dict[Expr, ColumnRef] = {}
        self._lifted: dict[Expr, Expr] = {}

    def node(self, child: nodes.Plan) -> nodes.Aggregate:
        """Call this after every expression has been lifted."""
        keys, states = (tuple((ref, expr) for expr, ref in part.items()) for part in (self._keys, self._states))
        return nodes.Aggregate(child, keys, states)

    def lift(self, expr: Expr, place: Span | None = None) -> Expr:
        """The expression in terms of the Aggregate node's columns."""
        if expr not in self._lifted:
            self._lifted[expr] = self._lift(expr, expr.span or place)
        return self._lifted[expr].at(expr.span)

    def _lift(self, expr: Expr, place: Span | None) -> Expr:
        if expr.is_constant:
            return expr
        if expr in self._keys:
            return self._keys[expr]
        if isinstance(expr, Accumulate):
            name = describe(expr.at(place))
            return self._states.setdefault(expr, self._scope.new_column(name, expr.type))
        if isinstance(expr, ColumnRef):
            raise self._ungrouped(expr, place)
        if expr in self._tensor_reductions and not expr.has_aggregate and any(c.rank for c in expr.columns):
            raise _bare_reduction(self._tensor_reductions[expr], expr)
        # A column of a view is itself an expression, whose parts lie in another query's text.
        args = (arg if arg.span and place and arg.span.query == place.query else arg.at(None) for arg in expr.args)
        return replace(expr, args=tuple([self.lift(arg, place) for arg in args]))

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
