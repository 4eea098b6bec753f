"""What UPDATE and DELETE are made of: a query of positions and new values, and then a write by position."""

from __future__ import annotations

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.tables.relation import Relation
from tql.language import commands, syntax
from tql.statements.casting import assigned, copied, require_known_classes
from tql.statements.context import Context, Target
from tql.statements.inserting import defaults_of
from tql.statements.values import is_whole_sample
from tql.storage.columns.column import Rows
from tql.storage.columns.types import TEXT
from tql.storage.errors import BindError
from tql.storage.schema import TensorSpec


def alias_of(target: Target, command: commands.Write) -> str:
    return command.alias.path if command.alias else target.name


def selection_of(
    context: Context, target: Target, command: commands.Update | commands.Delete, among: Relation | None = None
) -> tuple[Context, syntax.Query]:
    """The query of the rows' positions and, for UPDATE, of their new values."""
    span, values = command.span, []
    if isinstance(command, commands.Update):
        defaults, specs = defaults_of(target), target.specs_of(name for name, _ in command.assignments)
        for spec, (_, node) in zip(specs, command.assignments, strict=True):
            if commands.is_default(node):
                node = defaults.get(spec.name, syntax.Literal(span, None))
            values.append(node if _whole_sample(context, spec, node) is None else syntax.Literal(span, None))
    position = syntax.Call(span, syntax.Name(span, ("ROW_NUMBER",)), ())
    rows = target.relation() if among is None else among
    return context.select([position, *values], alias_of(target, command), rows, command.where, command.others)


def chosen(context: Context, selection: syntax.Query) -> tuple[Rows, Relation]:
    """Ascending positions, each once, and the query's rows for them. Of several matches, the first counts."""
    try:
        result = context.run(selection)
    except BindError as error:
        assert isinstance(selection.body, syntax.Select)
        if error.span is selection.body.items[0].span and "GROUP BY" in str(error):  # the position is not grouped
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


def assign(context: Context, target: Target, assignments: commands.Assignments, rows: Rows, selected: Relation) -> None:
    specs, (_, *exprs) = target.specs_of(name for name, _ in assignments), selected.columns.values()
    for spec, (_, node), expr in zip(specs, assignments, exprs, strict=True):
        if (sample := _whole_sample(context, spec, node)) is not None:
            target.draft.assign(spec.name, rows, [sample], repeat=True)
        else:
            target.draft.assign(spec.name, rows, copied(selected.rows, assigned(expr, spec, node.span), spec))
            require_known_classes([spec] * (expr.dtype == TEXT), target.draft)


def _whole_sample(context: Context, spec: TensorSpec, node: syntax.Node) -> object:
    value = context.value_of(node) if isinstance(node, syntax.Parameter) else None
    return value if is_whole_sample(value, spec) else None
