"""The objects of Hugging Face's `datasets`, as the Arrow tables that they hold, so that no file is decoded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sized
from typing import Any

import pyarrow as pa

from tql.importers.job import Job
from tql.importers.tables.arrow import add_stream
from tql.importers.tables.file_sets import repeated
from tql.storage.errors import ArgumentError

_ROWS_AT_ONCE = 1000


def load(job: Job) -> None:
    splits: Mapping[Any, Any] = job.source if isinstance(job.source, Mapping) else {None: job.source}
    (first_name, first), *others = splits.items()
    for name, split in others:
        if split.features != first.features:
            raise ArgumentError(f'the splits "{first_name}" and "{name}" differ in their features', hint="Import each.")
    is_counted = all(isinstance(split, Sized) for split in splits.values())
    add_stream(job, _tables(splits), sum(map(len, splits.values())) if is_counted else None)


def _tables(splits: Mapping[Any, Any]) -> Iterator[pa.Table]:
    for name, split in splits.items():
        if (getattr(split, "format", None) or {}).get("type") == "custom":
            hint = 'Apply it with map(), or pass format="samples" to import what it gives.'
            raise ArgumentError("the dataset has a transform, which its stored rows do not show", hint=hint)
        schema = split.features.arrow_schema if split.features else None
        if schema is not None:
            yield _with_split(pa.Table.from_batches([], schema), name)
        for table in split.with_format("arrow").iter(_ROWS_AT_ONCE):
            yield _with_split(table, name)


def _with_split(table: pa.Table, name: Any) -> pa.Table:
    if name is None or "split" in table.column_names:
        return table
    return table.append_column("split", repeated(pa.array([str(name)]), len(table)))
