"""A table of files as the engine's relation."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import pyarrow as pa

from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch, Source
from tql.engine.tables.fields import Field
from tql.engine.tables.relation import Relation, outside_column
from tql.federation.decoded_parts import DecodedParts
from tql.federation.fields import FileField, PathField
from tql.federation.meanings import Meanings
from tql.federation.parts import PartedTable
from tql.storage.columns.arrow import from_arrow, type_of_arrow
from tql.storage.columns.column import null_column
from tql.storage.errors import UnsupportedError


def relation_of_files(table: PartedTable, from_paths: Mapping[str, pa.ChunkedArray]) -> Relation:
    """`from_paths` are more columns, with one value for each file."""
    starts, decoded = [0, *accumulate(part.rows for part in table.parts)], DecodedParts()
    fields: dict[int, Field] = {}
    columns: dict[str, Expr] = {}
    unusable, meanings = dict(table.refusals), Meanings(table)
    for name, arrow_type in table.types.items():
        if name in unusable:
            continue
        try:
            column_type, has_unlabelled = meanings.of(name, type_of_arrow(arrow_type))
        except UnsupportedError as error:
            unusable[name] = error.message
            continue
        nullable = has_unlabelled or any(table.nulls(part, name) for part in table.parts)
        size = sum(table.bytes_of(part, name) for part in table.parts) if column_type.rank else 0
        columns[name] = outside_column(len(fields), name, column_type, nullable, size // max(1, starts[-1]))
        no_rows = null_column(column_type, 0).with_valid(None)
        fields[len(fields)] = FileField(starts, table, name, no_rows, decoded, nullable, has_unlabelled)
    file_of_part = np.array([part.file for part in table.parts], np.int64)
    for name, values in from_paths.items():
        columns[name] = outside_column(len(fields), name, type_of_arrow(values.type), bool(values.null_count), 0)
        fields[len(fields)] = PathField(starts, from_arrow(values).take(file_of_part))
    return Relation(Batch(starts[-1], (Source(fields, range(starts[-1]), is_table=True),)), columns, {}, unusable)
