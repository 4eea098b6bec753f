"""Fetches rows in the order in which steps will need them, within a budget, and drops each after its last use.

Only the thread that iterates starts and drops fetches, so none of this needs a lock.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import count, islice, repeat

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
        self._planned_tasks = self._done_tasks = self._held = 0

    def __iter__(self) -> Iterator[Task]:
        for number in count():
            self._top_up(number)
            if not self._planned:
                return
            yield self._planned.popleft()

    def note_done(self) -> None:
        """The oldest task needs its rows no more."""
        for fetch in self._ending.pop(self._done_tasks, ()):
            self._held, fetch.result = self._held - fetch.size, None
        self._done_tasks += 1

    def _top_up(self, due: int) -> None:
        """What the task that is due needs is started even beyond the budget."""
        self._running = [fetch for fetch in self._running if not self._has_ended(fetch)]
        while self._waiting or self._plan_window():
            if not self._waiting:
                continue
            fetch, budget = self._waiting[0], self._budget
            is_full = self._held + fetch.size > budget.fetched_bytes or len(self._running) >= budget.running_fetches
            if fetch.first_task > due + budget.horizon * (not is_full):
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
        budget = self._budget
        if len(self._planned) > budget.window_tasks:
            return False
        # A local window is read in one piece, so the first ones are short.
        length = budget.window_tasks if budget.is_remote else min(budget.window_tasks, 1 + self._planned_tasks // 2)
        if not (tasks := list(islice(self._unplanned, length))):
            return False
        rows = list(map(concat_rows, tasks))
        window = Window(self._relation, rows, self._planned_tasks, budget.bytes_in_a_fetch, budget.patience)
        self._planned += map(Task, tasks, rows, repeat(window))
        self._waiting += window.fetches
        self._planned_tasks += len(tasks)
        return True
