"""An engine in a process of its own, with its own environment, which can be measured from outside and stopped."""

from __future__ import annotations

import multiprocessing
import os
import resource
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar
from unittest import mock

from benchmarks.sql_engines import Workload

T = TypeVar("T")


class EngineFailure(Exception):
    """The work raised an error, ran out of time, or killed its process."""


def _serve(pipe: Connection, opener: Callable[[Workload], Any], workload: Workload, address_space: int | None) -> None:
    if address_space:
        resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))
    engine = opener(workload)
    pipe.send((None, None))
    while True:
        try:
            work, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((work(engine, *arguments), None))
        except BaseException as error:  # a panic in Rust is no Exception
            pipe.send((None, f"{type(error).__name__}: {error}".splitlines()[0]))


class EngineProcess:
    """Starts when it is first needed, and again after it died."""

    def __init__(
        self,
        opener: Callable[[Workload], Any],
        workload: Workload,
        environment: Mapping[str, str] | None = None,
        address_space: int | None = None,
    ) -> None:
        self._arguments, self._environment = (opener, workload, address_space), environment or {}
        self._process: Any = None

    def start(self) -> int:
        """Returns the id of the process."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, *self._arguments))
            with theirs, mock.patch.dict(os.environ, self._environment):
                self._process.start()
            self._reply(None)
        return self._process.pid

    def run(self, work: Callable[..., T], *arguments: object, timeout: float | None = None) -> T:
        """What `work(engine, *arguments)` returns there."""
        self.start()
        self._pipe.send((work, arguments))
        return self._reply(timeout)

    def _reply(self, timeout: float | None) -> Any:
        if not self._pipe.poll(timeout):
            self.stop(patience=0)
            raise EngineFailure(f"no answer in {timeout:.0f} s")
        try:
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self.stop()
            raise EngineFailure("its process died") from None
        if error:
            raise EngineFailure(error)
        return result

    def stop(self, patience: float = 5) -> None:
        """An idle process ends by itself when its pipe closes, and so can end its own helpers."""
        if self._process is not None:
            self._pipe.close()
            self._process.join(patience)
            self._process.kill()
            self._process.join()
            self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
