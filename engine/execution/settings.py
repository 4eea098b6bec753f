"""Knobs that change how a query runs and never what it returns. Tests turn every one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from tql.storage.errors import ArgumentError


@dataclass
class Settings:
    threads: int | None = None
    memory_limit: int | None = None
    optimize: bool = True
    fusion: Literal["auto", "always", "never"] = "auto"
    vectorized_morsel_bytes: int = 2 << 20
    """Small enough for the temporary arrays of the first tier to stay in the processor's cache."""
    fused_morsel_bytes: int = 32 << 20
    """A fused loop makes no temporaries, so only the Python work for each morsel counts."""
    large_rows: int = 1 << 14
    """From about so many rows on, it pays to pass filters between joins, to partition, and to use more kernels."""


settings = Settings()


def thread_count() -> int:
    if settings.threads is not None:
        return settings.threads
    if chosen := os.environ.get("TQL_NUM_THREADS"):
        if not chosen.isdecimal() or not int(chosen):
            raise ArgumentError(f"TQL_NUM_THREADS is a positive number, not {chosen!r}")
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def configured(**changes: Any) -> Iterator[None]:
    """Change settings for the whole process, until the block ends."""
    before = {name: getattr(settings, name) for name in changes}
    vars(settings).update(changes)
    try:
        yield
    finally:
        vars(settings).update(before)
