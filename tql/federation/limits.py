"""What a file may ask of the machine. It may be a stranger's, in which a few bytes stand for terabytes."""

from __future__ import annotations

import re

import numpy as np

from tql.engine.execution.memory import memory_limit
from tql.storage.errors import LimitError, check_limit

LONGEST_RECORD = 256 << 20
"""Of CSV or JSON. Arrow takes a block's size as 32 bits, and a block may be one record."""
MOST_COLUMNS = 100_000
MOST_CELLS = 1 << 27
"""The objects of one block of JSON times their keys, which may all differ."""
DEEPEST = 100
"""For JSON, YAML, types and folders, all of which are walked by recursion."""
MOST_EXPANSION = 1000
FREE_EXPANSION = 256 << 20
"""So many bytes may come of a file of any size."""
LEAST_HELD = 1 << 30

_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)


def check_held(what: object, size: int, hint: str = "") -> None:
    """For what must be in memory whole."""
    if size > LEAST_HELD and size > (most := max(LEAST_HELD, memory_limit() // 2)):
        message = f"{what} would take {size:,} bytes of memory or more, and the limit is {most:,}"
        raise LimitError(message, hint=f"{hint} The limit follows TQL_MEMORY_LIMIT.".lstrip())


def check_expansion(path: object, size: int, stored: int, hint: str = "If you trust it, unpack it first.") -> None:
    if size > FREE_EXPANSION and size > MOST_EXPANSION * stored:
        message = f"{stored:,} bytes of {path} stand for {size:,}, and the limit is {MOST_EXPANSION:,} times as many"
        raise LimitError(message, hint=hint)


def check_columns(what: object, count: int) -> None:
    check_limit(count, MOST_COLUMNS, f"{what} has {{}} columns or more")


def too_deep(what: object) -> LimitError:
    return LimitError(f"{what} is nested too deeply: it goes past the limit of {DEEPEST} levels")


def is_too_deep(json: str, start: int = 0, stop: int | None = None) -> bool:
    if json.count("[", start, stop) + json.count("{", start, stop) <= DEEPEST:
        return False
    # A square bracket is one bit from its brace.
    codes = np.frombuffer(_STRING.sub("", json[start:stop]).encode(errors="replace"), np.uint8) | 32
    return bool(np.cumsum((codes == ord("{")).astype(np.int8) - (codes == ord("}"))).max(initial=0) > DEEPEST)
