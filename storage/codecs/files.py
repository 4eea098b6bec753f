"""A sample that comes as a file: its bytes, or the place where it stays."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from tql.storage.errors import ArgumentError, StorageError, UnsupportedError

_SCHEMES = ("s3", "gs", "az", "mem")
_SIGNATURE = re.compile(r"[?&](sig|signature|x-amz-\w+|x-goog-\w+)=", re.IGNORECASE)


@dataclass(frozen=True)
class FileSample:
    path: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class LinkSample:
    url: str


def link(url: str | os.PathLike[str]) -> LinkSample:
    """A sample that stays where it is, at a path or in a bucket. It is read once, when it is appended."""
    location = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(location, str) or not location or "\0" in location:
        raise ArgumentError(f"tql.link takes a path or a URL, not {url!r}")
    scheme, is_url, rest = location.partition("://")
    if not is_url or scheme == "file":
        return LinkSample(os.path.abspath(os.path.expanduser(location.removeprefix("file://"))))
    # These messages leave the URL out, as it may hold a secret.
    if scheme not in _SCHEMES:
        raise UnsupportedError(f"{scheme}:// files cannot be linked", hint="Use a path, or s3://, gs:// or az://.")
    bucket, _, key = rest.partition("/")
    if "@" in bucket or _SIGNATURE.search(key):
        raise ArgumentError("a link cannot hold credentials", hint="Pass them to tql.open in storage_options.")
    if not bucket or not key or key.endswith("/"):
        raise ArgumentError(f"a link names one file, as in {scheme}://bucket/folder/file")
    return LinkSample(location)


def read(path: str | os.PathLike[str]) -> FileSample:
    """A sample to be stored as the bytes of this file, without decoding it."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"tql.read takes a path, not a {type(path).__name__}")
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return FileSample(os.fspath(path), file.read())
    except (OSError, ValueError) as error:
        raise StorageError(f"cannot read {os.fspath(path)}: {getattr(error, 'strerror', error)}") from error
