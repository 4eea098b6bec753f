"""What create_index, delete_index and cluster_by make of a version."""

from __future__ import annotations

import numpy as np

from tql.engine.search import kinds
from tql.engine.tables.relation import relation_of_snapshot
from tql.language import syntax
from tql.language.parsing.parser import parse
from tql.language.running import run_statement
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.errors import ArgumentError, UnknownNameError, suggest
from tql.storage.reading.snapshot import Snapshot
from tql.storage.writing.reordering import reordered
from tql.storage.writing.writer import Writer


def with_index(writer: Writer, version: Version, name: str, kind: str) -> Version:
    return version.with_tensors(kinds.indexed(writer, _tensor(version, name), _kind(kind)))


def without_index(version: Version, name: str, kind: str) -> Version:
    tensor, kind = _tensor(version, name), _kind(kind)
    if kind not in tensor.searches:
        raise UnknownNameError(f'"{name}" has no {kind} index')
    return version.with_tensors(kinds.without_index(tensor, kind))


def _tensor(version: Version, name: str) -> TensorVersion:
    if not isinstance(name, str) or name not in version.specs:
        raise UnknownNameError(f"no tensor named {name!r}", hint=suggest(str(name), version.specs, "tensors"))
    return version.tensors[name]


def _kind(kind: str) -> str:
    if (name := str(kind).lower().replace("bm25", "text")) not in kinds.KINDS:
        raise ArgumentError(f"an index's kind is one of {', '.join(kinds.KINDS)}, not {kind!r}")
    return name


def clustered(writer: Writer, version: Version, keys: str) -> Version:
    if not isinstance(keys, str):
        raise ArgumentError(f'cluster_by takes what ORDER BY does, as text such as "labels, score DESC", not {keys!r}')
    statement = parse(f"SELECT * ORDER BY {keys}")
    if not isinstance(query := statement.body, syntax.Query) or query.limit or query.offset or query.sample:
        raise ArgumentError(f"cluster_by takes only what ORDER BY does, not {keys!r}")
    whole = relation_of_snapshot(Snapshot(writer.store, version))
    order = run_statement(statement, None, lambda _: ("dataset", whole))[0].source_rows()
    if order is None or len(order) != version.rows or not np.bincount(order, minlength=version.rows).all():
        raise ArgumentError(f"{keys!r} does not give each row once")
    return reordered(writer, version, order) if (np.diff(order) < 0).any() else version
