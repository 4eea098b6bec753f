"""A view as a Ray Dataset, whose read tasks each take a range of chunks from the store."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
import pyarrow as pa

from tql.cluster.blocks import block_of
from tql.cluster.fragments import sent_rows, with_fields
from tql.cluster.joining import joined, require_reachable
from tql.cluster.ranges import task_ranges
from tql.cluster.reach import obstacle
from tql.cluster.tasks import Shipped, on_one_cpu
from tql.engine.execution.reading import pieces_of
from tql.engine.plan.expressions import Expr, columns_of, user_batch
from tql.engine.tables.batch import Batch
from tql.engine.tables.carried import without_padding
from tql.engine.tables.fields import ArrowField, Field, MemoryField
from tql.engine.tables.relation import Relation
from tql.federation.decoded_parts import copying
from tql.federation.fields import FileField
from tql.federation.files import File
from tql.storage.errors import ArgumentError
from tql.storage.store import Store


@dataclass(frozen=True)
class _Reader:
    fields: Sequence[Mapping[int, Field]]
    columns: Mapping[str, Expr]

    def __call__(self, rows: Batch) -> Iterator[pa.Table]:
        relation = Relation(with_fields(rows, self.fields), self.columns)
        for piece in pieces_of(relation) if len(rows) else [relation]:
            with on_one_cpu(), copying():
                block = block_of(piece)
            yield block


def to_ray(relation: Relation) -> Any:
    if not relation.columns:
        raise ArgumentError("a Ray Dataset needs at least one column")
    ray = joined()
    from ray.data import Datasource, ReadTask
    from ray.data.block import BlockMetadata

    rows, columns = relation.rows, columns_of(relation.columns.values())
    ids = {each.id for column in columns for each in (column, column.shapes) if each}
    sent = {key for source in rows.sources for key, field in source.fields.items() if key in ids and _is_here(field)}
    fields = [{key: field for key, field in source.fields.items() if key in ids - sent} for source in rows.sources]
    reader = _Reader(fields, relation.columns)
    for location in _locations_in(fields):
        require_reachable(location)
    shipped, row_bytes = Shipped.of(reader), sum(column.row_bytes for column in columns)
    schema = block_of(relation.take(range(0))).schema
    tasks = []
    for ((start, stop),) in task_ranges(rows, columns, (), user_batch(relation.columns.values())) or [[(0, 0)]]:
        known = BlockMetadata(
            num_rows=stop - start, size_bytes=(stop - start) * row_bytes, exec_stats=None, input_files=None
        )
        tasks.append(partial(ReadTask, partial(shipped, sent_rows(rows.take(range(start, stop)), sent)), known, schema))

    class TQLDatasource(Datasource):  # type: ignore[misc]
        def estimate_inmemory_data_size(self) -> int:
            return len(rows) * row_bytes

        def get_read_tasks(self, parallelism: int, per_task_row_limit: int | None = None, **_: Any) -> list[Any]:
            return [task(**{"per_task_row_limit": per_task_row_limit} if per_task_row_limit else {}) for task in tasks]

    dataset = ray.data.read_datasource(TQLDatasource(), override_num_blocks=len(tasks))
    dataset.context.execution_options.preserve_order = True
    return dataset


def _is_here(field: Field) -> bool:
    """Whether its values lie in this process, so that each task takes its own along."""
    return isinstance(without_padding(field), MemoryField | ArrowField | FileField) and obstacle(field) is not None


def _locations_in(value: object) -> list[str]:
    """Of the datasets and files that it reads, however deep within a union or an UNNEST they lie."""
    found: dict[str, str] = {}

    class Searcher(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, each: object) -> str | None:
            if isinstance(each, Store):
                return found.setdefault(each.url, each.url)
            if isinstance(each, File):
                return found.setdefault(each.provider.url, os.path.join(each.provider.url, each.key))
            return None

    Searcher(io.BytesIO()).dump(value)
    return list(found.values())
