"""The logical plan. Columns are known by their ids, and flow upward until an aggregate replaces them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    table: Batch
    skip_by: tuple[Expr, ...] = ()
    """Conditions that a filter above applies: blocks whose statistics rule one out are not read."""


@dataclass(frozen=True, eq=False)
class Filter:
    child: Plan
    conditions: tuple[Expr, ...]
    """All must hold. Each is evaluated only for the rows that the earlier ones kept."""


@dataclass(frozen=True, eq=False)
class Fetch:
    """Collects the surviving rows, so that wide tensors are read for those alone, in morsels of their own size."""

    child: Plan
    columns: tuple[ColumnRef, ...]


@dataclass(frozen=True, eq=False)
class Project:
    """Adds computed columns."""

    child: Plan
    columns: tuple[tuple[ColumnRef, Expr], ...]


@dataclass(frozen=True, eq=False)
class Aggregate:
    """One row for each group, in the order of the keys. Each state is an `Accumulate`."""

    child: Plan
    keys: tuple[tuple[ColumnRef, Expr], ...]
    states: tuple[tuple[ColumnRef, Expr], ...]


@dataclass(frozen=True)
class SortKey:
    column: ColumnRef
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True, eq=False)
class Sort:
    """Stable. With `keep`, only that many first rows are needed: a top-k."""

    child: Plan
    keys: tuple[SortKey, ...]
    keep: int | None = None


@dataclass(frozen=True, eq=False)
class Limit:
    child: Plan
    count: int | None
    offset: int = 0


@dataclass(frozen=True, eq=False)
class Output:
    """The root. Its expressions are not evaluated until the view is read."""

    child: Plan
    columns: tuple[tuple[str, Expr], ...]


Plan = Scan | Filter | Fetch | Project | Aggregate | Sort | Limit | Output


def expressions_of(node: Plan) -> list[Expr]:
    match node:
        case Filter():
            return list(node.conditions)
        case Project() | Output():
            return [expr for _, expr in node.columns]
        case Aggregate():
            return [expr for _, expr in node.keys + node.states]
        case Sort():
            return [key.column for key in node.keys]
    return []


def with_expressions(node: Plan, change: Callable[[Expr], Expr]) -> Plan:
    """The node with each expression that it evaluates changed."""
    match node:
        case Filter():
            return replace(node, conditions=tuple(map(change, node.conditions)))
        case Project():
            return replace(node, columns=tuple((column, change(expr)) for column, expr in node.columns))
        case Output():
            return replace(node, columns=tuple((name, change(expr)) for name, expr in node.columns))
        case Aggregate():
            keys, states = (tuple((ref, change(expr)) for ref, expr in part) for part in (node.keys, node.states))
            return replace(node, keys=keys, states=states)
    return node


def rewrite_plan(plan: Plan, change: Callable[[Plan], Plan]) -> Plan:
    """Apply `change` to each node after its input."""
    return change(plan if isinstance(plan, Scan) else replace(plan, child=rewrite_plan(plan.child, change)))
