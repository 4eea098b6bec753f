"""Work on long arrays, in pieces that fit the processor's cache and the memory limit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from tql.engine.execution.memory import allocate, working_bytes
from tql.engine.execution.pool import parallel_map, stop_if_abandoned
from tql.storage.columns.types import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

_FEWEST_ROWS, _MOST_ROWS = 1 << 13, 1 << 17
_TEMPORARY_BYTES_PER_ROW = 256


def piece_rows() -> int:
    return min(_MOST_ROWS, max(_FEWEST_ROWS, working_bytes() // _TEMPORARY_BYTES_PER_ROW))


def is_one_piece(rows: int) -> bool:
    return rows <= _FEWEST_ROWS or rows <= piece_rows()


def for_each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    def watched(item: Item) -> Result:
        stop_if_abandoned()
        return work(item)

    return [work(items[0])] if len(items) == 1 else list(parallel_map(watched, items))


def slices_of(rows: int) -> list[slice]:
    """Of equal lengths. There is always at least one."""
    count = 1 if is_one_piece(rows) else -(-rows // piece_rows())
    return [slice(rows * at // count, rows * (at + 1) // count) for at in range(count)]


def in_pieces(work: Callable[[slice], Result], rows: int) -> list[Result]:
    return for_each(work, slices_of(rows))


def built(part: Callable[[slice], Array], rows: int) -> Array:
    """The array that has these parts."""
    if is_one_piece(rows):
        return part(slice(0, rows))
    first = part(slice(0, 1))
    whole = allocate((rows, *first.shape[1:]), first.dtype)
    in_pieces(lambda piece: whole.__setitem__(piece, part(piece)), rows)
    return whole
