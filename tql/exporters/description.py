"""What a file must say about its columns, for an import to make the same tensors again."""

from __future__ import annotations

from typing import Any

from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation
from tql.handles.copied_tensors import spec_of_copy
from tql.storage.columns.types import NULL
from tql.storage.htypes import htype_named
from tql.storage.schema import DEFAULT_CHUNK_SIZE


def columns_with_hidden(relation: Relation) -> dict[str, Expr]:
    """Downsampled copies are left out: they follow their tensor by themselves."""
    return {**relation.columns, **{name: e for name, e in relation.hidden.items() if not name.startswith("_tql/")}}


def arguments_of(rows: Batch, expr: Expr, is_hidden: bool = False) -> dict[str, Any]:
    """Those of `create_tensor`, as JSON values, without any that is as by default."""
    spec = spec_of_copy("column", rows, expr, is_hidden)
    defaults = htype_named(spec.htype).options
    options = {name: value for name, value in spec.options.items() if defaults.get(name, value) != value}
    if spec.htype == "generic" and "box_format" in spec.options:
        options["box_format"] = spec.options["box_format"]
    elif spec.htype == "image" and expr.rank == 3 and expr.type.shape[2] in (1, 3, 4):
        options["channels"] = expr.type.shape[2]
    elif spec.htype == "image" and expr.rank == 2 and expr.dtype.name == "uint8":
        options["channels"] = 1
    arguments = {
        "htype": spec.htype,
        "dtype": None if spec.dtype == NULL else "text" if spec.dtype.kind == "interval" else spec.dtype.name,
        "sample_compression": spec.sample_compression,
        "chunk_compression": spec.chunk_compression,
        "class_names": list(spec.class_names),
        "hidden": is_hidden,
        "max_chunk_size": None if spec.max_chunk_size == DEFAULT_CHUNK_SIZE else spec.max_chunk_size,
    }
    return {name: value for name, value in arguments.items() if value} | options
