"""Keeps the memory of one morsel's arrays for the next."""

from __future__ import annotations

import functools

import numpy as np


@functools.cache
def keep_freed_memory() -> None:
    """glibc returns to the system any freed block that is larger than all it has seen, up to 32 MiB, and the next
    morsel then pays a fault for each page. Seeing one such block, untouched, ends that. Elsewhere this does nothing."""
    np.empty(31 << 20, np.uint8)
