"""Runs a transform in other processes, for one that holds the GIL. They get decoded samples, and open no dataset.

Each has a pipe of its own. On the shared one of a ProcessPoolExecutor, a process that is killed halfway through
an answer leaves the reader waiting for ever.
"""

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
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import numpy as np

from tql.loader.options import Sample
from tql.loader.transforms import Failure, Runner, Transform
from tql.storage.errors import ArgumentError, OperationalError, SampleError

_START_HINT = (
    "Unless processes are forked, a transform must be importable by its name, and the program must start"
    ' under `if __name__ == "__main__":`.'
)


class TransformProcesses:
    """They start with the first pass, and last as long as the loader."""

    def __init__(self, transform: Transform, count: int) -> None:
        self._transform, self._count = transform, count
        self._helpers: list[_Helper] = []
        self._idle: SimpleQueue[_Helper] = SimpleQueue()

    def runner(self, seed: int, epoch: int) -> Runner:
        """It forks here, before the pass has threads."""
        if not self._helpers or not all(helper.is_alive() for helper in self._helpers):
            self._helpers, self._idle = self._started(), SimpleQueue()
            for helper in self._helpers:
                self._idle.put(helper)
        return partial(_run, self._idle, seed, epoch)

    def _started(self) -> list[_Helper]:
        try:
            helpers = [_Helper(self._transform) for _ in range(self._count)]
            for helper in helpers:
                helper.pipe.recv_bytes()
        except (EOFError, pickle.PicklingError, AttributeError, TypeError) as error:
            reason = "one ended at once" if isinstance(error, EOFError) else error
            raise ArgumentError(f"the transform's processes cannot start: {reason}", hint=_START_HINT) from error
        return helpers


class _Helper:
    """One process, which ends when this object does."""

    def __init__(self, transform: Transform) -> None:
        if multiprocessing.current_process().daemon:
            raise ArgumentError("a daemon process cannot start others for a transform", hint='Use scheduler="threads".')
        self.pipe, theirs = multiprocessing.Pipe()
        self._owner = os.getpid()
        self._process = multiprocessing.Process(target=_serve, args=(transform, theirs), daemon=True)
        with theirs:
            self._process.start()
        self.stop = weakref.finalize(self, _stop, self._process, self._owner)

    def is_alive(self) -> bool:
        return self._owner == os.getpid() and self.stop.alive and self._process.is_alive()


def _stop(process: multiprocessing.Process, owner: int) -> None:
    if owner == os.getpid():  # and not a fork, which has only a copy of the loader
        process.kill()
        process.join()


def _run(idle: SimpleQueue[_Helper], seed: int, epoch: int, samples: list[Sample], rows: list[int]) -> list[Any]:
    if not samples:
        return []
    request, helper = pickle.dumps((seed, epoch, samples, rows), protocol=5), idle.get()
    try:
        helper.pipe.send_bytes(request)
        answer = helper.pipe.recv_bytes()
    except BaseException as error:
        helper.stop()  # also after Ctrl-C, or its answer would go to the next request
        if not isinstance(error, EOFError | OSError):
            raise
        hint = "It crashed, or was killed, perhaps for lack of memory. The next pass starts new ones."
        raise OperationalError(f"a transform's process ended, near row {rows[0]} of the view", hint=hint) from error
    finally:
        idle.put(helper)
    if isinstance(results := pickle.loads(answer), SampleError):
        raise results
    return results


def _serve(transform: Transform, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a trainer's own handler would keep it alive at exit
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        pipe.send_bytes(b"ready")
        while True:
            pipe.send_bytes(_answer(transform, *pickle.loads(pipe.recv_bytes())))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _answer(transform: Transform, seed: int, epoch: int, samples: list[Sample], rows: list[int]) -> bytes:
    results = transform.apply(seed, epoch, samples, rows, _seed_globally)
    try:
        # Plain pickle, or torch would send each tensor through shared memory and a descriptor of its own.
        return pickle.dumps([_portable(each) if isinstance(each, Failure) else each for each in results], protocol=5)
    except Exception as error:
        return pickle.dumps(SampleError(f"what the transform returns cannot be sent to another process: {error}"))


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
