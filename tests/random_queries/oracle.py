"""DuckDB, in a process of its own, since a few odd queries crash it."""

import multiprocessing
from dataclasses import dataclass

import duckdb

_PATIENCE_SECONDS = 60
_VALUE_ERRORS = (duckdb.ConversionException, duckdb.OutOfRangeException, duckdb.InvalidInputException)


@dataclass
class Answer:
    rows: list | None = None
    failure: str | None = None
    """Without rows: "value", "refusal" or "crash"."""
    message: str = ""


def _serve(pipe):
    connection = duckdb.connect(config={"threads": 1, "memory_limit": "1GB", "temp_directory": ""})
    while (text := pipe.recv()) is not None:
        try:
            pipe.send(Answer(connection.execute(text).fetchall()))
        except (duckdb.InternalException, duckdb.FatalException) as error:
            pipe.send(Answer(None, "crash", str(error)))
        except duckdb.Error as error:
            pipe.send(Answer(None, "value" if isinstance(error, _VALUE_ERRORS) else "refusal", str(error)))


class Oracle:
    def __init__(self):
        self._script = ""
        self._start()

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def close(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def load(self, script):
        self._script = script
        self._pipe.send(script)
        answer = self._pipe.recv()
        assert not answer.failure, answer.message

    def ask(self, text, optimize=True):
        self._pipe.send(f"PRAGMA {'enable' if optimize else 'disable'}_optimizer; {text}")
        try:
            answer = self._pipe.recv() if self._pipe.poll(_PATIENCE_SECONDS) else Answer(None, "crash", "no answer")
        except (EOFError, ConnectionError):
            answer = Answer(None, "crash", "the process died")
        if answer.failure == "crash":
            self.close()
            self._start()
            self.load(self._script)
        return answer
