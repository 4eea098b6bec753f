"""What the numbers in a table's columns mean, where its files' metadata says so: classes, boxes and the like."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tql.engine.functions.box_formats import PLAIN
from tql.federation.metadata import declared_types
from tql.federation.parts import PartedTable
from tql.storage.columns.types import ColumnType
from tql.storage.errors import UnsupportedError
from tql.storage.htypes import htype_named


class Meant(NamedTuple):
    type: ColumnType
    has_unlabelled: bool = False
    """Whether a row may hold -1, which Hugging Face writes for one without a label."""


class Meanings:
    def __init__(self, table: PartedTable) -> None:
        self._table = table
        distinct: dict[Any, Mapping[str, ColumnType]] = {}  # shards repeat their metadata, which may be long
        self._by_file: dict[int, Mapping[str, ColumnType]] = {}
        for file in range(len(table.files)):
            schema = table.schema_of(file)
            if (key := tuple((schema.metadata or {}).items())) not in distinct:
                distinct[key] = declared_types(schema)
            self._by_file[file] = distinct[key]
        self._names = {name for each in distinct.values() for name in each}

    def of(self, name: str, plain: ColumnType) -> Meant:
        """`plain` is the type by Arrow's alone. Files that disagree raise an UnsupportedError."""
        if name not in self._names or not (plain.dtype.is_number or plain.dtype.kind == "bool"):
            return Meant(plain)
        meant = self._agreed(name, plain)
        if plain.dtype.kind not in htype_named(meant.htype).kinds:
            return Meant(plain)
        if meant.htype != "class_label" or not meant.class_names:
            return Meant(meant)
        bounds = [self._table.id_bounds(part, name) for part in self._table.parts]
        # Only a whole row can be NULL, so a list that holds -1 is of plain integers, as in an import.
        lowest = 0 if plain.rank else -1
        if any(each and not lowest <= each[0] <= each[1] < len(meant.class_names) for each in bounds):
            return Meant(plain)
        return Meant(meant, not plain.rank and plain.dtype.kind == "int" and any(not b or b[0] < 0 for b in bounds))

    def _agreed(self, name: str, plain: ColumnType) -> ColumnType:
        table = self._table
        # A file without a value of the column has no say, unless none has any.
        files = dict.fromkeys(part.file for part in table.parts if table.nulls(part, name) != part.rows)
        types = {file: _described(plain, self._by_file[file].get(name)) for file in files or self._by_file}
        fullest = max(types, key=lambda file: (len(types[file].class_names), types[file] != plain))
        meant = types[fullest]
        for file, own in types.items():
            # Classes that were added between two exports leave the earlier ids as they were.
            if own.class_names != meant.class_names[: len(own.class_names) or None]:
                what, remedy = "class names", "CLASS_NAME"
            elif (own.box_format or PLAIN) != (meant.box_format or PLAIN):
                what, remedy = "box formats", "BOX_CONVERT"
            else:
                continue
            paths = " and ".join(table.files[each].path for each in sorted((file, fullest)))
            raise UnsupportedError(f"{paths} differ in its {what}. Query them apart, with {remedy} and UNION ALL")
        return meant


def _described(plain: ColumnType, declared: ColumnType | None) -> ColumnType:
    """Another tool may have rewritten the values, and kept the metadata."""
    if declared is None:
        return plain
    shapes = htype_named(declared.htype).shapes
    if not shapes:  # a generic column of boxes
        return replace(plain, box_format=declared.box_format) if plain.shape[-1:] in ((4,), (None,)) else plain
    if not any(
        len(shape) == plain.rank and all(None in (a, b) or a == b for a, b in zip(shape, plain.shape, strict=True))
        for shape in shapes
    ):
        return plain
    return replace(declared, dtype=plain.dtype, shape=plain.shape)
