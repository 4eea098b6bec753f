"""What changed between two versions: their rows and their schema."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tql.storage.columns.column import row_array
from tql.storage.columns.types import Array
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.index.runs import Runs
from tql.storage.store import Store
from tql.storage.versions.definitions import successors, user_tensors
from tql.storage.versions.matching import Matching, Side

_MOST_RUNS_NAMED = 8


@dataclass(frozen=True, eq=False)
class Diff:
    """From an old version to a new one. Rows and tensors go by their new numbers and names, unless deleted."""

    _added: Runs
    _deleted: Runs
    updated_rows: dict[str, Array]
    """For each tensor with any, the rows of both versions whose sample differs."""
    added_tensors: list[str]
    deleted_tensors: list[str]
    renamed_tensors: dict[str, str]
    redefined_tensors: dict[str, list[str]]
    """For each tensor, what differs of "dtype", "class_names" and "info"."""
    info_keys: list[str]
    """The keys of the dataset's `info` that were added, changed or removed."""

    # Only on request, since one assignment past the end may add a billion rows.
    @cached_property
    def added_rows(self) -> Array:
        return row_array(self._added.rows())

    @cached_property
    def deleted_rows(self) -> Array:
        return row_array(self._deleted.rows())

    def __bool__(self) -> bool:
        return any(self._lines())

    def __repr__(self) -> str:
        return "\n".join(self._lines()) or "no changes"

    def _lines(self) -> Iterator[str]:
        yield from (f'added tensor "{name}"' for name in self.added_tensors)
        yield from (f'deleted tensor "{name}"' for name in self.deleted_tensors)
        yield from (f'renamed tensor "{old}" to "{new}"' for old, new in self.renamed_tensors.items())
        yield from (f'changed {", ".join(what)} of "{name}"' for name, what in self.redefined_tensors.items())
        yield from (f"changed info[{key!r}]" for key in self.info_keys)
        for verb, rows in (("added", self._added), ("deleted", self._deleted)):
            if len(rows):
                yield f"{verb} {describe_rows(rows)}"
        yield from (f'updated "{name}" in {describe_rows(rows)}' for name, rows in self.updated_rows.items())


def diff_of(store: Store, old: Version, new: Version) -> Diff:
    matching = Matching(Side(store, old), Side(store, new))
    before = {after: earlier for earlier, after in successors(old, new).items()}
    updated = {}
    for tensor in user_tensors(new):
        earlier = before.get(tensor) or TensorVersion.of_nulls(tensor.spec, old.positions)
        if len(positions := matching.changed(earlier, tensor)[1]):
            updated[tensor.spec.name] = np.sort(matching.b.deletions.rows_at(positions))
    return Diff(
        matching.b.deletions.rows_of(matching.added),
        matching.a.deletions.rows_of(matching.removed),
        updated,
        [tensor.spec.name for tensor in user_tensors(new) if tensor not in before],
        [tensor.spec.name for tensor in user_tensors(old) if tensor not in before.values()],
        {a.spec.name: b.spec.name for b, a in before.items() if a.spec.name != b.spec.name},
        {b.spec.name: what for b, a in before.items() if (what := redefinitions(a, b))},
        [key for key in {**old.info, **new.info} if not same_json(old.info.get(key, ...), new.info.get(key, ...))],
    )


def redefinitions(a: TensorVersion, b: TensorVersion) -> list[str]:
    same = {"dtype": a.spec.dtype == b.spec.dtype, "class_names": a.spec.class_names == b.spec.class_names}
    return [what for what, is_same in (same | {"info": same_json(a.info, b.info)}).items() if not is_same]


def same_json(a: Any, b: Any) -> bool:
    """Python holds 1, 1.0 and True to be equal. `...` stands for no value."""
    return a is b or (... not in (a, b) and json.dumps(a, sort_keys=True) == json.dumps(b, sort_keys=True))


def describe_rows(rows: Array | Runs) -> str:
    rows = rows if isinstance(rows, Runs) else Runs.of(rows)
    runs = zip(rows.starts[:_MOST_RUNS_NAMED].tolist(), rows.stops[:_MOST_RUNS_NAMED].tolist(), strict=True)
    listed = ", ".join(str(start) if stop == start + 1 else f"{start} to {stop - 1}" for start, stop in runs)
    if len(rows) == 1:
        return f"row {listed}"
    return f"{len(rows):,} rows ({listed}{', ...' * (len(rows.starts) > _MOST_RUNS_NAMED)})"
