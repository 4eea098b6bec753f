"""How large a dataset's metadata may be. Every reader loads all of it, so a write past a limit is refused."""

from __future__ import annotations

import json
from typing import Any

from tql.storage.columns.limits import MOST_ROWS
from tql.storage.errors import check_limit

MOST_RECORD_BYTES = 128 << 20
MOST_LOG_ENTRY_BYTES = 16 << 20
MOST_INFO_BYTES = 16 << 20
MOST_CLASS_NAME_BYTES = 32 << 20
MOST_MESSAGE_CHARACTERS = 1 << 20
MOST_NAME_CHARACTERS = 4096
MOST_TENSORS = 1 << 15
MOST_CROSSED_MERGES = 500

_LONGEST_ESCAPE = 12  # bytes of JSON for one character


def check_info(info: Any) -> None:
    size, hint = len(json.dumps(info, separators=(",", ":"))), "Keep large values in a tensor."
    check_limit(size, MOST_INFO_BYTES, "the info would have {} bytes as JSON", hint=hint)


def check_class_names(names: tuple[str, ...]) -> None:
    """It runs for each row that brings a new class, so a bound spares writing them all out."""
    if _LONGEST_ESCAPE * len("".join(names)) + 3 * len(names) + 2 <= MOST_CLASS_NAME_BYTES:
        return
    size, hint = len(json.dumps(names, separators=(",", ":"))), 'A tensor of htype "text" has no such limit.'
    check_limit(size, MOST_CLASS_NAME_BYTES, "the class names would have {} bytes as JSON", hint=hint)


def check_message(message: str) -> None:
    check_limit(len(message), MOST_MESSAGE_CHARACTERS, "the commit message would have {} characters")


def check_name_length(name: object) -> None:
    if isinstance(name, str):
        check_limit(len(name), MOST_NAME_CHARACTERS, f"the name {name[:40]!r}... would have {{}} characters")


def check_tensor_count(count: int) -> None:
    hint = "Keep columns of one kind in one tensor of vectors."
    check_limit(count, MOST_TENSORS, "the dataset would have {} tensors", hint=hint)


def check_row_count(count: int) -> None:
    check_limit(count, MOST_ROWS, "the dataset would have {} rows")
