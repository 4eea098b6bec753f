"""How a command ends when something goes wrong: one message on stderr and an exit status, never a traceback."""

from __future__ import annotations

import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from tql.storage.errors import Error

# Hints are written for Python. These are the same advice for a shell.
_SHELL_WORDING = {
    "Open it with tql.open, or replace it with overwrite=True": "Choose another path, or replace it with --overwrite",
    "tql.ingest(folder, url)": "tql ingest FOLDER URL",
    "tql.ingest takes": "tql ingest takes",
    ", or an Arrow table, stream or DataFrame": ". Python's tql.ingest also takes Arrow tables and DataFrames",
    "with tql.create": "with tql ingest",
    "Read it into an Arrow table, and pass that to tql.query in tables=": "FROM takes the folder of a dataset",
}


@contextmanager
def reported() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no failure
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
            yield
        sys.stdout.flush()
    except Error as error:
        for python, shell in _SHELL_WORDING.items():
            error.hint = error.hint and error.hint.replace(python, shell)
        _fail(f"tql.{type(error).__name__}: {error}", 1)
    except KeyboardInterrupt:
        _drop_output()  # flushing to a reader that has stopped reading would wait for ever
        _fail("Interrupted.", 128 + signal.SIGINT)
    except BrokenPipeError:
        _drop_output()  # the reader has all that it wants, as with `| head`
        sys.exit(0)
    except OSError as error:
        _drop_output()
        _fail(f"tql: {error}", 1)
    except MemoryError:
        _fail("tql: out of memory", 1)


def _fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def _drop_output() -> None:
    """Python flushes stdout as it exits, and would report the same failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
