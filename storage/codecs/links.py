"""Files that a dataset names and does not hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class LinkedFiles:
    """One handle's access to linked files, with its `storage_options`."""

    def __init__(self, storage_options: Mapping[str, Any] | None) -> None:
        self._storage_options = storage_options
