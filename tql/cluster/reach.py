"""Which fields a worker can read for itself, and why it cannot read the others."""

from __future__ import annotations

import os
from collections.abc import Iterable

from tql.cluster.joining import is_in_memory
from tql.engine.operators.union import Derived
from tql.engine.tables.carried import without_padding
from tql.engine.tables.draws import DrawField
from tql.engine.tables.fields import Field, PositionField
from tql.federation.fields import FileField, PathField
from tql.federation.parquet import ParquetTable
from tql.storage.reading.tensor_reader import TensorReader

IN_MEMORY = "the table is in this process's memory"
DERIVED = "a column is computed as it is read, from the rows of another step"


def obstacle(field: Field) -> str | None:
    """Why the field cannot be sent as a reference to its values."""
    field = without_padding(field)
    if isinstance(field, TensorReader):
        if is_in_memory(field.store.url):
            return IN_MEMORY
        return "the dataset has uncommitted rows" if field.tensor.index.held else None
    if isinstance(field, FileField):
        if not isinstance(field.table, ParquetTable):
            return "of files, only Parquet can be read in parts"
        return IN_MEMORY if is_in_memory(field.table.files[0].provider.url) else None
    if isinstance(field, PositionField | DrawField | PathField):
        return None
    return DERIVED if isinstance(field, Derived) else IN_MEMORY


def is_stored(field: Field) -> bool:
    """Whether reading it is work that a worker can take over."""
    return isinstance(without_padding(field), TensorReader | FileField) and obstacle(field) is None


def sending_obstacle(field: Field) -> str | None:
    """Why its values cannot go along either: reading them might fail for rows that the query never needs."""
    if (reason := obstacle(field)) is None:
        return None
    field = without_padding(field)
    may_fail = field.spec.encoded if isinstance(field, TensorReader) else getattr(field, "may_fail", False)
    return reason if may_fail else None


def locations_of(fields: Iterable[Field]) -> set[str]:
    """What every node must see: each dataset, and the first of each table's files."""
    locations = set()
    for field in map(without_padding, filter(is_stored, fields)):
        if isinstance(field, TensorReader):
            locations.add(field.store.url)
        elif isinstance(field, FileField):
            locations.add(os.path.join(field.table.files[0].provider.url, field.table.files[0].key))
    return locations
