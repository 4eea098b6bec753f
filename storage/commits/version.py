"""A dataset's whole content as one immutable value, committed or not."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tql.storage.constraints import Constraint
from tql.storage.errors import ArgumentError, UnsupportedError
from tql.storage.htypes import htype_named
from tql.storage.index.encoding import entries_from_json, entries_to_json
from tql.storage.index.entries import Node, NullEntry
from tql.storage.index.statistics import Summary
from tql.storage.schema import DELETED, DELETED_SPEC, ROW_ID, ROW_ID_SPEC, TensorSpec


@dataclass(frozen=True, eq=False)
class SearchIndex:
    id: str
    tensor: str
    """The id of the tensor whose chunks it describes."""
    parts: Mapping[str, TensorVersion]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"parts": {name: part.to_json() for name, part in self.parts.items()}}

    @staticmethod
    def from_json(record: dict[str, Any]) -> SearchIndex:
        parts = {name: TensorVersion.from_json(part) for name, part in dict(record["parts"]).items()}
        return SearchIndex(str(record["id"]), str(record["tensor"]), parts)


@dataclass(frozen=True, eq=False)
class TensorVersion:
    spec: TensorSpec
    index: Node
    summary: Summary
    info: Mapping[str, Any] = field(default_factory=dict)
    searches: Mapping[str, SearchIndex] = field(default_factory=dict)
    """By kind."""

    @staticmethod
    def of_nulls(spec: TensorSpec, rows: int) -> TensorVersion:
        return TensorVersion(spec, Node((NullEntry(rows),) if rows else ()), Summary(nulls=rows))

    @property
    def row_size(self) -> int:
        """Roughly the bytes of a sample that is not NULL."""
        return max(1, self.summary.size // max(1, self.index.rows - self.summary.nulls))

    def to_json(self) -> dict[str, Any]:
        index = entries_to_json(self.index.entries)
        record = {"spec": self.spec.to_json(), "summary": self.summary.to_json(), "index": index, "info": self.info}
        searches = {kind: each.to_json() for kind, each in self.searches.items()}
        return record | {"searches": searches} if searches else record

    @staticmethod
    def from_json(record: dict[str, Any]) -> TensorVersion:
        spec = TensorSpec.from_json(record["spec"])
        try:
            htype_named(spec.htype)
        except ArgumentError:
            message = f'the tensor "{spec.name}" has the unknown htype "{spec.htype}"'
            raise UnsupportedError(message, hint="Upgrade TQL.") from None
        index = Node(entries_from_json(record["index"]))
        searches = {kind: SearchIndex.from_json(each) for kind, each in dict(record.get("searches", {})).items()}
        return TensorVersion(spec, index, Summary.from_json(record["summary"]), dict(record["info"]), searches)


@dataclass(frozen=True, eq=False)
class Version:
    """A row has one *position* in every tensor. Its number, as users count, leaves out the deleted ones before it."""

    positions: int
    deleted: int
    tensors: Mapping[str, TensorVersion]
    info: Mapping[str, Any]
    constraints: tuple[Constraint, ...] = ()

    @staticmethod
    def empty() -> Version:
        return Version(0, 0, {spec.name: TensorVersion.of_nulls(spec, 0) for spec in (ROW_ID_SPEC, DELETED_SPEC)}, {})

    @property
    def rows(self) -> int:
        return self.positions - self.deleted

    @property
    def specs(self) -> dict[str, TensorSpec]:
        """Of the tensors that users created."""
        return {name: tensor.spec for name, tensor in self.tensors.items() if not tensor.spec.is_internal}

    @property
    def index_parts(self) -> list[TensorVersion]:
        indexes = (index for tensor in self.tensors.values() for index in tensor.searches.values())
        return [part for index in indexes for part in index.parts.values()]

    def with_tensors(self, *tensors: TensorVersion) -> Version:
        return replace(self, tensors={**self.tensors, **{tensor.spec.name: tensor for tensor in tensors}})

    def to_json(self) -> dict[str, Any]:
        tensors = [tensor.to_json() for tensor in self.tensors.values()]
        return vars(self) | {"tensors": tensors, "constraints": [each._asdict() for each in self.constraints]}

    @staticmethod
    def from_json(body: dict[str, Any]) -> Version:
        tensors = {tensor.spec.name: tensor for tensor in map(TensorVersion.from_json, body["tensors"])}
        for name in (ROW_ID, DELETED, *tensors):
            if tensors[name].index.rows != body["positions"]:
                raise ValueError(f'the index of "{name}" does not cover the rows')
        if not 0 <= body["deleted"] <= body["positions"]:
            raise ValueError("it has more deleted rows than rows")
        constraints = tuple(map(Constraint.from_json, body.get("constraints", ())))
        if {id_ for each in constraints for id_ in each.tensors} - {tensor.spec.id for tensor in tensors.values()}:
            raise ValueError("a constraint names a tensor that it lacks")
        return Version(int(body["positions"]), int(body["deleted"]), tensors, dict(body["info"]), constraints)
