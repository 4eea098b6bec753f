"""Timing rivals in turn, so that the machine's noise falls on all of them alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleaved_medians(rivals: Sequence[Callable[[], object]], runs: int) -> list[float]:
    rounds = [[seconds(rival) for rival in rivals] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def markdown_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, ["---"] * len(titles), *rows])
