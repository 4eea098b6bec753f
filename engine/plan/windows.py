"""What a `Windowed` node computes, and which of its arguments plays which part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from tql.engine.plan.accumulators import Accumulator, Direction

Part = TypeVar("Part")
Unit = Literal["rows", "range", "groups"]
Exclusion = Literal["no others", "current row", "group", "ties"]
Edge = Literal["unbounded", "preceding", "current", "following"]


@dataclass(frozen=True)
class FrameRule:
    """An edge that precedes or follows has arguments, first those of the start.

    For rows and groups it has the offset. For a range it has the order's key, and the value that the key may reach.
    """

    unit: Unit = "range"
    start: Edge = "unbounded"
    end: Edge = "current"
    exclude: Exclusion = "no others"


@dataclass(frozen=True)
class Ranking:
    """A number from the row's place in its partition. NTILE's input is the number of buckets."""

    name: Literal["row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"]


@dataclass(frozen=True)
class OtherRow:
    """A value of another row. The inputs are the value, how many rows away it is, and whether a row counts."""

    name: Literal["lag", "lead", "first_value", "last_value", "nth_value"]

    @property
    def uses_frame(self) -> bool:
        return self.name not in ("lag", "lead")


@dataclass(frozen=True)
class WindowParts(Generic[Part]):
    inputs: Sequence[Part]
    partition: Sequence[Part]
    order: Sequence[Part]
    edges: Sequence[Part]


@dataclass(frozen=True)
class WindowCall:
    function: Ranking | OtherRow | Accumulator
    inputs: int
    partition_keys: int = 0
    order: tuple[Direction, ...] = ()
    frame: FrameRule = FrameRule()

    def __str__(self) -> str:
        return f"{self.function.name} over a window"

    def parts(self, args: Sequence[Part]) -> WindowParts[Part]:
        order_start = self.inputs + self.partition_keys
        edges_start = order_start + len(self.order)
        return WindowParts(
            args[: self.inputs], args[self.inputs : order_start], args[order_start:edges_start], args[edges_start:]
        )
