"""Reading every byte that any version needs, from the store itself, and checking it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tql.storage.commits.commit import Commit, read_commit
from tql.storage.commits.history import parents_of
from tql.storage.commits.refs import REFS_KEY, Refs, key_of, newest_refs, read_refs, sequence_of
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.errors import CorruptionError
from tql.storage.index.entries import ChunkEntry
from tql.storage.lifecycle import read_marker
from tql.storage.reading.chunk_checks import check_chunk, check_elements
from tql.storage.reading.snapshot import deletions_of
from tql.storage.reading.tensor_reader import place_of
from tql.storage.schema import DELETED
from tql.storage.store import Store, needed
from tql.storage.upkeep.reachability import Reach, Use
from tql.storage.versions.saved_views import read_view

_MOST_NAMED = 100


@dataclass(frozen=True)
class Verified:
    """What `verify` found to be whole."""

    commits: int
    files: int
    bytes: int


def verify(store: Store) -> Verified:
    check = _Check(store.afresh())
    commits = check.run()
    if faults := check.faults:
        lines = faults[:_MOST_NAMED] + [f"and {len(faults) - _MOST_NAMED:,} more"] * (len(faults) > _MOST_NAMED)
        raise CorruptionError(
            "\n  ".join([f"{store.url} has {len(faults):,} damaged or missing file{'s' * (len(faults) > 1)}:", *lines]),
            hint=check.hint or "Restore each from a copy, or overwrite or delete the rows. Other rows read as before.",
        )
    return Verified(commits, check.files, check.store.io_stats().bytes_read)


class _Check:
    def __init__(self, store: Store) -> None:
        self.store, self.files = store, 0
        self.faults: list[str] = []
        self.hint: str | None = None
        self._reach = Reach(store, self._on_fault)
        self._version: tuple[str, Version | None] = "", None

    def run(self) -> int:
        with self._noting():
            read_marker(self.store)
        if (refs := self._check_log()) is None:
            return 0
        commits = 0
        for commits, commit in enumerate(self._readable_commits(refs), 1):  # noqa: B007
            self._check_tensors(f"commit {commit.id}", commit.version, commit.version.tensors.values())
        for name, view in refs.views.items():
            with self._noting():
                self._check_tensors(f'the saved view "{name}"', None, [read_view(self.store, view.record).numbers])
        self.files += len(self._reach.keys)
        return commits

    def _check_log(self) -> Refs | None:
        """The newest entry that can be read."""
        listed = [sequence_of(key) for key in self.store.provider.list("refs") if REFS_KEY.fullmatch(key)]

        def read(sequence: int) -> Refs | None:
            with self._noting(), needed(self.store.url, key_of(sequence)):
                return read_refs(self.store, sequence)
            return None

        sequences = range(max(listed, default=0), min(listed, default=0) - 1, -1)
        entries = self.store.for_each(read, sequences)
        if not self.faults:
            with self._noting():
                return newest_refs(self.store)  # which notices if the very newest is gone
        return next(filter(None, entries), None)

    def _readable_commits(self, refs: Refs) -> Iterator[Commit]:
        """The named commits first, so that damage is placed in the versions that are in use."""
        queue = list(dict.fromkeys([*refs.branches.values(), *sorted(refs.roots)]))
        seen = set(queue)
        for commit_id in queue:
            commit = None
            with self._noting():
                commit = read_commit(self.store, commit_id)
            if commit is not None:
                yield commit
                queue += [parent for parent in parents_of(commit, refs) if parent not in seen]
                seen.update(parents_of(commit, refs))

    def _check_tensors(self, label: str, version: Version | None, tensors: Iterable[TensorVersion]) -> None:
        self._version = label, version
        self.store.for_each(self._check_chunk, [use for tensor in tensors for use in self._reach.new_chunks(tensor)])

    def _check_chunk(self, use: Use) -> None:
        assert use.chunk is not None
        rows, check = (use.entry.chunk_rows, check_chunk) if isinstance(use.entry, ChunkEntry) else (1, check_elements)
        try:
            self.store.open_chunk(use.tensor.spec.id, use.chunk, rows, partial(check, use.tensor)).check_all()
        except CorruptionError as error:
            self._on_fault(use, error)

    def _on_fault(self, use: Use, error: CorruptionError) -> None:
        (label, version), rows = self._version, self._positions_of(use)
        if version is not None and use.tensor.spec.name != DELETED:
            try:
                rows = deletions_of(self.store, version).rows_between(rows.start, rows.stop)
            except CorruptionError:  # the bitmaps have their own line
                label += ", deleted rows counted"
        self.faults.append(f"{place_of(use.tensor.spec.name, rows)} ({label}): {error.message}")

    def _positions_of(self, use: Use) -> range:
        """Updates may have cut a chunk into several entries. This spans all that it can have served."""
        entry = use.entry
        if isinstance(entry, ChunkEntry):
            return range(use.position, min(use.position + entry.chunk_rows - entry.start, use.tensor.index.rows))
        return range(use.position, use.position + entry.rows)

    @contextmanager
    def _noting(self) -> Iterator[None]:
        self.files += 1
        try:
            yield
        except CorruptionError as error:
            self.faults.append(error.message)
