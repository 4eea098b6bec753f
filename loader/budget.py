"""How one memory budget is shared between batches and fetched rows, and how many threads work on each."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tql.engine.execution.settings import thread_count
from tql.engine.execution.stored_reads import stored_reads
from tql.engine.tables.relation import Relation
from tql.loader.fetches import is_fetched_ahead
from tql.loader.options import LoaderOptions
from tql.loader.order import Plan
from tql.storage.providers.remote import CONNECTIONS

_USUAL_BUDGET = 1 << 30
_PROBED_ROWS = 16
_TASK_ROWS, _TASK_BYTES, _TASK_STORED = 1024, 48 << 20, 8 << 20
_REQUESTS_FOR_A_CORE = 10
_WAITING_WORKERS = 16
_REMOTE_WINDOW = 256 << 20, 1 << 18  # bytes and rows
_LOCAL_WINDOW = 256 << 20, 1 << 14
_FETCH_BYTES = 256 << 10, 2 << 20
_SHUFFLED_FETCH_BYTES = 768 << 10
_ROWS_AHEAD = 1024


@dataclass(frozen=True)
class RowCosts:
    stored: int
    fetched: int
    decoded: int
    is_remote: bool
    is_in_bucket: bool
    makes_requests: bool
    """Whether decoding it does: for a linked file, or for parts of a remote one."""


@dataclass(frozen=True)
class Budget:
    is_remote: bool
    workers: int
    steps_in_a_task: int
    tasks_ahead: int
    fetch_threads: int
    running_fetches: int
    fetched_bytes: int
    bytes_in_a_fetch: int
    window_steps: int
    horizon: int
    """How many steps ahead a fetch may start. Without a bound, a burst of requests would keep the GIL from all else."""
    patience: float
    """The most steps from one row of a block to its next."""


def row_costs(relation: Relation, options: LoaderOptions) -> RowCosts:
    count = min(len(relation), _PROBED_ROWS)
    rows = relation.rows.take(np.linspace(0, len(relation) - 1, count).astype(np.int64))
    reads = {read.reader: read for expr in relation.columns.values() for read in stored_reads(rows, expr)}.values()
    sizes = {read.reader: len(read.rows) * read.reader.tensor.row_size // max(1, count) for read in reads}
    stored, fetched = sum(sizes.values()), sum(size for reader, size in sizes.items() if is_fetched_ahead(reader))
    decoded = 0
    for name, expr in relation.columns.items():
        if name in options.raw:
            decoded += max((read.reader.tensor.row_size for read in stored_reads(rows, expr)), default=0)
        elif shape := expr.type.fixed_shape:
            decoded += math.prod(shape) * expr.dtype.numpy.itemsize
        else:
            decoded += sum(column.row_bytes for column in expr.columns)
    remote = [read for read in reads if read.reader.store.provider.is_remote]
    makes_requests = any("link[" in read.reader.spec.htype for read in reads) or any(
        read.reader.reads_parts and len(read.rows) < count for read in remote
    )
    is_in_bucket = any(read.reader.store.is_bucket for read in reads)
    return RowCosts(max(1, stored), max(1, fetched), max(1, decoded), bool(remote), is_in_bucket, makes_requests)


def budget_for(costs: RowCosts, options: LoaderOptions, plan: Plan) -> Budget:
    """Batches get up to half. That counts the one that the caller holds, and the one being handed over."""
    workers, batch = options.num_workers, options.batch_size * costs.decoded
    if workers is None:
        workers = max(thread_count(), _WAITING_WORKERS * (costs.makes_requests and options.scheduler == "threads"))
    total = options.memory_budget or max(_USUAL_BUDGET, 2 * (min(workers, thread_count()) + 3) * batch)
    # The Python around a read costs the same for several batches, so a worker takes as many as leave each its share.
    is_by_sample = options.transform is not None or options.collate_fn is not None
    most = _TASK_ROWS // options.batch_size, _TASK_BYTES // batch, _TASK_STORED // (options.batch_size * costs.stored)
    together = 1 if is_by_sample else max(1, min(*most, total // 4 // ((workers + 3) * batch)))
    task_rows, task = together * options.batch_size, together * batch
    ahead = max(1, min(2 * workers if together < 3 else workers + 1, total // 2 // task - 2))
    threads = min(max(16, _REQUESTS_FOR_A_CORE * thread_count()), CONNECTIONS) if costs.is_remote else 2
    # A request's bytes may be held three times over while they arrive, and its thread has memory of its own.
    in_a_fetch = min(max(_FETCH_BYTES[0], total // (8 * threads)), _FETCH_BYTES[1])
    left = total - (ahead + 2) * task - total // 10  # for what is not counted: headers, and buffers' last pages
    arriving = min(2 * left // 5, 3 * threads * in_a_fetch)
    fetched = max(left - arriving, (ahead + 3) * task_rows * costs.fetched)
    # Half, so that the next window arrives while the rows of this one are used.
    most_bytes, most_rows = _REMOTE_WINDOW if costs.is_remote else _LOCAL_WINDOW
    window_steps = max(1, min(min(fetched // 2, most_bytes) // costs.fetched, most_rows) // options.batch_size)
    running = 4 * max(threads, task_rows)
    horizon = max(2 * together, _ROWS_AHEAD // options.batch_size) if costs.is_remote else 2 * window_steps
    has_blocks = plan.name == "lanes" and plan.block_rows > 1
    patience = plan.lanes / options.global_batch + together if has_blocks else math.inf
    in_a_fetch = in_a_fetch if plan.name == "stored" else min(in_a_fetch, _SHUFFLED_FETCH_BYTES)
    return Budget(
        costs.is_remote,
        workers,
        together,
        ahead,
        threads,
        running,
        fetched,
        in_a_fetch,
        window_steps,
        horizon,
        patience,
    )
