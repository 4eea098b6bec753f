"""Where a dataset's objects are kept. A new provider is one file and one line of `_BY_SCHEME`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from tql.storage.errors import ArgumentError, UnsupportedError
from tql.storage.providers.local import LocalProvider
from tql.storage.providers.memory import MemoryProvider
from tql.storage.providers.provider import Provider

_BY_SCHEME: dict[str, Callable[[str], Provider]] = {"file": LocalProvider, "mem": MemoryProvider}


def provider_for(url: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Provider:
    location = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(location, str) or not location or "\0" in location:
        raise ArgumentError(f"a dataset's location is a path or a URL, not {url!r}")
    scheme = location.partition("://")[0] if "://" in location else "file"
    if scheme not in _BY_SCHEME:
        raise UnsupportedError(f"{scheme}:// locations are not supported", hint="Use a local path or mem://name.")
    return _BY_SCHEME[scheme](location)
