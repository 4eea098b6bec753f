"""Lets a thread's reads be answered from rows that were fetched ahead, whatever asks for them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from tql.storage.columns.column import Rows
from tql.storage.columns.encoded import Stored

Stage = Callable[[object, Rows], Stored | None]
"""Is given a `TensorReader` and some rows. None leaves the reading to that reader."""

_stage: ContextVar[Stage | None] = ContextVar("stage", default=None)


@contextlib.contextmanager
def reading_from(stage: Stage) -> Iterator[None]:
    token = _stage.set(stage)
    try:
        yield
    finally:
        _stage.reset(token)


def is_staged() -> bool:
    return _stage.get() is not None


def staged(reader: object, rows: Rows) -> Stored | None:
    stage = _stage.get()
    return None if stage is None else stage(reader, rows)
