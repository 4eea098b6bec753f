"""Writing rows one by one, beside other stores and a plain file: python -m benchmarks.ingest

First the ingest benchmark of the Deep Lake paper, raw 1024 x 1024 x 3 arrays, and then small rows.
benchmarks/requirements.txt lists the peers. One that does not import is named and left out.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmarks.ingest_peers import IMAGE_BYTES, IMAGE_PEERS, QUIET, ROW_PEERS, SHAPE, Image, Rival, Row, as_image
from benchmarks.timing import markdown_table, seconds

T = TypeVar("T")
Source = Callable[[int], Sequence[Any]]

POOL_SIZE = 8
STAMP_SPACING = 64  # a cache line, so that every array is aligned alike
SMALL_ROWS = {
    "A label": ("label",),
    "A label, a float, a short text and 4 boxes": ("label", "score", "caption", "boxes"),
}


def make_images(count: int) -> list[Image]:
    """Incompressible arrays that each begin with their row number, as overlapping windows on a few buffers.

    All are stamped beforehand: a writer may still be reading one array when it is given the next.
    """
    rng = np.random.default_rng(0)
    length = IMAGE_BYTES + STAMP_SPACING * (count // POOL_SIZE)
    pool = [rng.integers(0, 256, length, np.uint8) for _ in range(POOL_SIZE)]
    images = []
    for row in range(count):
        start = STAMP_SPACING * (row // POOL_SIZE)
        window = pool[row % POOL_SIZE][start : start + IMAGE_BYTES]
        window[:8].view(np.uint64)[0] = row
        images.append(window.reshape(SHAPE))
    return images


def make_rows(columns: Sequence[str], count: int) -> list[Row]:
    rng = np.random.default_rng(0)
    values = {
        "label": rng.integers(0, 1000, count).tolist(),
        "score": rng.random(count).tolist(),
        "caption": [f"photo number {row}" for row in range(count)],
        "boxes": 100 * rng.random((count, 4, 4), np.float32),
    }
    return [{name: values[name][row] for name in columns} for row in range(count)]


def write_plain(folder: Path, images: Sequence[Image]) -> None:
    """Its one fsync, and the folder's, follow in `sync_tree`."""
    with (folder / "images").open("wb") as file:
        for image in images:
            file.write(image.data)


def read_plain(folder: Path) -> Iterator[Image]:
    with (folder / "images").open("rb") as file:
        while raw := file.read(IMAGE_BYTES):
            yield as_image(raw)


def write_tql(folder: Path, images: Sequence[Image]) -> None:
    import tql  # here, as the peers are, to keep it out of their memory

    ds = tql.create(folder)
    ds.create_tensor("images", htype="image")
    for image in images:
        ds.append({"images": image})
    ds.commit("images")


def read_tql(folder: Path) -> Iterator[Image]:
    import tql

    images = tql.open(folder, read_only=True)["images"]
    for row in range(len(images)):
        yield images[row]


def write_tql_rows(folder: Path, rows: Sequence[Row]) -> None:
    import tql

    ds = tql.create(folder)
    tensors = {
        "label": {"dtype": "int64"},
        "score": {"dtype": "float64"},
        "caption": {"htype": "text"},
        "boxes": {"htype": "bbox"},
    }
    for name in rows[0]:
        ds.create_tensor(name, **tensors[name])
    for row in rows:
        ds.append(row)
    ds.commit("rows")


def read_tql_rows(folder: Path) -> Iterator[Row]:
    import tql

    ds = tql.open(folder, read_only=True)
    columns = {name: ds[name].numpy(aslist=True) for name in ds.tensors}
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, values, strict=True))


IMAGE_RIVALS = {
    "plain": Rival("Plain file", "numpy", write_plain, read_plain),
    "tql": Rival("TQL", "tql", write_tql, read_tql, syncs=True),
    **IMAGE_PEERS,
}
ROW_RIVALS = {"tql": Rival("TQL", "tql", write_tql_rows, read_tql_rows, syncs=True), **ROW_PEERS}


@dataclass(frozen=True)
class Run:
    seconds_to_return: float
    seconds_to_disk: float
    peak_bytes: int
    stored_bytes: int


def sync_tree(folder: Path) -> None:
    for path in [*folder.rglob("*"), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def peak_resident_bytes() -> int:
    """Of this process, or of its largest worker if that is more."""
    multiprocessing.active_children()  # a worker counts only once it has been waited for
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak if sys.platform == "darwin" else 1024 * peak


def same(found: Any, expected: Any) -> bool:
    if isinstance(found, dict) and isinstance(expected, dict):
        return found.keys() == expected.keys() and all(same(found[name], expected[name]) for name in expected)
    return np.array_equal(found, expected)


def run_once(rival: Rival, source: Source, count: int, folder: Path) -> Run:
    arrange = rival.arrange or list
    warm_up, target = folder / "warm-up", folder / "timed"
    warm_up.mkdir()
    target.mkdir()
    # One row first, so that no import is timed, not even one that a library puts off until it writes.
    rival.write(warm_up, arrange(source(1)))
    rows = arrange(source(count))
    # Also settles the removal of the last run's files.
    os.sync()
    writing = seconds(lambda: rival.write(target, rows))
    syncing = 0.0 if rival.syncs else seconds(lambda: sync_tree(target))
    peak = peak_resident_bytes()
    stored = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
    # Against rows made afresh, in case the writer changed those that it was given.
    for row, (found, expected) in enumerate(zip_longest(rival.read(target), source(count))):
        if not same(found, expected):
            sys.exit(f"{rival.title}: row {row} does not read back as it was written")
    return Run(writing, writing + syncing, peak, stored)


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def interleaved_runs(
    rivals: dict[str, Rival], source: Source, count: int, runs: int, disk: Path
) -> dict[str, list[Run]]:
    results: dict[str, list[Run]] = {name: [] for name in rivals}
    for _ in range(runs):
        for name, rival in rivals.items():
            with tempfile.TemporaryDirectory(prefix="tql-ingest-", dir=disk) as folder:
                results[name].append(in_new_process(run_once, rival, source, count, Path(folder).resolve()))
    return results


def try_imports(modules: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The version of each module that imports, and the error of each that does not."""
    versions, errors = {}, {}
    for name in modules:
        try:
            module = importlib.import_module(name)
        except (ImportError, OSError) as error:  # the latter from a missing shared library
            errors[name] = str(error)
        else:
            # The record comes first, because FFCV's own attribute is out of date.
            try:
                versions[name] = importlib.metadata.version({"lance": "pylance", "tql": "tensorql"}.get(name, name))
            except importlib.metadata.PackageNotFoundError:
                versions[name] = module.__version__
    return versions, errors


def image_table(results: dict[str, list[Run]], count: int) -> str:
    megabytes = count * IMAGE_BYTES / 1e6
    limit = statistics.median(megabytes / run.seconds_to_disk for run in results["plain"])
    rows = []
    for name, runs in results.items():
        durable = [megabytes / run.seconds_to_disk for run in runs]
        rows.append(
            [
                IMAGE_RIVALS[name].title,
                f"{statistics.median(megabytes / run.seconds_to_return for run in runs):,.0f}",
                f"{statistics.median(durable):,.0f}",
                f"{min(durable):,.0f} to {max(durable):,.0f}",
                f"{statistics.median(durable) / limit:.2f}",
                f"{max(run.peak_bytes for run in runs) / 1e6:,.0f}",
                f"{statistics.median(run.stored_bytes for run in runs) / 1e6:,.0f}",
            ]
        )
    rates = ["On return, MB/s", "Durable, MB/s", "Durable, range", "Durable / plain file"]
    return markdown_table(["Writer", *rates, "Peak memory, MB", "On disk, MB"], rows)


def small_row_table(results: dict[str, dict[str, list[Run]]], count: int) -> str:
    rows = []
    for case, rivals in results.items():
        # Until the commit returns, which includes fsync for TQL only.
        micros = {
            name: 1e6 / count * statistics.median(run.seconds_to_return for run in runs)
            for name, runs in rivals.items()
        }
        ratio = f"{micros['tql'] / micros['deeplake']:.2f}" if micros.keys() == ROW_RIVALS.keys() else "-"
        rows.append([case, *(f"{micros[name]:.1f}" if name in micros else "-" for name in ROW_RIVALS), ratio])
    return markdown_table(["Row", "TQL, µs a row", "Deep Lake, µs a row", "TQL / Deep Lake"], rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="large arrays, of 3 MiB each; 0 skips them")
    parser.add_argument("--rows", type=int, default=100_000, help="small rows; 0 skips them")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=tempfile.gettempdir(), help="a folder on the disk to write to")
    parser.add_argument(
        "--only", nargs="+", choices=IMAGE_RIVALS, default=list(IMAGE_RIVALS), help="the plain file always runs"
    )
    options = parser.parse_args()
    if options.runs < 1 or min(options.count, options.rows) < 0:
        parser.error("--runs must be at least 1, and --count and --rows at least 0")
    if not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    return options


def main() -> None:
    options = parse_options()
    os.environ.update(QUIET)
    chosen = {name: rival for name, rival in IMAGE_RIVALS.items() if name in ("plain", *options.only)}
    # Not in this process, whose peak memory every later one would inherit.
    versions, errors = in_new_process(try_imports, [rival.module for rival in chosen.values()])
    print(", ".join(f"{module} {version}" for module, version in versions.items()))
    for rival in chosen.values():
        if rival.module in errors:
            print(f"{rival.title} is left out, because it does not import: {errors[rival.module]}")
    image_rivals = {name: rival for name, rival in chosen.items() if rival.module in versions}
    row_rivals = {name: rival for name, rival in ROW_RIVALS.items() if name in image_rivals}
    measure = partial(interleaved_runs, runs=options.runs, disk=options.folder)
    method = f"medians of {options.runs} runs, answers equal"
    if options.count:
        results = measure(image_rivals, make_images, options.count)
        shape = " x ".join(map(str, SHAPE))
        print(f"\n{options.count:,} arrays of {shape} bytes, {method}; memory is the highest of any run\n")
        print(image_table(results, options.count), flush=True)
    if options.rows and row_rivals:
        cases = {
            case: measure(row_rivals, partial(make_rows, columns), options.rows) for case, columns in SMALL_ROWS.items()
        }
        print(f"\n{options.rows:,} small rows and one commit, {method}\n")
        print(small_row_table(cases, options.rows))


if __name__ == "__main__":
    main()
