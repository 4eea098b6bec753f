"""Options, peers and stored data, for the benchmarks whose data is worth keeping between runs."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.ingest import try_imports
from benchmarks.ingest_peers import QUIET
from tql.engine.execution.settings import thread_count


def option_parser(description: str | None, peers: Mapping[str, str], runs: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="run those with NAME in their title")
    if peers:
        parser.add_argument("--peers", nargs="*", choices=list(peers), default=list(peers), help="none for TQL alone")
    parser.add_argument("--folder", type=Path, help="keep the stored data here, and reuse it")
    parser.add_argument("--rebuild", action="store_true", help="write TQL's data and indexes again")
    return parser


def parse_options(description: str | None, peers: Mapping[str, str], runs: int) -> argparse.Namespace:
    return option_parser(description, peers, runs).parse_args()


def chosen(titles: list[str], options: argparse.Namespace) -> list[str]:
    found = [title for title in titles if any(name.lower() in title.lower() for name in options.only)]
    return found or sys.exit(f"--only matches none of: {'; '.join(titles)}")


def import_peers(titles: Mapping[str, str], options: argparse.Namespace) -> list[str]:
    """The modules that were asked for and import, each told to use as many threads as TQL."""
    pools = ["POLARS_MAX_THREADS", "LANCE_CPU_THREADS", "OMP_NUM_THREADS"]
    os.environ.update(QUIET | dict.fromkeys(pools, str(thread_count())), LANCE_LOG="error")
    versions, errors = try_imports(options.peers)
    for module, error in errors.items():
        print(f"{titles[module]} is left out, because it does not import: {error}")
    print(", ".join([f"{thread_count()} threads", *(f"{titles[name]} {each}" for name, each in versions.items())]))
    return list(versions)


@contextlib.contextmanager
def workspace(name: str, options: argparse.Namespace) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield (options.folder or Path(scratch)).resolve() / f"{name}-{options.scale:g}"


def kept(folder: Path, make: Callable[[Path], Any], again: bool = False) -> Any:
    """What `make` returned, as JSON, when it filled this folder. It runs unless an earlier call finished."""
    record = folder / "record.json"
    if again or not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        record.write_text(json.dumps(make(folder)))
    return json.loads(record.read_text())


def find_program(name: str) -> str | None:
    """Also in this interpreter's environment, which need not be activated."""
    return shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
