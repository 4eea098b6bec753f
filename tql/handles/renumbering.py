"""Giving the class ids of one tensor the numbers that their names have in another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tql.storage.errors import SampleError
from tql.storage.htypes import htype_named
from tql.storage.htypes.htype import Wrapper
from tql.storage.schema import TensorSpec


def takes_class_names(spec: TensorSpec) -> bool:
    htype = htype_named(spec.htype)
    while isinstance(htype, Wrapper):
        htype = htype.inner
    return htype.takes_class_names


def with_classes(spec: TensorSpec, names: Sequence[str]) -> TensorSpec:
    if not spec.class_names and spec.first_shape is not None:
        hint = "To write the ids as they are, pass the tensor's numpy()."
        raise SampleError(f'the tensor holds ids without names, so "{names[0]}" has no id', hint=hint)
    combined = tuple(dict.fromkeys([*spec.class_names, *names]))
    if len(combined) > len(spec.class_names) and len(combined) - 1 > np.iinfo(spec.dtype.numpy).max:
        raise SampleError(f"together the tensors have {len(combined)} classes, which {spec.dtype} cannot number")
    return replace(spec, class_names=combined)


def renumbered(samples: list[Any], names: Sequence[str], ignored: int | None, spec: TensorSpec) -> list[Any]:
    """The spec has all these names. The id `ignored` marks unlabelled pixels, and stays."""
    ids = {name: index for index, name in enumerate(spec.class_names)}
    table = np.array([ids[name] for name in names], np.int64)
    by_id = dict(enumerate(table.tolist()))

    def convert(sample: Any) -> Any:
        if sample is None:
            return None
        if isinstance(sample, list):
            return [convert(item) for item in sample]
        if isinstance(sample, np.integer) and int(sample) in by_id:
            return by_id[int(sample)]
        old = np.asarray(sample, np.int64)
        is_class = np.ones(old.shape, bool) if ignored is None else old != ignored
        if (unknown := old[is_class & ((old < 0) | (old >= len(table)))]).size:
            raise SampleError(f"no class has the id {unknown[0]}: the ids are 0 to {len(table) - 1}")
        return np.where(is_class, table.take(old, mode="clip"), old)

    return [convert(sample) for sample in samples]
