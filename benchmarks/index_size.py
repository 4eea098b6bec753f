"""The bytes of index that a chunk costs, and what that comes to for a petabyte of 8 MiB chunks.

Samples and chunks are scaled down alike, so each chunk has as many rows or blocks of statistics as at full size.
"""

from __future__ import annotations

import tracemalloc
from collections import Counter
from collections.abc import Callable, Sized

import click
import numpy as np
import pyarrow as pa

import tql
from benchmarks.timing import markdown_table, seconds
from tql.parallel.batches import RowBatches
from tql.storage.providers import provider_for

_CHUNKS_IN_A_PETABYTE = 10**15 / (8 << 20)
_URL = "mem://index-size"
_RNG = np.random.default_rng(0)


def _photos(chunks: int) -> pa.Array:
    """About 75 to a chunk, as 110 KB JPEGs are, and as uneven."""
    offsets = np.cumsum([0, *_RNG.lognormal(np.log(100), 0.45, 75 * chunks).astype(int)])
    return pa.LargeListArray.from_arrays(offsets, np.zeros(offsets[-1], np.uint8))


_CASES: dict[str, tuple[int, float, Callable[[int], Sized]]] = {
    "Samples of one size": (8 << 10, 1, lambda chunks: np.zeros((2 * chunks, 3 << 10), np.uint8)),
    "Samples of uneven size, as photos are": (8 << 10, 1, _photos),
    "Random floats, with statistics": (512 << 10, 1 / 64, lambda chunks: _RNG.random(chunks << 16)),
}
"""The chunk size, the share of `--chunks` to write, and what makes the samples."""


def _measure(chunk_size: int, samples: Sized) -> tuple[int, int]:
    """The number of chunks, and the bytes of their pages and their part of the commit record."""
    with tql.create(_URL, overwrite=True) as ds:
        ds.create_tensor("x", max_chunk_size=chunk_size)
    with ds:
        ds.extend({"x": samples})
    assert ds.verify().commits == 3 and len(ds) == len(samples)
    sizes = dict(provider_for(_URL).objects())
    chunks = Counter(key.split("/")[1] for key in sizes if "/chunks/" in key)
    ((tensor, count),) = chunks.most_common(1)  # the other is its hidden shapes, which are data
    pages = sum(size for key, size in sizes.items() if key.startswith(f"tensors/{tensor}/index/"))
    newest, before = (sizes[f"commits/{entry.id}"] for entry in ds.log()[:2])
    return count, pages + newest - before


def _loading_costs() -> tuple[float, int]:
    """The seconds and the memory that it takes to learn where every chunk begins, as a scan's planner does."""

    def load() -> None:
        RowBatches(tql.open(_URL)._relation())

    took = seconds(load)
    tracemalloc.start()
    load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return took, peak


@click.command(help=__doc__)
@click.option("--chunks", default=200_000, show_default=True)
def main(chunks: int) -> None:
    rows = []
    for name, (chunk_size, share, make) in _CASES.items():
        written, size = _measure(chunk_size, make(max(1, int(chunks * share))))
        per_petabyte = size / written * _CHUNKS_IN_A_PETABYTE / 1e6
        took, memory = _loading_costs()
        loading = [f"{took / written * 1e6:,.0f}", f"{memory / written:,.0f}"]
        rows.append([name, f"{written:,}", f"{size / written:.2f}", f"{per_petabyte:,.0f}", *loading])
    titles = ["Tensor", "Chunks", "Bytes for each", "MB for 1 PB", "Loading, µs for each", "Loaded, bytes for each"]
    print(markdown_table(titles, rows))


if __name__ == "__main__":
    main()
