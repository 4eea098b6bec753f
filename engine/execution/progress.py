"""Lets a caller watch the pipelines that its thread runs, and the pieces of a result that it reads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import get_ident
from typing import TypeVar

Result = TypeVar("Result")
Watcher = Callable[[int, int], None]
"""Is told the rows done and the rows in all. The count starts again for each pipeline of a query."""


@dataclass
class _Watch:
    watcher: Watcher
    thread: int = field(default_factory=get_ident)
    is_in_morsel: bool = False
    pieces: Iterable[range] | None = None
    """Of the result that is being read. Its pipelines then only show that time passes."""
    place: tuple[int, int] = (0, 0)


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watch.set(_Watch(watcher))
    try:
        yield
    finally:
        _watch.reset(token)


def is_watched() -> bool:
    return _watch.get() is not None


def _own_watch() -> _Watch | None:
    """None for the work within a morsel. The pool's threads have a copy of the context."""
    watch = _watch.get()
    return watch if watch and not watch.is_in_morsel and watch.thread == get_ident() else None


def reported(results: Generator[Result, None, None], morsels: Sequence[range]) -> Generator[Result, None, None]:
    """The morsels' results, with the watcher told after each."""
    watch = _own_watch()
    return results if watch is None else _reported(results, morsels, watch)


def _reported(
    results: Generator[Result, None, None], morsels: Sequence[range], watch: _Watch
) -> Generator[Result, None, None]:
    done, total = 0, sum(map(len, morsels))
    with contextlib.closing(results):
        for morsel in morsels:
            watch.is_in_morsel = True
            try:
                result = next(results)
            finally:
                watch.is_in_morsel = False
            done += len(morsel)
            watch.watcher(*(watch.place if watch.pieces else (done, total)))
            yield result


def reported_pieces(pieces: Iterable[range], rows: int) -> Iterator[range]:
    """Runs of a result's rows. Each may be asked for under another watcher, or none."""
    watch = None
    try:
        for piece in pieces:
            watch = _own_watch() if len(piece) < rows else None
            if watch and (watch.pieces is None or watch.pieces is pieces):
                watch.pieces, watch.place = pieces, (piece.start, rows)
                watch.watcher(*watch.place)
            yield piece
    finally:
        if watch and watch.pieces is pieces:
            watch.pieces = None
