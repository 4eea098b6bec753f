"""What a column means to the page, whether it is stored or computed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tql.engine.execution.reading import stored_readers
from tql.engine.functions.box_formats import FORMATS, box_format_of
from tql.engine.operators.sequences import collected
from tql.engine.operators.union import Branch, Derived
from tql.engine.plan.expressions import ColumnRef, Columnwise, Expr, Subscript
from tql.engine.tables.batch import Batch
from tql.engine.tables.fields import unpadded
from tql.engine.tables.relation import Relation, stored_tensor
from tql.handles.thumbnails import NAMES_OF_NOTHING, has_thumbnails
from tql.storage.columns.types import ColumnType
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.schema import TensorSpec
from tql.viewer.replies import Json

PICTURED = ("image", "video", "binary_mask", "segment_mask")
_KEEPING_UNITS = ("index", "boxes", "box_convert", "box_clip")


def is_listed(column_type: ColumnType) -> bool:
    """Whether it is a sequence. A video is not."""
    return bool(column_type.rank) and column_type.htype.startswith("sequence[")


def stored_item(sequence: ColumnType) -> ColumnType:
    """Unlike an item that a query takes, it stays a polygon or a link."""
    return replace(sequence, shape=sequence.shape[1:], htype=sequence.htype.removeprefix("sequence[")[:-1])


def plain_htype(column_type: ColumnType) -> str:
    return column_type.htype[5:-1] if column_type.htype.startswith("link[") else column_type.htype


def has_frames(own: ColumnType, shape: tuple[int, ...]) -> bool:
    """Three axes of DICOM are gray frames, or one in colour."""
    return len(shape) == 4 or (plain_htype(own) == "dicom" and len(shape) == 3 and shape[2] != 3)


def has_channels_first(own: ColumnType, shape: tuple[int, ...]) -> bool:
    """As after the TRANSPOSE that a model wants."""
    return own.htype == "generic" and len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4


def kind_of(own: ColumnType, expr: Expr) -> str:
    """Of the expression's values or items. An htype counts only while the shape and the dtype still fit it."""
    own = stored_item(own) if is_listed(own) else own
    htype, rank, dtype, last = plain_htype(own), own.rank, own.dtype, own.shape[-1] if own.rank else 0
    if is_listed(own):
        return "tensor"
    if own.holds_labels and dtype.is_integer and (rank <= 1 or htype == "segment_mask"):
        return "label" if rank <= 1 else "segment_mask" if rank == 2 else "tensor"
    if dtype.kind in ("text", "json") and rank <= 1:
        return dtype.kind
    if not rank:
        return "number" if dtype.is_number or dtype.kind == "decimal" else "bool" if dtype.kind == "bool" else "other"
    if dtype.is_number:
        if (htype == "bbox" or own.box_format) and rank <= 2 and last == 4:
            return "boxes" if box_format_of(expr) in FORMATS else "tensor"
        if htype == "keypoints" and rank in (2, 3) and last in (None, 2, 3, 4):
            return "keypoints"
        if htype == "polygon" and rank == 2 and last in (None, 3, 4):
            return "polygons"
        if (htype, rank) in (("video", 4), ("audio", 2)):
            return htype
    if rank in (2, 3, 4 if htype == "dicom" else 3) and has_thumbnails(expr):
        return "binary_mask" if dtype.kind == "bool" else "image"
    return "tensor"


def option_of(rows: Batch, expr: Expr, name: str) -> Any:
    """That of the tensors from which the column is made, if those that have it agree."""
    values = [spec.options[name] for spec in _specs_behind(rows.take(range(0)), expr) if name in spec.options]
    return values[0] if values and values.count(values[0]) == len(values) else None


def _specs_behind(rows: Batch, expr: Expr) -> list[TensorSpec]:
    specs = []
    for column in expr.columns:
        source = rows.source_of(column.id)
        if stored := stored_tensor(rows, column):
            specs.append(stored[0].spec)
        elif source and isinstance(field := unpadded(source.fields[column.id]), TensorReader):
            specs.append(field.spec)
        else:
            specs += [spec for each in _made_from(rows, column) for spec in _specs_behind(each.rows, each.expr)]
    return specs


def _made_from(rows: Batch, column: ColumnRef) -> list[Branch]:
    """What a union, a group or an UNNEST took the column from, without any rows."""
    source = rows.source_of(column.id)
    field = source and unpadded(source.fields[column.id])
    return list(field.made_from(np.zeros(0, np.int64))) if isinstance(field, Derived) else []


def clear_ids_of(rows: Batch, expr: Expr) -> list[int]:
    """The classes of a segment mask that stand for nothing. Without names, that is 0."""
    names, ignored = expr.type.class_names, option_of(rows, expr, "ignore_index")
    named = [number for number, name in enumerate(names) if name.lower() in NAMES_OF_NOTHING]
    return sorted({*(named if names else [0]), *([] if ignored is None else [ignored])})


def columns_of(relation: Relation, with_hidden: bool = False) -> list[Json]:
    hidden = {name: each for name, each in relation.hidden.items() if with_hidden and not name.startswith("_tql/")}
    rows, columns = relation.rows.take(range(0)), {**relation.columns, **hidden}
    orders: dict[tuple[Expr, ...], int] = {(): 0}
    return [
        _described(name, rows, expr)
        | {"order": orders.setdefault(_reorderings(expr), len(orders)), "is_hidden": name in hidden}
        for name, expr in columns.items()
    ]


def _reorderings(expr: Expr) -> tuple[Expr, ...]:
    """The lists of positions, such as NMS gives, that have put the objects in another order."""
    if not expr.rank or not expr.args:
        return ()
    earlier = _reorderings(max(expr.args, key=lambda each: each.rank))
    if not (isinstance(expr, Columnwise) and expr.name == "index" and expr.args[1].dtype.is_integer):
        return earlier
    axis = 2 if expr.dtype.kind == "bool" and expr.rank == 3 else 0
    return (*earlier, expr.args[1]) if expr.parameters[0] == (axis,) else earlier


def _described(name: str, rows: Batch, expr: Expr) -> Json:
    kind, points = kind_of(expr.type, expr), dict[str, Any].fromkeys(("keypoint_names", "connections"))
    if kind == "keypoints" and _has_all_points(rows, expr):
        points = {option: option_of(rows, expr, option) for option in points}
    return {
        "name": name,
        "kind": kind,
        "is_sequence": is_listed(expr.type),
        "htype": expr.type.htype,
        "dtype": expr.dtype.name,
        "shape": expr.type.shape,
        "is_stored": _is_stored(rows, expr),
        "class_names": expr.type.class_names or None,
        "box_format": box_format_of(expr) if kind == "boxes" else None,
        "is_normalized": _is_normalized(rows, expr) if kind == "boxes" else None,
        "clear_ids": clear_ids_of(rows, expr) if kind == "segment_mask" else None,
        **points,
    }


def _is_normalized(rows: Batch, expr: Expr) -> bool:
    """NORMALIZE does not clip, so its numbers alone may look like pixels."""
    if isinstance(expr, Columnwise) and expr.name == "normalize":
        return True
    if isinstance(expr, Subscript) or (isinstance(expr, Columnwise) and expr.name in _KEEPING_UNITS):
        return _is_normalized(rows, expr.args[0])
    branches = _made_from(rows, expr) if isinstance(expr, ColumnRef) else []
    return bool(branches) and all(_is_normalized(each.rows, each.expr) for each in branches)


def _has_all_points(rows: Batch, expr: Expr) -> bool:
    """Names and connections go by position, so they hold only if no subscript chooses among the points."""
    if isinstance(expr, Subscript):
        steps = [step for step in expr.steps if step != "new"]
        if len(steps) != expr.args[0].rank or (len(steps) > 1 and steps[-2] != "all"):
            return False
    if isinstance(expr, Columnwise) and expr.name == "index":  # by a mask or a list
        chooses_objects = expr.args[0].rank == expr.rank == 3 and expr.parameters[0] == (0,) and expr.args[1].rank == 1
        return chooses_objects and _has_all_points(rows, expr.args[0])
    return all(_has_all_points(rows, each) for each in expr.args if each.rank > 1)


def _is_stored(rows: Batch, expr: Expr) -> bool:
    if sequences := collected(rows, expr):
        return _is_stored(sequences.items, sequences.expr)
    return bool(stored_readers(rows, expr))


def is_aggregate(relation: Relation, columns: list[Json]) -> bool:
    return not relation.rows.tables() and not any(each["kind"] in (*PICTURED, "audio") for each in columns)
