"""WITH. A common table that is named once is planned in its place; one that is named more often is run once."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.functions.casts import cast
from tql.engine.functions.keys import equality_key
from tql.engine.plan import clauses, nodes
from tql.engine.plan.expressions import ColumnRef, Expr, reads_wide, renumbered
from tql.language import syntax
from tql.language.binder.context import Bound, Context
from tql.language.binder.decorrelation import has_draws, reads_any
from tql.language.binder.set_operations import bind_branch, check_widths, in_one_type
from tql.language.binder.sources import renamed
from tql.language.limits import MOST_QUERIES
from tql.language.parsing.unsupported import refusal
from tql.storage.columns.types import INT64, NULL
from tql.storage.errors import BindError, Error, check_limit


def with_common_tables(query: syntax.Query, context: Context) -> Context:
    names: set[str] = set()
    check_limit(len(query.common_tables), MOST_QUERIES, "this has {} common tables", query.span)
    for node in query.common_tables:
        if (name := node.name.path.casefold()) in names:
            raise BindError(f'WITH names "{node.name.path}" twice', node.name.span)
        names.add(name)
        table = CommonTable(node, context, query.is_recursive)
        context = replace(context, common_tables={**context.common_tables, name: table})
    return context


class CommonTable:
    def __init__(self, node: syntax.CommonTable, context: Context, may_recurse: bool) -> None:
        self._node, self._context, self._may_recurse = node, context, may_recurse
        self._shared: tuple[nodes.Slot, Bound] | None = None
        self._own_mentions = 0

    def use(self, user: Context) -> Bound:
        if self._shared is None:
            bound = self._bind(self._context.as_seen_from(user))
            mentions = self._context.mentions.get(self._node.name.path.casefold(), 0) - self._own_mentions
            if (mentions < 2 and not has_draws(bound.plan)) or _depends_on_its_place(bound, user):
                return bound
            self._shared = _defined(self._node.name.path, bound, user)
        return _reference(*self._shared, user)

    def _bind(self, context: Context) -> Bound:
        query, name = self._node.query, self._node.name.path.casefold()
        body = query.body
        if not (self._may_recurse and isinstance(body, syntax.SetOperation) and body.operator == "union"):
            return renamed(context.bind_query(query, context), self._node.column_aliases)
        inner = with_common_tables(query, context)
        first = renamed(bind_branch(body.left, inner), self._node.column_aliases)
        working = _WorkingTable(self._node, first, context)
        step = bind_branch(body.right, replace(inner, common_tables={**inner.common_tables, name: working}))
        if not working.is_used:
            return renamed(context.bind_query(query, context), self._node.column_aliases)
        self._own_mentions = 1
        if query.has_ending or body.is_by_name:
            raise refusal("ORDER BY, LIMIT or BY NAME in a recursive common table", query.span)
        try:
            return working.repeated(first, step, body.keeps_all)
        except Error as error:
            raise error.at(body.operator_span) from None


class _WorkingTable(CommonTable):
    """What a recursive table's name means in its own step: the rows of the round before."""

    def __init__(self, node: syntax.CommonTable, first: Bound, context: Context) -> None:
        self._slot, self.is_used = nodes.Slot(f"the last rows of {node.name.path}"), False
        self._columns: list[ColumnRef] = []
        for name, expr in first.columns:
            dtype = INT64 if expr.dtype == NULL else expr.dtype
            self._columns.append(context.new_column(name, replace(expr.type, dtype=dtype, shape=(None,) * expr.rank)))

    def use(self, user: Context) -> Bound:
        self.is_used = True
        return _reference(self._slot, Bound(nodes.Plan(), [(each.name, each) for each in self._columns]), user)

    def repeated(self, first: Bound, step: Bound, keeps_all: bool) -> Bound:
        """The first part decides the types, as in DuckDB."""
        check_widths("union", [first, step])
        columns = tuple(
            (ref, cast(start, ref.dtype), _as_column(again, ref))
            for ref, (_, start), (_, again) in zip(self._columns, first.columns, step.columns, strict=True)
        )
        keys = None if keeps_all else tuple(map(equality_key, self._columns))
        plan = nodes.Recursion(first.plan, step.plan, self._slot, columns, keys)
        return Bound(plan, [(ref.name, ref) for ref in self._columns])


def _as_column(expr: Expr, column: ColumnRef) -> Expr:
    if expr.rank != column.rank or expr.type.class_names != column.type.class_names:
        expr = in_one_type([column, expr])[1][1]
    return cast(expr, column.dtype)


def _depends_on_its_place(bound: Bound, user: Context) -> bool:
    """Whether it reads an outer query's values, or the last rows of a recursion that it is part of."""
    parameters = frozenset(ref for level in user.levels() for ref in level.parameters.values())
    if reads_any(nodes.Output(bound.plan, tuple(bound.columns)), parameters):
        return True
    steps = list(nodes.walk_plan(bound.plan))
    filled = {node.slot for node in steps if isinstance(node, nodes.Recursion | nodes.Arguments | clauses.Expand)}
    return any(isinstance(n, nodes.Reference) and n.slot.definition is None and n.slot not in filled for n in steps)


def _defined(name: str, bound: Bound, context: Context) -> tuple[nodes.Slot, Bound]:
    """Scalars are computed once. Whatever reads a tensor still waits until it is needed."""
    eager = [expr for _, expr in bound.columns if expr.args and not (expr.rank or reads_wide([expr]))]
    refs = {expr: context.column_for(name, expr) for expr in eager}
    plan = nodes.Project(bound.plan, tuple((ref, expr) for expr, ref in refs.items())) if refs else bound.plan
    columns = [(each, refs.get(expr, expr)) for each, expr in bound.columns]
    return nodes.Slot(name, nodes.Output(plan, tuple(columns))), bound._replace(columns=columns)


def _reference(slot: nodes.Slot, bound: Bound, context: Context) -> Bound:
    ids: dict[int, int] = {}

    def new_id(old: int) -> int:
        if old not in ids:
            ids[old] = context.ids.take()
        return ids[old]

    exprs = renumbered([expr for _, expr in bound.columns], new_id)
    columns = [(name, expr) for (name, _), expr in zip(bound.columns, exprs, strict=True)]
    return Bound(nodes.Reference(slot, tuple((new, old) for old, new in ids.items())), columns, bound.whole_rows_of)
