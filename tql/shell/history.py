"""What was typed, kept between runs in a file that only its owner can read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from tql.shell.running import tell

_LONGEST_KEPT = 100_000  # a pasted dump would slow every later start


def open_history() -> History:
    try:
        path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "tql", "history")
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    except (OSError, RuntimeError) as error:  # RuntimeError: there is no home
        tell(f"The history lasts only until you leave ({error}). XDG_STATE_HOME names a folder for it.")
        return InMemoryHistory()
    return _PrivateHistory(path)


class _PrivateHistory(FileHistory):
    """A disk that fills up, or a file that is removed meanwhile, must not end the shell."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        if len(string) <= _LONGEST_KEPT:
            with suppress(OSError, UnicodeError):
                os.close(os.open(self.filename, os.O_WRONLY | os.O_CREAT, 0o600))
                super().store_string(string)
