"""How a transform's values are stored: the tensor that a new name gets, and the form of a sample that is passed on."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from tql.engine.execution.reading import has_files
from tql.engine.operators.union import branches_of
from tql.engine.tables.relation import Relation, stored_tensor
from tql.exporters.files import MEDIA, files_of
from tql.handles.copied_tensors import spec_of_copy
from tql.handles.extending import MEANINGS, CopiedColumn
from tql.handles.renumbering import takes_class_names
from tql.importers.media_kinds import htype_of_file
from tql.parallel.pieces import spec_from
from tql.storage.codecs.files import FileSample, LinkSample
from tql.storage.schema import TensorSpec
from tql.transforms.rows import Unchanged

_SAME_DECODING = ("channels", "all_axes")


def new_spec(name: str, value: Any, namesake: Unchanged | None) -> TensorSpec:
    """By its first value, and by the source's column of that name if the value is of its kind."""
    if isinstance(value, Unchanged):
        return _copied(name, value.window.relation, value.name)
    if namesake is not None:
        spec = _copied(name, namesake.window.relation, name)
        if value is None or (spec.htype != "generic" and _is_like(spec, value, namesake)):
            options = {**spec.options, "dimension": None} if "dimension" in spec.options else spec.options
            return replace(spec, first_shape=None, options=options)
    return spec_from(name, {"htype": _htype_of(value)})


def _copied(name: str, relation: Relation, column: str) -> TensorSpec:
    return spec_of_copy(name, relation.rows, relation.column(column), hidden=name in relation.hidden)


def _is_like(spec: TensorSpec, value: Any, namesake: Unchanged) -> bool:
    if isinstance(value, FileSample | LinkSample | Image.Image):
        return _htype_of(value) == spec.htype
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return False
    if array.ndim != spec.rank and array.size:
        return False
    if spec.htype == "class_label":  # other numbers than the row had may be no ids of these classes
        known = namesake.window.fresh(namesake.name, namesake.at)
        return (
            array.dtype.kind == "U"
            or not array.size
            or (array.dtype.kind in "iu" and bool(np.isin(array, known).all()))
        )
    return not array.size or array.dtype == spec.dtype.numpy or array.dtype.kind == spec.dtype.numpy.kind == "f"


def _htype_of(value: Any) -> str:
    if isinstance(value, FileSample):
        return htype_of_file(value.path, value.data)
    if isinstance(value, LinkSample):
        return f"link[{htype_of_file(value.url, b'')}]"
    if isinstance(value, Image.Image):
        return "image"
    if isinstance(value, list) and value:
        inner = _htype_of(value[0])
        return inner if inner in ("generic", "text", "json") else f"sequence[{inner}]"
    return "text" if isinstance(value, str) else "json" if isinstance(value, dict) else "generic"


class Passing:
    """Turns `Unchanged` into what a tensor takes: a file stays that file, and a class stays that class.

    Where no value can say that, it gives a `CopiedColumn` of one row, which is slower to write.
    """

    def __init__(self) -> None:
        self._sources: dict[str, TensorSpec] = {}

    def value_for(self, target: TensorSpec, sample: Unchanged) -> Any:
        relation, name = sample.window.relation, sample.name
        if name not in self._sources:
            self._sources[name] = _copied(name, relation, name)
        source = self._sources[name]
        if _means_otherwise(source, target) or (source.encoded and "link[" in target.htype):
            return _copy_of(sample)
        if source.encoded and source.htype.startswith("sequence[") and _decodes_alike(source, target):
            return _copy_of(sample)
        if source.encoded and source.htype in MEDIA and _decodes_alike(source, target):
            row, expr = relation.rows.take(range(sample.at, sample.at + 1)), relation.column(name)
            if has_files(row, expr) and (file := files_of(row, expr)[0]) and file.is_original:
                return FileSample(name, file.data)
            return _copy_of(sample)
        value = sample.value()
        is_named = source.class_names and source.htype == target.htype == "class_label" and takes_class_names(target)
        if is_named and value is not None and source.class_names != target.class_names[: len(source.class_names)]:
            return (
                np.array([source.class_names[each] for each in np.ravel(value)], object)
                .reshape(np.shape(value))
                .tolist()
            )
        return value


def _copy_of(sample: Unchanged) -> CopiedColumn | None:
    relation = sample.window.relation.take(range(sample.at, sample.at + 1))
    branch = next(each for each in branches_of(relation.rows, relation.column(sample.name)) if len(each.rows))
    stored = stored_tensor(branch.rows, branch.expr)
    is_there = stored[0].validity(stored[1])[0] if stored else sample.value() is not None
    return CopiedColumn(relation, sample.name) if is_there else None


def _means_otherwise(source: TensorSpec, target: TensorSpec) -> bool:
    """Whether the same numbers may. Plain labels are renumbered faster by their names."""
    if source.class_names != target.class_names[: len(source.class_names)] and takes_class_names(target):
        return not source.htype == target.htype == "class_label"
    stated = [(source.options.get(each), target.options.get(each)) for each in MEANINGS]
    return any(None not in pair and pair[0] != pair[1] for pair in stated)


def _decodes_alike(source: TensorSpec, target: TensorSpec) -> bool:
    is_same = (source.htype, source.dtype) == (target.htype, target.dtype) and target.rank in (None, source.rank)
    return is_same and all(source.options.get(each) == target.options.get(each) for each in _SAME_DECODING)
