"""Progress bars on stderr. With `shown=None`, only long work on a terminal gets one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tql.engine.execution.progress import watching

_QUIET_SECONDS = 0.5  # work that is over by then needs no bar


@contextmanager
def progress_bar(title: str, total: int | None, unit: str, shown: bool | None) -> Iterator[Callable[[int], object]]:
    """Yields a function that advances the bar."""
    if not _is_wanted(shown):
        yield lambda count: None
        return
    with _new_bar(title, total, unit, shown) as bar:
        yield bar.update


@contextmanager
def query_progress_bar(shown: bool | None) -> Iterator[None]:
    """A bar for the queries that run inside the block. It starts again for each pass over the rows."""
    if not _is_wanted(shown):
        yield
        return
    with _new_bar("Querying", None, "rows", shown) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        with watching(show):
            yield


def _is_wanted(shown: bool | None) -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() if shown is None else shown)


def _new_bar(title: str, total: int | None, unit: str, shown: bool | None) -> Any:
    from tqdm import tqdm  # slow to import

    delay = 0 if shown else _QUIET_SECONDS
    return tqdm(desc=title, total=total, unit=f" {unit}", file=sys.stderr, delay=delay, leave=bool(shown))
