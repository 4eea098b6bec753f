"""Plans UNNEST, in a select list or in FROM, and UNGROUP BY."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from tql.engine.functions.items import Unnested, is_sequence, unnest
from tql.engine.optimizer.use_hidden_shapes import length_of
from tql.engine.plan import clauses
from tql.engine.plan.explain import describe
from tql.engine.plan.expressions import ColumnRef, Expr, reads_wide, rewrite, walk
from tql.engine.tables.relation import WIDE_ROW_BYTES
from tql.language import syntax
from tql.language.binder.context import Bound, Context
from tql.language.binder.expressions import ExpressionBinder
from tql.language.binder.scope import Entry, Scope
from tql.language.binder.subquery_joins import SubqueryJoins
from tql.language.parsing.unsupported import refusal
from tql.storage.errors import BindError, Span


def planned_unnests(
    joins: SubqueryJoins, exprs: Iterable[Expr], context: Context, keeps_empty: bool = False
) -> Callable[[Expr], Expr]:
    """Splits the rows by each UNNEST in these expressions. Returns what puts the items in their places."""
    pending, items = _calls_in(exprs), dict[Expr, Expr]()

    def with_items(expr: Expr) -> Expr:
        return rewrite(expr, lambda node: node, dict(items)).at(expr.span) if expr.has_subquery else expr

    while pending:
        innermost = [call for call in pending if set(_calls_in(call.args)) <= items.keys()]
        tensors = [joins.lift(with_items(call.args[0])) for call in innermost]
        refs = [
            _item_column(call, tensor, keeps_empty or len(tensors) > 1, context)
            for call, tensor in zip(innermost, tensors, strict=True)
        ]
        lengths = tuple(map(length_of, tensors))
        joins.plan = clauses.Unnest(joins.plan, tuple(zip(refs, tensors, strict=True)), lengths, keeps_empty)
        items |= dict(zip(innermost, refs, strict=True))
        pending = [call for call in pending if call not in items]
    return with_items


def _calls_in(exprs: Iterable[Expr]) -> list[Expr]:
    return [node for node in walk(each for each in exprs if each.has_subquery) if isinstance(node, Unnested)]


def _item_column(call: Expr, tensor: Expr, may_be_shorter: bool, context: Context) -> ColumnRef:
    nullable = may_be_shorter or is_sequence(tensor.type)
    column = context.new_column(describe(call), call.type, nullable)
    if call.type.fixed_shape is None:
        row_bytes = max(column.row_bytes, sum(each.row_bytes for each in tensor.columns))
        column = replace(column, row_bytes=row_bytes, is_wide=reads_wide([tensor]))
    else:
        column = replace(column, row_bytes=max(1, column.row_bytes), is_wide=column.row_bytes > WIDE_ROW_BYTES)
    column = replace(column, has_parts=column.is_wide and is_sequence(tensor.type))
    return context.with_shapes(column) if column.rank else column


def is_unnest(node: syntax.Node) -> bool:
    return isinstance(node, syntax.TableFunction) and node.function.path.upper() == "UNNEST"


def unnest_table(
    node: syntax.TableFunction, joins: SubqueryJoins, scope: Scope, context: Context, keeps_empty: bool = False
) -> Scope:
    """Splits the rows, whose columns are in `scope`. Returns the scope of the items."""
    if not node.arguments or len(node.column_aliases) > len(node.arguments):
        raise BindError("UNNEST takes one or more tensors, and at most one name for each", node.span)
    binder = ExpressionBinder(scope, context)
    try:
        tensors = [binder.for_each_row(argument, "UNNEST") for argument in node.arguments]
    except BindError as error:
        if not scope.tables and context.outer is None and error.message.startswith("no tensor named"):
            error.hint = "Name the table before it, as in FROM dataset, UNNEST(boxes) AS u(box)."
        raise
    calls = [binder.at_any_rank(lambda args: unnest(args[0]), [each]).at(each.span) for each in tensors]
    if keeps_empty and _calls_in(tensors):
        raise refusal("UNNEST of UNNEST in a LEFT JOIN", node.span)
    with_items, table = planned_unnests(joins, calls, context, keeps_empty), node.alias.path if node.alias else "unnest"
    names = [table] if len(calls) == 1 else [describe(each).rpartition(".")[2].strip('"') for each in tensors]
    names[: len(node.column_aliases)] = [name.path for name in node.column_aliases]
    return Scope([Entry(table, name, with_items(call)) for name, call in zip(names, calls, strict=True)], (table,))


def ungrouped(bound: Bound, place: Span, context: Context) -> Bound:
    """The sequences are split or, if there are none, all tensors. Other columns are repeated."""
    tensors = [expr for _, expr in bound.columns if expr.rank]
    if not tensors:
        raise BindError("UNGROUP BY SPLIT needs a sequence or a tensor to split, but every column is a scalar", place)
    calls = {each: unnest(each).at(each.span) for each in [t for t in tensors if is_sequence(t.type)] or tensors}
    with_items = planned_unnests(joins := SubqueryJoins(bound.plan, context), calls.values(), context)
    return Bound(joins.plan, [(name, with_items(calls.get(expr, expr))) for name, expr in bound.columns])
