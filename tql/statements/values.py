"""The rows of INSERT ... VALUES, as samples. Each cell is cast to its own column, whatever the other rows hold.

Scripts insert one row at a time, so a literal or a parameter that needs no cast is never bound or planned.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tql.engine.execution.reading import read_samples
from tql.engine.functions.labels import class_name
from tql.engine.plan.expressions import Constant, Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import relation_of_arrow
from tql.handles.renumbering import takes_class_names
from tql.language import syntax
from tql.language.binder.constants import Parameters, literal_constant, parameter_constant, parameter_values
from tql.statements.casting import assigned
from tql.statements.context import Context
from tql.storage.codecs.files import FileSample, LinkSample
from tql.storage.columns import types
from tql.storage.errors import Error, Span
from tql.storage.schema import TensorSpec

_CELLS_AT_ONCE = 128
_ONE_ROW = Batch(1)
_NATIVE = {float: types.FLOAT64, bool: types.BOOL, bytes: types.BYTES, date: types.DATE, dict: types.JSON}


class Cells:
    """Collects rows, and casts what is left over in bulk."""

    def __init__(self, context: Context, specs: Sequence[TensorSpec]) -> None:
        self._context, self._specs = context, specs
        self._columns: list[list[Any]] = [[] for _ in specs]
        self._uncast: dict[tuple[int, type], tuple[Span, list[int]]] = {}

    def add(self, rows: Sequence[Sequence[syntax.Node]], parameters: Parameters) -> None:
        given = parameter_values(self._context.statement.parameters, parameters)
        computed: list[tuple[int, int, syntax.Node]] = []
        for row in rows:
            for number, (node, column) in enumerate(zip(row, self._columns, strict=True)):
                if isinstance(node, syntax.Literal):
                    column.append(self._sample(number, node, node.value))
                elif isinstance(node, syntax.Parameter):
                    column.append(self._sample(number, node, given[node.key]))
                else:
                    computed.append((number, len(column), node))
                    column.append(None)
        if computed:
            self._compute(computed, parameters)

    def _sample(self, number: int, node: syntax.Literal | syntax.Parameter, value: Any) -> Any:
        spec, kind = self._specs[number], type(value)
        # pandas has NaN for missing text and dates.
        if kind is float and math.isnan(value) and spec.dtype.kind not in ("float", "complex", "null"):
            return None
        if value is None or _needs_no_cast(value, spec):
            return value
        if isinstance(node, syntax.Literal) and kind is not str:
            return _sample_of(_ONE_ROW, literal_constant(node), spec, node.span)
        if kind is float or (kind is str and value.isascii()):
            self._uncast.setdefault((number, kind), (node.span, []))[1].append(len(self._columns[number]))
            return value
        constant = literal_constant(node) if isinstance(node, syntax.Literal) else parameter_constant(node, value)
        return _sample_of(_ONE_ROW, constant, spec, node.span)

    def _compute(self, cells: Sequence[tuple[int, int, syntax.Node]], parameters: Parameters) -> None:
        context = replace(self._context, parameters=parameters)
        rows_by_node: dict[tuple[int, syntax.Node], list[int]] = {}
        for number, row, node in cells:
            rows_by_node.setdefault((number, node), []).append(row)
        for (number, node), rows in rows_by_node.items():
            if len(rows) > 1:  # a default, which may be drawn anew for each row
                result = context.evaluate([node], len(rows))
                (expr,) = result.columns.values()
                samples = _samples_of(result.rows, expr, self._specs[number], node.span)
                for row, sample in zip(rows, samples, strict=True):
                    self._columns[number][row] = sample
        cells = [cell for cell in cells if len(rows_by_node[cell[0], cell[2]]) == 1]
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            some = cells[start : start + _CELLS_AT_ONCE]
            result = context.evaluate([node for _, _, node in some], 1)
            for (number, row, node), expr in zip(some, result.columns.values(), strict=True):
                self._columns[number][row] = _sample_of(result.rows, expr, self._specs[number], node.span)

    def columns(self) -> dict[str, list[Any]]:
        for (number, _), (span, rows) in self._uncast.items():
            column = self._columns[number]
            given = relation_of_arrow(pa.table({"value": [column[row] for row in rows]}))
            samples = _samples_of(given.rows, given.column("value"), self._specs[number], span)
            for row, sample in zip(rows, samples, strict=True):
                column[row] = sample
        return {spec.name: column for spec, column in zip(self._specs, self._columns, strict=True)}


def is_whole_sample(value: Any, spec: TensorSpec) -> bool:
    """Whether it is one that the tensor takes as it is, and that a query could not take."""
    return isinstance(value, FileSample | LinkSample) or (spec.htype == "json" and isinstance(value, list | dict))


def _needs_no_cast(value: Any, spec: TensorSpec) -> bool:
    kind, dtype = type(value), spec.dtype
    if is_whole_sample(value, spec) or dtype == types.NULL:
        return True
    if spec.rank:
        return kind is np.ndarray and value.dtype == dtype.numpy and dtype.is_numeric_array
    if kind is int:
        return dtype.is_integer and dtype.limits[0] <= value <= dtype.limits[1]
    if kind is str:
        return dtype == types.TEXT or takes_class_names(spec)
    if kind is datetime:
        return dtype == types.DEFAULT_TIMESTAMP and value.tzinfo is None
    return dtype == (types.JSON if kind is list else _NATIVE.get(kind))


def _sample_of(row: Batch, expr: Expr, spec: TensorSpec, span: Span) -> Any:
    return _samples_of(row, expr, spec, span)[0]


def _samples_of(rows: Batch, expr: Expr, spec: TensorSpec, span: Span) -> list[Any]:
    expr = assigned(class_name(expr) if expr.type.class_names and takes_class_names(spec) else expr, spec, span)
    if isinstance(expr, Constant) and (expr.value is None or (expr.dtype.is_basic and not expr.rank)):
        return [expr.value] * len(rows)
    if isinstance(expr, Constant) and expr.dtype.kind == "decimal" and not expr.rank:
        return [Decimal(f"{expr.value}e-{expr.dtype.scale}")] * len(rows)
    try:
        return read_samples(rows, expr)
    except Error as error:
        raise error.within(f'column "{spec.name}"').at(span) from None
