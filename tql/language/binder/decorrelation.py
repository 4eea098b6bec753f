"""Turns a correlated subquery into a join, so that it runs once and not once for each row.

The distinct combinations of its arguments, its calls, become a table. That table is joined in at the
bottom of the subquery, each step above works on every call apart, and the result is joined back by call.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tql.engine.functions.comparison import compare
from tql.engine.functions.conditionals import coalesce
from tql.engine.functions.windows import partitioned_by
from tql.engine.plan import clauses, nodes, searches
from tql.engine.plan.expressions import ColumnRef, Expr, columns_of
from tql.engine.plan.nodes import Plan
from tql.language.binder.context import Context, Correlation
from tql.language.parsing.unsupported import refusal
from tql.storage.columns.types import INT64, ColumnType
from tql.storage.errors import Span

_ACROSS_CALLS: dict[type[Plan], str] = {
    nodes.Numbered: "ROW_NUMBER() without OVER",
    clauses.Sample: "SAMPLE BY",
    searches.Nearest: "APPROXIMATE",
    searches.Relevance: "BM25_SIMILARITY",
    clauses.Expand: "EXPAND BY",
    clauses.Collect: "a GROUP BY into sequences",
}
"""Steps that would mix the rows of different calls."""


def used_parameters(correlation: Correlation, plan: Plan, exprs: Iterable[Expr] = ()) -> nodes.Computed:
    if not correlation.parameters:
        return ()
    used = columns_of([*exprs, *(expr for node in nodes.walk_plan(plan) for expr in node.expressions)])
    return tuple((ref, expr) for expr, ref in correlation.parameters.items() if ref in used)


def computed_parameters(correlation: Correlation) -> nodes.Computed:
    return tuple((ref, expr) for expr, ref in correlation.parameters.items())


def reads_any(plan: Plan, columns: frozenset[ColumnRef]) -> bool:
    return any(not columns.isdisjoint(expr.columns) for node in nodes.walk_plan(plan) for expr in node.expressions)


def has_draws(plan: Plan) -> bool:
    return any(isinstance(node, clauses.Counted) for node in nodes.walk_plan(plan))


def dependent_join(join: nodes.Join, parameters: nodes.Computed, context: Context) -> nodes.Join:
    """The join, whose right side reads parameters that are given by expressions on the left."""
    if has_draws(join.right):  # then rows with equal arguments still have a call each
        row, own = (context.new_column("row", ColumnType(INT64), nullable=False) for _ in range(2))
        join, parameters = replace(join, left=clauses.Counted(join.left, row)), (*parameters, (own, row))
    calls = _Calls(parameters, context, join.span)
    left = nodes.Arguments(join.left, calls.slot, parameters, calls.new_number())
    right, number = calls.push(join.right)
    same_call = compare("=", left.number, number)
    return replace(join, left=left, right=right, conditions=(same_call, *join.conditions), is_dependent=True)


def arguments_and_calls(
    plan: Plan, parameters: nodes.Computed, context: Context
) -> tuple[nodes.Arguments, nodes.Reference]:
    """The plan with the number of each row's call, and the table of calls, which can be read after it."""
    calls = _Calls(parameters, context, None)
    return nodes.Arguments(plan, calls.slot, parameters, calls.new_number()), calls.table(calls.new_number())


class _Calls:
    def __init__(self, parameters: nodes.Computed, context: Context, span: Span | None) -> None:
        self._parameters, self._context, self._span = frozenset(ref for ref, _ in parameters), context, span
        self._ids = tuple((ref.id, ref.id) for ref, _ in parameters)
        self.slot = nodes.Slot(f"the distinct values of {', '.join(ref.name for ref, _ in parameters)}")
        self._slots_by_call: dict[nodes.Slot, ColumnRef] = {}
        """The slots whose rows belong to one call each, such as a recursion's, and the column that says which."""

    def new_number(self) -> ColumnRef:
        return self._context.new_column("call", ColumnType(INT64), nullable=False)

    def table(self, number: ColumnRef | None = None) -> nodes.Reference:
        return nodes.Reference(self.slot, self._ids, number)

    def push(self, node: Plan) -> tuple[Plan, ColumnRef]:
        """The node's rows for every call, with the parameters as columns, and the column that numbers the call."""
        if not self._differs_by_call(node):
            number = self.new_number()
            return nodes.Join(self.table(number), node, "inner"), number
        match node:
            case nodes.Join(kind="full"):
                return self._full_join(node)
            case nodes.Join():
                return self._join(node)
            case nodes.Union():
                branches, numbers = zip(*map(self.push, node.branches), strict=True)
                number = self.new_number()
                return self._looked_up(nodes.Union(branches, (*node.columns, (number, numbers))), number)
            case nodes.SetOperation() if node.keys:
                (left, number), (right, other) = self.push(node.left), self.push(node.right)
                return replace(node, left=left, right=right, keys=(*node.keys, (number, other))), number
            case nodes.Recursion():
                return self._recursion(node)
            case nodes.Reference():
                number = self.new_number()
                ids = (*node.ids, (number.id, self._slots_by_call[node.slot].id))
                return self._looked_up(replace(node, ids=ids), number)
            case nodes.Distinct(keys=()):
                pass
            case nodes.Unary() if type(node) not in _ACROSS_CALLS:
                return self._unary(node)
        what = _ACROSS_CALLS.get(type(node), "a set operation on whole rows")
        raise refusal(f"{what} that refers to an outer query", self._span)

    def _differs_by_call(self, plan: Plan) -> bool:
        return (
            reads_any(plan, self._parameters)
            or has_draws(plan)
            or any(
                isinstance(node, nodes.Reference) and node.slot in self._slots_by_call for node in nodes.walk_plan(plan)
            )
        )

    def _recursion(self, node: nodes.Recursion) -> tuple[Plan, ColumnRef]:
        left, first = self.push(node.left)
        number = self._slots_by_call[node.slot] = self.new_number()
        right, again = self.push(node.right)
        columns, keys = (*node.columns, (number, first, again)), node.distinct_by and (*node.distinct_by, number)
        return self._looked_up(replace(node, left=left, right=right, columns=columns, distinct_by=keys), number)

    def _unary(self, node: nodes.Unary) -> tuple[Plan, ColumnRef]:
        child, number = self.push(node.child)
        match node:
            case nodes.Aggregate():
                key = self.new_number()
                sets = tuple(each | {key.id} for each in node.sets)
                keys = ((key, number), *node.keys)
                return self._looked_up(replace(node, child=child, keys=keys, sets=sets, for_each=self.slot), key)
            case nodes.Window():
                columns = tuple((ref, partitioned_by(expr, number)) for ref, expr in node.columns)
                return nodes.Window(child, columns), number
            case nodes.Distinct() | clauses.Arrange():
                return replace(node, child=child, keys=(number, *node.keys)), number
            case nodes.Limit():
                return replace(node, child=child, within=number), number
        return node.with_children([child]), number

    def _join(self, node: nodes.Join) -> tuple[Plan, ColumnRef]:
        left, number = self.push(node.left)
        if not self._differs_by_call(node.right):
            return replace(node, left=left), number
        right, other = self.push(node.right)
        return replace(node, left=left, right=right, conditions=(compare("=", number, other), *node.conditions)), number

    def _full_join(self, node: nodes.Join) -> tuple[Plan, ColumnRef]:
        left, number = self.push(node.left)
        if node.is_dependent and isinstance(left, nodes.Arguments):
            # Matched with another call's values, a right row would count as one without a partner.
            self._slots_by_call[left.slot] = own = self.new_number()
            left = replace(left, parameters=(*left.parameters, (own, number)))
        right, other = self.push(node.right)
        join = replace(node, left=left, right=right, conditions=(compare("=", number, other), *node.conditions))
        either, of_either = self.new_number(), coalesce(replace(number, has_nulls=True), replace(other, has_nulls=True))
        return self._looked_up(nodes.Project(join, ((either, of_either),)), either)

    def _looked_up(self, plan: Plan, number: ColumnRef) -> tuple[Plan, ColumnRef]:
        return nodes.Lookup(plan, self.table(), number), number
