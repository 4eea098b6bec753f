"""Where work runs: on this thread, on threads, in processes or on Ray. Results come in order."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from tql.engine.execution.pool import on_this_thread, ordered_map, temporary_pool
from tql.engine.execution.processes import WorkerProcess, portable, started_processes
from tql.engine.execution.settings import thread_count
from tql.storage.errors import ArgumentError, OperationalError, suggest
from tql.storage.htypes.arguments import plain_option

SCHEDULERS = ("threads", "processes", "ray")

Work = Callable[[Any], Any]
Map = Callable[[Iterable[Any]], Generator[Any, None, None]]


@dataclass(frozen=True)
class Workers:
    scheduler: str
    wanted: int | None

    @staticmethod
    def checked(scheduler: Any, num_workers: Any) -> Workers:
        if not (isinstance(scheduler, str) and scheduler in SCHEDULERS):
            raise ArgumentError(f"no scheduler named {scheduler!r}", hint=suggest("", SCHEDULERS, "schedulers"))
        count = plain_option(num_workers)
        if count is not None and (type(count) is not int or count < 0):
            raise ArgumentError(f"num_workers is 0 or more, or None for one for each core, not {num_workers!r}")
        return Workers(scheduler, count)

    @property
    def count(self) -> int:
        if self.wanted is not None:
            return max(1, self.wanted)
        if self.scheduler == "ray":
            from tql.cluster.tasks import cluster_workers

            return cluster_workers()
        return thread_count()

    def require_reachable(self, location: str, is_written: bool = False) -> None:
        if self.scheduler == "ray" and self.wanted != 0:
            from tql.cluster.joining import require_reachable

            require_reachable(location, is_written)

    @contextmanager
    def mapping(self, work: Work) -> Iterator[Map]:
        """When the block ends, no worker of this machine is still at it."""
        if self.wanted == 0:
            yield lambda items: (work(item) for item in items)
        elif self.scheduler == "ray":
            from tql.cluster.tasks import ray_map

            yield partial(ray_map, work, workers=self.wanted)
        else:
            # Processes first, so that they are not forked beside busy threads.
            processes = started_processes(_Answer(work), self.count) if self.scheduler == "processes" else []
            with temporary_pool(self.count, "tql-worker") as pool, closing(_Processes(processes)) as others:
                try:
                    yield partial(ordered_map, pool, others if processes else work, ahead=self.count)
                finally:
                    others.close()
                    pool.shutdown(cancel_futures=True)


class _Processes:
    """Work that the next idle process does."""

    def __init__(self, processes: list[WorkerProcess]) -> None:
        self._processes, self._idle = processes, SimpleQueue[WorkerProcess]()
        for process in processes:
            self._idle.put(process)

    def __call__(self, item: Any) -> Any:
        request, process = _pickled(item, "an item of the source"), self._idle.get()
        try:
            has_failed, result = pickle.loads(process.ask(request))
        except (EOFError, OSError) as error:
            hint = "It crashed, or was killed, perhaps for lack of memory."
            raise OperationalError("a worker process ended", hint=hint) from error
        finally:
            self._idle.put(process)
        if has_failed:
            raise result
        return result

    def close(self) -> None:
        for process in self._processes:
            process.stop()


class _Answer:
    def __init__(self, work: Work) -> None:
        self._work, self._is_seeded = work, False

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded_answer, (_pickled(self._work, "the work"),)

    def __call__(self, request: bytes) -> bytes:
        if not self._is_seeded:
            self._is_seeded = True
            _seed_afresh()
        try:
            with on_this_thread():
                return pickle.dumps((False, self._work(pickle.loads(request))), protocol=5)
        except Exception as error:
            return pickle.dumps((True, portable(error)))


def _seed_afresh() -> None:
    """Forked processes would all draw the numbers that their parent was about to."""
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _loaded_answer(work: bytes) -> _Answer:
    return _Answer(pickle.loads(work))


def _pickled(value: Any, what: str) -> bytes:
    import cloudpickle  # which takes lambdas, and functions of a notebook

    try:
        return cloudpickle.dumps(value, protocol=5)
    except Exception as error:  # whatever the value's own __reduce__ raises
        raise ArgumentError(f"{what} cannot be sent to a process: {error}", hint='Use scheduler="threads".') from error
