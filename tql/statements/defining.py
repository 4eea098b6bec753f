"""A table's columns, constraints and indexes, from their definitions in SQL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tql.engine.functions.building import is_untyped_null
from tql.engine.functions.casts import cast
from tql.engine.search.kinds import with_index_due, without_index
from tql.engine.tables.relation import Relation, stored_tensor
from tql.handles.materializing import copy_into
from tql.language import commands, syntax
from tql.language.binder.type_names import type_named
from tql.language.parsing.unsupported import refusal
from tql.statements.context import Context, Target
from tql.statements.enforcing import enforce, failing_rows
from tql.storage.columns.types import INT32, INT128, STORED_KINDS, decimal_type
from tql.storage.constraints import Constraint
from tql.storage.errors import BindError, Error
from tql.storage.ids import new_id
from tql.storage.schema import TensorSpec
from tql.storage.writing import schema_edits


def define_table(context: Context, target: Target, command: commands.Create) -> None:
    for column in command.columns:
        add_tensor(target, column.name, column.type)
    for rule in (*(rule for column in command.columns for rule in column.rules), *command.rules):
        add_rule(context, target, rule)


def fill_table(target: Target, result: Relation, command: commands.Create) -> None:
    """CREATE TABLE AS."""
    assert command.query is not None
    names, columns = column_names(command, list(result.columns)), {}
    for name, expr in zip(names, result.columns.values(), strict=True):
        if expr.dtype.kind not in (*STORED_KINDS, "null"):
            raise refusal(f'storing {expr.dtype}, as in the column "{name}",', expr.span or command.query.span)
        if expr.span is not None and name.split() == expr.span.text.split():
            name = name.replace("/", "÷")  # in a stored name, a slash would make a group
        is_null = is_untyped_null(expr) and stored_tensor(result.rows, expr) is None
        columns[name] = cast(expr, INT32) if is_null else expr
    copy_into(target.draft, Relation(result.rows, columns))


def column_names(command: commands.Create, found: Sequence[str]) -> list[str]:
    """Those that the statement lists, and then the query's own."""
    if len(command.columns) > len(found):
        message = f"{len(command.columns)} columns are named, but the query has {len(found)}"
        raise BindError(message, command.columns[len(found)].span)
    names = [*(column.name.path for column in command.columns), *found[len(command.columns) :]]
    for at, column in enumerate(command.columns):
        if names[at].casefold() in map(str.casefold, names[at + 1 :]):
            raise BindError(f'two columns are named "{names[at]}"', column.span)
    return names


def require_unused(target: Target, name: syntax.Name, but: str | None = None) -> None:
    if any(other.casefold() == name.path.casefold() and other != but for other in target.draft.specs):
        raise BindError(f'"{target.name}" already has a column named "{name.path}"', name.span)


def add_tensor(target: Target, name: syntax.Name, written: commands.TensorType | None) -> TensorSpec:
    if written is None:
        raise BindError(f'the column "{name.path}" needs a type', name.span)
    require_unused(target, name)
    try:
        dtype = type_named(written.element.name, written.element.arguments)
    except Error as error:
        raise error.at(written.span) from None
    if dtype.kind not in STORED_KINDS:
        raise refusal(f"a column of the type {written.element.name}", written.span)
    dtype = decimal_type(38, 0) if dtype == INT128 else dtype
    htype = "text" if dtype.kind == "text" else "json" if dtype.kind == "json" and not written.shape else "generic"
    spec = TensorSpec(new_id(), name.path, htype, dtype, len(written.shape))
    try:
        target.draft.edit(lambda version: schema_edits.with_tensor(version, spec))
    except Error as error:
        raise error.at(name.span) from None
    if any(written.shape):
        _add(target, Constraint("shape", (spec.id,), ",".join(str(length or "?") for length in written.shape)), written)
    return spec


def add_rule(context: Context, target: Target, rule: commands.Rule) -> None:
    """The rows that are there must comply."""
    if rule.expr is not None:
        for node in commands.nodes_in(rule.expr):
            if isinstance(node, syntax.Query | syntax.Parameter):
                what = "a subquery" if isinstance(node, syntax.Query) else "a parameter"
                raise BindError(f"{rule.kind.upper()} cannot have {what}", node.span)
    if rule.kind == "check":
        return _add(target, _check_of(target, rule), rule)
    specs = target.specs_of(rule.columns)
    if rule.expr is not None:
        if len(context.evaluate([rule.expr], 0)):
            raise BindError("DEFAULT cannot have an aggregate", rule.span)
    elif rule.kind != "not null":
        _require_scalars(specs, rule)
    if rule.kind == "primary key" and any(each.kind == rule.kind for each in target.draft.constraints):
        raise BindError(f'"{target.name}" can have only one PRIMARY KEY', rule.span)
    _add(target, Constraint(rule.kind, tuple(spec.id for spec in specs), rule.text), rule)


def add_index(target: Target, command: commands.CreateIndex) -> None:
    specs = list({spec.id: spec for spec in map(target.spec_of, command.columns)}.values())
    _require_scalars(specs, command)
    ids = tuple(spec.id for spec in specs)
    _add(target, Constraint("unique index" if command.is_unique else "index", ids, command.name.path), command)
    target.draft.edit(lambda version: version.with_tensors(with_index_due(version.tensors[specs[0].name], "key")))


def remove_index(target: Target, key: str) -> None:
    """The key index of its first column goes too, unless another index starts with that column."""
    (first,) = [each.tensors[0] for each in target.draft.constraints if each.key == key]
    remove_constraints(target, [key])
    if not any(each.is_index and each.tensors[0] == first for each in target.draft.constraints):
        (name,) = [spec.name for spec in target.draft.specs.values() if spec.id == first]
        target.draft.edit(lambda version: version.with_tensors(without_index(version.tensors[name], "key")))


def remove_constraints(target: Target, keys: Sequence[str]) -> None:
    kept = tuple(each for each in target.draft.constraints if each.key not in keys)
    if kept != target.draft.constraints:
        target.draft.edit(lambda version: replace(version, constraints=kept))


def _check_of(target: Target, rule: commands.Rule) -> Constraint:
    assert rule.expr is not None
    specs = {}
    for node in commands.nodes_in(rule.expr):
        if isinstance(node, syntax.Name):
            is_qualified = len(node.parts) > 1 and node.parts[0].casefold() == target.name.casefold()
            if spec := target.find(node) or (is_qualified and target.find(replace(node, parts=node.parts[1:]))):
                specs[node.path] = spec
    check = Constraint("check", tuple(spec.id for spec in specs.values()), rule.text, tuple(specs))
    try:
        failing_rows(target.relation().take(range(0)), check, [spec.name for spec in specs.values()])
    except Error as error:
        error.span = rule.span  # and not a place in the query that was made of it
        raise
    return check


def _require_scalars(specs: Sequence[TensorSpec], node: syntax.Node) -> None:
    for spec in specs:
        if spec.rank or spec.dtype.kind in ("json", "complex"):
            raise refusal(
                f'a key or an index on {"tensors" if spec.rank else spec.dtype}, as in "{spec.name}",', node.span
            )


def _add(target: Target, constraint: Constraint, node: syntax.Node) -> None:
    remove_constraints(target, [constraint.key])
    target.draft.edit(lambda version: replace(version, constraints=(*version.constraints, constraint)))
    try:
        enforce(target.snapshot(), [constraint], range(target.draft.rows))
    except Error as error:
        raise error.at(node.span) from None
