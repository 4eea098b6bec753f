"""One unchanging version of a dataset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tql.storage.commits.commit import TensorVersion
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.store import Store


class Snapshot:
    def __init__(self, store: Store, rows: int, tensors: Mapping[str, TensorVersion]) -> None:
        self.store, self.rows, self.tensors = store, rows, tensors
        self.readers = {name: TensorReader(store, tensor) for name, tensor in tensors.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.store, self.rows, self.tensors)

    def shapes_reader(self, name: str) -> TensorReader | None:
        """The hidden tensor that holds a tensor's shapes. Scalars have none."""
        return self.readers.get(self.tensors[name].spec.shapes_name)
