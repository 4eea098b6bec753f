"""Taking data out, and WebDataset in both directions: python -m benchmarks.exporting

Tables go out against DuckDB's COPY from a database file. The TPC-H table's times are not comparable to published TPC
results. Photos go out against the webdataset library's writer, which is handed their bytes in memory, and come in
against its reader, which stores nothing.
"""

from __future__ import annotations

import shutil
import warnings
from functools import partial
from pathlib import Path

import duckdb
import webdataset

import tql
from benchmarks.harness import chosen, folder_bytes, kept, option_parser, workspace
from benchmarks.photos import PAPER_SHAPES, Photos, make_photos
from benchmarks.table_loading import FORMATS, file_of
from benchmarks.timing import interleaved_medians, markdown_table
from tql.engine.execution.settings import thread_count

TABLES = ("flights", "lineitem")
PHOTOS = 20_000


def _row(title: str, rows: int, size: int, peer: str, times: list[float]) -> list[str]:
    return [title, f"{rows:,}", f"{size / 1e6:,.0f}", peer, *(f"{each:.2f}" for each in (*times, times[0] / times[1]))]


def table_out(title: str, table: str, ending: str, scale: float, folder: Path, runs: int) -> list[str]:
    def store(place: Path) -> None:
        tql.ingest(source := file_of(table, "parquet", scale, folder), place / "dataset", progress=False)
        with duckdb.connect(place / "database.duckdb") as database:
            database.execute(f"CREATE TABLE t AS FROM '{source}'")

    kept(place := folder / f"{table}-stored", store)
    ds, (ours, theirs) = tql.open(place / "dataset"), (folder / f"{name}.{ending}" for name in ("ours", "theirs"))
    with duckdb.connect(place / "database.duckdb", config={"threads": thread_count()}) as database:
        database.execute("SET enable_progress_bar = false")

        def copy() -> None:
            theirs.unlink(missing_ok=True)
            database.execute(f"COPY t TO '{theirs}' (FORMAT {ending.removesuffix('l')})")

        def export() -> None:
            ours.unlink(missing_ok=True)
            ds.export(ours, progress=False, **({"escape_formulas": False} if ending == "csv" else {}))

        times = interleaved_medians([export, copy], runs)
        digests = [database.sql(f"SELECT COUNT(*), SUM(HASH(x)) FROM '{path}' x").fetchall() for path in (ours, theirs)]
    assert digests[0] == digests[1]
    return _row(title, len(ds), ours.stat().st_size, "DuckDB", times)


def _read_shards(folder: Path) -> list[tuple[int, int]]:
    samples = webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=False)
    return [(len(sample["jpg"]), int(sample["cls"])) for sample in samples]


def photos_out_and_in(scale: float, folder: Path, runs: int) -> list[list[str]]:
    count = max(2, int(PHOTOS * scale))
    kept(folder / "photos", partial(make_photos, count, PAPER_SHAPES))
    files, ours, theirs = list(Photos(folder / "photos", count)), folder / "ours", folder / "theirs"

    def write() -> None:
        shutil.rmtree(theirs, ignore_errors=True)
        theirs.mkdir()
        with webdataset.ShardWriter(f"{theirs}/%06d.tar", maxcount=count, maxsize=1e9, verbose=0) as writer:
            for data, row in files:
                writer.write({"__key__": f"{row:06}", "jpg": data, "cls": row})

    def ingest() -> None:
        shutil.rmtree(folder / "dataset", ignore_errors=True)
        tql.ingest(theirs, folder / "dataset", progress=False)

    def export() -> None:
        shutil.rmtree(ours, ignore_errors=True)
        tql.open(folder / "dataset").export(ours, format="webdataset", progress=False)

    write()
    reading = interleaved_medians([ingest, partial(_read_shards, theirs)], runs)
    writing = interleaved_medians([export, write], runs)
    assert _read_shards(ours) == [(len(data), row) for data, row in files]
    times = {"WebDataset out": writing, "WebDataset in": reading}
    return [_row(title, count, folder_bytes(ours), "webdataset", each) for title, each in times.items()]


def main() -> None:
    options = option_parser(__doc__, {}, runs=3).parse_args()
    tables = {f"{format}, {table}": (table, ending) for format, ending in FORMATS.items() for table in TABLES}
    titles = chosen([*tables, "WebDataset"], options)
    print(f"{thread_count()} threads, DuckDB {duckdb.__version__}")
    with workspace("exporting", options) as folder, warnings.catch_warnings(action="ignore", category=ResourceWarning):
        rows = [table_out(t, *tables[t], options.scale, folder, options.runs) for t in titles if t in tables]
        rows += photos_out_and_in(options.scale, folder, options.runs) if "WebDataset" in titles else []
    print(markdown_table(["Job", "Rows", "MB", "Peer", "TQL, s", "Peer, s", "TQL / peer"], rows))
    print("answers equal")


if __name__ == "__main__":
    main()
