"""Writing a view as a dataset of its own."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tql.engine.execution.executor import read_column
from tql.engine.execution.reading import pieces_of
from tql.engine.plan.expressions import Expr, columns_of
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import stored_tensor
from tql.handles.origins import Origin, OutsideOrigin, QueryOrigin, RowsOrigin, Traced, VersionOrigin, steps_of
from tql.storage.building import building
from tql.storage.columns.encoded import EncodedColumn
from tql.storage.columns.types import INT128, NULL, decimal_type
from tql.storage.errors import ArgumentError, Error
from tql.storage.htypes import define_tensor, htype_named
from tql.storage.ids import new_id
from tql.storage.reading.tensor_reader import Stored
from tql.storage.schema import DEFAULT_CHUNK_SIZE, TensorSpec
from tql.storage.store import Store
from tql.storage.writing import schema_edits
from tql.storage.writing.conforming import conform_computed
from tql.storage.writing.draft import Draft
from tql.storage.writing.tensor_edits import batch_rows

_KEPT_HTYPES = ("image", "bbox", "class_label", "text", "json", "embedding", "binary_mask", "segment_mask")
"""Those that still describe what a query has made of a sample, if its shape fits."""


def materialize(view: Traced, store: Store, overwrite: bool) -> None:
    steps, relation = steps_of(view.origin), view.relation
    versions = [step for step in steps if isinstance(step, VersionOrigin)]
    if any(version.store.url == store.url for version in versions):
        raise ArgumentError(f"a view of {store.url} cannot be materialized in its place", hint="Choose another place.")
    hidden = {name: expr for name, expr in relation.hidden.items() if not name.startswith("_tql/")}
    relation = replace(relation, columns={**relation.columns, **hidden})
    sources = [stored[0].tensor for expr in relation.columns.values() if (stored := stored_tensor(relation.rows, expr))]
    with building(store, overwrite, "Materialize a view") as transaction:
        draft = transaction.draft
        for name, expr in relation.columns.items():
            _create_tensor(draft, name, relation.rows, expr)
        info = {**(versions[0].info if len(versions) == 1 else {}), "lineage": [_lineage_of(step) for step in steps]}
        draft.edit(lambda version: schema_edits.with_info(version, None, info))
        for piece in pieces_of(relation, batch_rows(*sources)):
            made = {name: _column(draft.specs[name], piece.rows, expr) for name, expr in piece.columns.items()}
            draft.extend_conformed(
                [spec for spec, _ in made.values()], {n: c for n, (_, c) in made.items()}, len(piece)
            )


def _create_tensor(draft: Draft, name: str, rows: Batch, expr: Expr) -> None:
    stored = stored_tensor(rows, expr)
    if stored is None:
        spec = _computed_spec(name, rows, expr)
    else:
        source = stored[0].spec
        spec = replace(htype_named(source.htype).self_contained(source), id=new_id(), name=name, aliases=())
    try:
        draft.edit(lambda version: schema_edits.with_tensor(version, spec))
    except ArgumentError as error:
        error.hint = "Give the column another name with AS."
        raise
    if stored is not None:
        draft.edit(lambda version: schema_edits.with_info(version, name, stored[0].tensor.info))


def _computed_spec(name: str, rows: Batch, expr: Expr) -> TensorSpec:
    htype, shape = htype_named(expr.type.htype), expr.type.shape
    fits = not htype.shapes or any(
        len(allowed) == len(shape) and all(a in (None, b) for a, b in zip(allowed, shape, strict=True))
        for allowed in htype.shapes
    )
    is_kept = fits and htype.name in _KEPT_HTYPES and expr.dtype.kind in htype.kinds
    if not is_kept or (htype.name == "embedding" and not shape[-1]):
        htype = htype_named("generic")
    inputs = [stored[0].spec for column in columns_of([expr]) if (stored := stored_tensor(rows, column))]
    formats = {spec.options["box_format"] for spec in inputs if "box_format" in spec.options}
    options = {"box_format": min(formats)} if htype.name == "bbox" and formats else {}
    names = expr.type.class_names if htype.takes_class_names else None
    spec = define_tensor(name, htype.name, None, None, None, names, False, DEFAULT_CHUNK_SIZE, options)
    if expr.dtype == NULL:
        return spec
    return replace(spec, dtype=decimal_type(38, 0) if expr.dtype == INT128 else expr.dtype, rank=expr.rank)


def _column(spec: TensorSpec, rows: Batch, expr: Expr) -> tuple[TensorSpec, Stored | None]:
    try:
        if (stored := stored_tensor(rows, expr)) is None:
            return conform_computed(spec, read_column(rows, expr), spec.dtype)
        reader, positions = stored
        if reader.summary.shape_bounds is None:
            return spec, None
        column = reader.read_stored(positions)
        if isinstance(column, EncodedColumn):
            column = htype_named(reader.spec.htype).embed(reader.spec, column, reader.links)
        return spec, column
    except Error as error:
        raise error.within(f'column "{spec.name}"') from error.__cause__


def _lineage_of(step: Origin) -> dict[str, Any]:
    match step:
        case VersionOrigin():
            return {"dataset": step.store.url, "commit": step.commit} | (
                {"uncommitted": True} if step.has_changes else {}
            )
        case QueryOrigin():
            return {"query": step.text} | ({"params": step.parameters} if step.parameters else {})
        case RowsOrigin(rows=range() as rows):
            return {"slice": [rows.start, rows.stop]}
        case OutsideOrigin():
            return {"table": step.name}
    return {"chosen_rows": len(step.rows)}
