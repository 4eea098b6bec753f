"""A handle's working state: the version it started from, its changes, and their commit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tql.storage.columns.encoded import EncodedSample
from tql.storage.columns.types import Array
from tql.storage.commits.commit import write_commit
from tql.storage.commits.history import Head, newest_on_branch
from tql.storage.commits.refs import is_published, publish
from tql.storage.errors import Error, SampleError, UnknownNameError, suggest
from tql.storage.reading.snapshot import Snapshot
from tql.storage.schema import TensorSpec, check_tensor_name
from tql.storage.store import Store
from tql.storage.writing.changes import Changes
from tql.storage.writing.conforming import Sample, column_of, conform_column, conform_sample

# Single rows are turned into columns this many at a time.
_MOST_LOOSE_ROWS = 4096
_MOST_LOOSE_BYTES = 2 << 20
_SLAB_BYTES = 64 << 20


@dataclass
class _State:
    """Replaced as a whole, so that an error or Ctrl-C leaves either the old state or the new."""

    head: Head
    changes: Changes
    specs: dict[str, TensorSpec]
    loose_rows: list[dict[str, Sample]] = field(default_factory=list)
    loose_bytes: int = 0
    snapshot: Snapshot | None = None

    @staticmethod
    def of(head: Head, changes: Changes) -> _State:
        specs = {name: staged.spec for name, staged in changes.tensors.items() if not staged.spec.is_internal}
        return _State(head, changes, specs)


class Transaction:
    def __init__(self, store: Store, head: Head) -> None:
        self.store = store
        self._state = _State.of(head, Changes.none(head.commit))
        self._attempt: Head | None = None
        """A commit whose publication was started, and may or may not have succeeded."""

    @property
    def head(self) -> Head:
        return self._state.head

    @property
    def specs(self) -> Mapping[str, TensorSpec]:
        return self._state.specs

    @property
    def rows(self) -> int:
        changes = self._state.changes
        return changes.base.rows + changes.rows + len(self._state.loose_rows)

    @property
    def has_changes(self) -> bool:
        return bool(self._state.loose_rows) or not self._state.changes.is_empty

    def snapshot(self) -> Snapshot:
        """What the handle holds now, uncommitted rows included. Later writes do not change it."""
        self._gather_loose_rows()
        state = self._state
        if state.snapshot is None:
            state.snapshot = Snapshot(self.store, self.rows, state.changes.visible())
        return state.snapshot

    def create_tensor(self, spec: TensorSpec) -> None:
        self._settle_attempt()
        check_tensor_name(spec.name, self.specs)
        self._gather_loose_rows()
        self._state = _State.of(self.head, self._state.changes.with_tensor(self.store, spec))

    def append(self, row: Mapping[str, Any]) -> None:
        self._settle_attempt()
        if len(self._state.loose_rows) >= _MOST_LOOSE_ROWS or self._state.loose_bytes >= _MOST_LOOSE_BYTES:
            self._gather_loose_rows()
        state = self._state
        specs, samples, size = state.specs, {}, 0
        self._check_names(row)
        for name, value in row.items():
            try:
                spec, sample = conform_sample(specs[name], value, self.store.links)
            except Error as error:
                raise error.within(f'tensor "{name}", row {self.rows}') from error.__cause__
            if spec is not specs[name]:
                specs = specs | {name: spec}
            samples[name] = sample
            size += _size_of(value, sample)
        if specs is state.specs:
            state.loose_bytes += size
            state.loose_rows.append(samples)
        else:
            self._state = _State(
                state.head, state.changes, specs, [*state.loose_rows, samples], state.loose_bytes + size
            )

    def extend(self, columns: Mapping[str, Sized]) -> None:
        self._settle_attempt()
        self._check_names(columns)
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f'"{name}" has {length}' for name, length in lengths.items())
            raise SampleError(f"the columns differ in their number of rows: {listed}")
        rows = max(lengths.values(), default=0)
        if not rows:
            return
        self._gather_loose_rows()
        specs, changes = dict(self.specs), self._state.changes
        for count, slab in _slabs(columns, rows):
            conformed = {}
            for name, values in slab.items():
                specs[name], conformed[name] = conform_column(
                    specs[name], values, changes.base.rows + changes.rows, self.store.links
                )
            changes = changes.with_rows(self.store, specs, conformed, count)
        self._state = _State.of(self.head, changes)

    def commit(self, message: str) -> str:
        """Publish the changes. Appends by other writers in the meantime come before them."""
        self._settle_attempt()
        self._gather_loose_rows()
        head, changes = self.head, self._state.changes.flushed(self.store)
        self._state = _State.of(head, changes)
        while not changes.is_empty:
            head = newest_on_branch(self.store, head)
            refs, branch = head.refs, head.branch
            assert refs is not None and branch is not None
            if head.commit.id != changes.base.id:
                changes = changes.rebased(self.store, head.commit)
            tensors = changes.indexed(self.store)
            commit = write_commit(self.store, (changes.base.id,), message, changes.base.rows + changes.rows, tensors)
            following = replace(refs, sequence=refs.sequence + 1, branches={**refs.branches, branch: commit.id})
            self._attempt = Head(commit, following, branch)
            if publish(self.store, following):
                self._move_to(self._attempt)
                break
            self._attempt = None
        return self.head.commit.id

    def discard(self) -> None:
        """Drop the changes. Storage is not touched, so this cannot fail."""
        self._move_to(self.head)

    def reset(self) -> None:
        """Drop the changes, and move to the branch's newest commit."""
        self.discard()
        self._move_to(newest_on_branch(self.store, self.head))

    def _move_to(self, head: Head) -> None:
        self._state = _State.of(head, Changes.none(head.commit))
        self._attempt = None

    def _settle_attempt(self) -> None:
        """Find out whether an interrupted commit took effect, so that its rows are never added twice."""
        if (attempt := self._attempt) is None:
            return
        assert attempt.refs is not None
        if is_published(self.store, attempt.refs):
            publish(self.store, attempt.refs)  # the entry is there, but the failure may have left it unsynced
            self._move_to(attempt)
        self._attempt = None

    def _gather_loose_rows(self) -> None:
        state = self._state
        if rows := state.loose_rows:
            columns = {name: column_of(spec, [row.get(name) for row in rows]) for name, spec in state.specs.items()}
            self._state = _State.of(state.head, state.changes.with_rows(self.store, state.specs, columns, len(rows)))

    def _check_names(self, names: Mapping[str, object]) -> None:
        for name in names:
            if name not in self.specs:
                hint = suggest(str(name), self.specs, "tensors") or "Call create_tensor first."
                raise UnknownNameError(f'no tensor named "{name}"', hint=hint)


def _slabs(columns: Mapping[str, Any], rows: int) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Runs of rows, with their number, so that a large or memory-mapped input is never copied whole."""
    # A list stays whole: its dtype is read off all its values.
    if any(isinstance(values, list) for values in columns.values()):
        yield rows, columns
        return
    step = max(1, rows * _SLAB_BYTES // max(1, sum(map(_bytes_in, columns.values()))))
    for start in range(0, rows, step):
        yield min(step, rows - start), {name: values[start : start + step] for name, values in columns.items()}


def _bytes_in(values: Array | pa.Array | pa.ChunkedArray) -> int:
    return values.nbytes if isinstance(values, np.ndarray) else values.get_total_buffer_size()


def _size_of(value: Any, sample: Sample) -> int:
    if sample is None:
        return 0
    if isinstance(sample, EncodedSample):
        return len(sample.data)
    return len(value) if isinstance(value, str) else sample.nbytes
