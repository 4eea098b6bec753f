"""Where the paths that are stored in a dataset may lead. It may be a stranger's, so by default they lead nowhere."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b

from tql.storage.errors import ArgumentError, StorageError

VARIABLE = "TQL_ALLOW_LINKS"
_SEPARATOR = re.compile(re.escape(os.pathsep) + "(?!//)")

AllowLinks = bool | str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None

_linked_here: set[int] = set()
"""The kind of each file that this program has linked. The files themselves may be millions."""


def note_linked(url: str) -> None:
    _linked_here.add(_kind_of(url))


def linked_so_far() -> frozenset[int]:
    return frozenset(_linked_here.copy())


def note_linked_by_worker(kinds: Iterable[int]) -> None:
    _linked_here.update(kinds)


@dataclass(frozen=True)
class Allowance:
    places: frozenset[str] = frozenset()
    """Each ends with a slash, and the empty one is everywhere."""
    linked: frozenset[int] = frozenset()
    """What the process that this came from had linked."""

    @staticmethod
    def of(allow_links: AllowLinks) -> Allowance:
        """What the argument allows, and the environment."""
        if isinstance(allow_links, bool):
            return Allowance(frozenset([""])) if allow_links else Allowance.of(None)
        given = [allow_links] if isinstance(allow_links, str | os.PathLike) else allow_links or []
        if isinstance(given, bytes) or not isinstance(given, Iterable):
            raise _refusal_of(allow_links)
        from_environment = filter(None, _SEPARATOR.split(os.environ.get(VARIABLE, "")))
        return Allowance(frozenset(map(_place, [*given, *from_environment])))

    def __or__(self, other: Allowance) -> Allowance:
        return Allowance(self.places | other.places, self.linked | other.linked)

    def for_another_process(self) -> Allowance:
        return self | Allowance(linked=linked_so_far())

    def require_link(self, url: str) -> None:
        if (kind := _kind_of(url)) not in _linked_here and kind not in self.linked:
            self.require(url, "a link")

    def require(self, url: str, subject: str) -> None:
        """`subject` is what leads there, as in "a link"."""
        if "" in self.places:
            return
        resolved = real_location(url)
        # Some servers and proxies resolve the dots in a key.
        if ".." in re.split(r"[/\\]", resolved) or not f"{resolved}/".startswith(tuple(self.places)):
            folder = resolved.rpartition("/")[0] or "/"
            hint = (
                f"If you trust it, pass allow_links={folder!r} to tql.open, tql.query or tql.connect, "
                f"or set {VARIABLE} to that folder or one above it."
            )
            raise StorageError(f"{subject} leads to {resolved}, which you have not allowed", hint=hint)


def _kind_of(url: str) -> int:
    """A digest of its folder and ending, so that a pickled handle stays small."""
    folder, _, name = url.rpartition("/")
    ending = name.rpartition(".")[2] if "." in name else ""
    return int.from_bytes(blake2b(f"{folder}/{ending}".encode(errors="surrogatepass"), digest_size=8).digest())


def real_location(location: str) -> str:
    """Symbolic links are followed, since an archive can bring its own."""
    location = location.removeprefix("file://")
    if "://" in location:
        return location
    try:
        return os.path.realpath(os.path.expanduser(location))
    except ValueError:
        raise StorageError(f"{location!r} is no path") from None


def _place(given: object) -> str:
    location = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(location, str) or not location:
        raise _refusal_of(given)
    return real_location(location).removesuffix("/") + "/"


def _refusal_of(given: object) -> ArgumentError:
    return ArgumentError(f"allow_links is a folder or a URL, a list of them, or True, and not {given!r}")
