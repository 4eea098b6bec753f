"""The htype that a file's bytes call for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tql.storage.codecs import images
from tql.storage.codecs.containers import first_stream
from tql.storage.errors import Error


def htype_of_file(data: bytes) -> str | None:
    if data[128:132] == b"DICM":
        return "dicom"
    checks: dict[str, Callable[[], object]] = {
        "image": partial(images.inspect, data, 3),
        "video": partial(_open_stream, data, "video"),
        "audio": partial(_open_stream, data, "audio"),
    }
    for htype, check in checks.items():
        try:
            check()
        except Error:
            continue
        return htype
    return None


def _open_stream(data: bytes, kind: str) -> None:
    with first_stream(data, kind):
        pass
