"""The loop that filters a morsel's rows and folds them into their groups' states."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np

from tql.engine.functions.primitives import select
from tql.engine.fused.code import Code, Flag, converted, element
from tql.engine.fused.generator import Generator, Value
from tql.engine.fused.inputs import has_scalar_type
from tql.engine.fused.loops import Loop, note_fault, write_conditions
from tql.engine.kernels.compiler import contiguous
from tql.engine.plan.accumulators import Fold
from tql.engine.plan.expressions import Accumulate, Expr
from tql.engine.vectorized.evaluator import Evaluator
from tql.storage.columns.types import Array

_ROWS_AHEAD = 3


class AggregateLoop(Loop):
    def __init__(self, conditions: Sequence[Expr], states: Sequence[Accumulate], keys: Sequence[Expr]) -> None:
        super().__init__([*conditions, *(state.args[0] for state in states)])
        self._conditions, self._states, self._keys = conditions, states, keys
        self._folds = [state.accumulator for state in states if isinstance(state.accumulator, Fold)]

    @staticmethod
    def can_compute(state: Accumulate) -> bool:
        return isinstance(state.accumulator, Fold) and state.type.fixed_shape is not None and has_scalar_type(state)

    def choose(self, rows: int) -> bool:
        return self._choose(rows, also_read=self._keys, fewest_operations=0)

    def _parts(self) -> Sequence[object]:
        return [*self._conditions, bool(self._keys), *self._states]

    def run(self, evaluator: Evaluator, groups: Array | None, count: int) -> dict[Accumulate, Array] | None:
        if self._inputs is None:
            return None
        shapes = [(count, *(state.type.fixed_shape or ())) for state in self._states]
        states = list(map(np.full, shapes, self._identities()))
        flat = [array.reshape(-1) for array in states]
        if self._call(evaluator, flat if groups is None else [*flat, contiguous(groups)]) is None:
            return None
        return dict(zip(self._states, states, strict=True))

    def _identities(self) -> list[Any]:
        return [fold.identity(state.dtype.numpy) for fold, state in zip(self._folds, self._states, strict=True)]

    def _write(self, generator: Generator) -> None:
        code = generator.code
        arrays = [code.parameter("states") for _ in self._states]
        groups = code.parameter("groups") if self._keys else None
        # Without groups the scalar states live in registers, and the loop can be vectorized.
        scalars = [array for array, state in zip(arrays, self._states, strict=True) if not (groups or state.rank)]
        registers = {array: code.let(f"{array}[0]") for array in scalars}
        # Groups are loaded some rows ahead, as a processor may start no load while a store's address is unknown.
        coming = [code.let(element(groups, f"min({at}, rows - 1)")) for at in range(_ROWS_AHEAD)] if groups else []
        with code.block("for row in range(rows)"):
            slot = code.let(f"np.int64({coming[0]})") if groups else "0"
            for name, later in pairwise([*coming, element(groups or "", f"min(row + {_ROWS_AHEAD}, rows - 1)")]):
                code.line(f"{name} = {later}")
            keep = write_conditions(generator, self._conditions)
            for array, fold, state, identity in zip(arrays, self._folds, self._states, self._identities(), strict=True):
                value = generator.value(state.args[0])
                note_fault(code, value.fault, keep)
                if state.rank:
                    _write_tensor_fold(code, fold, state, value, array, slot, keep)
                    continue
                operand, target = converted(value.scalar, state.dtype.numpy), registers.get(array, element(array, slot))
                if counts := code.all_of(value.valid, keep):
                    operand = code.call(select, counts, operand, code.constant(identity))
                code.line(f"{target} = np.{fold.ufunc.__name__}({target}, {operand})")
        for array, register in registers.items():
            code.line(f"{array}[0] = {register}")
        code.line("return -1 if failed else rows")


def _write_tensor_fold(code: Code, fold: Fold, state: Expr, value: Value, array: str, slot: str, keep: Flag) -> None:
    counts, index, place = code.all_of(value.valid, keep), [code.name("index") for _ in value.lengths], slot
    with code.block(counts and f"if {counts}"), ExitStack() as loops:
        for counter, length in zip(index, state.type.shape, strict=True):
            loops.enter_context(code.block(f"for {counter} in range({length})"))
            place = f"({place}) * {length} + {counter}"
        (operand, failed), target = value.element(index), element(array, place)
        note_fault(code, failed, None)
        code.line(f"{target} = np.{fold.ufunc.__name__}({target}, {converted(operand, state.dtype.numpy)})")
