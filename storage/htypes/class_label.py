"""Class ids, one or a list for each row. They may be written as names; a new name gets the next id."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tql.storage.columns.column import Column
from tql.storage.columns.python import as_array
from tql.storage.columns.types import INT64, Array, DataType
from tql.storage.errors import SampleError
from tql.storage.htypes.htype import Htype
from tql.storage.schema import TensorSpec

_MOST_REMEMBERED_TENSORS = 256


class ClassLabel(Htype):
    name = "class_label"
    default_dtype = INT64
    kinds = ("int", "uint")
    shapes = ((), (None,))
    takes_class_names = True

    def __init__(self) -> None:
        self._ids_by_tensor: dict[str, tuple[tuple[str, ...], dict[str, int]]] = {}
        """Kept between calls: there may be 20,000 classes."""

    def adapt(self, spec: TensorSpec, value: Any) -> tuple[TensorSpec, Any]:
        array, dtype = as_array(value)
        if dtype.kind != "text":
            return spec, array
        spec, ids = self._ids_of(spec, array.reshape(-1).tolist())
        return spec, ids.reshape(array.shape)

    def adapt_column(self, spec: TensorSpec, column: Column, dtype: DataType) -> tuple[TensorSpec, Column, DataType]:
        if dtype.kind != "text":
            return spec, column, dtype
        names = column.strings().dictionary_encode()
        spec, ids = self._ids_of(spec, names.dictionary.to_pylist())
        return spec, column.with_values(ids[names.indices.to_numpy()].reshape(column.values.shape)), INT64

    def check_values(self, spec: TensorSpec, values: Array) -> None:
        if spec.class_names and values.size:
            low, high = values.min(), values.max()
            if low < 0 or high >= len(spec.class_names):
                raise SampleError(
                    f"no class has the id {low if low < 0 else high}: the ids are 0 to {len(spec.class_names) - 1}",
                    hint="Use None for a row without a label.",
                )

    def _ids_of(self, spec: TensorSpec, names: list[str]) -> tuple[TensorSpec, Array]:
        if names and not spec.class_names and spec.first_shape is not None:
            raise SampleError(
                f'the tensor holds ids without names, so "{names[0]}" has no id',
                hint="Give class_names when creating the tensor.",
            )
        known_names, ids = self._ids_by_tensor.get(spec.id, ((), {}))
        if known_names is not spec.class_names:
            ids = {name: index for index, name in enumerate(spec.class_names)}
        new = tuple(dict.fromkeys(str(name) for name in names if name not in ids))
        if new:
            ids = ids | {name: index for index, name in enumerate(new, len(ids))}
            spec = replace(spec, class_names=spec.class_names + new)
        if len(self._ids_by_tensor) > _MOST_REMEMBERED_TENSORS:
            self._ids_by_tensor.clear()
        self._ids_by_tensor[spec.id] = spec.class_names, ids
        return spec, np.array([ids[name] for name in names], np.int64)
