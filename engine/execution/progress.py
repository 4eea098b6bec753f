"""Lets a caller watch the pipelines that its thread runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")
Watcher = Callable[[int, int], None]
"""Is told the rows done and the rows in all. The count starts again for each pipeline of a query."""

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def reported(results: Generator[Result, None, None], morsels: Sequence[range]) -> Generator[Result, None, None]:
    """The morsels' results, with the watcher told after each."""
    watcher, done, total = _watcher.get(), 0, sum(map(len, morsels))
    with contextlib.closing(results):
        for morsel, result in zip(morsels, results, strict=True):
            if watcher is not None:
                watcher(done := done + len(morsel), total)
            yield result
