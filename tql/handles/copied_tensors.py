"""The tensor that a view's column becomes when it is materialized, and that tensor's rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tql.engine.execution.columns import read_column
from tql.engine.execution.reading import in_lists, read_bytes, read_samples, stored_readers
from tql.engine.functions.box_formats import FORMATS, PLAIN, box_format_of
from tql.engine.functions.building import is_null_constant
from tql.engine.operators.sequences import Collected, collected
from tql.engine.operators.union import Branch, branches_of, original_order
from tql.engine.plan.expressions import Expr, columns_of
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import stored_tensor
from tql.storage.codecs.files import FileSample
from tql.storage.codecs.links import LinkedFiles
from tql.storage.columns.encoded import EncodedColumn, Stored
from tql.storage.columns.types import INT128, NULL, decimal_type
from tql.storage.errors import SampleError
from tql.storage.htypes import define_tensor, htype_named
from tql.storage.ids import new_id
from tql.storage.schema import DEFAULT_CHUNK_SIZE, TensorSpec
from tql.storage.writing.conforming import conform_column, conform_computed

_KEPT_HTYPES = {
    "image": ("channels",),
    "segment_mask": ("ignore_index",),
    **dict.fromkeys(
        ("bbox", "class_label", "text", "json", "embedding", "binary_mask", "keypoints", "point_cloud"), ()
    ),
}
"""Those that still describe what a query has made of a sample, each with the options that then still hold."""


def spec_of_copy(name: str, rows: Batch, expr: Expr, hidden: bool) -> TensorSpec:
    if sequences := collected(rows, expr):
        return _sequence_spec(spec_of_copy(name, sequences.rows, sequences.expr, hidden))
    if (source := _shared_spec(rows, expr)) is None:
        return replace(_computed_spec(name, rows, expr), hidden=hidden)
    return replace(htype_named(source.htype).self_contained(source), id=new_id(), name=name, aliases=(), hidden=hidden)


def _sequence_spec(item: TensorSpec) -> TensorSpec:
    htype = htype_named(f"sequence[{item.htype}]")
    options = {**htype.options, **item.options} | ({"downsample": None} if "downsample" in item.options else {})
    rank = None if item.rank is None else item.rank + 1
    spec = htype.configure(replace(item, htype=htype.name, options=options, first_shape=None))
    return replace(spec, rank=rank, encoded=htype.encodes_arrays(replace(spec, rank=rank)))


def _sequences_of(sequences: Collected) -> list[Any]:
    """As lists to append. An item that is a file stays one."""
    items, expr = sequences.items, sequences.expr
    spec = stored[0].spec if (stored := stored_tensor(items, expr)) else None
    if spec is None or not (spec.encoded and htype_named(spec.htype).takes_files):
        return in_lists(read_samples(items, expr), sequences.members)
    files = (read_bytes(items.take(range(at, at + 1)), expr) for at in range(len(items)))
    return in_lists([None if data is None else FileSample(spec.name, data) for data in files], sequences.members)


def _shared_spec(rows: Batch, expr: Expr) -> TensorSpec | None:
    """That of the stored tensor which the column is, or of the tensors that a union chains, if they agree."""
    if stored := stored_tensor(rows, expr):
        return stored[0].spec
    branches = [each for each in branches_of(rows.take(range(0)), expr) if not is_null_constant(each.expr)]
    specs = [reader.spec for reader in stored_readers(rows, expr)]
    meanings = [(each.htype, each.encoded, each.dtype, each.rank, each.class_names, each.options) for each in specs]
    is_shared = len(specs) == len(branches) > 0 and meanings.count(meanings[0]) == len(specs)
    return specs[0] if is_shared else None


def _computed_spec(name: str, rows: Batch, expr: Expr) -> TensorSpec:
    htype, options = _meaning_of(rows, expr)
    names = expr.type.class_names if htype_named(htype).takes_class_names else None
    spec = define_tensor(name, htype, None, None, None, names, False, DEFAULT_CHUNK_SIZE, options)
    if expr.dtype == NULL:
        return spec
    if htype == "generic" and expr.type.shape[-1:] == (4,) and (box_format := box_format_of(expr)) != PLAIN:
        # Such as one box for each row, which no htype describes. It must not pass for a plain one later.
        spec = replace(spec, options={"box_format": box_format})
    return replace(spec, dtype=decimal_type(38, 0) if expr.dtype == INT128 else expr.dtype, rank=expr.rank)


def _meaning_of(rows: Batch, expr: Expr) -> tuple[str, dict[str, Any]]:
    """An htype and its options."""
    htype, shape = htype_named(expr.type.htype), expr.type.shape
    fits = not htype.shapes or any(
        len(allowed) == len(shape) and all(a in (None, b) for a, b in zip(allowed, shape, strict=True))
        for allowed in htype.shapes
    )
    if not (fits and htype.name in _KEPT_HTYPES and expr.dtype.kind in htype.kinds):
        return "generic", {}
    if htype.name == "bbox":
        box_format = box_format_of(expr)
        return ("bbox", {"box_format": box_format}) if box_format in FORMATS else ("generic", {})
    inputs = [reader.spec for column in columns_of([expr]) for reader in stored_readers(rows, column)]
    options = {}
    for option in _KEPT_HTYPES[htype.name]:
        if len(values := {spec.options[option] for spec in inputs if option in spec.options}) == 1:
            options[option] = values.pop()
    if htype.name == "image" and shape[2:] in ((1,), (3,), (4,)):
        options["channels"] = shape[2]
    return htype.name, options


def rows_of_copy(spec: TensorSpec, rows: Batch, expr: Expr) -> tuple[TensorSpec, Stored | None]:
    """Files stay as they are. The spec is as these rows leave it."""
    if sequences := collected(rows, expr):
        return conform_column(spec, _sequences_of(sequences), 0, LinkedFiles(None))
    if (stored := stored_tensor(rows, expr)) is None:
        if _shared_spec(rows, expr):
            return spec, _files_of(spec, branches_of(rows, expr)) if spec.encoded else read_column(rows, expr)
        values = read_column(rows, expr)
        try:
            return conform_computed(spec, values, spec.dtype)
        except SampleError:
            # Only the values can tell: the -1 of COALESCE(labels, -1) is no class, and is still a result.
            return conform_computed(replace(spec, htype="generic", class_names=(), options={}), values, spec.dtype)
    reader, positions = stored
    if reader.summary.shape_bounds is None:
        return spec, None
    column = reader.read_stored(positions)
    if isinstance(column, EncodedColumn):
        column = htype_named(reader.spec.htype).embed(reader.spec, column, reader.links)
    return spec, column


def _files_of(spec: TensorSpec, branches: list[Branch]) -> EncodedColumn:
    parts = []
    for _, rows, expr in branches:
        files = rows_of_copy(spec, rows, expr)[1] if len(rows) and stored_tensor(rows, expr) else None
        parts.append(files if isinstance(files, EncodedColumn) else EncodedColumn.of([None] * len(rows), expr.rank))
    return EncodedColumn.concat(parts).take(original_order(branches))
