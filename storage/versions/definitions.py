"""Which tensors of two versions are the same tensor, and the definition that both of theirs fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tql.storage.columns.types import NULL
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.htypes.sequence import RAGGED
from tql.storage.schema import TensorSpec
from tql.storage.versions.samples import class_conversion

_SETTLED_BY_SAMPLES = (RAGGED, "dimension")
"""The options in which None means that no sample has said yet, as an empty sequence does not."""


class DivergenceError(Exception):
    """Two definitions cannot be combined. The message says how they differ."""


def user_tensors(version: Version) -> list[TensorVersion]:
    return [version.tensors[name] for name in version.specs]


def counterparts(
    left: Iterable[TensorVersion], right: Iterable[TensorVersion], by_name: bool = False
) -> dict[TensorVersion, TensorVersion]:
    """Pairs by id, then by the ids that merges have united, and then, if asked, by name."""
    keys: list[Callable[[TensorSpec], Iterable[str]]] = [lambda spec: [spec.id], lambda spec: [spec.id, *spec.aliases]]
    pairs: dict[TensorVersion, TensorVersion] = {}
    left, free = list(left), dict.fromkeys(right)
    for keys_of in [*keys, lambda spec: [spec.name]] if by_name else keys:
        by_key = {key: tensor for tensor in free for key in keys_of(tensor.spec)}
        for tensor in left:
            found = [by_key[key] for key in keys_of(tensor.spec) if by_key.get(key) in free]
            if found and tensor not in pairs:
                pairs[tensor] = found[0]
                del free[found[0]]
    return pairs


def successors(old: Version, new: Version) -> dict[TensorVersion, TensorVersion]:
    """What became of each tensor. One whose samples no longer compare with its old ones counts as dropped."""
    pairs = {}
    for before, after in counterparts(user_tensors(old), user_tensors(new)).items():
        try:
            combined_spec(before, after)
        except DivergenceError:
            continue
        pairs[before] = after
    return pairs


def combined_spec(ours: TensorVersion, theirs: TensorVersion) -> TensorSpec:
    """Our definition, with whatever their samples have settled and ours have not."""
    a, b = ours.spec, theirs.spec
    if a == b:
        return a
    _agreed("htype", a.htype, b.htype)
    _agreed("sample_compression", a.sample_compression, b.sample_compression, unset=...)
    filled = [tensor.spec for tensor in (ours, theirs) if tensor.summary.shape_bounds is not None]
    if len({spec.encoded for spec in filled}) > 1:
        raise DivergenceError("one holds files and the other arrays")
    dtype = _agreed("dtype", a.dtype, b.dtype, unset=NULL)
    return replace(
        a,
        dtype=dtype,
        rank=_agreed("number of axes", a.rank, b.rank),
        first_shape=b.first_shape if a.first_shape is None else a.first_shape,
        encoded=filled[0].encoded if filled else a.encoded or b.encoded,
        class_names=_combined_classes(a, b),
        options={key: _agreed_option(key, ours, theirs) for key in {**a.options, **b.options}},
        aliases=tuple(each for each in dict.fromkeys([*a.aliases, b.id, *b.aliases]) if each != a.id),
    )


def _agreed(what: str, a: Any, b: Any, unset: Any = None) -> Any:
    if a != b and unset not in (a, b):
        raise DivergenceError(f"its {what} is {a} here and {b} there")
    return b if a == unset else a


def _agreed_option(key: str, ours: TensorVersion, theirs: TensorVersion) -> Any:
    """None is a choice like any other once samples were written under it: they were not checked against the other."""
    is_chosen = key not in _SETTLED_BY_SAMPLES and any(
        tensor.spec.options.get(key) is None and tensor.summary.shape_bounds is not None for tensor in (ours, theirs)
    )
    return _agreed(key, ours.spec.options.get(key), theirs.spec.options.get(key), unset=... if is_chosen else None)


def _combined_classes(a: TensorSpec, b: TensorSpec) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(a.class_names + b.class_names))
    if names and any(not spec.class_names and spec.first_shape is not None for spec in (a, b)):
        raise DivergenceError("one has class names, and the other ids without names")
    if class_conversion(a.class_names, b.class_names) and (a.encoded or "class_label" not in a.htype):
        raise DivergenceError("their class names differ, and only class labels are renumbered")
    if len(names) > len(a.class_names) and a.dtype.is_integer and len(names) - 1 > np.iinfo(a.dtype.numpy).max:
        raise DivergenceError(f"together they have {len(names)} classes, which {a.dtype} cannot number")
    return names
