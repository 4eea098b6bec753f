"""An exact sum is that of its values' halves. Within a morsel, values that are not huge can be summed whole instead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tql.engine.functions.building import elementwise
from tql.engine.functions.wide_integers import high_half, low_half
from tql.engine.fused.aggregate_loop import AggregateLoop
from tql.engine.plan.accumulators import SUM
from tql.engine.plan.expressions import Accumulate, Expr, Map
from tql.engine.vectorized.evaluator import Evaluator
from tql.storage.columns.types import INT64, Array

_MOST_ROWS, _TOO_LARGE = 1 << 21, 1 << 41


def _small(x: Any) -> tuple[Any, Any]:
    return x, (x >= _TOO_LARGE) | (x <= -_TOO_LARGE)


class _WholeLoop(AggregateLoop):
    """A class of its own, since a loop is remembered by its class."""


class SummingLoop:
    """An `AggregateLoop` that tries whole sums first."""

    def __init__(self, conditions: Sequence[Expr], states: Sequence[Accumulate], keys: Sequence[Expr]) -> None:
        self._halves = {_whole(low, x): (low, high) for x, (low, high) in _halves_in(states).items()}
        others = [state for state in states if not any(state in pair for pair in self._halves.values())]
        self._plain, self._rows = AggregateLoop(conditions, states, keys), 0
        self._whole = _WholeLoop(conditions, [*others, *self._halves], keys) if self._halves else None

    def choose(self, rows: int) -> bool:
        self._rows = rows
        return (self._whole or self._plain).choose(rows)

    def run(self, evaluator: Evaluator, groups: Array | None, count: int) -> dict[Accumulate, Array] | None:
        if (whole := self._whole) is None:
            return self._plain.run(evaluator, groups, count)
        if len(evaluator.batch) <= _MOST_ROWS and (states := whole.run(evaluator, groups, count)):
            for state, (low, high) in self._halves.items():
                sums = states.pop(state)
                states[low], states[high] = low_half(sums), high_half(sums)
            return states
        if not whole.has_failed and len(evaluator.batch) <= _MOST_ROWS:
            return None
        self._plain.choose(self._rows)
        self._whole = None
        return self._plain.run(evaluator, groups, count)


def summed_whole(
    states: Sequence[Accumulate], evaluator: Evaluator, groups: Array | None, count: int
) -> dict[Accumulate, Array]:
    """The first tier's way, for those of the states that it serves."""
    found = {}
    for x, (low, high) in _halves_in(states).items() if 0 < len(evaluator.batch) <= _MOST_ROWS else ():
        column = evaluator.evaluate(x)
        if max(-int(column.values.min()), int(column.values.max())) < _TOO_LARGE:
            sums = SUM.of_groups([column], groups, count, low.type).values
            found[low], found[high] = low_half(sums), high_half(sums)
    return found


def _halves_in(states: Sequence[Accumulate]) -> dict[Expr, tuple[Accumulate, Accumulate]]:
    lows, highs = ({x: state for state in states if (x := _halved(state, half))} for half in (low_half, high_half))
    return {x: (low, highs[x]) for x, low in lows.items() if x in highs}


def _halved(state: Accumulate, half: object) -> Expr | None:
    arg = state.args[0]
    is_half = state.accumulator == SUM and isinstance(arg, Map) and arg.body is half and not state.rank
    return arg.args[0] if is_half and arg.args[0].dtype.numpy == INT64.numpy else None


def _whole(low: Accumulate, x: Expr) -> Accumulate:
    if SummingLoop not in low.memo:
        low.memo[SummingLoop] = replace(low, args=(elementwise("small", _small, INT64, x, fault="too large"),))
    whole: Accumulate = low.memo[SummingLoop]
    return whole
