"""Running functions in forked processes, which start in milliseconds because the parent has imported everything."""

import multiprocessing
import traceback

import pytest

CONTEXT = multiprocessing.get_context("fork")
FORKS = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
PATIENCE = 120  # seconds after which a child counts as hung


class Child:
    """Runs `work(send)` until the block ends. `send` passes a message to the parent."""

    def __init__(self, work):
        self._pipe, theirs = CONTEXT.Pipe(duplex=False)
        self.process = CONTEXT.Process(target=_run, args=(work, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def messages(self):
        """Up to the child's end. An exception in the child fails the test here."""
        while True:
            assert self._pipe.poll(PATIENCE), "the child hangs"
            try:
                is_error, message = self._pipe.recv()
            except (EOFError, OSError):  # the second, if it was killed in the middle of a message
                self.process.join()
                return
            assert not is_error, message
            yield message

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()
        self._pipe.close()


def _run(work, pipe):
    try:
        work(lambda message: pipe.send((False, message)))
    except BaseException:
        pipe.send((True, traceback.format_exc()))


def in_processes(work, count):
    """The results of `work(number)` in processes that all start at one moment."""
    start = CONTEXT.Barrier(count)

    def run(number):
        start.wait(PATIENCE)
        return work(number)

    children = [Child(lambda send, number=number: send(run(number))) for number in range(count)]
    try:
        return [next(child.messages()) for child in children]
    finally:
        for child in children:
            child.__exit__()
