"""The loops over a morsel's rows: one that filters, one that projects, and one that filters and aggregates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from tql.engine.functions.primitives import select
from tql.engine.fused.code import Code, Flag, converted, element
from tql.engine.fused.generator import Generator
from tql.engine.fused.inputs import InputForm, has_scalar_type, is_generated, split_inputs
from tql.engine.fused.policy import is_worth_fusing
from tql.engine.kernels.compiler import frozen, run_source
from tql.engine.plan.accumulators import Fold
from tql.engine.plan.expressions import Accumulate, Expr, Logical, walk
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.storage.columns.column import DenseColumn
from tql.storage.columns.types import Array
from tql.storage.errors import ExecutionError

_MOST_NODES = 400


class _Loop(ABC):
    """A kernel takes the row count, the inputs, the loop's own arrays and the constants.

    It returns a count, which is negative after a fault. `run` then gives nothing, and the caller
    hands the morsel to the first tier.
    """

    def __init__(self, exprs: Sequence[Expr]) -> None:
        self._exprs = exprs
        self._inputs: list[Expr] | None = None
        self._kernels: dict[tuple[InputForm, ...], tuple[str, Code]] = {}

    def _choose(self, rows: int, also_read: Sequence[Expr] = (), fewest_operations: int = 1) -> bool:
        if is_worth_fusing(type(self).__name__, [*self._exprs, *also_read], rows) and not _spares_work(self._exprs):
            found = split_inputs(self._exprs, _MOST_NODES)
            self._inputs = found[0] if found and found[1] >= fewest_operations else None
        return self._inputs is not None

    def choose(self, rows: int) -> bool:
        """Decide whether this many rows go through the loop."""
        return self._choose(rows)

    @abstractmethod
    def _write(self, generator: Generator) -> None: ...

    def _call(self, evaluator: Evaluator, own: Sequence[Any]) -> int | None:
        if self._inputs is None or not len(evaluator.batch):
            return None
        try:
            columns = [evaluator.evaluate(expr) for expr in self._inputs]
        except ExecutionError:
            return None  # perhaps in a row that a condition leaves out
        forms = tuple(map(InputForm.of, self._inputs, columns))
        if forms not in self._kernels:
            code = Code(parameters=["rows"])
            code.line("failed = False")
            self._write(Generator(code, dict(zip(self._inputs, forms, strict=True))))
            self._kernels[forms] = code.source(), code
        source, code = self._kernels[forms]
        arrays = [array for form, column in zip(forms, columns, strict=True) for array in form.arrays(column)]
        count: int = run_source(source, [len(evaluator.batch), *arrays, *own, *code.constants.values()], code.callees)
        return None if count < 0 else count


def _spares_work(exprs: Sequence[Expr]) -> bool:
    """Whether the first tier may skip a costly input for some rows. A loop gets its inputs for all."""
    if any(expr.calls_user for expr in exprs):
        return True
    alternatives = (node for node in walk(exprs) if isinstance(node, Logical))
    return any(c.is_decoded for node in alternatives for c in node.columns - node.args[0].columns)


def _note_fault(code: Code, fault: Flag, counts: Flag) -> None:
    if fault := code.only_if(fault, counts):
        code.line(f"failed |= {fault}")


def _write_conditions(generator: Generator, conditions: Sequence[Expr]) -> Flag:
    """Scalar conditions are combined without a branch; before one on tensors, a rejected row is left."""
    code, keep = generator.code, None
    for condition in conditions:
        if keep and any(column.rank for column in condition.columns):
            with code.block(f"if not {keep}"):
                code.line("continue")
            keep = None
        _note_fault(code, generator.value(condition).fault, keep)
        keep = code.all_of(keep, generator.is_true(condition))
    return keep


class FilterLoop(_Loop):
    def run(self, batch: Batch) -> Array | None:
        kept = np.empty(len(batch), np.int64)
        count = self._call(Evaluator(batch), [kept])
        if count is None:
            return None
        return kept[:count] if 2 * count > len(kept) else kept[:count].copy()

    def _write(self, generator: Generator) -> None:
        code = generator.code
        kept = code.parameter("kept")
        code.line("count = 0")
        with code.block("for row in range(rows)"):
            keep = _write_conditions(generator, self._exprs)
            code.line(f"{element(kept, 'count')} = row")
            code.line(f"count += {keep}")
        code.line("return -1 if failed else count")


class ProjectLoop(_Loop):
    """Computes the scalars among some expressions."""

    def __init__(self, exprs: Sequence[Expr]) -> None:
        super().__init__([expr for expr in exprs if expr.args and not expr.rank and is_generated(expr)])

    def run(self, evaluator: Evaluator) -> None:
        """Leave the results with the evaluator, which computes whatever it does not find."""
        rows = len(evaluator.batch)
        outputs = [(np.empty(rows, expr.dtype.numpy), np.empty(rows, bool)) for expr in self._exprs]
        if self._call(evaluator, [array for output in outputs for array in output]) is not None:
            for expr, (values, valid) in zip(self._exprs, outputs, strict=True):
                evaluator.known[expr] = DenseColumn(values, None if valid.all() else valid)

    def _write(self, generator: Generator) -> None:
        code = generator.code
        outputs = [(code.parameter("output"), code.parameter("output_valid")) for _ in self._exprs]
        with code.block("for row in range(rows)"):
            for expr, (values, valid) in zip(self._exprs, outputs, strict=True):
                value = generator.value(expr)
                _note_fault(code, value.fault, None)
                code.line(f"{values}[row] = {value.scalar}")
                code.line(f"{valid}[row] = {value.valid or True}")
        code.line("return -1 if failed else rows")


class AggregateLoop(_Loop):
    def __init__(self, conditions: Sequence[Expr], states: Sequence[Accumulate], keys: Sequence[Expr]) -> None:
        super().__init__([*conditions, *(state.args[0] for state in states)])
        self._conditions, self._states, self._keys = conditions, states, keys
        self._folds = [state.accumulator for state in states if isinstance(state.accumulator, Fold)]

    @staticmethod
    def can_compute(state: Accumulate) -> bool:
        return isinstance(state.accumulator, Fold) and not state.rank and has_scalar_type(state)

    def choose(self, rows: int) -> bool:
        return self._choose(rows, also_read=self._keys, fewest_operations=0)

    def run(self, evaluator: Evaluator, groups: Array | None, count: int) -> dict[Accumulate, Array] | None:
        if self._inputs is None:
            return None
        # One more slot takes the rows that are left out, which costs less than a branch.
        states = [np.full(count + 1, identity) for identity in self._identities()]
        if self._call(evaluator, states if groups is None else [*states, frozen(groups), count]) is None:
            return None
        return {state: array[:count] for state, array in zip(self._states, states, strict=True)}

    def _identities(self) -> list[Any]:
        return [fold.identity(state.dtype.numpy) for fold, state in zip(self._folds, self._states, strict=True)]

    def _write(self, generator: Generator) -> None:
        code = generator.code
        arrays = [code.parameter("states") for _ in self._states]
        groups, spare = (code.parameter("groups"), code.parameter("spare")) if self._keys else (None, "")
        # Without groups the states live in registers, and the loop can be vectorized.
        targets = [] if groups else [code.let(f"{array}[0]") for array in arrays]
        with code.block("for row in range(rows)"):
            keep = _write_conditions(generator, self._conditions)
            if groups:
                group = f"np.int64({groups}[row])"
                slot = code.let(code.call(select, keep, group, spare) if keep else group)
                targets = [element(array, slot) for array in arrays]
            for target, fold, state, identity in zip(
                targets, self._folds, self._states, self._identities(), strict=True
            ):
                value = generator.value(state.args[0])
                _note_fault(code, value.fault, keep)
                operand = converted(value.scalar, state.dtype.numpy)
                if counts := code.all_of(value.valid, None if groups else keep):
                    operand = code.call(select, counts, operand, code.constant(identity))
                code.line(f"{target} = np.{fold.ufunc.__name__}({target}, {operand})")
        for array, target in zip(arrays, [] if groups else targets, strict=False):
            code.line(f"{array}[0] = {target}")
        code.line("return -1 if failed else rows")
