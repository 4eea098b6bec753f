"""What the rivals in the loader benchmarks share. It imports no TQL, so that any peer's interpreter can load it."""

from __future__ import annotations

import io
import math
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, repeat, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from benchmarks.photos import Photos, Pixels

BATCH = 64
CROP = 224
BATCHES_AHEAD = 2
BATCHES_READ_AHEAD = 16

Sample = tuple[Any, int]
"""A JPEG's bytes and its id."""
Batch = tuple[Any, Any]
"""Stacked images and their ids, in NumPy or torch."""
Epoch = Callable[[], Iterable[Batch]]


@dataclass(frozen=True)
class Job:
    """One rival's run. It goes to another process as JSON."""

    rival: str
    place: str
    """The folder or URL of its data."""
    photos: str
    count: int
    threads: int
    seed: int = 0
    batch_size: int = BATCH
    augment: bool = False
    storage_options: dict[str, str] | None = None
    epochs: int = 1
    step_seconds: float = 0.0
    most_images: float = math.inf
    most_seconds: float = math.inf
    check: bool = False
    watch_memory: bool = False
    # For TQL alone.
    view_rows: int | None = None
    cache: str | None = None
    loader_options: dict[str, Any] = field(default_factory=dict)

    @property
    def source(self) -> Photos:
        return Photos(Path(self.photos), self.count)

    @property
    def rows(self) -> int:
        return self.view_rows or self.count

    def order(self) -> list[int]:
        return np.random.default_rng(self.seed).permutation(self.count).tolist()


@dataclass(frozen=True)
class Rival:
    title: str
    module: str
    """What has to import for it to run."""
    write: Callable[[Photos, Path], None] | None
    """None if it reads the photos' own files."""
    open: Callable[[Job], Epoch]
    """Imports and opens, before the clock starts. What it returns makes the loader."""


def in_batches(samples: Iterable[Any], size: int) -> Iterator[list[Any]]:
    stream = (sample for sample in samples)  # `islice` calls `iter`, on which LitData starts again
    while batch := list(islice(stream, size)):
        yield batch


def _decode(samples: Sequence[Sample], images: Pixels) -> None:
    for (data, _), image in zip(samples, images, strict=True):
        simplejpeg.decode_jpeg(data, buffer=image)


def decoded_on_threads(batches: Iterable[Sequence[Sample]], job: Job) -> Iterator[Batch]:
    """The fastest way found to finish a peer's work: it delivers bytes, and threads decode them into the batch.

    The buffers are reused, as FFCV's are, so a batch is valid only until the next one is asked for.
    """
    if job.step_seconds:  # so that the peer reads during the step, as it would in a worker process
        reads = fetched_ahead(partial(next, iter(batches)), repeat(None), 1, BATCHES_READ_AHEAD)
        batches = takewhile(bool, reads)
    buffers: list[Pixels] = []
    pending: deque[tuple[list[Future[None]], Batch]] = deque()

    def finished() -> Batch:
        tasks, batch = pending.popleft()
        for task in tasks:
            task.result()
        return batch

    with ThreadPoolExecutor(job.threads) as pool:
        for number, samples in enumerate(batches):
            if number <= BATCHES_AHEAD:
                height, width, *_ = simplejpeg.decode_jpeg_header(samples[0][0])
                buffers.append(np.empty((job.batch_size, height, width, 3), np.uint8))
            images, step = buffers[number % (BATCHES_AHEAD + 1)][: len(samples)], job.threads
            tasks = [pool.submit(_decode, samples[at::step], images[at::step]) for at in range(step)]
            pending.append((tasks, (images, np.array([row for _, row in samples]))))
            if len(pending) > BATCHES_AHEAD:
                yield finished()
        while pending:
            yield finished()


def fetched_ahead(fetch: Callable[[Any], Any], keys: Iterable[Any], at_once: int, ahead: int) -> Iterator[Any]:
    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(at_once) as pool:
        for key in keys:
            pending.append(pool.submit(fetch, key))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """From 0.08 of the area to all of it, with an aspect ratio of 3/4 to 4/3, as TQL and FFCV draw it."""
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def augmented_with_pillow(data: bytes) -> Pixels:
    """The steps of torchvision's transforms, less the copies that its `convert` and `crop` make."""
    from PIL import Image

    with Image.open(io.BytesIO(data)) as photo:
        image = photo.resize((CROP, CROP), Image.Resampling.BILINEAR, _random_box(*photo.size))
    return np.array(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image)


@dataclass(frozen=True)
class Decoded:
    """A map-style dataset for the DataLoader's worker processes."""

    photos: Photos
    decode: Callable[[bytes], Pixels]

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, row: int) -> tuple[Pixels, int]:
        return self.decode(self.photos.read(row)), row
