"""A Ray Dataset as a source of `ingest`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from tql.cluster.blocks import blocks_of, fetched, has_ray_type, is_ray_dataset, no_rows_of, plain_table
from tql.importers.format import Format
from tql.importers.job import Item, Job
from tql.importers.tables.schema import TABLE_OPTIONS, add_tables
from tql.storage.errors import SampleError


def _load(job: Job) -> None:
    blocks = blocks_of(job.source)
    first = list(itertools.islice(blocks, 1))
    schema = (plain_table(fetched(first[0][0])) if first else no_rows_of(job.source)).schema
    _check_types(schema, chosen := job.options["columns"])
    # A process of our own is no part of the cluster, and cannot fetch a block.
    items = _items(itertools.chain(first, blocks), schema.names, job.settings.workers.scheduler == "processes")
    add_tables(job, schema, items, partial(_read, chosen), can_resume=False)


def _items(blocks: Iterator[tuple[Any, Any]], names: list[str], fetches: bool) -> Iterator[Item]:
    row = 0
    for reference, known in blocks:
        data = fetched(reference) if fetches else reference
        yield Item(f"the block at row {row}", (data, names), size=known.size_bytes, count=known.num_rows)
        row += known.num_rows


def _read(chosen: Any, data: tuple[Any, list[str]]) -> pa.Table:
    """On a Ray worker, the block comes straight from the object store."""
    block, names = data
    table = block if isinstance(block, pa.Table) else fetched(block)
    if sorted(table.column_names) != sorted(names):
        raise SampleError(f"it has the columns {table.column_names}, but the first block had {names}")
    _check_types((table := plain_table(table)).schema, chosen)
    return table


def _check_types(schema: pa.Schema, chosen: Any) -> None:
    """Such a column would pass for the bytes of its pickles."""
    wanted = [f"{name}/" for name in (chosen if isinstance(chosen, list | tuple) else schema.names)]
    for column in schema:
        if has_ray_type(column.type) and any(name.startswith(f"{column.name}/") for name in wanted):
            hint = "Map it to numbers, text, bytes or arrays, or leave it out with columns=[...]."
            raise SampleError(f'Ray holds the column "{column.name}" as Python objects', hint=hint)


FORMATS = (Format("ray", "a Ray Dataset", is_ray_dataset, _load, TABLE_OPTIONS),)
