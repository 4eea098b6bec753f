"""What a schema's metadata says of its columns: Hugging Face's features, and the tensors of a dataset that we wrote."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from tql.parallel.pieces import spec_from
from tql.storage.columns.types import NULL, ColumnType
from tql.storage.errors import Error

Arguments = dict[str, Any]
"""Of `create_tensor`, without the name."""

_FILE_FEATURES = {"Image": "image", "Audio": "audio", "Video": "video"}
_OF_PLAIN_NUMBERS = ("class_label", "bbox", "segment_mask", "binary_mask", "keypoints", "point_cloud", "embedding")
"""The htypes whose samples a query takes from a file as they are, alone or in a sequence."""


def features_of(schema: pa.Schema) -> dict[str, Arguments]:
    """By the name that a column or its member has as a tensor. Lists do not count: the Arrow type shows them."""
    return dict(_walk("", _entry(schema, b"huggingface", "info", "features")))


def exported_tensors(schema: pa.Schema) -> dict[str, Arguments]:
    tensors = _entry(schema, b"tql", "tensors")
    return {name: dict(arguments) for name, arguments in tensors.items() if _defines_a_tensor(arguments)}


def declared_types(schema: pa.Schema) -> dict[str, ColumnType]:
    """Of the columns whose numbers mean something. Their dtypes and shapes are for the Arrow types to say."""
    types = {}
    for name, arguments in (features_of(schema) | exported_tensors(schema)).items():
        htype = arguments.get("htype", "").replace("sequence[", "").rstrip("]")
        if (htype in _OF_PLAIN_NUMBERS or "box_format" in arguments) and _defines_a_tensor(arguments):
            spec = spec_from("column", arguments)
            types[name] = ColumnType(NULL, (), spec.htype, spec.class_names, spec.options.get("box_format"))
    return types


def _defines_a_tensor(arguments: Any) -> bool:
    """A later release may write htypes or options that this one lacks."""
    try:
        spec_from("column", arguments)
    except (Error, TypeError, ValueError):
        return False
    return isinstance(arguments, Mapping)


def _entry(schema: pa.Schema, key: bytes, *path: str) -> Mapping[str, Any]:
    """Metadata that cannot be read says nothing, and the columns' types then decide alone."""
    try:
        value = json.loads((schema.metadata or {})[key])
        for step in path:
            value = value[step]
    except (LookupError, TypeError, ValueError, RecursionError):
        return {}
    return value if isinstance(value, Mapping) else {}


def _walk(name: str, feature: Any) -> Iterator[tuple[str, Arguments]]:
    if isinstance(feature, list) and feature:  # an older spelling of a list
        yield from _walk(name, feature[0])
    elif not isinstance(feature, Mapping):
        return
    elif not isinstance(kind := feature.get("_type"), str):
        for member, inner in feature.items():
            yield from _walk(f"{name}/{member}" if name else member, inner)
    elif "feature" in feature:
        yield from _walk(name, feature["feature"])
    elif kind in _FILE_FEATURES:
        yield name, {"htype": _FILE_FEATURES[kind]}
    elif kind == "ClassLabel" and isinstance(names := feature.get("names"), list):
        yield name, {"htype": "class_label", "class_names": distinct_classes([str(each) for each in names])}


def distinct_classes(names: list[str]) -> list[str]:
    """ImageNet has two classes named "crane". The later one gets its id after its name."""
    firsts = {name: number for number, name in reversed(list(enumerate(names)))}
    return [name if firsts[name] == number else f"{name} ({number})" for number, name in enumerate(names)]
