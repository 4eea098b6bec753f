"""A Ray Dataset as a source of `ingest`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tql.cluster.blocks import blocks_of, fetched, is_ray_dataset, no_rows_of, plain_table
from tql.importers.format import Format
from tql.importers.job import Item, Job
from tql.importers.tables.schema import TABLE_OPTIONS, add_tables
from tql.storage.errors import SampleError


def _load(job: Job) -> None:
    blocks = blocks_of(job.source)
    first = list(itertools.islice(blocks, 1))
    schema = (plain_table(fetched(first[0][0])) if first else no_rows_of(job.source)).schema
    # A process of our own is no part of the cluster, and cannot fetch a block.
    items = _items(itertools.chain(first, blocks), schema.names, job.settings.workers.scheduler == "processes")
    add_tables(job, schema, items, _read, can_resume=False)


def _items(blocks: Iterator[tuple[Any, Any]], names: list[str], fetches: bool) -> Iterator[Item]:
    row = 0
    for reference, known in blocks:
        data = fetched(reference) if fetches else reference
        yield Item(f"the block at row {row}", (data, names), size=known.size_bytes, count=known.num_rows)
        row += known.num_rows


def _read(data: tuple[Any, list[str]]) -> pa.Table:
    """On a Ray worker, the block comes straight from the object store."""
    block, names = data
    table = block if isinstance(block, pa.Table) else fetched(block)
    if sorted(table.column_names) != sorted(names):
        raise SampleError(f"it has the columns {table.column_names}, but the first block had {names}")
    return plain_table(table)


FORMATS = (Format("ray", "a Ray Dataset", is_ray_dataset, _load, TABLE_OPTIONS),)
