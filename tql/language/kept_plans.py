"""Plans that are kept, so that a repeated query is planned once. No result is kept.

A relation never changes, so a plan stays right for as long as the catalog answers with the same relations and views.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tql.engine.execution.settings import settings
from tql.engine.optimizer.fold_constants import folding
from tql.engine.plan import nodes, searches
from tql.engine.plan.caching import cached_property
from tql.engine.plan.explain import explain
from tql.engine.plan.expressions import Constant, Expr, Parameter, rewrite
from tql.engine.plan.reuse import watching_reuse
from tql.engine.tables.relation import Relation
from tql.language import syntax
from tql.language.binder.context import ONE_ROW, Catalog, Options, StoredQuery
from tql.language.parsing.parser import LONGEST_REMEMBERED
from tql.storage.errors import Error

Values = Mapping[int | str, Expr]
Planner = Callable[[Values, Catalog], nodes.Output]
_Answer = tuple[str, Relation | StoredQuery]

_MOST_PLANS = 128
_LONGEST_VALUE = 1 << 12
_RANKING = (nodes.Project, nodes.Output, searches.Nearest)
_AROUND_RANKING = (nodes.Scan, nodes.Filter, nodes.Fetch, nodes.Sort, nodes.Limit, searches.KeyLookup)


@dataclass(frozen=True)
class Planned:
    plan: nodes.Output
    sources: tuple[syntax.Source | None, ...]
    """What the catalog was asked for, in order."""
    template: Planned | None = None
    """The plan with open vectors that this one was filled in from."""

    @cached_property
    def description(self) -> str:
        return self.template.description if self.template else explain(self.plan)


class _Kept(NamedTuple):
    planned: Planned
    answers: list[tuple[str, weakref.ref[Relation] | StoredQuery]]
    can_be_used: bool = True
    """False only notes that the vectors cannot be left open, so that this is not tried each time."""

    def is_current(self, catalog: Catalog) -> bool:
        is_in_view = False
        for source, (name, table) in zip(self.planned.sources, self.answers, strict=True):
            try:
                if catalog(source) != (name, table() if isinstance(table, weakref.ref) else table):
                    return False
            except Error:
                if is_in_view:
                    return False  # the binder will say in which
                raise
            is_in_view |= isinstance(table, StoredQuery)
        return True


class KeptPlans:
    """The plans last used. Each holds its tables' rows, and so is dropped as soon as one of its relations is."""

    def __init__(self) -> None:
        self._oldest_first: dict[Hashable, _Kept] = {}

    def planned(
        self, statement: syntax.Statement, options: Options, values: Values, planner: Planner, catalog: Catalog
    ) -> Planned:
        """The vector that rows are ranked by is left open in a kept plan, since it is another in each search."""
        is_ranked = isinstance(statement.body, syntax.Query) and statement.body.order_by
        vectors = {key: Parameter(each.type, key) for key, each in values.items() if is_ranked and _is_vector(each)}
        opened = {**values, **vectors}
        if len(statement.span.query) > LONGEST_REMEMBERED or any(map(_may_be_large, opened.values())):
            return planned_afresh(planner, values, catalog)
        # Equal constants may still adapt differently.
        constants = ((each, getattr(each, "adapts", None)) for each in opened.values())
        key, catalog = (statement, options, settings.optimize, *constants), _asking_once(catalog)
        kept = self._oldest_first.pop(key, None)
        if kept is not None and kept.is_current(catalog):
            self._oldest_first[key] = kept
        elif vectors:
            kept = None
            with contextlib.suppress(Error):  # knowing the vector may be needed, as for a LIMIT
                kept = self._new(key, planner, opened, catalog)
        else:
            return self._new(key, planner, values, catalog).planned
        if kept is None or not kept.can_be_used:
            return planned_afresh(planner, values, catalog)
        found = kept.planned
        return Planned(_filled(found.plan, values), found.sources, found) if vectors else found

    def _new(self, key: Hashable, planner: Planner, values: Values, catalog: Catalog) -> _Kept:
        with watching_reuse() as reuse:
            planned = planned_afresh(planner, values, catalog)
        owner = weakref.ref(self)

        def forget(_: object) -> None:
            if (plans := owner()) is not None:
                plans._oldest_first.pop(key, None)

        answers = list(map(catalog, planned.sources))
        is_open = any(isinstance(each, Parameter) for each in values.values())
        kept = _Kept(
            planned,
            [(name, weakref.ref(table, forget) if isinstance(table, Relation) else table) for name, table in answers],
            reuse.is_possible and (not is_open or all(map(_can_be_filled, nodes.walk_plan(planned.plan)))),
        )
        # Without a table, nothing would ever let go of its constants.
        has_table = any(isinstance(table, Relation) and table is not ONE_ROW for _, table in answers)
        if has_table and (reuse.is_possible or is_open):
            self._oldest_first[key] = kept
            for oldest in list(self._oldest_first)[:-_MOST_PLANS]:
                self._oldest_first.pop(oldest, None)
        return kept


def planned_afresh(planner: Planner, values: Values, catalog: Catalog) -> Planned:
    sources: list[syntax.Source | None] = []

    def look_up(source: syntax.Source | None) -> _Answer:
        sources.append(source)
        return catalog(source)

    plan = planner(values, look_up)
    return Planned(plan, tuple(sources))


def _asking_once(catalog: Catalog) -> Catalog:
    """What was asked to check a kept plan is not asked again to make a new one: a stream can be read only once."""
    answers: dict[syntax.Source | None, _Answer] = {}

    def look_up(source: syntax.Source | None) -> _Answer:
        if source not in answers:
            answers[source] = catalog(source)
        return answers[source]

    return look_up


def _is_vector(value: Expr) -> bool:
    return isinstance(value, Constant) and (value.rank, value.dtype.kind, value.adapts) == (1, "float", "never")


def _may_be_large(value: Expr) -> bool:
    if not isinstance(value, Constant):
        return False
    return bool(value.rank) or (isinstance(value.value, str | bytes) and len(value.value) > _LONGEST_VALUE)


def _can_be_filled(node: nodes.Plan) -> bool:
    exprs = node.conditions if isinstance(node, searches.KeyLookup) else node.expressions
    has_none = isinstance(node, _AROUND_RANKING) and not any(each.has_parameter for each in exprs)
    return has_none or type(node) in _RANKING


def _filled(plan: nodes.Output, values: Values) -> nodes.Output:
    done: dict[Expr, Expr] = {}
    fold = folding()

    def given(expr: Expr) -> Expr:
        return values[expr.key].at(expr.span) if isinstance(expr, Parameter) else expr

    def fill(node: nodes.Plan) -> nodes.Plan:
        is_open = any(expr.has_parameter for expr in node.expressions)
        return node.with_expressions(lambda expr: fold(rewrite(expr, given, done))) if is_open else node

    filled = nodes.rewrite_plan(plan, fill)
    assert isinstance(filled, nodes.Output)
    return filled
