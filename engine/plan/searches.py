"""The plan's nodes that may use a search index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.plan.nodes import Plan, Unary


@dataclass(frozen=True, eq=False)
class KeyLookup(Unary):
    """The rows of a scan that meet some conditions on one column, found in its key index."""

    column: ColumnRef
    conditions: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Nearest(Unary):
    """May leave out rows that are unlikely to be among the `count` nearest to the query, which is one for all rows."""

    vectors: ColumnRef
    query: Expr
    metric: str
    count: int
    recall: float

    @property
    def expressions(self) -> Sequence[Expr]:
        return [self.query]

    def with_expressions(self, change: Callable[[Expr], Expr]) -> Plan:
        return replace(self, query=change(self.query))


@dataclass(frozen=True, eq=False)
class Relevance(Unary):
    """Adds each row's BM25 score. Words are counted in the text's whole dataset, or else in these rows."""

    score: ColumnRef
    text: Expr
    query: str
    is_of_dataset: bool
    uses_index: bool = False

    @property
    def expressions(self) -> Sequence[Expr]:
        return [] if self.uses_index else [self.text]

    def _added(self) -> Sequence[int]:
        return [self.score.id]
