"""Lets whatever goes into a plan say that the plan holds for this one run: the clock, a draw, a user's function."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Reuse:
    is_possible: bool = True


_watched: ContextVar[Reuse | None] = ContextVar("reuse", default=None)


@contextlib.contextmanager
def watching_reuse() -> Iterator[Reuse]:
    token = _watched.set(reuse := Reuse())
    try:
        yield reuse
    finally:
        _watched.reset(token)


def forbid_reuse() -> None:
    if reuse := _watched.get():
        reuse.is_possible = False
