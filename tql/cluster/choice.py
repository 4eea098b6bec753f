"""Where the queries of a block run: on this process's threads, or on Ray."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from tql.storage.errors import ArgumentError

SCHEDULERS = ("threads", "ray")

_scheduler: ContextVar[str] = ContextVar("scheduler", default="threads")


def scheduled(scheduler: str) -> AbstractContextManager[None]:
    if not isinstance(scheduler, str) or scheduler not in SCHEDULERS:
        raise ArgumentError(f'a query\'s scheduler is "threads" or "ray", not {scheduler!r}')
    return nullcontext() if scheduler == _scheduler.get() else _changed(scheduler)


@contextmanager
def _changed(scheduler: str) -> Iterator[None]:
    token = _scheduler.set(scheduler)
    try:
        yield
    finally:
        _scheduler.reset(token)


def is_on_ray() -> bool:
    return _scheduler.get() == "ray"
