"""What a fused loop computes itself, and what it takes as input from the first tier."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tql.engine.kernels.compiler import frozen
from tql.engine.plan import expressions as ex
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.types import FLOAT16, Array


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
        case ex.Case() | ex.Reduce():
            return not expr.rank
        case ex.Subscript(args=(ex.ColumnRef(has_parts=True), *_)):
            return False
        case ex.Subscript() | ex.Size():
            # These look at only some elements or none, and would miss an error that the first tier raises.
            return not _has_failing_elements(expr.args[0])
    return False


def _has_failing_elements(tensor: ex.Expr) -> bool:
    return any(isinstance(node, ex.Map) and node.rank and node.fault for node in ex.walk([tensor]))


def split_inputs(exprs: Iterable[ex.Expr], most_nodes: int) -> tuple[list[ex.Expr], int] | None:
    """The loop's inputs and how many operations it does, or None if it would be too long to compile."""
    inputs: dict[ex.Expr, None] = {}
    pending, nodes, operations = list(exprs)[::-1], 0, 0
    while pending:
        if (nodes := nodes + 1) > most_nodes:
            return None
        expr = pending.pop()
        if is_generated(expr):
            operations += bool(expr.args)
            pending += expr.args[::-1]
        else:
            inputs[expr] = None
    return list(inputs), operations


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
        return [frozen(array) for array in arrays]
