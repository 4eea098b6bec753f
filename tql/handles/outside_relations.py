"""Another library's table as a relation. An Arrow table cannot change, so it keeps its relation and its plans."""

from __future__ import annotations

import weakref
from typing import Any

import pyarrow as pa

from tql.cluster.blocks import is_ray_dataset, whole_table
from tql.engine.tables.relation import Relation, relation_of_arrow
from tql.federation.streams import collected
from tql.handles.outside_tables import as_arrow_table

# A relation holds copies of the columns that it had to convert. For more than this, planning is the lesser cost.
_MOST_KEPT_BYTES = 16 << 20

# By identity, since tables are equal by their values. A relation holds the table's arrays, and not the table.
_kept: dict[int, tuple[weakref.ref[pa.Table], Relation]] = {}


def relation_of_outside(value: Any, role: str) -> Relation:
    if found := _kept.get(key := id(value)):
        return found[1]
    table = whole_table(value, role) if is_ray_dataset(value) else collected(value, role)
    relation = relation_of_arrow(as_arrow_table(table, role))
    if isinstance(value, pa.Table) and value.get_total_buffer_size() <= _MOST_KEPT_BYTES:
        _kept[key] = weakref.ref(value, lambda _: _kept.pop(key, None)), relation
    return relation
