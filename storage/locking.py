"""A lock that is free again in a forked child."""

from __future__ import annotations

import os
import threading
import weakref


class Locked:
    """A base for objects that guard their state with `_lock`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _OWNERS.add(self)


_OWNERS: weakref.WeakSet[Locked] = weakref.WeakSet()


def _renew_locks() -> None:
    # A thread that held a lock at the fork does not exist in the child to release it.
    for owner in _OWNERS:
        owner._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
