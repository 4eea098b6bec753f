"""A value that changes whenever a file does. A dataset's objects never change, so providers have none."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from xxhash import xxh3_64_hexdigest

from tql.storage.errors import StorageError
from tql.storage.providers.faults import Fault
from tql.storage.providers.local import LocalProvider
from tql.storage.providers.provider import Provider
from tql.storage.providers.remote import RemoteProvider

_CLOCK_TICK = 0.01  # seconds within which two writes can get the same modification time


def _generation(blob: Any, settings: dict[str, Any]) -> object:
    blob.reload(**settings)
    return blob.generation


_ASK_STORE: dict[str, Callable[[Any, Any, str], object]] = {
    "s3": lambda client, provider, name: client.head_object(Bucket=provider._bucket, Key=name)["ETag"],
    "gs": lambda client, provider, name: _generation(client.blob(name), provider._once),
    "az": lambda client, _, name: client.get_blob_client(name).get_blob_properties().etag,
}


def stamp_of(provider: Provider, key: str) -> object:
    if isinstance(provider, LocalProvider):
        status = _status(provider, key)
        return status.st_size, status.st_mtime_ns, status.st_ino
    if not isinstance(provider, RemoteProvider):
        return xxh3_64_hexdigest(provider.get(key))
    try:
        return provider._retried(_ASK_STORE[provider.url.partition(":")[0]], provider, provider._prefix + key)
    except Fault as fault:
        provider.size(key)  # whose reply has a body, which tells a missing file from a missing bucket
        raise fault.as_error(f"read {provider.url}/{key}") from None


def first_stamp_of(provider: Provider, key: str) -> object:
    """Waits out the clock's tick after a write, so that the next write cannot get the same stamp."""
    if (
        isinstance(provider, LocalProvider)
        and 0 <= (age := time.time() - _status(provider, key).st_mtime) < _CLOCK_TICK
    ):
        time.sleep(_CLOCK_TICK - age)
    return stamp_of(provider, key)


def _status(provider: LocalProvider, key: str) -> os.stat_result:
    path = os.path.join(provider.url, key)
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise provider.missing(key) from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
