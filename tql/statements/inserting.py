"""INSERT. Each function returns the numbers of the new rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tql.engine.plan.expressions import Expr
from tql.engine.tables.relation import Relation
from tql.federation.decoded_parts import copying
from tql.handles.materializing import pieces_in_memory
from tql.language import commands, syntax
from tql.language.binder.constants import Parameters
from tql.language.parsing.parser import parse
from tql.statements.casting import assigned, copied, require_known_classes
from tql.statements.context import Context, Target
from tql.statements.values import Cells
from tql.storage.columns.types import TEXT
from tql.storage.errors import BindError, CorruptionError, Span
from tql.storage.schema import TensorSpec

_MOST_SINGLE_ROWS = 16


def has_plain_values(command: commands.Insert) -> bool:
    if (query := command.query) is None:
        return True
    has_clauses = query.common_tables or query.has_ending
    return isinstance(query.body, syntax.Values) and not has_clauses and not command.is_by_name


def insert_values(context: Context, target: Target, command: commands.Insert, each: Iterable[Parameters]) -> range:
    """The rows, once for each set of parameters."""
    draft, first = target.draft, target.draft.rows
    specs, rows = rows_of_values(target, command)
    cells = Cells(context, specs)
    for parameters in each:
        cells.add(rows, parameters)
    columns = cells.columns()
    if len(columns[specs[0].name]) > _MOST_SINGLE_ROWS:
        draft.extend(columns)
    else:
        for samples in zip(*columns.values(), strict=True):
            draft.append(dict(zip(columns, samples, strict=True)))
    require_known_classes(specs, draft)
    return range(first, draft.rows)


def rows_of_values(target: Target, command: commands.Insert) -> tuple[list[TensorSpec], list[list[syntax.Node]]]:
    """With the defaults in place, also for the columns that the statement leaves out."""
    specs, defaults = listed_columns(target, command), defaults_of(target)
    null = syntax.Literal(command.span, None)
    if command.query is None:
        specs = list(target.draft.specs.values())
        return specs, [[defaults.get(spec.name, null) for spec in specs]]
    assert isinstance(command.query.body, syntax.Values)
    omitted, rows = _omitted(target, specs, defaults), []
    for row in command.query.body.rows:
        _require_width(target, command, specs, len(row.items), row.span)
        given = zip(specs, row.items, strict=True)
        rows.append([defaults.get(spec.name, null) if commands.is_default(node) else node for spec, node in given])
        rows[-1] += [defaults[spec.name] for spec in omitted]
    return specs + omitted, rows


def insert_query(context: Context, target: Target, command: commands.Insert) -> range:
    assert command.query is not None
    draft, first, span = target.draft, target.draft.rows, command.query.span
    result, defaults = context.run(command.query), defaults_of(target)
    specs = columns_for(target, command, list(result.columns))
    omitted = _omitted(target, specs, defaults)
    exprs = _cast(result, specs, span)
    for piece in pieces_in_memory(Relation(result.rows, exprs)):
        columns = {spec.name: copied(piece.rows, exprs[spec.name], spec) for spec in specs}
        if omitted:
            filled = context.evaluate([defaults[spec.name] for spec in omitted], len(piece))
            filling = _cast(filled, omitted, span)
            columns |= {spec.name: copied(filled.rows, filling[spec.name], spec) for spec in omitted}
        tensors, links = draft.version().tensors, draft.writer.store.links
        with copying():
            conformed = {name: column.conformed(tensors[name], draft.rows, links) for name, column in columns.items()}
        stored = {name: column for name, (_, column) in conformed.items()}
        draft.extend_conformed([spec for spec, _ in conformed.values()], stored, len(piece))
    require_known_classes([*(spec for spec in specs if exprs[spec.name].dtype == TEXT), *omitted], draft)
    return range(first, draft.rows)


def columns_for(target: Target, command: commands.Insert, names: Sequence[str]) -> list[TensorSpec]:
    """Where the columns of the statement's query go."""
    assert command.query is not None
    if command.is_by_name:
        return target.specs_of(syntax.Name(command.query.span, (name,)) for name in names)
    specs = listed_columns(target, command)
    _require_width(target, command, specs, len(names), command.query.span)
    return specs


def defaults_of(target: Target) -> dict[str, syntax.Node]:
    texts = {each.tensors[0]: each.text for each in target.draft.constraints if each.kind == "default"}
    return {name: _parsed(texts[spec.id]) for name, spec in target.draft.specs.items() if spec.id in texts}


def _parsed(default: str) -> syntax.Node:
    match parse(f"SELECT {default}"):
        case syntax.Statement(body=syntax.Query(body=syntax.Select(items=[syntax.SelectItem(expr=expr)]))) as whole:
            if not whole.parameters and not any(isinstance(node, syntax.Query) for node in commands.nodes_in(expr)):
                return expr
    raise CorruptionError(f"the stored default {default!r} is no plain expression")


def listed_columns(target: Target, command: commands.Insert) -> list[TensorSpec]:
    if specs := target.specs_of(command.columns) or [spec for spec in target.draft.specs.values() if not spec.hidden]:
        return specs
    raise BindError(f'"{target.name}" has no columns', command.span, "Call create_tensor first.")


def _omitted(target: Target, listed: Sequence[TensorSpec], defaults: Iterable[str]) -> list[TensorSpec]:
    names = {spec.name for spec in listed}
    return [target.draft.specs[name] for name in defaults if name not in names]


def _require_width(target: Target, command: commands.Insert, specs: Sequence[TensorSpec], width: int, at: Span) -> None:
    if width != len(specs):
        owner = "the list of columns" if command.columns else f'"{target.name}"'
        hint = f"The columns are {', '.join(spec.name for spec in specs)}."
        raise BindError(f"{owner} takes {len(specs)} values in a row, but this has {width}", at, hint)


def _cast(result: Relation, specs: Sequence[TensorSpec], span: Span) -> dict[str, Expr]:
    pairs = zip(specs, result.columns.values(), strict=True)
    return {spec.name: assigned(expr, spec, expr.span or span) for spec, expr in pairs}
