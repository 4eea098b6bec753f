"""DESCRIBE, and EXPLAIN of a statement that is no query. Neither runs anything."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import pyarrow as pa

from tql.engine.functions.sql_names import sql_name
from tql.engine.tables.relation import Relation, relation_of_arrow
from tql.language import commands, syntax
from tql.language.binder.constants import parameter_values
from tql.language.parsing.unsupported import refusal
from tql.statements.context import Context, Target
from tql.statements.enforcing import shape_of
from tql.statements.inserting import columns_for, has_plain_values, rows_of_values
from tql.statements.updating import selection_of
from tql.storage.columns.types import ColumnType, Shape
from tql.storage.commits.version import Version

_HEADINGS = ("column_name", "column_type", "null", "key", "default", "extra")


def text_table(columns: Mapping[str, Iterable[str | None]]) -> Relation:
    return relation_of_arrow(pa.table({name: pa.array(list(values), pa.string()) for name, values in columns.items()}))


def count_table(count: int) -> Relation:
    return relation_of_arrow(pa.table({"Count": [count]}))


def type_text(column_type: ColumnType, shape: Shape | None = None) -> str:
    axes = reversed(column_type.shape if shape is None else shape)
    return sql_name(column_type.dtype) + "".join(f"[{length or ''}]" for length in axes)


def describe(context: Context, command: commands.Describe, version: Version | None) -> Relation:
    """`version` is that of the subject, if it is a table whose constraints are known."""
    query = subject = command.subject
    if not isinstance(query, syntax.Query):
        query = syntax.Query(subject.span, syntax.Select(subject.span, (syntax.Star(subject.span),), subject))
    rows = [_row(name, column_type, version) for name, column_type in context.describe(query).items()]
    return text_table({heading: [row[at] for row in rows] for at, heading in enumerate(_HEADINGS)})


def _row(name: str, column_type: ColumnType, version: Version | None) -> tuple[str | None, ...]:
    rules, shape = {}, None
    if version is not None:
        rules = {each.kind: each for each in version.constraints if version.tensors[name].spec.id in each.tensors}
        shape = shape_of(rules["shape"]) if "shape" in rules else (None,) * column_type.rank
    return (
        name,
        type_text(column_type, shape),
        "NO" if rules.keys() & {"not null", "primary key"} else "YES",
        "PRI" if "primary key" in rules else "UNI" if "unique" in rules else None,
        rules["default"].text if "default" in rules else None,
        None if column_type.htype in ("generic", "text", "json") else column_type.htype,
    )


def explain(context: Context, target: Target | None) -> str:
    """`target` is the table that an INSERT, an UPDATE or a DELETE would write."""
    command, plan = context.statement.body, ""
    if context.statement.is_analyze:
        raise refusal("EXPLAIN ANALYZE of a statement other than a query", context.statement.span)
    parameter_values(context.statement.parameters, context.parameters)
    match command, target:
        case commands.Insert(), Target() if has_plain_values(command):
            heading, plan = f"Insert into {target.name}", f"Values ({len(rows_of_values(target, command)[1])} rows)"
        case commands.Insert(query=syntax.Query() as query), Target():
            columns_for(target, command, list(context.describe(query)))
            heading, plan = f"Insert into {target.name}", context.explain(query)
        case commands.Update() | commands.Delete(), Target():
            context, query = selection_of(context, target, command)
            heading = f"{'Update' if isinstance(command, commands.Update) else 'Delete from'} {target.name}"
            plan = context.explain(query)
        case commands.Create(), _:
            heading = f"Create {command.kind} {command.name.path}"
            plan = "" if command.query is None else context.explain(command.query)
        case commands.Copy(), _:
            heading, plan = f"Copy to {command.path.span.text}", context.explain(command.query)
        case _:
            heading = " ".join(command.span.text.split())
    return "\n  ".join([heading, *plan.splitlines()])
