"""How each system builds its indexes in the search benchmark, and which settings it may search with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import tql
from benchmarks.harness import folder_bytes
from benchmarks.timing import seconds
from tql.engine.execution.settings import thread_count

Vectors = NDArray[np.float32]
Search = Callable[[Any], Any]
"""From one query to the ids that it finds."""
Ladder = Sequence[tuple[str, Search]]
"""Named settings that differ in one number, from the least effort to the most."""
Cost = tuple[float, int]
"""Seconds to build an index of data that is already stored, and its bytes."""

K = 10
PROBES = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 20, 24, 28, 32, 36, 40, 48, 56, 64, 80, 96, 128, 192, 256]
BEAMS = [10, 12, 14, 16, 20, 24, 28, 32, 36, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 256, 384, 512]
AIMS = [0.5, 0.6, 0.7, 0.8, 0.85, 0.88, 0.9, 0.92, 0.93, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 0.999]


@dataclass(frozen=True)
class Index:
    name: str
    build: Callable[[Vectors, Path], Cost]
    ladders: Callable[[Path], Iterator[Ladder]]


def vector_table(vectors: Vectors) -> pa.Table:
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({"id": np.arange(len(vectors)), "e": column})


def _cost(folder: Path, build: Callable[[], object]) -> Cost:
    before = folder_bytes(folder)
    return seconds(build), folder_bytes(folder) - before


def index_with_tql(table: pa.Table, column: str, kind: str, folder: Path) -> Cost:
    ds = tql.ingest(table, folder / "data", progress=False)
    return _cost(folder, lambda: ds.create_index(column, kind))


def tql_search(ds: tql.Dataset, text: str) -> Search:
    return lambda query: ds.query(text, [query]).to_arrow()["id"]


def tql_indexes(metric: str, rows: int, dimension: int) -> list[Index]:
    order = {"l2": "L2_NORM(e - ?)", "cosine": "COSINE_SIMILARITY(e, ?) DESC"}[metric]

    def ladders(folder: Path) -> Iterator[Ladder]:
        ds = tql.open(folder / "data")
        settings = [f"APPROXIMATE {aim}" for aim in AIMS]
        yield [(each, tql_search(ds, f"SELECT id ORDER BY {order} LIMIT {K} {each}")) for each in settings]

    return [Index("vector", lambda data, folder: index_with_tql(vector_table(data), "e", "vector", folder), ladders)]


def index_with_lance(table: pa.Table, column: str, kind: str, folder: Path, **options: Any) -> Cost:
    import lance

    ds = lance.write_dataset(table, folder / "data", max_rows_per_file=len(table))
    create = ds.create_index if kind.startswith("IVF") else ds.create_scalar_index
    return _cost(folder, lambda: create(column, kind, **options))


def open_lance(folder: Path) -> Any:
    import lance

    ds = lance.dataset(folder / "data", index_cache_size_bytes=4 << 30)
    for index in ds.describe_indices():
        ds.prewarm_index(index.name)
    return ds


def lance_indexes(metric: str, rows: int, dimension: int) -> list[Index]:
    def search(ds: Any, setting: dict[str, int], query: Vectors) -> Any:
        nearest = {"column": "e", "q": query, "k": K, **setting}
        return ds.to_table(columns=["id", "_distance"], nearest=nearest)["id"]

    def index(kind: str, partitions: int, refinements: Sequence[int], **options: Any) -> Index:
        def build(vectors: Vectors, folder: Path) -> Cost:
            table = vector_table(vectors)
            return index_with_lance(table, "e", kind, folder, metric=metric, num_partitions=partitions, **options)

        def ladders(folder: Path) -> Iterator[Ladder]:
            ds = open_lance(folder)
            for factor in refinements:
                if "HNSW" in kind:
                    efforts = [{"nprobes": 1, "ef": beam} for beam in BEAMS if beam >= K * factor]
                else:
                    efforts = [{"nprobes": probes} for probes in PROBES]
                settings = [each | ({"refine_factor": factor} if factor else {}) for each in efforts]
                yield [(_spelled(each), partial(search, ds, each)) for each in settings]

        bits = f", {options['num_bits']} bits" if "num_bits" in options else ""
        return Index(f"{kind}{bits}, num_partitions={partitions}", build, ladders)

    # A probe has a fixed cost, so the codes that scan fastest are given fewer, larger partitions.
    many, few = math.isqrt(rows), max(1, math.isqrt(rows) // 4)
    return [
        index("IVF_FLAT", many, [0]),
        index("IVF_SQ", many, [0, 2]),
        index("IVF_PQ", few, [2, 4, 8, 16], num_sub_vectors=dimension // (4 if dimension <= 128 else 8)),
        index("IVF_RQ", few, [2, 4, 8, 16]),
        index("IVF_RQ", few, [0, 2], num_bits=7),  # precise enough to do without reading the vectors
        index("IVF_HNSW_SQ", 1, [0, 2], m=16, ef_construction=100),
    ]


def faiss_indexes(metric: str, rows: int, dimension: int) -> list[Index]:
    import faiss

    def build(recipe: str, vectors: Vectors, folder: Path) -> Cost:
        faiss.omp_set_num_threads(thread_count())
        index = faiss.index_factory(dimension, recipe, faiss.METRIC_L2)

        def fill() -> None:
            data = vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if metric == "cosine" else vectors
            index.train(data)
            index.add(data)

        if "HNSW" in recipe:
            index.hnsw.efConstruction = 100
        spent = seconds(fill)
        faiss.write_index(index, str(folder / "index"))
        return spent, folder_bytes(folder)

    def search(index: Any, parameters: Any, query: Vectors) -> Any:
        # Between unit vectors, L2 orders as cosine does.
        query = query / math.sqrt(query @ query) if metric == "cosine" else query
        return index.search(query[np.newaxis], K, params=parameters)[1][0]

    def ladders(recipe: str, folder: Path) -> Iterator[Ladder]:
        # It shares out queries, not the work of one, so waking more threads would only slow it.
        faiss.omp_set_num_threads(1)
        index = faiss.read_index(str(folder / "index"))

        def rung(parameters: Any, **setting: int) -> tuple[str, Search]:
            return _spelled(setting), partial(search, index, parameters)

        if "HNSW" in recipe:
            yield [rung(faiss.SearchParametersHNSW(efSearch=beam), efSearch=beam) for beam in BEAMS]
            return
        probing = {probes: faiss.SearchParametersIVF(nprobe=probes) for probes in PROBES}
        if "RFlat" not in recipe:
            yield [rung(each, nprobe=probes) for probes, each in probing.items()]
            return
        for factor in [2, 4, 8, 16]:
            refining = partial(faiss.IndexRefineSearchParameters, k_factor=factor)
            yield [rung(refining(base_index_params=each), nprobe=n, k_factor=factor) for n, each in probing.items()]

    lists = f"IVF{math.isqrt(rows)}"
    recipes = [f"{lists},Flat", f"{lists},SQ8", f"{lists},PQ{dimension // 2}x4fs,RFlat", "HNSW16"]
    return [Index(recipe, partial(build, recipe), partial(ladders, recipe)) for recipe in recipes]


def _spelled(setting: dict[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in setting.items())


VECTOR_INDEXES = {"tql": tql_indexes, "lance": lance_indexes, "faiss": faiss_indexes}
