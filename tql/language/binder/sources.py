"""Binds one table of a FROM clause: a stored one, a view, a common table, a subquery or a table function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tql.engine.functions.arithmetic import arithmetic
from tql.engine.functions.building import constant, integer_constant
from tql.engine.plan import nodes
from tql.engine.plan.expressions import ColumnRef, Constant, Expr, renumbered, substituted
from tql.engine.tables.batch import Batch
from tql.engine.tables.draws import DRAW, DrawField
from tql.engine.tables.fields import PositionField
from tql.engine.tables.relation import Relation, stored_tensor
from tql.language import syntax
from tql.language.binder.context import ONE_ROW, Bound, Context, StoredQuery
from tql.language.binder.expressions import ExpressionBinder
from tql.language.binder.extent import check_view
from tql.language.binder.scope import Entry, Scope, with_unique_names
from tql.language.binder.subquery_joins import SubqueryJoins
from tql.language.binder.unnesting import is_unnest, unnest_table
from tql.language.limits import MOST_SERIES_ROWS
from tql.storage.columns.types import INT64, ColumnType
from tql.storage.errors import BindError, Error, LimitError, check_limit

_SERIES = {"range": 0, "generate_series": 1}
"""Whether each includes its end."""
_UNNAMED = "unnamed_subquery"


class Rows(NamedTuple):
    """What a FROM clause, or a part of one, gives."""

    plan: nodes.Plan
    scope: Scope
    first: nodes.Plan
    """The plan of its first table, in which ROW_NUMBER() counts."""
    whole_rows_of: object = None


def bind_table(node: syntax.Node, context: Context) -> Rows:
    match node:
        case syntax.DerivedTable():
            return _aliased(
                rows_of_query(context.bind_query(node.query, replace(context, is_inner=True)), _UNNAMED), node
            )
        case syntax.TableFunction() if is_unnest(node):
            joins = SubqueryJoins(nodes.Scan("", Batch(1)), context)
            scope = unnest_table(node, joins, Scope([]), context)
            return Rows(joins.plan, scope, joins.plan)
        case syntax.TableFunction():
            return _aliased(_table_function(node, context), node)
        case syntax.Source(table=syntax.Name() as name, version=None) if name.path.casefold() in context.common_tables:
            common = context.common_tables[name.path.casefold()]
            return _aliased(rows_of_query(common.use(context), name.path), node)
    assert isinstance(node, syntax.Source)
    return _aliased(_from_catalog(node, context), node)


def bind_missing_table(select: syntax.Select, query: syntax.Query, context: Context) -> Rows:
    """Without FROM, a query reads the handle that it is run on. A query inside it does so only if it names data."""
    if context.is_inner and not any(map(_names_data, syntax.walk(replace(query, body=select, common_tables=())))):
        return _scan("", ONE_ROW, context)
    rows = _from_catalog(None, context)
    if context.outer is not None and (name := rows.scope.tables[0]):
        hint = f"Write FROM {name} for all rows, or FROM (SELECT 1) to compute with the outer query's row alone."
        raise BindError("this subquery needs a FROM", select.span, hint)
    return rows


def _names_data(node: syntax.Node) -> bool:
    return isinstance(node, syntax.Name | syntax.Star) or (
        isinstance(node, syntax.Call) and not node.arguments and node.function.path.upper() in ("COUNT", "ROW_NUMBER")
    )


def rows_of_query(bound: Bound, name: str) -> Rows:
    entries = [Entry(name, each, expr) for each, expr in with_unique_names(bound.columns).items()]
    return Rows(bound.plan, Scope(entries, (name,)), bound.plan, bound.whole_rows_of)


def renamed(bound: Bound, names: Sequence[syntax.Name]) -> Bound:
    _check_aliases(names, len(bound.columns))
    columns = [(name.path, expr) for name, (_, expr) in zip(names, bound.columns, strict=False)]
    return bound._replace(columns=columns + bound.columns[len(names) :])


def _check_aliases(names: Sequence[syntax.Name], count: int) -> None:
    if len(names) > count:
        raise BindError(f"{len(names)} names are given for {count} column{'s' * (count != 1)}", names[count].span)


def _aliased(rows: Rows, node: syntax.Source | syntax.DerivedTable | syntax.TableFunction) -> Rows:
    if node.alias is None:
        return rows
    table, names = node.alias.path, [name.path for name in node.column_aliases]
    _check_aliases(node.column_aliases, sum(not entry.is_hidden for entry in rows.scope.entries))
    entries = [
        entry._replace(table=table, name=names[at] if at < len(names) else entry.name, needs_table=False)
        for at, entry in enumerate(rows.scope.entries)
    ]
    return rows._replace(scope=Scope(entries, (table,)))


def _from_catalog(source: syntax.Source | None, context: Context) -> Rows:
    name, table = context.catalog(source)
    if not isinstance(table, StoredQuery):
        check_view(table, place := source.span if source else None)
        context.extent.add_expressions(len(table.columns), place)
        return _scan(name, table, context)
    assert source is not None
    query = table.statement.body
    assert isinstance(query, syntax.Query)
    if name in context.open_views:
        raise BindError(f'the view "{name}" is defined by itself', source.span)
    shared = context.bind_query, context.ids, context.chance, context.extent
    own = Context(context.catalog, {}, context.options, table.statement.mentions, *shared)
    try:
        bound = context.bind_query(query, replace(own, open_views=(*context.open_views, name)))
        bound = renamed(bound, [syntax.Name(source.span, (each,)) for each in table.column_names])
    except Error as error:
        is_named = isinstance(error, LimitError) and context.open_views  # a hundred names would hide the message
        raise error if is_named else error.within(f'view "{name}"') from None
    return rows_of_query(bound, name)


def _scan(name: str, relation: Relation, context: Context) -> Rows:
    rows, exprs = relation.rows, [*relation.columns.values(), *relation.hidden.values()]
    offset = context.ids.take(relation.next_column_id)
    if offset:
        rows = rows.shifted(offset)
        exprs = renumbered(exprs, lambda column_id: column_id + offset)
    computed = (source for source in rows.sources if not source.is_table)
    if draws := {i: DRAW for s in computed for i, field in s.fields.items() if isinstance(field, DrawField)}:
        # A view's augmentations are drawn for the rows of the query that reads it.
        exprs, context.ids.has_draws = [substituted(expr, draws) for expr in exprs], True
    names, shown = [*relation.columns, *relation.hidden], len(relation.columns)
    entries = [Entry(name, names[at], expr, at >= shown, is_direct=True) for at, expr in enumerate(exprs)]
    entries[shown:shown] = [Entry(name, each, reason) for each, reason in relation.unusable.items()]
    stored = [stored_tensor(rows, expr) for expr in exprs]
    for expr, found in zip(exprs, stored, strict=True):
        if found and not expr.rank and found[0].spec.rank is None:
            context.ids.without_sample.update(column.id for column in expr.columns)
    is_whole = any(expr.rank for expr in exprs) and all(stored) and len(rows.tables()) == 1
    plan = nodes.Scan(name, rows)
    readers = [found[0] for found in stored[:shown] if found] if is_whole else None
    return Rows(plan, Scope(entries, (name,)), plan, readers)


def _table_function(node: syntax.TableFunction, context: Context) -> Rows:
    name, binder = node.function.path.lower(), ExpressionBinder(Scope([]), context)
    if name in _SERIES:
        return _series(
            node, [integer_constant(binder.bind(each), f"an argument of {name}") for each in node.arguments], context
        )
    arguments, options = [], {}
    for argument in node.arguments:
        match argument:
            case syntax.Binary(operator="=", left=syntax.Name() as option):
                options[option.path.lower()] = _python_value(binder.bind(argument.right))
            case _:
                arguments.append(_python_value(binder.bind(argument)))
    call = syntax.TableCall(name, tuple(arguments), options)
    return _from_catalog(syntax.Source(node.span, node.function, call=call), context)


def _python_value(expr: Expr) -> Any:
    if not isinstance(expr, Constant) or not expr.dtype.is_basic:
        raise BindError("a table function takes constant text, numbers and lists of them", expr.span)
    return expr.value.tolist() if expr.rank and expr.value is not None else expr.value


def _series(node: syntax.TableFunction, numbers: list[int], context: Context) -> Rows:
    name = node.function.path.lower()
    if not 1 <= len(numbers) <= 3 or numbers[2:] == [0]:
        raise BindError(f"{name} is called as {name}([start], stop, [step]), with a step other than 0", node.span)
    start, stop, step = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
    count = max(0, -((start - stop - _SERIES[name] * (1 if step > 0 else -1)) // step))
    check_limit(count, MOST_SERIES_ROWS, "this series has {} rows", node.span)
    position = context.new_column(name, ColumnType(INT64), nullable=False)
    value: Expr = position if step == 1 else arithmetic("*", position, constant(step))
    value = arithmetic("+", value, constant(start)) if start else value
    plan = nodes.Scan(name, Batch(count).with_source({position.id: PositionField()}))
    return Rows(plan, Scope([Entry(name, name, value, is_direct=True)], (name,)), plan)


def with_positions(rows: Rows, position: ColumnRef) -> nodes.Plan:
    """The plan, with a column that has each row's position in the first table."""
    first = rows.first
    if isinstance(first, nodes.Scan):
        numbered: nodes.Plan = replace(first, table=first.table.with_source({position.id: PositionField()}))
    else:
        numbered = nodes.Numbered(first, position, is_exact=True)

    return nodes.rewrite_plan(rows.plan, lambda plan: numbered if plan is first else plan)
