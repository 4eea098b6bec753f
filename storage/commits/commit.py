"""A commit record: one whole version of a dataset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from tql.storage import records
from tql.storage.errors import ArgumentError, CorruptionError, UnsupportedError
from tql.storage.htypes import htype_named
from tql.storage.ids import checked_id, new_id
from tql.storage.index.entries import Entry, entry_from_json, entry_to_json
from tql.storage.index.statistics import Summary
from tql.storage.providers.provider import MissingObjectError
from tql.storage.schema import TensorSpec
from tql.storage.store import Store


@dataclass(frozen=True)
class TensorVersion:
    spec: TensorSpec
    index: tuple[Entry, ...] = ()
    summary: Summary = Summary()  # noqa: RUF009  (immutable)


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    message: str
    time: datetime
    rows: int
    tensors: Mapping[str, TensorVersion]


def write_commit(
    store: Store, parents: tuple[str, ...], message: str, rows: int, tensors: Mapping[str, TensorVersion]
) -> Commit:
    """Store the record. It is no part of the dataset until a reference names it."""
    commit = Commit(new_id(), parents, message, datetime.now(UTC), rows, tensors)
    body = vars(commit) | {"time": commit.time.isoformat(), "tensors": list(map(_tensor_to_json, tensors.values()))}
    store.write(f"commits/{commit.id}", [records.seal(body)])
    return commit


def read_commit(store: Store, commit_id: str) -> Commit:
    try:
        commit = store.read_record(f"commits/{commit_id}", _commit_from_json)
    except MissingObjectError:
        raise CorruptionError(f"{store.url}/commits/{commit_id} is missing") from None
    if commit.id != commit_id:
        raise CorruptionError(f"{store.url}/commits/{commit_id} holds the record of another commit")
    return commit


def _tensor_to_json(tensor: TensorVersion) -> dict[str, Any]:
    return {
        "spec": tensor.spec.to_json(),
        "summary": tensor.summary.to_json(),
        "index": [entry_to_json(entry) for entry in tensor.index],
    }


def _commit_from_json(body: dict[str, Any]) -> Commit:
    tensors = {}
    for record in body["tensors"]:
        spec = TensorSpec.from_json(record["spec"])
        try:
            htype_named(spec.htype)
        except ArgumentError:
            raise UnsupportedError(
                f'the tensor "{spec.name}" has the unknown htype "{spec.htype}"', hint="Upgrade TQL."
            ) from None
        index = tuple(map(entry_from_json, record["index"]))
        if sum(entry.rows for entry in index) != body["rows"]:
            raise ValueError(f'the index of "{spec.name}" does not cover the rows')
        tensors[spec.name] = TensorVersion(spec, index, Summary.from_json(record["summary"]))
    parents = tuple(map(checked_id, body["parents"]))
    return Commit(body["id"], parents, body["message"], datetime.fromisoformat(body["time"]), body["rows"], tensors)
