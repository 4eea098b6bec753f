"""Shuffled epochs from S3 with 30 ms added to each request, beside local disk: python -m benchmarks.streaming

The bucket is MinIO on loopback (`make servers`), or else moto, which is too slow to time. The data is sorted by
class. Every epoch runs in a new process, and is cold unless its row says otherwise. An epoch's time runs from making
the loader; its requests and bytes include those of opening the dataset.

--only takes: training, budget, view, peers, alternatives, no-step, cache, memory.
benchmarks/requirements.txt lists the peers. One that is not installed is named and left out.
"""

from __future__ import annotations

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import chosen, workspace
from benchmarks.loader_bench import Bench, Trial, parse_options
from benchmarks.loader_parts import BATCH, Job, in_batches
from benchmarks.loader_rivals import RIVALS
from benchmarks.photos import PAPER_SHAPES
from benchmarks.slow_bucket import DELAY, SlowBucket, slow_bucket
from benchmarks.timing import markdown_table, seconds

PEERS = ["webdataset", "deeplake"]
COUNT = 20_000
CLASSES = 1000
TRAINING_RATE = 640
LARGE_BATCH = 256
SEPARATE_FILES = 1920  # uploading them all would take longer than the rest of the benchmark
PEER_SECONDS = 40

EPOCH_COLUMNS = {
    "Epoch, s": ".1f",
    "Images/s": ",.0f",
    "Time / TQL's from disk": ".3f",
    "Opening, s": ".2f",
    "First batch, s": ".2f",
    "Share of the epoch run": ".2f",
    "Requests": ",.0f",
    "Bytes / the view's": ".2f",
    "Classes / a permutation's": ".2f",
    "In the first tenth": ".2f",
    "In the last tenth": ".2f",
}
MEMORY_COLUMNS = {"Budget, MB": ",.0f", "Peak growth, MB": ",.0f", "Growth / budget": ".2f", "Images/s": ",.0f"}
TRAINING = f"With a training step that allows {TRAINING_RATE} images/s"
NO_STEP = "With no training step"
MEMORY = "Growth of private memory after opening, over three epochs with no training step"


def mixing(job: Job, ids: Sequence[int]) -> list[float]:
    """Distinct classes to a batch over those in true permutations: on average, at the start and at the end."""

    def distinct(order: Sequence[int] | NDArray[np.int64]) -> NDArray[np.int64]:
        classes = (np.asarray(order) * CLASSES // job.count).tolist()
        return np.array([len(set(batch)) for batch in in_batches(classes, job.batch_size)])

    rng, rows = np.random.default_rng(0), job.order()[: job.rows]
    found = distinct(ids)
    ideal = np.mean([distinct(rng.permutation(rows)[: len(ids)]) for _ in range(20)], axis=0)
    tenth = max(1, len(found) // 10)
    return [found[part].sum() / ideal[part].sum() for part in (slice(None), slice(tenth), slice(-tenth, None))]


@dataclass
class Round:
    """One run of each chosen part. Its figures are added to `results`, by table and then by row."""

    bench: Bench
    bucket: SlowBucket
    plain: Job
    results: dict[str, dict[str, list[list[float]]]]

    def __post_init__(self) -> None:
        self.stepping = replace(self.plain, step_seconds=BATCH / TRAINING_RATE)
        self.data_bytes = int(self.plain.source.sizes().sum())
        self._from_disk: dict[tuple[float, int], float] = {}

    def training(self) -> None:
        self._compare("TQL from S3", self.bucket.remote(self.stepping))

    def budget(self) -> None:
        job = replace(self.stepping, loader_options={"memory_budget": self.data_bytes // 10})
        self._compare("TQL from S3, data ten times the budget", self.bucket.remote(job))

    def view(self) -> None:
        job = replace(self.stepping, view_rows=self.plain.count // 10)
        self._compare("TQL from S3, a random 10%", self.bucket.remote(job))

    def peers(self) -> None:
        for name in self.bench.peers:
            job = self.bucket.remote(self.bench.stored(name, self.plain.source))
            job = replace(job, seed=self.plain.seed, check=True, most_seconds=PEER_SECONDS)
            self._compare(f"{RIVALS[name].title} from S3", replace(job, step_seconds=self.stepping.step_seconds))
            self._compare(f"{RIVALS[name].title} from S3", job)

    def alternatives(self) -> None:
        self.bucket.remote(self.plain)
        with tempfile.TemporaryDirectory(dir=self.bucket.scratch) as copy:
            job = replace(self.stepping, place=copy)
            self._compare("Copy first, then TQL", job, first=lambda: self.bucket.download(self.plain, Path(copy)))
        count = min(SEPARATE_FILES, self.plain.count)
        files = replace(self.bench.stored("files", self.plain.source), count=count, seed=self.plain.seed, check=True)
        for step_seconds in (self.stepping.step_seconds, 0):
            self._compare("File by file", replace(self.bucket.remote(files), step_seconds=step_seconds))

    def no_step(self) -> None:
        remote = self.bucket.remote(replace(self.plain, check=True))
        self._compare("TQL from S3", remote)
        tight = replace(remote, loader_options={"memory_budget": self.data_bytes // 10})
        self._compare("TQL from S3, data ten times the budget", tight)
        self._compare(f"TQL from S3, batches of {LARGE_BATCH}", replace(remote, batch_size=LARGE_BATCH))
        self._compare("TQL from S3, a random 10%", replace(remote, view_rows=self.plain.count // 10))

    def cache(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.bucket.scratch) as folder:
            job = replace(self.bucket.remote(self.plain), cache=folder, check=True)
            self._compare("TQL from S3, filling a disk cache", job)
            self._compare("TQL from S3, the next epoch with that cache", replace(job, seed=job.seed + 1000))

    def memory(self) -> None:
        for budget in (self.data_bytes // 10, self.data_bytes // 2):
            job = replace(self.plain, epochs=3, watch_memory=True, loader_options={"memory_budget": budget})
            for place, each in (("S3", self.bucket.remote(job)), ("disk", job)):
                trial = self.bench.run(each)
                growth, rate = trial.memory_growth, len(trial.ids) / trial.seconds
                title = f"TQL from {place}, data {self.data_bytes // budget} times the budget"
                self.results[MEMORY][title].append([budget / 1e6, growth / 1e6, growth / budget, rate])

    def _compare(self, title: str, job: Job, first: Callable[[], None] | None = None) -> None:
        """Runs TQL from disk too, unless this round already has, with the same step and as many rows."""
        key = (job.step_seconds, job.view_rows or self.plain.count)
        if key not in self._from_disk:
            local = replace(self.plain, step_seconds=job.step_seconds, view_rows=job.view_rows, check=job.check)
            self._record("TQL from disk" + (", a random 10%" if job.view_rows else ""), local, key)
        self._record(title, job, key, first)

    def _record(self, title: str, job: Job, key: tuple[float, int], first: Callable[[], None] | None = None) -> None:
        before = self.bucket.link.traffic()
        wait = seconds(first) if first else 0.0
        trial = self.bench.run(job)
        traffic, rows = self.bucket.link.traffic().since(before), key[1]
        epoch = wait + trial.epoch_seconds(rows)
        times = [epoch, rows / epoch, epoch / self._from_disk.setdefault(key, epoch), trial.opening_seconds]
        times += [wait + trial.first_batch_seconds, len(trial.ids) / rows]
        figures = [*times, traffic.requests, traffic.bytes / self._bytes_of(trial), *mixing(job, trial.ids)]
        self.results[TRAINING if job.step_seconds else NO_STEP][title].append(figures)

    def _bytes_of(self, trial: Trial) -> int:
        return int(self.plain.source.sizes()[trial.ids].sum())


PARTS = {
    "training": Round.training,
    "budget": Round.budget,
    "view": Round.view,
    "peers": Round.peers,
    "alternatives": Round.alternatives,
    "no-step": Round.no_step,
    "cache": Round.cache,
    "memory": Round.memory,
}


def table(columns: dict[str, str], rows: dict[str, list[list[float]]]) -> str:
    cells = [
        [title, *map(format, map(statistics.median, zip(*runs, strict=True)), columns.values())]
        for title, runs in rows.items()
    ]
    return markdown_table(["Loader", *columns], cells)


def main() -> None:
    options = parse_options(__doc__, PEERS, runs=1)
    parts = chosen(list(PARTS), options)
    results: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    with workspace("streaming", options) as folder:
        bench = Bench(folder, options)
        photos = bench.photos("sorted", COUNT, PAPER_SHAPES)
        job, megabytes = bench.stored("tql", photos), photos.sizes().sum() / 1e6
        print(f"\n{photos.count:,} JPEGs, {megabytes:,.0f} MB, sorted by class, {CLASSES:,} classes, batch {BATCH}.")
        print(f"The link adds {1000 * DELAY:.0f} ms to each request. Medians of {options.runs} runs.")
        print("Where part of an epoch was run, its time is extrapolated and the other figures are those of the part.")
        with slow_bucket(folder) as bucket:
            try:
                for number in range(options.runs):
                    this_round = Round(bench, bucket, replace(job, seed=number), results)
                    for name in parts:
                        PARTS[name](this_round)
            finally:  # a failure late in the run should not lose the minutes before it
                for title, rows in results.items():
                    print(f"\n{title}\n\n{table(MEMORY_COLUMNS if title == MEMORY else EPOCH_COLUMNS, rows)}")
            print(f"\nThe link's relay took {bucket.link.traffic().cpu_seconds:.1f} s of CPU in all.")


if __name__ == "__main__":
    main()
