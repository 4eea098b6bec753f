"""Vector, key and text search, one query at a time, beside Lance and Faiss: python -m benchmarks.search

A vector index is timed at the least setting with which the queries reach the recall.
benchmarks/requirements.txt lists the peers. One that does not import is named and left out.
"""

from __future__ import annotations

import argparse
import gzip
import re
import statistics
import sys
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import tql
from benchmarks.harness import chosen, import_peers, kept, parse_options, workspace
from benchmarks.search_peers import (
    VECTOR_INDEXES,
    Cost,
    Index,
    K,
    Ladder,
    Search,
    Vectors,
    index_with_lance,
    index_with_tql,
    open_lance,
    tql_search,
)
from benchmarks.timing import markdown_table, seconds

PEERS = {"lance": "Lance", "faiss": "Faiss"}
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
RECALL = 0.95
TURN = 50


@dataclass(frozen=True)
class Run:
    folder: Path
    peers: Sequence[str]
    options: argparse.Namespace

    def scaled(self, count: int, least: int = 1000) -> int:
        return max(least, int(count * self.options.scale))


@dataclass(frozen=True)
class Entry:
    titles: Sequence[str]
    search: Search
    cost: Cost


def latencies(searches: Sequence[Search], queries: Sequence[Any], runs: int) -> list[float]:
    """The median of each. A turn is several queries, so that few run in caches that a rival has just emptied."""
    times: list[list[float]] = [[] for _ in searches]
    for start in [*range(0, len(queries), TURN)] * runs:
        for search, own in zip(searches, times, strict=True):
            own.extend(seconds(partial(search, query)) for query in queries[start : start + TURN])
    return [statistics.median(own) for own in times]


def figures(entries: Sequence[Entry], queries: Sequence[Any], runs: int) -> list[list[str]]:
    times = latencies([entry.search for entry in entries], queries, runs)
    return [
        [f"{1000 * time:.3f}", f"{time / times[0]:.2f}", f"{entry.cost[0]:.1f}", f"{entry.cost[1] / 1e6:.1f}"]
        for entry, time in zip(entries, times, strict=True)
    ]


FIGURES = ["Median, ms", "Time / TQL's", "Build, s", "Index, MB"]


def read_images(name: str, count: int) -> Vectors:
    pixels = gzip.decompress((FASHION_MNIST / f"{name}-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784)[:count].astype(np.float32)


def clustered_vectors(count: int, seed: int) -> Vectors:
    """Like embeddings, these vary along fewer directions than they have. Clusters are as wide as they are apart."""
    layout, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, weights = layout.standard_normal((1000, 32), np.float32), layout.lognormal(0, 1, 1000)
    widths = layout.uniform(0.7, 1.1, (1000, 1)).astype(np.float32)
    members = rng.choice(len(centres), count, p=weights / weights.sum())
    latent = centres[members] + widths[members] * rng.standard_normal((count, 32), np.float32)
    vectors = rng.standard_normal((count, 128), np.float32)
    vectors += latent @ layout.standard_normal((32, 128), np.float32)
    return vectors


def exact_neighbours(vectors: Vectors, queries: Vectors, metric: str) -> NDArray[np.int64]:
    ids, distances = [], []
    for start in range(0, len(vectors), 20_000):
        block = vectors[start : start + 20_000].astype(np.float64)
        squares, dots = np.einsum("ij,ij->i", block, block), queries @ block.T
        far = squares - 2 * dots if metric == "l2" else -dots / np.sqrt(squares)
        nearest = np.argpartition(far, min(K, len(block)) - 1)[:, :K]
        ids.append(start + nearest)
        distances.append(np.take_along_axis(far, nearest, 1))
    return np.take_along_axis(np.hstack(ids), np.argsort(np.hstack(distances))[:, :K], 1)


def recall(search: Search, queries: Vectors, truth: NDArray[np.int64]) -> float:
    found = (np.isin(ids, np.asarray(search(query))).sum() for query, ids in zip(queries, truth, strict=True))
    return float(sum(found) / truth.size)


def least_sufficient(ladders: Sequence[Ladder], queries: Vectors, truth: NDArray[np.int64]) -> list[str]:
    """The first setting of each ladder that reaches the recall, if any does."""
    places = [bisect_left(each, RECALL, key=lambda rung: recall(rung[1], queries, truth)) for each in ladders]
    return [ladder[place][0] for ladder, place in zip(ladders, places, strict=True) if place < len(ladder)]


def vector_search(run: Run, metric: str, rows: int, make: Callable[[int], Vectors], queries: Vectors) -> None:
    vectors = cache(lambda: make(rows))
    truth = np.array(kept(run.folder / "truth", lambda _: exact_neighbours(vectors(), queries, metric).tolist()))
    print(f"{rows:,} x {queries.shape[1]}, {metric}, top {K}, {len(queries)} queries\n")

    def tuned(module: str, index: Index) -> list[Entry]:
        title, is_ours = PEERS.get(module, "TQL"), module == "tql"
        folder = run.folder / re.sub(r"\W+", "-", f"{module} {index.name}")
        cost = kept(folder, lambda into: index.build(vectors(), into), is_ours and run.options.rebuild)
        ladders = list(index.ladders(folder))
        searches = {name: search for ladder in ladders for name, search in ladder}
        # A peer's recall stays the same from run to run. Which setting is fastest is measured anew.
        names = kept(folder / "settings", lambda _: least_sufficient(ladders, queries, truth), is_ours)
        default = f"APPROXIMATE {RECALL}"
        entries = [Entry([title, "untuned", default], searches[default], cost)] if is_ours else []
        if not names:
            print(f"{title}'s {index.name} reaches a recall of {RECALL} with no setting\n")
            return entries
        times = latencies([searches[name] for name in names], queries, 1) if names[1:] else [0.0]
        best = names[int(np.argmin(times))]
        return [Entry([title, index.name, best], searches[best], cost), *entries]

    indexes = [(name, VECTOR_INDEXES[name](metric, rows, queries.shape[1])) for name in ["tql", *run.peers]]
    entries = [entry for module, own in indexes for index in own for entry in tuned(module, index)]
    vectors.cache_clear()
    measured = zip(entries, figures(entries, queries, run.options.runs), strict=True)
    table = [[*entry.titles, f"{recall(entry.search, queries, truth):.3f}", *row] for entry, row in measured]
    print(markdown_table(["System", "Index", "Setting", "Recall", *FIGURES], table))
    if "faiss" in run.peers:
        print("\nFaiss is in memory, and its size includes the data.")


def fashion_search(run: Run) -> None:
    if not FASHION_MNIST.is_dir():
        print("Left out, because Debian's dataset-fashion-mnist is not installed")
        return
    queries = read_images("t10k", min(400, run.scaled(4000, 20)))
    vector_search(run, "l2", min(60_000, run.scaled(60_000, 300)), partial(read_images, "train"), queries)


def clustered_search(run: Run) -> None:
    queries = clustered_vectors(min(400, run.scaled(4000, 20)), seed=2)
    vector_search(run, "cosine", run.scaled(1_000_000), partial(clustered_vectors, seed=1), queries)


def store_twice(run: Run, table: Callable[[], pa.Table], column: str, kind: str) -> Cost:
    """With the index and without."""
    again = run.options.rebuild
    kept(run.folder / "tql-plain", lambda into: len(tql.ingest(table(), into / "data", progress=False)), again)
    return kept(run.folder / "tql", lambda into: index_with_tql(table(), column, kind, into), again)


def key_lookup(run: Run, is_text: bool) -> None:
    rows = run.scaled(10_000_000)
    numbers = np.random.default_rng(0).permutation(rows) * 7919

    def keys(values: NDArray[np.int64]) -> pa.Array:
        array = pa.array(values)
        return pc.binary_join_element_wise("images/", array.cast(pa.string()), ".jpg", "") if is_text else array

    def bytes_read(name: str, text: str, params: Sequence[Any] = ()) -> int:
        ds = tql.open(run.folder / name / "data")
        ds.query(text, params).to_arrow()
        return ds.io_stats().bytes_read

    table = cache(lambda: pa.table({"id": np.arange(rows), "name": keys(numbers)}))
    wanted = np.random.default_rng(1).integers(0, rows, 20)
    queries, text = keys(numbers[wanted]).to_pylist(), "SELECT id WHERE name = ?"
    cost = store_twice(run, table, "name", "key")
    entries = [
        Entry([title], tql_search(tql.open(run.folder / name / "data"), text), spent)
        for title, name, spent in [("TQL", "tql", cost), ("TQL, no index", "tql-plain", (0.0, 0))]
    ]
    whole = bytes_read("tql-plain", "SELECT name")
    read = [statistics.median(bytes_read(name, text, [key]) for key in queries[:5]) for name in ["tql", "tql-plain"]]
    shares = [f"{size / 1e3:,.0f} kB, {size / whole:.2%}" for size in read]
    if "lance" in run.peers:
        cost = kept(run.folder / "lance", lambda into: index_with_lance(table(), "name", "BTREE", into))
        peer = open_lance(run.folder / "lance")
        entries.append(Entry(["Lance, BTREE"], lambda key: peer.to_table(["id"], f"name = {key!r}")["id"], cost))
        shares.append("")
    for entry in entries:
        if [entry.search(key).to_pylist() for key in queries] != wanted[:, np.newaxis].tolist():
            sys.exit(f"{entry.titles[0]} finds the wrong rows for {text}")
    measured = zip(entries, figures(entries, queries, run.options.runs), shares, strict=True)
    print(f"{rows:,} shuffled keys in {whole / 1e6:.1f} MB, answers equal\n")
    titles = ["System", *FIGURES, "Read by a fresh handle, and its share of the column"]
    print(markdown_table(titles, [[*entry.titles, *row, share] for entry, row, share in measured]))


def zipfian_texts(count: int, mean_words: int, seed: int, skipped: int = 0) -> pa.Array:
    rng, ranks = np.random.default_rng(seed), np.arange(1 + skipped, 100_001)
    offsets = np.concatenate([[0], np.cumsum(2 + rng.poisson(mean_words - 2, count))])
    picks = rng.choice(len(ranks), offsets[-1], p=1 / ranks / (1 / ranks).sum())
    words = pa.array([f"w{rank}" for rank in ranks]).take(picks)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, words), " ")


def text_search(run: Run) -> None:
    rows = run.scaled(1_000_000)
    table = cache(lambda: pa.table({"id": np.arange(rows), "text": zipfian_texts(rows, 20, seed=0)}))
    # The commonest words stand for stop words, which people leave out of a search.
    queries = zipfian_texts(20, 3, seed=1, skipped=20).to_pylist()
    text = f"SELECT id ORDER BY BM25_SIMILARITY(text, ?) DESC LIMIT {K}"
    cost = store_twice(run, table, "text", "text")
    ds, plain = (tql.open(run.folder / name / "data") for name in ["tql", "tql-plain"])
    entries = [Entry(["TQL"], tql_search(ds, text), cost)]
    if "lance" in run.peers:
        options = {"with_position": False, "stem": False, "remove_stop_words": False, "ascii_folding": False}
        cost = kept(run.folder / "lance", lambda into: index_with_lance(table(), "text", "INVERTED", into, **options))
        search = partial(open_lance(run.folder / "lance").to_table, ["id", "_score"], limit=K)
        entries.append(Entry(["Lance, INVERTED"], lambda words: search(full_text_query=words)["id"], cost))

    # Equal scores are common and their order is free, so a row counts if it scores as well as the tenth best.
    found, wanted = np.zeros(len(entries)), 0
    for words in queries:
        scores = ds.query("SELECT BM25_SIMILARITY(text, ?) AS score", [words]).to_arrow()["score"].to_numpy()
        least = max(np.partition(scores, -K)[-K] * (1 - 1e-5), 1e-9)
        found += [np.sum(scores[entry.search(words).to_numpy()] >= least) for entry in entries]
        wanted += min(K, np.count_nonzero(scores))
    measured = zip(entries, found / wanted, figures(entries, queries, run.options.runs), strict=True)
    lines = [[*entry.titles, f"{share:.3f}", *row] for entry, share, row in measured]

    # A scan is slow and takes as long whatever the words, so a few queries are enough.
    scan, few = tql_search(plain, text), queries[:3]
    if any(scan(words) != entries[0].search(words) for words in few):
        sys.exit(f"The index changes the answer of {text}")
    lines.insert(1, ["TQL, no index", "", f"{1000 * latencies([scan], few, 1)[0]:.3f}", "", "", ""])
    print(f"{rows:,} texts of about 20 words, queries of about 3, top {K}, answers equal without the index\n")
    print(markdown_table(["System", "Recall", *FIGURES], lines))


TASKS: dict[str, Callable[[Run], None]] = {
    "Fashion-MNIST": fashion_search,
    "Clustered vectors": clustered_search,
    "Integer keys": partial(key_lookup, is_text=False),
    "Text keys": partial(key_lookup, is_text=True),
    "BM25": text_search,
}


def main() -> None:
    options = parse_options(__doc__, PEERS, runs=5)
    peers = import_peers(PEERS, options)
    with workspace("search", options) as folder:
        for title in chosen(list(TASKS), options):
            print(f"\n### {title}\n", flush=True)
            TASKS[title](Run(folder / title.lower().replace(" ", "-"), peers, options))


if __name__ == "__main__":
    main()
