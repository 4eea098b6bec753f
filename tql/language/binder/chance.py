"""The seed of a statement's unseeded draws. A view records it, so that loading the view draws the same."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest

from tql.engine.plan.reuse import forbid_reuse
from tql.storage.errors import Span


@dataclass
class Chance:
    seed: int = field(default_factory=lambda: secrets.randbits(63))
    is_repeatable: bool = True
    """False once the statement has called a volatile function."""

    def seed_at(self, place: Span) -> int:
        """Another one for each place in the text, and the same one when an alias binds a place again."""
        forbid_reuse()
        return xxh3_64_intdigest(f"{place.start} {place.query}".encode(), self.seed) >> 1

    @property
    def recorded(self) -> int | None:
        return self.seed if self.is_repeatable else None


_chosen: ContextVar[Chance | None] = ContextVar("chance", default=None)


@contextlib.contextmanager
def drawing(seed: int | None = None) -> Iterator[Chance]:
    token = _chosen.set(chance := Chance() if seed is None else Chance(seed))
    try:
        yield chance
    finally:
        _chosen.reset(token)


def current_chance() -> Chance:
    return _chosen.get() or Chance()
