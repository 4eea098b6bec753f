"""The process in which one rival of the loader benchmarks runs, under whichever interpreter has it.

Its arguments are a pipe's descriptor, a command and the command's JSON. It answers on the pipe with a line of JSON,
because peers print what they like. Before that, a space on the pipe marks the start and the end of loading.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.loader_parts import CROP, Batch, Epoch, Job
from benchmarks.loader_rivals import RIVALS
from benchmarks.photos import Pixels, grid_of

DISTRIBUTIONS = {"tql": "tensorql", "lance": "pylance", "squirrel": "squirrel-core", "streaming": "mosaicml-streaming"}
PIXEL_TOLERANCE = 4  # levels on average, since FFCV's decoder rounds in another way


@dataclass
class Outcome:
    """The times are readings of the monotonic clock, which all processes share."""

    opening: float
    started: float = 0.0
    first_batch: float = 0.0
    last_batch: float = 0.0
    ended: float = 0.0
    ids: list[int] = field(default_factory=list)
    memory_growth: int = 0


def private_bytes() -> int:
    """Mapped files are left out, since the kernel takes their pages back at will."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))


def watch_memory(outcome: Outcome) -> None:
    before = private_bytes()

    def sample() -> None:
        while True:
            outcome.memory_growth = max(outcome.memory_growth, private_bytes() - before)
            time.sleep(0.002)

    threading.Thread(target=sample, daemon=True).start()


def fault_in(job: Job, ids: list[int], grids: list[Pixels]) -> str | None:
    expected = sorted(job.order()[: job.rows])
    if not set(ids) <= set(expected) or np.bincount(ids).max() > job.epochs:
        return "it delivers a sample that it should not, or too often"
    if len(ids) == job.epochs * job.rows > 2 * job.batch_size and ids == sorted(ids):
        return "it does not shuffle"
    if not job.check:
        return None
    found, wanted = np.concatenate(grids).astype(np.int16), job.source.grids()[ids]
    if job.augment:
        # The crops are random, so all that can be told is that their colours follow those of their photos.
        agreement = np.corrcoef(found.mean((1, 2)).ravel(), wanted.mean((1, 2)).ravel())[0, 1]
        return None if agreement > 0.6 else "the crops are not of their photos"
    return "the pixels are wrong" if np.abs(found - wanted).mean((1, 2, 3)).max() > PIXEL_TOLERANCE else None


def all_batches(epoch: Epoch, job: Job) -> Iterator[Batch]:
    for _ in range(job.epochs):
        yield from epoch()


def load(job: Job, mark: Callable[[], object]) -> Outcome:
    if job.rival == "tql":
        importlib.import_module("torch")  # which TQL puts off until a loader is made
    importlib.import_module(RIVALS[job.rival].module)
    outcome, grids = Outcome(time.monotonic()), []
    batches = all_batches(RIVALS[job.rival].open(job), job)
    if job.watch_memory:
        watch_memory(outcome)
    outcome.started = time.monotonic()
    mark()
    for images, ids in batches:
        outcome.last_batch = time.monotonic()
        outcome.first_batch = outcome.first_batch or outcome.last_batch
        outcome.ids += np.asarray(ids).ravel().tolist()
        if len(outcome.ids) > job.epochs * job.rows:
            break
        if job.check:
            grids.append(grid_of(np.asarray(images)))
            if job.augment and tuple(images.shape[1:]) != (CROP, CROP, 3):
                sys.exit(f"{RIVALS[job.rival].title}: a batch has the shape {images.shape}")
        if job.step_seconds:
            time.sleep(job.step_seconds)
        outcome.ended = time.monotonic()
        if len(outcome.ids) >= job.most_images or outcome.ended - outcome.first_batch > job.most_seconds:
            break
    else:
        if len(outcome.ids) != job.epochs * job.rows:
            sys.exit(f"{RIVALS[job.rival].title}: {len(outcome.ids)} samples, not {job.epochs * job.rows}")
    mark()
    if fault := fault_in(job, outcome.ids, grids):
        sys.exit(f"{RIVALS[job.rival].title}: {fault}")
    return outcome


def write(job: Job) -> None:
    writer = RIVALS[job.rival].write
    assert writer
    Path(job.place).mkdir()
    writer(job.source, Path(job.place))


def versions(modules: list[str]) -> dict[str, str]:
    """Of those that are installed. Importing them all would take longer than a small run."""
    found = [module for module in modules if importlib.util.find_spec(module)]
    return {module: importlib.metadata.version(DISTRIBUTIONS.get(module, module)) for module in found}


def main() -> None:
    descriptor, command, argument = sys.argv[1:]
    with open(int(descriptor), "w") as pipe:
        answer: Any = None
        if command == "versions":
            answer = versions(json.loads(argument))
        elif command == "write":
            write(Job(**json.loads(argument)))
        else:
            answer = asdict(load(Job(**json.loads(argument)), lambda: os.write(pipe.fileno(), b" ")))
        print(json.dumps(answer), file=pipe)


if __name__ == "__main__":
    main()
