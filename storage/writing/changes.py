"""Everything that a handle has changed since its last commit, as one immutable value."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tql.storage.columns.column import Column
from tql.storage.columns.encoded import EncodedColumn
from tql.storage.commits.commit import Commit, TensorVersion
from tql.storage.errors import ConflictError
from tql.storage.index import tree
from tql.storage.index.entries import NullEntry, RunEntry
from tql.storage.index.statistics import Summary
from tql.storage.schema import ROW_ID, TensorSpec, clashing_name
from tql.storage.store import Store
from tql.storage.writing.staged_tensor import StagedTensor


@dataclass(frozen=True)
class Changes:
    base: Commit
    tensors: Mapping[str, StagedTensor]
    rows: int = 0
    writer: int = 0
    """With a counter, the id of each row added: random, so that writers need not coordinate."""

    @staticmethod
    def none(base: Commit) -> Changes:
        tensors = {name: StagedTensor(tensor.spec) for name, tensor in base.tensors.items()}
        return Changes(base, tensors)

    @property
    def is_empty(self) -> bool:
        return not self.rows and len(self.tensors) == len(self.base.tensors)

    def with_tensor(self, store: Store, spec: TensorSpec) -> Changes:
        return replace(self, tensors={**self.tensors, spec.name: StagedTensor(spec).with_nulls(store, self.rows)})

    def with_rows(
        self,
        store: Store,
        specs: Mapping[str, TensorSpec],
        columns: Mapping[str, Column | EncodedColumn | None],
        rows: int,
    ) -> Changes:
        """Add conformed columns, and their hidden shapes and row ids. An absent column is NULL."""
        tensors = dict(self.tensors)
        for name, spec in specs.items():
            staged, column = replace(tensors[name], spec=spec), columns.get(name)
            tensors[name] = staged.with_nulls(store, rows) if column is None else staged.with_rows(store, column)
            if spec.rank:
                shapes = tensors.get(spec.shapes_name) or StagedTensor(spec.shapes_spec()).with_nulls(store, self.rows)
                shapes = shapes.with_nulls(store, rows) if column is None else shapes.with_shapes_of(store, column)
                tensors[spec.shapes_name] = shapes
        # Drawn with the first row, or every process forked from one handle would have the same.
        writer = self.writer if self.rows else secrets.randbits(63)
        tensors[ROW_ID] = tensors[ROW_ID].with_run(RunEntry(rows, (writer, self.rows), (0, 1)))
        return replace(self, tensors=tensors, rows=self.rows + rows, writer=writer)

    def flushed(self, store: Store) -> Changes:
        return replace(self, tensors={name: staged.flushed(store) for name, staged in self.tensors.items()})

    def visible(self) -> dict[str, TensorVersion]:
        """The tensors as their own handle reads them."""
        return {name: staged.after(self._base_of(staged.spec)) for name, staged in self.tensors.items()}

    def indexed(self, store: Store) -> dict[str, TensorVersion]:
        """The tensors of flushed changes as a commit records them. Index pages are written."""
        versions = {}
        for name, staged in self.tensors.items():
            base = self._base_of(staged.spec)
            index = tree.appended(store, staged.spec.id, base.index, staged.written)
            versions[name] = TensorVersion(staged.spec, index, base.summary + staged.summary)
        return versions

    def rebased(self, store: Store, newer: Commit) -> Changes:
        """The same changes on top of what another writer has committed meanwhile."""
        tensors = {}
        for name, theirs in newer.tensors.items():
            ours = self.tensors.get(name) or StagedTensor(theirs.spec).with_nulls(store, self.rows)
            before = self.base.tensors[name].spec if name in self.base.tensors else None
            tensors[name] = replace(ours, spec=_combined_spec(before, ours.spec, theirs.spec))
        added = {name: staged for name, staged in self.tensors.items() if name not in tensors}
        for name in added:
            if (other := clashing_name(name, tensors)) is not None:
                raise _conflict(f'the tensor "{other}", which cannot exist beside "{name}"')
        return replace(self, base=newer, tensors=tensors | added)

    def _base_of(self, spec: TensorSpec) -> TensorVersion:
        if spec.name in self.base.tensors:
            return self.base.tensors[spec.name]
        return TensorVersion(spec, tree.joined((), [NullEntry(self.base.rows)]), Summary(nulls=self.base.rows))


def _combined_spec(before: TensorSpec | None, ours: TensorSpec, theirs: TensorSpec) -> TensorSpec:
    if ours == before:
        return theirs
    if theirs == before:
        return ours
    if replace(ours, first_shape=theirs.first_shape) == theirs:
        return theirs if theirs.first_shape is not None else ours
    raise _conflict(f'a different definition of the tensor "{ours.name}"')


def _conflict(what: str) -> ConflictError:
    hint = "Nothing was committed. Call reset(), and write the rows again."
    return ConflictError(f"another writer has committed {what}", hint=hint)
