"""What a fused loop computes itself, and what it takes as input from the first tier."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from tql.engine.kernels.compiler import contiguous
from tql.engine.plan import expressions as ex
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.types import FLOAT16, Array

_MOST_PASSES = 3  # over the same elements, which is about what building an array costs
_MOST_LOOPS = 8  # Python compiles no more than 20 nested blocks


def has_scalar_type(expr: ex.Expr) -> bool:
    """Whether Numba has a type for the expression's elements."""
    return not (expr.dtype.is_coded or expr.dtype == FLOAT16 or _is_never_loaded(expr))


def _is_never_loaded(expr: ex.Expr) -> bool:
    return expr.dtype.is_wide or expr.dtype.kind == "complex"


def is_generated(expr: ex.Expr) -> bool:
    if not has_scalar_type(expr) or any(map(_is_never_loaded, expr.args)):
        return False
    match expr:
        case ex.Constant():
            return expr.value is not None or not expr.rank
        case ex.Map() | ex.Logical():
            return True
        case ex.IsNull():
            return not expr.args[0].rank
        case ex.Case(args=(condition, tensor, ex.Constant(value=None))) if expr.rank:
            # As around MAX(t, 1). A condition on other columns may be there to spare reading the tensor.
            return condition.columns <= tensor.columns
        case ex.Case():
            return not expr.rank
        case ex.Reduce() | ex.Size():
            return expr.args[0].rank <= _MOST_LOOPS
        case ex.Subscript(args=(ex.ColumnRef(has_parts=True), *_)):
            return False
        case ex.Subscript():
            # It looks at only some elements, and would miss an error that the first tier raises.
            return not has_failing_elements(expr.args[0])
    return False


def operands_of(expr: ex.Expr) -> tuple[ex.Expr, ...]:
    """The arguments of a generated node that the loop needs. A tensor's Case has only NULL for its last."""
    return expr.args[:2] if isinstance(expr, ex.Case) and expr.rank else expr.args


def has_failing_elements(tensor: ex.Expr) -> bool:
    return any(isinstance(node, ex.Map) and node.rank and node.fault for node in ex.walk([tensor]))


def split_inputs(exprs: Sequence[ex.Expr], most_nodes: int, given: Set[ex.Expr]) -> tuple[list[ex.Expr], int] | None:
    """The loop's inputs and how many operations it does, or None if it would be too long to compile."""
    found = _split(exprs, most_nodes, given)
    if found and (costly := _often_refolded(found[1])):
        found = _split(exprs, most_nodes, costly | set(given))
    return found and (found[0], len(found[1]))


def _split(
    exprs: Sequence[ex.Expr], most_nodes: int, left_out: Set[ex.Expr]
) -> tuple[list[ex.Expr], list[ex.Expr]] | None:
    inputs: dict[ex.Expr, None] = {}
    pending, nodes, operations = list(exprs)[::-1], 0, []
    while pending:
        if (nodes := nodes + 1) > most_nodes:
            return None
        expr = pending.pop()
        if expr in left_out or not is_generated(expr):
            inputs[expr] = None
        elif expr.args:
            operations.append(expr)
            pending += operands_of(expr)[::-1]
    return list(inputs), operations


def _often_refolded(operations: Sequence[ex.Expr]) -> set[ex.Expr]:
    """The reductions along some axes that are better kept in an array, since a loop folds them anew at each use."""
    generated, passes = set(operations), Counter[ex.Expr]()

    def read_operands(expr: ex.Expr, times: int) -> None:
        for arg in dict.fromkeys(operands_of(expr)):
            if arg.rank and arg in generated:
                own = times + _MOST_PASSES * (isinstance(expr, ex.Map) and _is_stretched(arg, expr))
                passes[arg] += own
                read_operands(arg, own)

    for expr in generated:
        if not expr.rank and (not isinstance(expr, ex.Size) or has_failing_elements(expr.args[0])):
            read_operands(expr, 1)
    return {expr for expr, count in passes.items() if isinstance(expr, ex.Reduce) and count > _MOST_PASSES}


def _is_stretched(arg: ex.Expr, result: ex.Expr) -> bool:
    padded = (1,) * (result.rank - arg.rank) + arg.type.shape
    return any(own == 1 != length for own, length in zip(padded, result.type.shape, strict=True))


@dataclass(frozen=True)
class InputForm:
    """How an input reaches the kernel. It follows the column's type where it can, so that morsels share a kernel."""

    is_ragged: bool
    has_nulls: bool

    @staticmethod
    def of(expr: ex.Expr, column: Column) -> InputForm:
        is_dense = isinstance(column, DenseColumn) and column.values.shape[1:] == expr.type.fixed_shape
        return InputForm(not is_dense, expr.nullable or column.valid is not None)

    def arrays(self, column: Column) -> list[Array]:
        values = column.values.astype(np.float32) if column.values.dtype == np.float16 else column.values
        arrays = [values.reshape(-1)]
        if self.is_ragged:
            ragged = column.as_ragged()
            arrays += [ragged.offsets, ragged.shapes.reshape(-1)]
        if self.has_nulls:
            arrays.append(column.validity())
        return [contiguous(array) for array in arrays]
