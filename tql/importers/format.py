"""What an importer declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tql.importers.job import Job


class Option(NamedTuple):
    """An extra argument of `ingest`, and so an option of `tql ingest`."""

    default: Any
    help: str
    kind: type = str
    """What the command line makes of its text: `str`, `int`, `float`, `bool`, `list` (by commas) or `dict` (JSON)."""


@dataclass(frozen=True)
class Format:
    name: str
    takes: str
    """Its sources, as they are named in an error: "a folder of images"."""
    recognises: Callable[[Any], bool]
    """Whether a source is evidently of this format. A path or a URL comes as a `Place` that exists."""
    load: Callable[[Job], None]
    options: Mapping[str, Option]
    accepts: Callable[[Any], bool] | None = None
    """Whether it can try a source when it is asked for by name. By default, those that it recognises."""
