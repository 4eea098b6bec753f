"""Runs a transform in other processes, for one that holds the GIL. They get decoded samples, and open no dataset."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import random
import signal
import sys
import threading
import traceback
import weakref
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

import numpy as np

from tql.loader.options import Sample
from tql.loader.transforms import Failure, Runner, Transform
from tql.storage.errors import ArgumentError, OperationalError, SampleError

_START_HINT = (
    "Unless processes are forked, a transform must be importable by its name, and the program must start"
    ' under `if __name__ == "__main__":`.'
)

_transform: Transform


class TransformProcesses:
    """They start with the first pass, and last as long as the loader."""

    def __init__(self, transform: Transform, count: int) -> None:
        self._transform, self._count = transform, count
        self._pool: ProcessPoolExecutor | None = None

    def runner(self, seed: int, epoch: int) -> Runner:
        if self._pool is None:
            pool = ProcessPoolExecutor(self._count, initializer=_start, initargs=(self._transform,))
            weakref.finalize(self, pool.shutdown, wait=False, cancel_futures=True)
            try:
                pool.submit(int).result()  # forks here, before the pass has threads
            except (BrokenProcessPool, pickle.PicklingError, AttributeError, TypeError) as error:
                raise ArgumentError(f"the transform's processes cannot start: {error}", hint=_START_HINT) from error
            self._pool = pool
        return partial(self._run, self._pool, seed, epoch)

    def _run(
        self, pool: ProcessPoolExecutor, seed: int, epoch: int, samples: list[Sample], rows: list[int]
    ) -> list[Any]:
        try:
            return pickle.loads(pool.submit(_work, seed, epoch, samples, rows).result())
        except BrokenProcessPool as error:
            self._pool = None
            hint = "It crashed, or was killed, perhaps for lack of memory. The next pass starts new ones."
            raise OperationalError(f"a transform's process ended, near row {rows[0]} of the view", hint=hint) from error


def _start(transform: Transform) -> None:
    global _transform
    _transform = transform
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(seed: int, epoch: int, samples: list[Sample], rows: list[int]) -> bytes:
    results = _transform.apply(seed, epoch, samples, rows, _seed_globally)
    try:
        # Pickled here, or torch would send each tensor through shared memory and a descriptor of its own.
        return pickle.dumps([_portable(each) if isinstance(each, Failure) else each for each in results], protocol=5)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise SampleError(f"what the transform returns cannot be sent to another process: {error}") from None


def _seed_globally(seed: int) -> None:
    """Forked processes would otherwise all draw the same numbers, and draw them again in each run."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def _portable(failure: Failure) -> Failure:
    cause: Exception = RuntimeError(repr(failure.cause))
    with contextlib.suppress(Exception):
        cause = pickle.loads(pickle.dumps(failure.cause))
    cause.add_note("".join(["In the transform's process:\n", *traceback.format_tb(failure.cause.__traceback__)]))
    return Failure(cause)
