"""Binds a SELECT, clause by clause, into a chain of plan nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tql.engine.functions.building import integer_constant, require_comparable
from tql.engine.functions.logic import condition
from tql.engine.plan import nodes
from tql.engine.plan.explain import describe
from tql.engine.plan.expressions import ColumnRef, Constant, Expr
from tql.language import syntax
from tql.language.binder.expressions import ExpressionBinder
from tql.language.binder.grouping import Grouping
from tql.language.binder.scope import Scope, match_name
from tql.storage.errors import BindError

Outputs = dict[str, Expr]


def bind_select(select: syntax.Select, scope: Scope, parameters: Mapping[int | str, Constant]) -> nodes.Output:
    aliases = {item.alias.path: item.expr for item in reversed(select.items) if item.alias and item.expr}
    binder = ExpressionBinder(scope, parameters, aliases)
    outputs = _outputs(select.items, binder)
    where = select.where and condition(_for_each_row(select.where, binder, "WHERE"))
    keys = [_group_key(key, outputs, binder) for key in select.group_by]
    with binder.grouped_by(keys if keys or select.having or binder.saw_aggregate else None):
        having = select.having and condition(binder.bind(select.having))
        order = [_sort_expression(key.expr, outputs, binder) for key in select.order_by]
    count, offset = _row_count(select.limit, binder, "LIMIT"), _row_count(select.offset, binder, "OFFSET")

    plan: nodes.Plan = scope.scan()
    if where:
        plan = nodes.Filter(plan, (where,))
    if keys or having or binder.saw_aggregate:
        grouping = Grouping(scope, keys, binder.tensor_reductions)
        outputs = {name: grouping.lift(expr) for name, expr in outputs.items()}
        having, order = having and grouping.lift(having), [grouping.lift(expr) for expr in order]
        plan = grouping.node(plan)
    if having:
        plan = nodes.Filter(plan, (having,))
    if select.is_distinct:
        grouping = Grouping(scope, list(outputs.values()), {})
        outputs = {name: grouping.lift(expr) for name, expr in outputs.items()}
        order = [_among_distinct(expr, grouping) for expr in order]
        plan = grouping.node(plan)
    if order:
        plan, outputs = _sorted(plan, scope, select.order_by, order, outputs)
    if count is not None or offset:
        plan = nodes.Limit(plan, count, offset or 0)
    return nodes.Output(plan, tuple(outputs.items()))


def _outputs(items: Sequence[syntax.SelectItem], binder: ExpressionBinder) -> Outputs:
    named: list[tuple[str, Expr]] = []
    for item in items:
        if item.expr is None:
            named += binder.scope.all_columns(item.span)
            continue
        expr = binder.bind(item.expr)
        column = binder.scope.find(item.expr) if isinstance(item.expr, syntax.Name) else None
        named.append((item.alias.path if item.alias else column[0] if column else describe(expr), expr))
    if not named:
        raise BindError("* stands for no tensor: the query has no FROM, or its source has none", items[0].span)
    outputs: Outputs = {}
    taken = {name for name, _ in named}
    for name, expr in named:  # a view's columns are found by name, so a repeated one gets a number
        unique, number = name, 0
        while unique in outputs or (number and unique in taken):
            unique = f"{name}_{(number := number + 1)}"
        outputs[unique] = expr
    return outputs


def _for_each_row(node: syntax.Node, binder: ExpressionBinder, clause: str) -> Expr:
    before, binder.saw_aggregate = binder.saw_aggregate, False
    expr = binder.bind(node)
    if binder.saw_aggregate:
        hint = "To filter groups, use HAVING." if clause == "WHERE" else None
        raise BindError(f"{clause} cannot contain an aggregate", node.span, hint)
    binder.saw_aggregate = before
    return expr


def _group_key(node: syntax.Node, outputs: Outputs, binder: ExpressionBinder) -> Expr:
    key = _by_position(node, outputs) or _for_each_row(node, binder, "GROUP BY")
    if key.has_aggregate:
        raise BindError("GROUP BY cannot contain an aggregate", node.span)
    return key


def _by_position(node: syntax.Node, outputs: Outputs) -> Expr | None:
    if not isinstance(node, syntax.Literal):
        return None
    if type(node.value) is not int:
        raise BindError("a constant cannot sort or group rows", node.span, 'A name is bare, or has "double quotes".')
    if not 1 <= node.value <= len(outputs):
        raise BindError(f"there is no column {node.value}: the columns are numbered 1 to {len(outputs)}", node.span)
    return list(outputs.values())[node.value - 1]


def _sort_expression(node: syntax.Node, outputs: Outputs, binder: ExpressionBinder) -> Expr:
    """In ORDER BY, a bare name means the output column before the source's."""
    name = match_name(node.path, outputs, node.span) if isinstance(node, syntax.Name) else None
    expr = outputs[name].at(node.span) if name is not None else _by_position(node, outputs) or binder.bind(node)
    require_comparable(expr, "sorting by")
    if expr.rank:
        message = f"sorting needs one value for each row, but this is a {expr.type}"
        raise BindError(message, node.span, "Pick an element, as in t[0], or reduce it, as in MAX(t).")
    return expr


def _among_distinct(expr: Expr, grouping: Grouping) -> Expr:
    try:
        return grouping.lift(expr)
    except BindError:
        raise BindError("after SELECT DISTINCT, ORDER BY can use only the selected values", expr.span) from None


def _sorted(
    plan: nodes.Plan, scope: Scope, keys: Sequence[syntax.OrderKey], exprs: Sequence[Expr], outputs: Outputs
) -> tuple[nodes.Plan, Outputs]:
    refs = {expr: scope.new_column(describe(expr), expr.type, expr.nullable) for expr in exprs}
    sort_keys = (nodes.SortKey(refs[e], key.descending, key.nulls_first) for e, key in zip(exprs, keys, strict=True))
    plan = nodes.Sort(nodes.Project(plan, tuple((ref, expr) for expr, ref in refs.items())), tuple(sort_keys))
    # A selected key shows the very value that it was sorted by, and is not computed twice.
    return plan, {name: e if isinstance(e, ColumnRef) else refs.get(e, e) for name, e in outputs.items()}


def _row_count(node: syntax.Node | None, binder: ExpressionBinder, clause: str) -> int | None:
    if node is None or (isinstance(expr := _for_each_row(node, binder, clause), Constant) and expr.value is None):
        return None
    if (count := integer_constant(expr, clause)) < 0:
        raise BindError(f"{clause} cannot be negative", node.span)
    return count
