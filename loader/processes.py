"""Runs a transform in other processes, for one that holds the GIL. They get decoded samples, and open no dataset."""

from __future__ import annotations

import pickle
import random
import sys
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from tql.engine.execution.processes import WorkerProcess, portable, started_processes
from tql.loader.options import Sample
from tql.loader.transforms import Failure, Runner, Transform
from tql.storage.errors import OperationalError, SampleError


class TransformProcesses:
    """They start with the first pass, and last as long as the loader."""

    def __init__(self, transform: Transform, count: int) -> None:
        self._transform, self._count = transform, count
        self._helpers: list[WorkerProcess] = []
        self._idle: SimpleQueue[WorkerProcess] = SimpleQueue()

    def runner(self, seed: int, epoch: int) -> Runner:
        """It forks here, before the pass has threads."""
        if not self._helpers or not all(helper.is_alive() for helper in self._helpers):
            self._helpers, self._idle = started_processes(partial(_answer, self._transform), self._count), SimpleQueue()
            for helper in self._helpers:
                self._idle.put(helper)
        return partial(_run, self._idle, seed, epoch)


def _run(idle: SimpleQueue[WorkerProcess], seed: int, epoch: int, samples: list[Sample], rows: list[int]) -> list[Any]:
    if not samples:
        return []
    request, helper = pickle.dumps((seed, epoch, samples, rows), protocol=5), idle.get()
    try:
        answer = helper.ask(request)
    except (EOFError, OSError) as error:
        hint = "It crashed, or was killed, perhaps for lack of memory. The next pass starts new ones."
        raise OperationalError(f"a transform's process ended, near row {rows[0]} of the view", hint=hint) from error
    finally:
        idle.put(helper)
    if isinstance(results := pickle.loads(answer), SampleError):
        raise results
    return results


def _answer(transform: Transform, request: bytes) -> bytes:
    seed, epoch, samples, rows = pickle.loads(request)
    results = transform.apply(seed, epoch, samples, rows, _seed_globally)
    try:
        # Plain pickle, or torch would send each tensor through shared memory and a descriptor of its own.
        return pickle.dumps(
            [Failure(portable(each.cause)) if isinstance(each, Failure) else each for each in results], protocol=5
        )
    except Exception as error:
        return pickle.dumps(SampleError(f"what the transform returns cannot be sent to another process: {error}"))


def _seed_globally(seed: int) -> None:
    """Forked processes would otherwise all draw the same numbers, and draw them again in each run."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
