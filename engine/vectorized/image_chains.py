"""Follows crops, resizes, flips and slices down to the stored images, through unions and joins.

A JPEG that is resized is decoded at a reduced scale, which shows in its pixels. So what is followed must depend only on
the expression and on what is stored, and never on what an evaluator happens to have decoded already.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tql.engine.functions.slices import slice_window
from tql.engine.plan.expressions import ColumnRef, Columnwise, Expr, Subscript
from tql.engine.tables.batch import Batch
from tql.engine.tables.fields import unpadded
from tql.engine.vectorized.cuts import CUTTING_FUNCTIONS, Cuts
from tql.engine.vectorized.image_sources import file_sources, holds_images, stored_images, tiled_source
from tql.storage.columns.column import Column, Rows, both_valid, row_array, unpadded_null_column, with_null_rows
from tql.storage.columns.types import Array
from tql.storage.errors import ExecutionError
from tql.storage.reading.tensor_reader import TensorReader

if TYPE_CHECKING:
    from tql.engine.vectorized.evaluator import Evaluator

_Found = tuple[Cuts, Array]
"""The rows that are not NULL, and their places in the batch, ascending."""


def is_cut(expr: Expr) -> bool:
    return isinstance(expr, Columnwise) and expr.function in CUTTING_FUNCTIONS


def evaluate_cut(evaluator: Evaluator, expr: Expr) -> Column:
    cuts, places = _follow(evaluator, expr)
    if len(places) == len(evaluator.batch):
        return cuts.made()
    if not len(places):
        return unpadded_null_column(expr.type, len(evaluator.batch))
    valid = np.zeros(len(evaluator.batch), bool)
    valid[places] = True
    return with_null_rows(cuts.made(), valid)


def _is_window(expr: Expr) -> bool:
    if not isinstance(expr, Subscript) or set(expr.steps[:2]) - {1, "all"} or set(expr.steps[2:]) - {"all"}:
        return False
    base = expr.args[0]  # another kind of sample may have its own way to read a part
    return holds_images(base) or not (isinstance(base, ColumnRef) and base.has_parts)


def base_of(expr: Expr) -> Expr:
    """What the expression is cut from."""
    return base_of(expr.args[0]) if is_cut(expr) or _is_window(expr) else expr


def are_files(rows: Batch, expr: Expr) -> bool:
    """Whether it shows stored image files, so that `evaluate_cut` holds few of them decoded at a time."""
    if stored := stored_images(rows, expr):
        return stored[0].spec.encoded
    branches = _branches(rows, expr)
    return bool(branches) and all(are_files(batch, each) for _, batch, each in branches)


def _follow(evaluator: Evaluator, expr: Expr) -> _Found:
    if isinstance(expr, Columnwise) and is_cut(expr):
        return _changed(evaluator, expr, expr.function, expr.parameters)
    if isinstance(expr, Subscript) and _is_window(expr):
        return _changed(evaluator, expr, _sliced, (expr.steps,))
    if stored := stored_images(evaluator.batch, expr):
        return _stored(evaluator, expr, *stored)
    found = []
    for own, rows, shown in _branches(evaluator.batch, expr):
        if isinstance(base_of(shown), ColumnRef):
            cuts, places = _follow(type(evaluator)(rows), shown)
        else:
            cuts, places = _computed(evaluator.subset(own), expr)
        found.append((cuts, own[places]))
    return _merged(found) if found else _computed(evaluator, expr)


def _changed(evaluator: Evaluator, expr: Expr, change: Callable[..., Cuts], parameters: Sequence[Any]) -> _Found:
    cuts, places = _follow(evaluator, expr.args[0])
    others = [evaluator.evaluate(arg) for arg in expr.args[1:]]
    if (valid := both_valid([other.valid for other in others])) is not None:
        cuts, places = cuts.take(np.flatnonzero(valid[places])), places[valid[places]]
    if not len(places):
        return cuts, places
    if len(places) < len(evaluator.batch):
        others = [other.take(places).with_valid(None) for other in others]
    try:
        return change(cuts, *others, *parameters), places
    except ExecutionError as error:
        raise error.at(expr.span) from error.__cause__


def _sliced(images: Cuts, *arguments: Any) -> Cuts:
    *columns, steps = arguments
    bounds = (column.values.astype(np.int64) for column in columns)
    (top, height), (left, width) = (
        (0 * lengths, lengths) if step == "all" else slice_window(next(bounds), next(bounds), 1, lengths)
        for step, lengths in zip(steps[:2], images.row_shapes().T, strict=False)
    )
    return images.cropped(np.stack([left, top, width, height], axis=1))


def _computed(evaluator: Evaluator, expr: Expr) -> _Found:
    column = evaluator.evaluate(expr)
    places = np.flatnonzero(column.validity())
    return Cuts.of(expr.dtype.numpy, column if len(places) == len(column) else column.take(places)), places


def _stored(evaluator: Evaluator, expr: Expr, reader: TensorReader, rows: Rows) -> _Found:
    dtype, rows = expr.dtype.numpy, row_array(rows)
    is_tiled = reader.has_parts(rows) if reader.reads_parts else np.zeros(len(rows), bool)
    tiled, others, found = np.flatnonzero(is_tiled), np.flatnonzero(~is_tiled), []
    if len(tiled):
        tiles, sizes = zip(*(tiled_source(reader, row) for row in rows[tiled].tolist()), strict=True)
        found.append((Cuts.whole(dtype, tiles, np.array(sizes, np.int64)), tiled))
    if len(others) and reader.spec.encoded:
        sources, shapes, places = file_sources(reader, rows[others])
        found.append((Cuts.whole(dtype, sources, shapes), others[places]))
    elif len(others):
        cuts, places = _computed(evaluator.subset(others), expr)
        found.append((cuts, others[places]))
    return _merged(found)


def _branches(batch: Batch, expr: Expr) -> list[tuple[Array, Batch, Expr]]:
    """The places, rows and expression of each, where the column's field is a `Branching`, as a union's is."""
    if not isinstance(expr, ColumnRef) or (source := batch.source_of(expr.id)) is None:
        return []
    rows, split = row_array(source.rows), getattr(unpadded(source.fields[expr.id]), "split", None)
    present = np.flatnonzero(rows >= 0)  # an outer join has -1 for no partner
    branches = split(rows[present]) if split and len(present) else None
    return [(present[places], own, shown) for places, own, shown in branches or () if len(own)]


def _merged(found: Sequence[_Found]) -> _Found:
    found = [each for each in found if len(each[1])] or found[:1]
    if len(found) == 1:
        return found[0]
    places = np.concatenate([places for _, places in found])
    return Cuts.concat([cuts for cuts, _ in found]).take(np.argsort(places)), np.sort(places)
