"""A process that answers requests, for Python code that holds the GIL.

Each has a pipe of its own. On the shared one of a ProcessPoolExecutor, a process that is killed halfway through
an answer leaves the reader waiting for ever.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection

from tql.storage.errors import ArgumentError

Answer = Callable[[bytes], bytes]

_START_HINT = (
    "Unless processes are forked, the function must be importable by its name, and the program must start"
    ' under `if __name__ == "__main__":`.'
)


class WorkerProcess:
    """It ends when this object does."""

    def __init__(self, answer: Answer) -> None:
        if multiprocessing.current_process().daemon:
            raise ArgumentError("a daemon process cannot start others", hint='Use scheduler="threads".')
        self.pipe, theirs = multiprocessing.Pipe()
        self._owner = os.getpid()
        self._process = multiprocessing.Process(target=_serve, args=(answer, theirs), daemon=True)
        with theirs:
            self._process.start()
        self.stop = weakref.finalize(self, _stop, self._process, self._owner)

    def is_alive(self) -> bool:
        return self._owner == os.getpid() and self.stop.alive and self._process.is_alive()

    def ask(self, request: bytes) -> bytes:
        """If the process ends first, that is an EOFError or an OSError."""
        try:
            self.pipe.send_bytes(request)
            return self.pipe.recv_bytes()
        except BaseException:
            self.stop()  # also after Ctrl-C, or its answer would go to the next request
            raise


def started_processes(answer: Answer, count: int) -> list[WorkerProcess]:
    try:
        workers = [WorkerProcess(answer) for _ in range(count)]
        for worker in workers:
            worker.pipe.recv_bytes()
    except (EOFError, pickle.PicklingError, AttributeError, TypeError) as error:
        reason = "one ended at once" if isinstance(error, EOFError) else error
        raise ArgumentError(f"the worker processes cannot start: {reason}", hint=_START_HINT) from error
    return workers


def portable(error: BaseException) -> Exception:
    """A copy that pickles, with the traceback as a note."""
    copy: Exception = RuntimeError(repr(error))
    with contextlib.suppress(Exception):
        copy = pickle.loads(pickle.dumps(error))
    copy.add_note("".join(["In the worker process:\n", *traceback.format_tb(error.__traceback__)]))
    return copy


def _stop(process: multiprocessing.Process, owner: int) -> None:
    if owner == os.getpid():  # and not a fork, which has only a copy of the object
        process.kill()
        process.join()


def _serve(answer: Answer, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a trainer's own handler would keep it alive at exit
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        pipe.send_bytes(b"ready")
        while True:
            pipe.send_bytes(answer(pipe.recv_bytes()))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
