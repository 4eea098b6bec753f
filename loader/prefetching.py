"""Fetches rows in the order in which steps will need them, within a budget, and drops each after its last use.

Only one thread starts and drops fetches, so none of this needs a lock.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import repeat

from tql.engine.tables.batch import concat_rows
from tql.engine.tables.relation import Relation
from tql.loader.budget import Budget
from tql.loader.fetches import Fetch, Window, bytes_of
from tql.storage.columns.column import Rows
from tql.storage.columns.encoded import Stored


@dataclass
class Task:
    """The steps that a worker builds at a go. It is also the stage that their reads are answered from."""

    steps: list[Rows]
    rows: Rows
    window: Window
    waited: float = 0.0

    def __call__(self, reader: object, rows: Rows) -> Stored | None:
        return self.window.read(reader, rows, self._wait_for)

    def _wait_for(self, result: Future[Stored]) -> Stored:
        start = time.perf_counter()
        try:
            return result.result()
        finally:
            self.waited += time.perf_counter() - start


class Prefetcher:
    def __init__(self, relation: Relation, tasks: Iterator[list[Rows]], budget: Budget, pool: Executor) -> None:
        self._relation, self._unplanned, self._budget, self._pool = relation, tasks, budget, pool
        self._planned: deque[Task] = deque()
        self._waiting: deque[Fetch] = deque()
        self._running: list[Fetch] = []
        self._ending: defaultdict[int, list[Fetch]] = defaultdict(list)
        self._given: deque[int] = deque()
        self._planned_steps = self._due = self._held = 0

    def __iter__(self) -> Iterator[Task]:
        while True:
            self._top_up()
            if not self._planned:
                return
            self._given.append(self._due)
            self._due += len(self._planned[0].steps)
            yield self._planned.popleft()

    def note_done(self) -> None:
        """The oldest task needs its rows no more."""
        for fetch in self._ending.pop(self._given.popleft(), ()):
            self._held, fetch.result = self._held - fetch.size, None

    def _top_up(self) -> None:
        """What the task that is due needs is started even beyond the budget."""
        self._running = [fetch for fetch in self._running if not self._has_ended(fetch)]
        while self._waiting or self._plan_window():
            if not self._waiting:
                continue
            fetch, budget = self._waiting[0], self._budget
            is_full = self._held + fetch.size > budget.fetched_bytes or len(self._running) >= budget.running_fetches
            if fetch.first_task > self._due + budget.horizon * (not is_full):
                return
            fetch.result = self._pool.submit(fetch.run)
            self._held += fetch.size
            self._running.append(self._waiting.popleft())
            self._ending[fetch.last_task].append(fetch)

    def _has_ended(self, fetch: Fetch) -> bool:
        if fetch.result is not None and fetch.result.done() and fetch.result.exception() is None:
            size = bytes_of(fetch.result.result())
            self._held, fetch.size = self._held + size - fetch.size, size
        return fetch.result is None or fetch.result.done()

    def _plan_window(self) -> bool:
        budget, first = self._budget, self._planned_steps
        if first - self._due > budget.window_steps:
            return False
        # A local window is read in one piece, so the first ones are short.
        length = budget.window_steps if budget.is_remote else min(budget.window_steps, 1 + first // 2)
        tasks: dict[int, list[Rows]] = {}
        while self._planned_steps < first + length and (steps := next(self._unplanned, None)):
            tasks[self._planned_steps] = steps
            self._planned_steps += len(steps)
        if not tasks:
            return False
        rows = {number: concat_rows(steps) for number, steps in tasks.items()}
        window = Window(self._relation, rows, budget.bytes_in_a_fetch, budget.patience)
        self._planned += map(Task, tasks.values(), rows.values(), repeat(window))
        self._waiting += window.fetches
        return True
