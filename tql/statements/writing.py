"""INSERT, UPDATE and DELETE. The last two are a query of positions and new values, and then a write by position."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tql.engine.execution.executor import read_column
from tql.engine.execution.reading import pieces_of
from tql.engine.plan.expressions import ColumnRef
from tql.engine.tables.relation import Relation
from tql.language import commands, syntax
from tql.language.binder.constants import Parameters, parameter_values
from tql.statements.casting import assigned, copied, require_known_classes
from tql.statements.context import Context, Target
from tql.statements.enforcing import enforce
from tql.statements.inserting import defaults_of, has_plain_values, insert_query, insert_values
from tql.storage.columns.column import Rows
from tql.storage.columns.types import TEXT
from tql.storage.errors import BindError, Error
from tql.storage.writing.editing import emptied


class Written(NamedTuple):
    count: int
    returned: Relation | None = None


def write(context: Context, target: Target, command: commands.Write) -> Written:
    try:
        if isinstance(command, commands.Delete):
            before = target.relation()
            return _written(context, target, command, _delete(context, target, command), before)
        if isinstance(command, commands.Update):
            return _written(context, target, command, _update(context, target, command))
        assert isinstance(command, commands.Insert)
        if has_plain_values(command):
            return _written(context, target, command, insert_values(context, target, command, [context.parameters]))
        return _written(context, target, command, insert_query(context, target, command))
    except Error as error:
        raise error.at(command.table.span if command.table else command.span) from error.__cause__


def can_insert_at_once(statement: syntax.Statement) -> bool:
    """Whether running it for many sets of parameters in one go is the same as running it for each in turn."""
    command = statement.body
    is_values = isinstance(command, commands.Insert) and has_plain_values(command) and not command.returning
    return is_values and not statement.mentions and not statement.is_explain


def insert_at_once(context: Context, target: Target, each: Iterable[Parameters]) -> Written:
    assert isinstance(command := context.statement.body, commands.Insert)
    return Written(len(insert_values(context, target, command, each)))


def selection(
    context: Context, target: Target, command: commands.Update | commands.Delete
) -> tuple[Context, syntax.Query]:
    """The query of the rows' positions and, for UPDATE, of their new values."""
    span, values = command.span, []
    if isinstance(command, commands.Update):
        defaults, specs = defaults_of(target), target.specs_of(name for name, _ in command.assignments)
        for spec, (_, node) in zip(specs, command.assignments, strict=True):
            values.append(defaults.get(spec.name, syntax.Literal(span, None)) if commands.is_default(node) else node)
    position = syntax.Call(span, syntax.Name(span, ("ROW_NUMBER",)), ())
    name = _alias_of(target, command)
    return context.select([position, *values], name, target.relation(), command.where, command.others)


def _alias_of(target: Target, command: commands.Write) -> str:
    return command.alias.path if command.alias else target.name


def _chosen(context: Context, target: Target, command: commands.Update | commands.Delete) -> tuple[Rows, Relation]:
    """Ascending positions, each once, and the query's rows for them. Of several matches, the first counts."""
    context, query = selection(context, target, command)
    try:
        result = context.run(query)
    except BindError as error:
        if error.span is command.span and "GROUP BY" in str(error):  # the position is what is not grouped
            raise BindError("UPDATE cannot set a column to an aggregate", error.span, "Use a subquery.") from None
        raise
    if not len(result):
        return range(0), result
    positions = read_column(result.rows, next(iter(result.columns.values()))).values.astype(np.int64)
    if (positions[1:] <= positions[:-1]).any():
        positions, firsts = np.unique(positions, return_index=True)
        result = result.take(firsts)
    first, last = int(positions[0]), int(positions[-1])
    return range(first, last + 1) if last - first < len(positions) else positions, result


def _update(context: Context, target: Target, command: commands.Update) -> Rows:
    rows, result = _chosen(context, target, command)
    specs, (_, *exprs) = target.specs_of(name for name, _ in command.assignments), result.columns.values()
    for spec, (_, node), expr in zip(specs, command.assignments, exprs, strict=True):
        target.draft.assign(spec.name, rows, copied(result.rows, assigned(expr, spec, node.span), spec))
        require_known_classes([spec] * (expr.dtype == TEXT), target.draft)
    ids = {spec.id for spec in specs}
    if constraints := [each for each in target.draft.constraints if ids.intersection(each.tensors)]:
        enforce(target.snapshot(), constraints, rows)
    return rows


def _delete(context: Context, target: Target, command: commands.Delete) -> Rows:
    rows: Rows = range(target.draft.rows)
    if command.where is None and command.others is None:
        parameter_values(context.statement.parameters, context.parameters)
    else:
        rows = _chosen(context, target, command)[0]
    if len(rows) == target.draft.rows > 0:
        target.draft.edit(emptied, moves_rows=True)
    else:
        target.draft.delete(rows)
    return rows


def _written(
    context: Context, target: Target, command: commands.Write, rows: Rows, before: Relation | None = None
) -> Written:
    if not command.returning:
        return Written(len(rows))
    table = target.relation() if before is None else before
    context, query = context.select(command.returning, _alias_of(target, command), table.take(rows))
    returned = context.run(query)
    for piece in pieces_of(returned):  # so that a value which fails does so while the statement can be undone
        for expr in piece.columns.values():
            if not isinstance(expr, ColumnRef):
                read_column(piece.rows, expr)
    return Written(len(rows), returned)
