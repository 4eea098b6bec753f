"""Finds the rows for which a test such as `x IN (...)` is not false but NULL."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.functions.logic import is_null
from tql.engine.operators.matching import Matcher
from tql.engine.plan import nodes
from tql.engine.plan.equalities import comparison_sides
from tql.engine.plan.expressions import Expr, Logical
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.storage.columns.types import Array

_MOST_PARTS = 62


def parts_of(test: Expr) -> Sequence[Expr]:
    return test.args if isinstance(test, Logical) and test.operator == "and" else (test,)


class Doubts:
    """Comparisons that are joined by AND are NULL where some have a NULL side, and all the others hold.

    So rows are split by which of their sides are NULL, and each pair of such kinds is joined by the others.
    """

    def __init__(self, node: nodes.Join, right: Batch) -> None:
        assert node.test is not None
        self._conditions, self._left_ids = node.conditions, node.left.column_ids
        self._parts = parts_of(node.test)
        self._sides = [found for part in self._parts if (found := comparison_sides(part, self._left_ids))]
        self._matchers: dict[tuple[int, int], Matcher] = {}
        self._of_all: Matcher | None = None
        if len(self._parts) > min(len(self._sides), _MOST_PARTS):
            self._of_all = Matcher(right, [*node.conditions, is_null(node.test)], self._left_ids, False)
        else:
            kinds = _by_nulls(right, [each.right for each in self._sides])
            self._rights = {nulls: right.take(rows) for nulls, rows in kinds.items()}

    def known(self, left: Batch, found: Array) -> Array:
        known, rest = np.ones(len(left), bool), np.flatnonzero(~found)
        if self._of_all is not None:
            known[rest] = ~self._of_all.has_partner(left.take(rest))
            return known
        for ours, places in _by_nulls(left.take(rest), [each.left for each in self._sides]).items():
            rows = rest[places]
            for theirs in self._rights:
                if ours | theirs and len(rows := rows[known[rows]]):
                    known[rows] = ~self._matcher(theirs, ours | theirs).has_partner(left.take(rows))
        return known

    def _matcher(self, theirs: int, nulls: int) -> Matcher:
        if (theirs, nulls) not in self._matchers:
            others = [part for at, part in enumerate(self._parts) if not nulls >> at & 1]
            matcher = Matcher(self._rights[theirs], [*self._conditions, *others], self._left_ids, False)
            self._matchers[theirs, nulls] = matcher
        return self._matchers[theirs, nulls]


def _by_nulls(rows: Batch, exprs: Sequence[Expr]) -> dict[int, Array]:
    """The rows for each number that has a bit for each NULL."""
    evaluator, bits = Evaluator(rows), np.zeros(len(rows), np.int64)
    for at, expr in enumerate(exprs):
        bits |= (~evaluator.evaluate(expr).validity()).astype(np.int64) << at
    kinds = np.unique(bits[bits != 0]).tolist() + [0] * (not bits.all())
    return {kind: np.flatnonzero(bits == kind) for kind in kinds}
