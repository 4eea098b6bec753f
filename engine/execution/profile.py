"""What EXPLAIN ANALYZE reports: the rows that leave each node, and the time until a node has all of its rows."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tql.engine.plan.expressions import ColumnRef
from tql.engine.plan.nodes import Plan
from tql.engine.tables.batch import Batch


class Profile:
    def __init__(self) -> None:
        self._rows: Counter[Plan] = Counter()
        self._seconds: dict[Plan, float] = defaultdict(float)
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def timing(self, node: Plan) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[node] += time.perf_counter() - start

    def count(self, node: Plan, rows: int) -> None:
        with self._lock:
            self._rows[node] += rows

    def rows_of(self, node: Plan) -> int:
        return self._rows[node]

    def counter(self, node: Plan) -> RowCounter:
        return RowCounter(self, node)

    def describe(self, node: Plan) -> str:
        if node not in self._rows:
            return ""
        took = f" after {self._seconds[node] * 1e3:.1f} ms" if node in self._seconds else ""
        return f"  -> {self._rows[node]} row{'s' * (self._rows[node] != 1)}{took}"


@dataclass(frozen=True)
class RowCounter:
    profile: Profile
    node: Plan
    inputs: frozenset[ColumnRef] = frozenset()
    is_fused: bool = True

    def __call__(self, batch: Batch) -> Batch:
        self.profile.count(self.node, len(batch))
        return batch
