"""Importing a folder of JPEG files, beside other stores, and how that grows: python -m benchmarks.importing

Each stores every file's bytes, its class folder and its path, in sorted order. Only TQL also reads the images'
sizes, checks their structure, and has synced by the time it returns.
"""

from __future__ import annotations

import marshal
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import chosen, kept, option_parser, workspace
from benchmarks.ingest import Run, in_new_process, peak_resident_bytes, sync_tree, try_imports
from benchmarks.ingest_peers import QUIET
from benchmarks.photos import PAPER_SHAPES, Photos, make_photos
from benchmarks.timing import markdown_table, seconds

COUNT, WARM_UP, BATCH = 50_000, 64, 1000
PLAIN = "One plain file"
Row = tuple[bytes, int, str]


def rows_in(folder: Path) -> Iterator[Row]:
    for label, name in enumerate(sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())):
        for file in sorted(os.listdir(f"{folder}/{name}")):
            with open(f"{folder}/{name}/{file}", "rb", buffering=0) as opened:
                yield opened.read(), label, f"{name}/{file}"


def columns_in(folder: Path) -> Iterator[dict[str, list[Any]]]:
    rows = rows_in(folder)
    while batch := list(islice(rows, BATCH)):
        yield dict(zip(["images", "labels", "paths"], map(list, zip(*batch, strict=True)), strict=True))


def write_tql(source: Path, target: Path, **options: Any) -> None:
    import tql

    tql.ingest(source, target, **options)


def read_tql(folder: Path) -> Iterable[Row]:
    import tql

    ds = tql.open(folder)
    return zip(map(ds["images"].tobytes, range(len(ds))), ds["labels"][:].tolist(), ds["paths"][:], strict=True)


def write_plain(source: Path, target: Path) -> None:
    """What the disk allows."""
    with (target / "rows").open("wb", buffering=1 << 20) as file:
        for row in rows_in(source):
            marshal.dump(row, file)


def read_plain(folder: Path) -> Iterator[Row]:
    with (folder / "rows").open("rb") as file:
        while file.peek(1):
            yield marshal.load(file)


def write_lance(source: Path, target: Path) -> None:
    import lance
    import pyarrow as pa

    schema = pa.schema({"images": pa.binary(), "labels": pa.int64(), "paths": pa.string()})
    lance.write_dataset((pa.record_batch(each, schema) for each in columns_in(source)), target, schema)


def read_lance(folder: Path) -> Iterator[Row]:
    import lance

    for batch in lance.dataset(folder).to_batches(batch_size=BATCH):
        yield from zip(*batch.to_pydict().values(), strict=True)


def write_deeplake(source: Path, target: Path) -> None:
    import deeplake
    from deeplake import types

    ds = deeplake.create(str(target))
    ds.auto_commit_enabled, ds.compaction_mode = False, deeplake.CompactionMode.Off
    for name, kind in {"images": types.Bytes(), "labels": types.Int64(), "paths": types.Text()}.items():
        ds.add_column(name, kind)
    for columns in columns_in(source):
        ds.append(columns)
    ds.commit()


def read_deeplake(folder: Path) -> Iterator[Row]:
    import deeplake

    ds = deeplake.open_read_only(str(folder))
    for at in range(0, len(ds), BATCH):
        yield from zip(
            *(ds[name][at : min(at + BATCH, len(ds))] for name in ("images", "labels", "paths")), strict=True
        )


def write_webdataset(source: Path, target: Path) -> None:
    import webdataset

    with (target / "images.tar").open("wb") as file, webdataset.TarWriter(file, encoder=False) as tar:
        for data, label, path in rows_in(source):
            tar.write({"__key__": path.removesuffix(".jpg"), "jpg": data, "cls": b"%d" % label})


def read_webdataset(folder: Path) -> Iterator[Row]:
    from webdataset import tariterators

    with (folder / "images.tar").open("rb") as file:
        for sample in tariterators.group_by_keys(tariterators.tar_file_expander([{"url": file.name, "stream": file}])):
            yield sample["jpg"], int(sample["cls"]), sample["__key__"] + ".jpg"


class Importer(NamedTuple):
    module: str
    write: Callable[[Path, Path], None]
    read: Callable[[Path], Iterable[Row]]


IMPORTERS = {
    "TQL": Importer("tql", write_tql, read_tql),
    'TQL, scheduler="processes"': Importer("tql", partial(write_tql, scheduler="processes"), read_tql),
    'TQL, verify="decode"': Importer("tql", partial(write_tql, verify="decode"), read_tql),
    PLAIN: Importer("numpy", write_plain, read_plain),
    "Lance": Importer("lance", write_lance, read_lance),
    "Deep Lake": Importer("deeplake", write_deeplake, read_deeplake),
    "WebDataset": Importer("webdataset", write_webdataset, read_webdataset),
}


def run_once(title: str, warm_up: Path, source: Path) -> Run:
    importer = IMPORTERS[title]
    with (
        tempfile.TemporaryDirectory(dir=source.parent) as first,
        tempfile.TemporaryDirectory(dir=source.parent) as name,
    ):
        importer.write(warm_up, Path(first))  # so that no import of a module is timed
        sum(1 for _ in rows_in(source))  # into the page cache
        os.sync()
        target = Path(name)
        writing = seconds(lambda: importer.write(source, target))
        syncing = 0.0 if importer.module == "tql" else seconds(lambda: sync_tree(target))
        peak, stored = peak_resident_bytes(), sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
        for row, (found, expected) in enumerate(zip_longest(importer.read(target), rows_in(source))):
            if found != expected:
                sys.exit(f"{title}: row {row} does not read back as it was written")
    return Run(writing, writing + syncing, peak, stored)


def linked(photos: Photos, count: int, folder: Path) -> Path:
    """So many files, which repeat the photos without taking their room."""

    def make(inside: Path) -> None:
        copies = Photos(inside / "files", count)
        for row in range(count):
            os.makedirs(os.path.dirname(copies.path(row)), exist_ok=True)
            os.link(photos.path(row % photos.count), copies.path(row))

    kept(folder / f"{count}-files", make)
    return folder / f"{count}-files" / "files"


def measured(cases: dict[str, tuple[str, Path]], warm_up: Path, runs: int) -> dict[str, list[Run]]:
    results: dict[str, list[Run]] = {name: [] for name in cases}
    for _ in range(runs):
        for name, (title, source) in cases.items():
            results[name].append(in_new_process(run_once, title, warm_up, source))
    return results


def table(heading: str, results: dict[str, list[Run]]) -> str:
    medians = {
        name: [
            statistics.median(getattr(run, each) for run in runs) for each in ("seconds_to_return", "seconds_to_disk")
        ]
        for name, runs in results.items()
    }
    first, rows = next(iter(medians.values())), []
    for name, times in medians.items():
        cells = [f"{each:.2f}" for time, base in zip(times, first, strict=True) for each in (time, time / base)]
        rows.append([name, *cells, f"{max(run.peak_bytes for run in results[name]) / 1e6:,.0f}"])
    return markdown_table([heading, "On return, s", "/ first row", "Durable, s", "/ first row", "Memory, MB"], rows)


def main() -> None:
    options = option_parser(__doc__, {}, runs=5).parse_args()
    os.environ.update(QUIET, LANCE_LOG="error")
    versions, errors = in_new_process(try_imports, [each.module for each in IMPORTERS.values()])
    print(", ".join(f"{module} {version}" for module, version in versions.items()))
    for module, error in errors.items():
        print(f"{module} is left out, because it does not import: {error}")
    titles = chosen([*(title for title, each in IMPORTERS.items() if each.module in versions), "Growth"], options)
    count = max(1, round(COUNT * options.scale))
    with workspace("importing", options) as folder:
        size = kept(folder / "photos", lambda inside: in_new_process(make_photos, count, PAPER_SHAPES, inside))["bytes"]
        files = partial(linked, Photos(folder / "photos", count), folder=folder)
        if cases := {title: (title, files(count)) for title in titles if title in IMPORTERS}:
            results = measured(cases, files(WARM_UP), options.runs)
            print(f"\n{count:,} JPEG files, {size / 1e6:,.0f} MB, medians of {options.runs} runs, answers equal\n")
            print(table("Importer", results), flush=True)
        if "Growth" in titles:
            sizes = count, 10 * count
            cases = {f"{title}, {each:,}": (title, files(each)) for title in ("TQL", PLAIN) for each in sizes}
            results = measured(cases, files(WARM_UP), min(3, options.runs))
            for title in "TQL", PLAIN:
                print(f"\n{table(title, {f'{each:,}': results[f'{title}, {each:,}'] for each in sizes})}")


if __name__ == "__main__":
    main()
