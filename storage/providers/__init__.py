"""Where a dataset's objects are kept. A new provider is one file and one line of a table below."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from tql.storage.errors import ArgumentError, UnsupportedError
from tql.storage.providers.local import LocalProvider
from tql.storage.providers.memory import MemoryProvider
from tql.storage.providers.options import check_encodable, check_options
from tql.storage.providers.provider import Provider

_LOCAL: dict[str, Callable[[str], Provider]] = {"file": LocalProvider, "mem": MemoryProvider}

# Module, class and the extra that it needs. These are imported on first use, because each SDK takes long to load.
_REMOTE = {
    "s3": ("s3", "S3Provider", None),
    "gs": ("gcs", "GCSProvider", "gcs"),
    "az": ("azure", "AzureProvider", "azure"),
}


def provider_for(url: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Provider:
    """The provider of a path or URL. This sends no request."""
    location = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(location, str) or not location or "\0" in location:
        raise ArgumentError(f"a dataset's location is a path or a URL, not {url!r}")
    check_encodable(location)
    options = check_options(storage_options)
    scheme = location.partition("://")[0] if "://" in location else "file"
    if scheme in _LOCAL:
        return _LOCAL[scheme](location)
    if scheme not in _REMOTE:
        hint = "Use a local path, mem://name, s3://bucket/path, gs://bucket/path or az://container/path."
        raise UnsupportedError(f"{scheme}:// locations are not supported", hint=hint)
    module_name, class_name, extra = _REMOTE[scheme]
    try:
        module = importlib.import_module(f"{__name__}.{module_name}")
    except ImportError as error:
        message = f"{scheme}:// locations need a library that is not installed ({error})"
        hint = f'Install TQL\'s "{extra}" extra.' if extra else "Install boto3."
        raise UnsupportedError(message, hint=hint) from None
    return getattr(module, class_name)(location, options)
