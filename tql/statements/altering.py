"""ALTER TABLE, apart from the renaming of the table itself."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.tables.relation import Relation
from tql.language import commands, syntax
from tql.statements.casting import assigned, copied
from tql.statements.context import Context, Target
from tql.statements.defining import add_rule, add_tensor, remove_constraints, require_unused
from tql.statements.enforcing import enforce
from tql.storage.commits.version import Version
from tql.storage.constraints import Constraint
from tql.storage.errors import BindError, Error, Span
from tql.storage.htypes import htype_named
from tql.storage.ids import new_id
from tql.storage.schema import TensorSpec
from tql.storage.writing import editing, schema_edits


def alter(context: Context, target: Target, action: syntax.Node) -> None:
    try:
        match action:
            case commands.AddColumn():
                _add_column(context, target, action)
            case commands.DropColumn():
                _drop_column(target, action)
            case commands.Rename(column=syntax.Name() as column, new_name=new_name):
                name = target.spec_of(column).name
                require_unused(target, new_name, but=name)
                target.draft.edit(lambda version: schema_edits.with_name(version, name, new_name.path))
            case commands.ChangeType():
                _change_type(context, target, action)
            case commands.Rule():
                add_rule(context, target, action)
            case commands.DropRule():
                remove_constraints(target, [Constraint(action.kind, (target.spec_of(action.column).id,)).key])
    except Error as error:
        raise error.at(action.span) from error.__cause__


def _add_column(context: Context, target: Target, action: commands.AddColumn) -> None:
    column = action.column
    if action.if_not_exists and target.find(column.name):
        return
    spec = add_tensor(target, column.name, column.type)
    for rule in sorted(column.rules, key=lambda rule: rule.kind != "default"):
        add_rule(context, target, rule)
        if rule.kind == "default" and rule.expr is not None:
            _fill(target, spec, context.evaluate([rule.expr], target.draft.rows), rule.span)


def _drop_column(target: Target, action: commands.DropColumn) -> None:
    if action.if_exists and not target.find(action.column):
        return
    spec = target.spec_of(action.column)
    _require_free(target, spec, "dropped", ("not null", "default", "shape", "check"))
    if len(target.draft.specs) == 1:
        raise BindError(f'"{spec.name}" is the only column of "{target.name}"', hint="Drop the table instead.")
    target.draft.edit(lambda version: schema_edits.without_tensor(version, spec.name))


def _change_type(context: Context, target: Target, action: commands.ChangeType) -> None:
    """A tensor's dtype is for good, so another tensor takes its name and its place."""
    old = target.spec_of(action.column)
    _require_free(target, old, "given another type", ("not null", "default", "shape"))
    context, query = context.select([action.using or action.column], target.name, target.relation())
    if len(values := context.run(query)) != target.draft.rows:
        raise BindError("USING cannot have an aggregate")
    new = add_tensor(target, syntax.Name(action.span, (new_id(),)), action.type)
    if action.using is None and old.htype not in ("generic", "text", "json"):
        new = _with_meaning_of(old, new)

    def swapped(version: Version) -> Version:
        order = {name: place for place, name in enumerate(version.tensors)}
        kept = [each for each in version.constraints if not (old.id in each.tensors and each.kind == "shape")]
        constraints = tuple(each._replace(tensors=(new.id,)) if old.id in each.tensors else each for each in kept)
        tensor = replace(version.tensors[new.name], info=version.tensors[old.name].info)
        version = version.with_tensors(replace(tensor, spec=replace(new, hidden=old.hidden)))
        version = editing.renamed(editing.without_tensors(version, [old.name]), {new.name: old.name})
        tensors = dict(sorted(version.tensors.items(), key=lambda item: order[item[0]]))
        return replace(version, tensors=tensors, constraints=constraints)

    target.draft.edit(swapped)
    _fill(target, target.draft.specs[old.name], values, action.span)


def _with_meaning_of(old: TensorSpec, new: TensorSpec) -> TensorSpec:
    if old.encoded or old.rank not in (None, new.rank) or new.dtype.kind not in htype_named(old.htype).kinds:
        hint = "To replace it with plain values, say how to compute them with USING."
        raise BindError(f'"{old.name}" has the htype {old.htype}, which it would lose with this type', hint=hint)
    return replace(old, id=new.id, name=new.name, dtype=new.dtype, rank=new.rank, aliases=())


def _fill(target: Target, spec: TensorSpec, values: Relation, span: Span) -> None:
    rows, (expr,) = range(target.draft.rows), values.columns.values()
    target.draft.assign(spec.name, rows, copied(values.rows, assigned(expr, spec, span), spec))
    enforce(target.snapshot(), [each for each in target.draft.constraints if spec.id in each.tensors], rows)


def _require_free(target: Target, spec: TensorSpec, action: str, harmless: tuple[str, ...]) -> None:
    for each in target.draft.constraints:
        if spec.id in each.tensors and each.kind not in harmless:
            rule = f'the index "{each.text}"' if each.is_index else f"a {each.kind.upper()} constraint"
            raise BindError(f'"{spec.name}" cannot be {action}: {rule} depends on it')
