"""Prepares each loader's data, and runs it in a new process, so that no run inherits another's caches or threads."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from benchmarks.harness import kept, option_parser
from benchmarks.ingest_peers import QUIET
from benchmarks.loader_parts import BATCH, Job
from benchmarks.loader_rivals import RIVALS
from benchmarks.loader_worker import Outcome
from benchmarks.photos import Photos, make_photos
from tql.engine.execution.settings import thread_count

ROOT = Path(__file__).resolve().parent.parent
TURN_SECONDS = 0.25


@dataclass(frozen=True)
class Trial:
    opening_seconds: float
    first_batch_seconds: float
    steady_rate: float
    """Images a second, from the first batch to the last."""
    seconds: float
    """From making the loader to the end of the last batch that was taken."""
    ids: list[int]
    memory_growth: int

    def epoch_seconds(self, rows: int) -> float:
        """What was left out of the epoch counts at the rate that followed the first batch."""
        return self.seconds + (rows - len(self.ids)) / self.steady_rate


def parse_options(description: str | None, peers: Sequence[str], runs: int) -> argparse.Namespace:
    parser = option_parser(description, {name: RIVALS[name].title for name in peers}, runs)
    parser.add_argument(
        "--python", nargs="+", default=[], metavar="PEER=PATH", help="the interpreter of a peer in its own environment"
    )
    options = parser.parse_args()
    pairs = [each.partition("=") for each in options.python]
    if any(name not in peers or not os.path.isfile(path) for name, _, path in pairs):
        parser.error(f"--python takes PEER=PATH, with an interpreter's path and one of: {', '.join(peers)}")
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above 0")
    options.python = {name: os.path.abspath(path) for name, _, path in pairs}
    return options


def warm(folder: Path) -> None:
    """Brings every file into the page cache."""
    buffer = bytearray(1 << 20)
    for parent, _, names in os.walk(folder):
        for name in names:
            with open(f"{parent}/{name}", "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass


@dataclass(frozen=True)
class Worker:
    process: subprocess.Popen[bytes]
    pipe: IO[bytes]
    title: str

    def await_mark(self) -> None:
        """Unbuffered, so that `select` still sees what follows. A failure shows in the answer."""
        os.read(self.pipe.fileno(), 1)

    def answer(self) -> Any:
        return json.loads(
            self.pipe.readline().strip() or sys.exit(f"{self.title} failed: status {self.process.wait()}")
        )

    def signal(self, number: int) -> None:
        """To the processes that it has started, too."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def take_turns(self, other: Callable[[], None]) -> list[tuple[float, float]]:
        """Until it writes again, freezes it at intervals and calls `other`. Returns when it was frozen."""
        frozen = []
        while not select.select([self.pipe], [], [], TURN_SECONDS)[0]:
            self.signal(signal.SIGSTOP)
            start = time.monotonic()
            other()
            frozen.append((start, time.monotonic()))
            self.signal(signal.SIGCONT)
        return frozen


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options = folder, options
        self.versions: dict[str, str] = {}
        # Workers are in process groups of their own, so they end only if this process unwinds.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        names = ["tql", *options.peers]
        for python in dict.fromkeys(map(self._python, names)):
            own = [name for name in names if self._python(name) == python]
            with self._worker(own[0], "versions", [RIVALS[name].module for name in own]) as worker:
                found = worker.answer()
            self.versions |= {name: found[RIVALS[name].module] for name in own if RIVALS[name].module in found}
        self.peers = [name for name in options.peers if name in self.versions]
        for name in options.peers:
            if name not in self.peers:
                print(f"{RIVALS[name].title} is left out, because it is not installed")
        modules = {RIVALS[name].module: version for name, version in self.versions.items()}
        print(", ".join([f"{thread_count()} threads", *map(" ".join, modules.items())]), flush=True)

    def photos(self, name: str, count: int, shapes: list[tuple[int, int]]) -> Photos:
        photos = Photos(self.folder / name / "photos", max(2 * BATCH, int(count * self.options.scale)))
        kept(photos.folder, partial(make_photos, photos.count, shapes))
        return photos

    def stored(self, name: str, photos: Photos) -> Job:
        """A job on the rival's own copy of the photos, which is written unless an earlier run kept it."""
        job = Job(name, str(photos.folder), str(photos.folder), photos.count, thread_count())
        if RIVALS[name].write:
            folder = photos.folder.with_name(name)
            job = replace(job, place=str(folder / "data"))
            kept(folder, lambda _: self._write(job), again=self.options.rebuild and name == "tql")
        return job

    def run(self, job: Job, in_turn: Callable[[], None] | None = None) -> Trial:
        """With `in_turn`, the rival and that function take turns, and only the rival's turns are counted."""
        if os.path.isdir(job.place):
            warm(Path(job.place))
        with self._worker(job.rival, "load", asdict(job)) as worker:
            worker.await_mark()
            frozen = worker.take_turns(in_turn) if in_turn else []
            outcome = Outcome(**worker.answer())

        def until(moment: float) -> float:
            return moment - outcome.started - sum(max(0, min(moment, end) - start) for start, end in frozen)

        first, last, ended = map(until, (outcome.first_batch, outcome.last_batch, outcome.ended))
        rate = (len(outcome.ids) - job.batch_size) / (last - first) if last > first else len(outcome.ids) / ended
        return Trial(outcome.started - outcome.opening, first, rate, ended, outcome.ids, outcome.memory_growth)

    def _write(self, job: Job) -> Any:
        with self._worker(job.rival, "write", asdict(job)) as worker:
            return worker.answer()

    def _python(self, name: str) -> str:
        return self.options.python.get(name, sys.executable)

    @contextlib.contextmanager
    def _worker(self, name: str, command: str, argument: Any) -> Iterator[Worker]:
        reading, writing = os.pipe()
        arguments = [self._python(name), "-m", "benchmarks.loader_worker", str(writing), command, json.dumps(argument)]
        environment = os.environ | QUIET | {"LANCE_LOG": "error", "LITDATA_DISABLE_VERSION_CHECK": "1"}
        process = subprocess.Popen(
            arguments, cwd=ROOT, env=environment, pass_fds=[writing], stdout=subprocess.DEVNULL, process_group=0
        )
        os.close(writing)
        with open(reading, "rb") as pipe:
            worker = Worker(process, pipe, RIVALS[name].title)
            try:
                yield worker
                if name == "mosaicml":  # it frees its shared memory as it exits
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(10)
            finally:
                worker.signal(signal.SIGKILL)
                process.wait()
