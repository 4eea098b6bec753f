"""Checking rows against their table's constraints: after each statement, and again in each commit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from tql.engine.execution.reading import read_samples, read_shapes
from tql.engine.tables.relation import Relation, relation_of_snapshot
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.language.parsing.parser import parse
from tql.language.running import run_statement
from tql.storage.columns.column import Rows, both_valid, pick, row_array
from tql.storage.columns.rows import all_of
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.constraints import Constraint
from tql.storage.errors import IntegrityError
from tql.storage.reading.snapshot import Snapshot
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.store import Store
from tql.storage.versions.matching import Matching, Side


def enforce(snapshot: Snapshot, constraints: Iterable[Constraint], rows: Rows) -> None:
    """These rows are new or changed. The others are known to comply."""
    by_id = {reader.spec.id: reader for reader in snapshot.readers.values()}
    for constraint in constraints if len(rows) else ():
        readers = [by_id[tensor] for tensor in constraint.tensors]
        if constraint.kind in ("not null", "primary key"):
            for reader in readers:
                if reader.count_present(rows) < len(rows):
                    raise IntegrityError(f'"{reader.spec.name}" cannot be NULL: it is {constraint.kind.upper()}')
        if constraint.is_unique:
            _require_unique(snapshot, constraint, readers, rows)
        elif constraint.kind == "shape":
            _require_shape(snapshot, shape_of(constraint), readers[0].spec.name, rows)
        elif constraint.kind == "check":
            _require_check(snapshot, constraint, readers, rows)


def enforce_on_commit(store: Store, parent: Version, version: Version) -> None:
    """For whatever Python wrote, and for what a rebase or a merge has brought together."""
    if not version.constraints:
        return
    snapshot, matching = Snapshot(store, version), Matching(Side(store, parent), Side(store, version))
    old, new = ({tensor.spec.id: tensor for tensor in each.tensors.values()} for each in (parent, version))
    for constraint in version.constraints:
        if constraint.kind in ("default", "index"):
            continue
        rows: Rows = range(version.rows)
        if constraint in parent.constraints:
            rows = _changed_rows(matching, [(old[tensor], new[tensor]) for tensor in constraint.tensors])
        try:
            enforce(snapshot, [constraint], rows)
        except IntegrityError as error:
            error.hint = "Nothing was committed. If your own rows are in order, they clash with another writer's."
            raise


def _changed_rows(matching: Matching, tensors: Sequence[tuple[TensorVersion, TensorVersion]]) -> Rows:
    changed = (matching.changed(before, after)[1] for before, after in tensors)
    return matching.b.deletions.rows_at(all_of([row_array(matching.added.rows()), *changed]))


def shape_of(constraint: Constraint) -> tuple[int | None, ...]:
    return tuple(int(length) if length.isdecimal() else None for length in constraint.text.split(","))


def _require_unique(snapshot: Snapshot, constraint: Constraint, readers: Sequence[TensorReader], rows: Rows) -> None:
    for reader in readers:
        if reader.type.rank:
            raise IntegrityError(f'"{reader.spec.name}" is part of a key, and so holds only scalars')
    columns = [reader.read(range(snapshot.rows)) for reader in readers]
    arrays = [array for column in columns for array in sort_arrays(column.with_valid(None), ordered=False)]
    suspects = both_valid([column.valid for column in columns])  # a key with a NULL in it equals no other
    if len(rows) < snapshot.rows:  # only the rows that share values with the changed ones need to be sorted
        for array in arrays:
            changed = pick(array, rows)
            suspects = both_valid([suspects, (array >= changed.min()) & (array <= changed.max())])
    places = np.arange(snapshot.rows) if suspects is None else np.flatnonzero(suspects)
    if len(places) < 2:
        return
    places = places[sorted_rows([array[places] for array in arrays])]
    repeats = np.logical_and.reduce([(ordered := array[places])[1:] == ordered[:-1] for array in arrays])
    if repeats.any():
        key = _shown(snapshot, [reader.spec.name for reader in readers], int(places[np.argmax(repeats)]))
        rule = f'the unique index "{constraint.text}"' if constraint.is_index else constraint.kind.upper()
        raise IntegrityError(f"two rows would have {key}, which {rule} forbids")


def _require_shape(snapshot: Snapshot, shape: tuple[int | None, ...], name: str, rows: Rows) -> None:
    relation = relation_of_snapshot(snapshot).take(rows)
    shapes = read_shapes(relation.rows, relation.column(name))
    for axis, length in enumerate(shape):
        if length is not None and len(wrong := shapes[(shapes[:, axis] != length) & (shapes[:, axis] >= 0)]):
            found = tuple(wrong[0].tolist())
            raise IntegrityError(f'axis {axis} of "{name}" has the length {length}, but a value has the shape {found}')


def _require_check(snapshot: Snapshot, constraint: Constraint, readers: Sequence[TensorReader], rows: Rows) -> None:
    names = [reader.spec.name for reader in readers]
    if len(failing := failing_rows(relation_of_snapshot(snapshot).take(rows), constraint, names)):
        values = _shown(snapshot, names, int(rows[int(read_samples(failing.rows, failing.column("row"))[0])]))
        raise IntegrityError(f"CHECK {constraint.text} fails for a row" + f" with {values}" * bool(values))


def failing_rows(relation: Relation, check: Constraint, names: Sequence[str]) -> Relation:
    """The position of the first row for which the check is false. `names` are its tensors' names now."""
    columns = {then: relation.column(now) for then, now in zip(check.names, names, strict=True)}
    statement = parse(f'SELECT ROW_NUMBER() AS "row" FROM checked WHERE NOT {check.text} LIMIT 1')
    return run_statement(statement, None, lambda _: ("checked", Relation(relation.rows, columns)))[0]


def _shown(snapshot: Snapshot, names: Sequence[str], row: int) -> str:
    relation = relation_of_snapshot(snapshot).take(range(row, row + 1))
    scalars = {name: relation.column(name) for name in names if not relation.column(name).rank}
    values = {name: read_samples(relation.rows, expr)[0] for name, expr in scalars.items()}
    texts = {name: repr(v) if isinstance(v, str) else "NULL" if v is None else str(v) for name, v in values.items()}
    return ", ".join(f"{name} = {text[:100]}" for name, text in texts.items())
