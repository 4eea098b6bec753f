"""Finding a part of a JSON text, and spelling that part as DuckDB does."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from tql.storage.columns.json_text import json_value
from tql.storage.errors import ExecutionError, SampleError

Step = str | int
"""A key of an object, or a position in an array."""

MISSING = object()

_STEP = re.compile(r'\."([^"\\]+)"|\.([^.\["*][^.\[]*)|\[(?:#(?=-0*[1-9]))?(-?[0-9]{1,18})\]')
_PATH_HINT = "A path has keys and positions, as in '$.a[0].\"b c\"[-1]'."
_STRING_OR_EXPONENT = re.compile(r'"(?:[^"\\]|\\.)*"|([\d.]+)e([+-]\d+)')
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


@functools.lru_cache(maxsize=256)
def path_steps(path: Step) -> tuple[Step, ...]:
    """What the right side of an arrow means: a position, a path that starts with $, or else a key."""
    if isinstance(path, int) or path[:1] not in ("", "$", "/"):
        return (path,)
    if path.startswith("/"):
        raise ExecutionError(f"the JSON pointer {path!r} is not supported", hint=_PATH_HINT)
    steps, at = [], 1
    while at < len(path):
        if (match := _STEP.match(path, at)) is None:
            is_wild = path.startswith((".*", "[*", ".."), at)
            what = "a wildcard" if is_wild else repr(path[at:])
            raise ExecutionError(f"{what} in the JSON path {path!r} is not supported", hint=_PATH_HINT)
        steps.append(match[1] or match[2] or int(match[3]))
        at = match.end()
    return tuple(steps)


def part_of(text: str, steps: Sequence[Step]) -> Any:
    """The value that the steps lead to, or MISSING."""
    try:
        value = json_value(text)
    except SampleError as error:
        raise ExecutionError(error.message) from None
    for step in steps:
        if isinstance(step, str):
            value = value.get(step, MISSING) if type(value) is dict else MISSING
        else:
            value = value[step] if type(value) is list and -len(value) <= step < len(value) else MISSING
    return value


def spelled(value: Any) -> str:
    text = repr(value) if type(value) in (int, float) else _encode(value)
    return _STRING_OR_EXPONENT.sub(_respelled, text) if "e+" in text or "e-" in text else text


def _respelled(match: re.Match[str]) -> str:
    """DuckDB writes out more numbers in full than Python does, and pads no exponent."""
    if match[1] is None:
        return match[0]
    exponent = int(match[2])
    if not -7 < exponent < 21:
        return f"{match[1]}e{exponent}"
    return f"{Decimal(match[0]):f}" + ".0" * (exponent > 0)
