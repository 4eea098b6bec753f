"""Progress bars on stderr."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.5  # work that is over by then needs no bar


@contextmanager
def progress_bar(title: str, total: int | None, unit: str, shown: bool | None) -> Iterator[Callable[[int], object]]:
    """Yields a function that advances the bar. With `shown=None`, only long work on a terminal gets one."""
    if shown is False or sys.stderr is None or (shown is None and not sys.stderr.isatty()):
        yield lambda count: None
        return
    from tqdm import tqdm  # slow to import

    delay = 0 if shown else _QUIET_SECONDS
    with tqdm(desc=title, total=total, unit=f" {unit}", file=sys.stderr, delay=delay, leave=bool(shown)) as bar:
        yield bar.update
