"""Shuffled batches of JPEGs from a warm local disk, with no model, beside other loaders: python -m benchmarks.loading

The ceiling is bare decoding: simplejpeg on all cores, from bytes in memory into a batch's buffer that is ready.
A machine's speed drifts, so a loader and the ceiling take turns of a fraction of a second. While the ceiling runs
the loader's processes are frozen, and so cannot work ahead.

TQL is timed on whole epochs. A peer is timed on the start of one, in fewer rounds, and the rest is extrapolated.
benchmarks/requirements.txt lists the peers. One that is not installed is named and left out.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import simplejpeg

from benchmarks.harness import chosen, kept, workspace
from benchmarks.loader_bench import Bench, parse_options
from benchmarks.loader_parts import BATCH, CROP, Job
from benchmarks.loader_rivals import RIVALS
from benchmarks.photos import PAPER_SHAPES, Photos
from benchmarks.timing import markdown_table
from tql.engine.execution.settings import thread_count

PEERS = ["dataloader", "threads", "webdataset", "litdata", "lance", "deeplake", "ffcv", "squirrel", "mosaicml"]
VIEW = "TQL, a view of a random 10%"
CEILING_SECONDS = 0.1
CEILING_PHOTOS = 5000


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    count: int
    shapes: list[tuple[int, int]]
    peer_images: int
    peers_every: int
    """Peers run in one round of so many."""
    peers: Sequence[str] = tuple(PEERS)
    has_view: bool = False
    augment: bool = False


SECTIONS = [
    Section("paper", "The paper's benchmark, 250 x 250", 50_000, PAPER_SHAPES, 6400, 3, has_view=True),
    Section("large", "Large images, 1024 x 1024", 1600, [(1024, 1024)], 640, 5),
    Section(
        "crop",
        f"Random resized crop to {CROP} and flip, from 500 x 375 to 640 x 480",
        5000,
        [(375, 500), (500, 375), (427, 640), (480, 640)],
        1920,
        2,
        peers=["dataloader", "ffcv"],
        augment=True,
    ),
]


class Ceiling:
    def __init__(self, photos: Photos, pixels: int) -> None:
        rows = np.random.default_rng(0).permutation(photos.count)[:CEILING_PHOTOS].tolist()
        files, threads = [photos.read(row) for row in rows], thread_count()
        self._lanes = [
            zip(cycle(files[at::threads] or files), cycle(np.ones((BATCH, pixels * 3), np.uint8)))
            for at in range(threads)
        ]
        self._pool = ThreadPoolExecutor(threads)
        self._rates: list[float] = []

    def take_turn(self) -> None:
        self._rates.append(sum(self._pool.map(self._decode, range(len(self._lanes)))))

    def rate(self) -> float:
        """Images a second, over the turns since the last call."""
        if not self._rates:
            self.take_turn()
        rates, self._rates = self._rates, []
        return statistics.mean(rates)

    def _decode(self, lane: int) -> float:
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < CEILING_SECONDS:
            data, buffer = next(self._lanes[lane])
            simplejpeg.decode_jpeg(data, buffer=buffer)
            count += 1
        return count / elapsed


@dataclass(frozen=True)
class Figures:
    rate: float
    steady_rate: float
    ceiling: float
    first_batch_seconds: float

    @property
    def share(self) -> float:
        return self.rate / self.ceiling


def checked_jobs(bench: Bench, section: Section, photos: Photos) -> dict[str, Job]:
    """By title. Each has delivered a whole epoch correctly; a peer need do so only once for kept data."""
    ours = replace(bench.stored("tql", photos), augment=section.augment)
    jobs = {"TQL": ours} | ({VIEW: replace(ours, view_rows=photos.count // 10)} if section.has_view else {})
    for job in jobs.values():
        bench.run(replace(job, check=True))
    if section.has_view:  # as many images as the others' one epoch
        jobs[f"{VIEW}, ten epochs"] = replace(jobs[VIEW], epochs=10)
    if section.augment:  # a process loads the kernels once, which is much of one short epoch
        jobs["TQL, five epochs"] = replace(ours, epochs=5)
    for name in bench.peers:
        if name in section.peers:
            job = replace(bench.stored(name, photos), augment=section.augment)
            record = photos.folder.with_name("checked") / f"{name}-{bench.versions[name]}"
            kept(record, lambda _, job=job: len(bench.run(replace(job, check=True)).ids))  # type: ignore[misc]
            title = RIVALS[name].title + (", Pillow" if section.augment and name == "dataloader" else "")
            jobs[title] = replace(job, most_images=section.peer_images)
    return jobs


def table(results: dict[str, dict[int, Figures]]) -> str:
    rows = []
    for title, rounds in results.items():
        runs, median = rounds.values(), statistics.median
        shares = [run.share for run in runs]
        rows.append(
            [
                title,
                str(len(runs)),
                f"{median(run.rate for run in runs):,.0f}",
                f"{median(shares):.2f}",
                f"{min(shares):.2f} to {max(shares):.2f}",
                f"{median(run.steady_rate / run.ceiling for run in runs):.2f}",
                f"{median(results['TQL'][number].share / run.share for number, run in rounds.items()):.2f}",
                f"{median(run.first_batch_seconds for run in runs):.2f}",
            ]
        )
    shares_titles = ["Share of the ceiling", "Range", "Share after the first batch", "TQL's share / this"]
    return markdown_table(["Loader", "Runs", "Images/s", *shares_titles, "First batch, s"], rows)


def measure(bench: Bench, section: Section) -> None:
    photos = bench.photos(section.name, section.count, section.shapes)
    jobs = checked_jobs(bench, section, photos)
    ceiling = Ceiling(photos, max(height * width for height, width in section.shapes))
    results: dict[str, dict[int, Figures]] = {title: {} for title in jobs}
    for number in range(bench.options.runs):
        for title, job in jobs.items():
            if job.rival == "tql" or number % section.peers_every == 0:
                trial = bench.run(replace(job, seed=number), ceiling.take_turn)
                images = job.rows * job.epochs
                rates = images / trial.epoch_seconds(images), trial.steady_rate, ceiling.rate()
                results[title][number] = Figures(*rates, trial.first_batch_seconds)
    limit = statistics.median(run.ceiling for run in results["TQL"].values())
    print(f"\n{section.title}: {photos.count:,} JPEGs of {photos.sizes().mean() / 1e3:.0f} KB, in batches of {BATCH}.")
    print(f"Medians; the ceiling, which decodes whole images, is {limit:,.0f} images/s. Every sample was checked.")
    print(f"Peers are timed on the first {min(section.peer_images, photos.count):,} images of the epoch.\n")
    print(table(results), flush=True)


def main() -> None:
    options = parse_options(__doc__, PEERS, runs=5)
    titles = chosen([section.title for section in SECTIONS], options)
    with workspace("loading", options) as folder:
        bench = Bench(folder, options)
        for section in SECTIONS:
            if section.title in titles:
                measure(bench, section)


if __name__ == "__main__":
    main()
