"""Plans that are kept with the rows that they read, so that a repeated query is planned once. No result is kept.

A relation never changes, so a plan that reads nothing else stays right for as long as the relation lives.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tql.engine.execution.settings import settings
from tql.engine.optimizer.fold_constants import folding
from tql.engine.plan import nodes, searches
from tql.engine.plan.expressions import Constant, Expr, Parameter, rewrite
from tql.engine.plan.reuse import watching_reuse
from tql.engine.tables.relation import Relation
from tql.language import syntax
from tql.language.binder.context import Catalog, StoredQuery
from tql.storage.errors import Error

Values = Mapping[int | str, Expr]
Planner = Callable[[Values, Catalog], tuple[nodes.Output, str]]

_MOST_PLANS = 32
_RANKING = (nodes.Project, nodes.Output, searches.Nearest)
_AROUND_RANKING = (nodes.Scan, nodes.Filter, nodes.Fetch, nodes.Sort, nodes.Limit, searches.KeyLookup)


class Planned(NamedTuple):
    plan: nodes.Output
    description: str
    sources: tuple[syntax.Source | None, ...]
    """What the catalog was asked for, in order."""
    is_reusable: bool


_kept: WeakKeyDictionary[Relation, dict[Hashable, Planned | None]] = WeakKeyDictionary()


def planned_once(
    statement: syntax.Statement, values: Values, planner: Planner, catalog: Catalog, own: Relation | None
) -> Planned:
    """The vector that rows are ranked by is left open in a kept plan, since it is another in each search."""
    if own is None:
        return _planned(planner, values, catalog, own)
    if len(kept := _kept.setdefault(own, {})) >= _MOST_PLANS:
        kept.clear()
    is_ranked = isinstance(statement.body, syntax.Query) and statement.body.order_by
    vectors = {key: Parameter(each.type, key) for key, each in values.items() if is_ranked and _is_vector(each)}
    opened = {**values, **vectors}
    if any(isinstance(each, Constant) and each.rank for each in opened.values()):  # which may be large
        return _planned(planner, values, catalog, own)
    # Equal constants may still adapt differently.
    key = (statement, settings.optimize, *((each, getattr(each, "adapts", None)) for each in opened.values()))
    if vectors and key not in kept:
        kept[key] = _planned_with_open_vectors(planner, opened, catalog, own)
    if found := kept.get(key):
        return found._replace(plan=_filled(found.plan, values)) if vectors else found
    found = _planned(planner, values, catalog, own)
    if found.is_reusable and not vectors:
        kept[key] = found
    return found


def _is_vector(value: Expr) -> bool:
    return isinstance(value, Constant) and (value.rank, value.dtype.kind, value.adapts) == (1, "float", "never")


def _planned(planner: Planner, values: Values, catalog: Catalog, own: Relation | None) -> Planned:
    sources: list[syntax.Source | None] = []

    def look_up(source: syntax.Source | None) -> tuple[str, Relation | StoredQuery]:
        name, table = catalog(source)
        sources.append(source)
        reuse.is_possible &= table is own
        return name, table

    with watching_reuse() as reuse:
        plan, description = planner(values, look_up)
    return Planned(plan, description, tuple(sources), reuse.is_possible)


def _planned_with_open_vectors(planner: Planner, values: Values, catalog: Catalog, own: Relation) -> Planned | None:
    """None wherever knowing a vector might have given another plan."""
    with contextlib.suppress(Error):
        found = _planned(planner, values, catalog, own)
        if found.is_reusable and all(map(_can_be_filled, nodes.walk_plan(found.plan))):
            return found
    return None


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
