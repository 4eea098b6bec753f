"""A folder of images, or of audio, video or DICOM, as split/class/name. Other columns go into metadata.jsonl."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tql.engine.execution.reading import pieces_of
from tql.engine.plan.expressions import Expr
from tql.engine.tables.relation import Relation
from tql.exporters.cells import plain_texts
from tql.exporters.files import MEDIA, File, files_of, media_of
from tql.exporters.format import Format, Job
from tql.exporters.lines import Lines
from tql.exporters.names import safe_part
from tql.handles.display import count_of
from tql.importers.folder_layout import SPLIT
from tql.storage.errors import ArgumentError

_METADATA = "metadata.jsonl"
_FILE_NAME = "file_name"


class _Folder:
    def __init__(self, job: Job, stack: ExitStack) -> None:
        self._job, self._stack, self._lines = job, stack, Lines()
        columns, rows = job.relation.columns, job.relation.rows
        kinds = {name: kind for name, expr in columns.items() if (kind := media_of(rows, expr))}
        if not kinds:
            hint = 'Select a tensor of such an htype, or choose format="parquet" or "webdataset".'
            raise ArgumentError("no column holds images, audio, video or DICOM", hint=hint)
        self._main, *self._beside = sorted(kinds, key=lambda name: (name != "images", kinds[name] not in MEDIA))
        self._split, self._labels = self._scalar("split"), self._scalar("labels")
        paths = filter(None, map(self._scalar, ("paths", _FILE_NAME)))
        self._paths = next((expr for expr in paths if expr.dtype.kind == "text"), None)
        self._others = {name: expr for name, expr in columns.items() if name not in kinds}
        for name, expr in list(self._others.items()):
            if expr in (self._split, self._labels, self._paths) and name in ("split", "labels", "paths", _FILE_NAME):
                del self._others[name]
        # What the folders cannot say exactly is said by the table.
        splits, labels = self._folder_names(self._split), self._folder_names(self._labels)
        self._has_table_for_each_split = bool(splits and all(map(SPLIT.fullmatch, splits)))
        if self._split and not self._has_table_for_each_split:
            self._others["split"] = self._split
        if self._labels and (self._others or self._beside or not labels or all(map(SPLIT.fullmatch, labels))):
            self._others["labels"] = self._labels
        self._tables: dict[str, BinaryIO] = {}
        self._without_file = self._arrays = 0

    def _scalar(self, name: str) -> Expr | None:
        expr = self._job.reach(name, self._job.relation.columns[self._main])
        return expr if expr and not expr.rank and (expr.dtype.is_integer or expr.dtype.kind == "text") else None

    def _folder_names(self, expr: Expr | None) -> set[str]:
        """The column's values, if each is text that can name a folder as it is. Otherwise none."""
        if expr is None or not (expr.type.class_names or expr.dtype.kind == "text"):
            return set()
        found = set[Any]()
        for piece in pieces_of(replace(self._job.relation, columns={"": expr})):
            found.update(pc.unique(self._lines.read(piece).column(0)).to_pylist())
        is_exact = all(name and safe_part(name) == name for name in found)
        return found if is_exact and len({name.casefold() for name in found}) == len(found) else set()

    def write(self) -> None:
        job, first = self._job, 0
        used = {"\0split": self._split, "\0labels": self._labels, "\0paths": self._paths}
        for piece in job.pieces({**job.relation.columns, **{name: expr for name, expr in used.items() if expr}}):
            self._write_piece(piece, first)
            first += len(piece)
        if self._without_file:
            job.notes.append(f'left out {count_of(self._without_file, "row")} in which "{self._main}" is NULL')
        if self._arrays:
            job.notes.append(f"wrote {count_of(self._arrays, 'sample')} as .npy, as no other file holds them exactly")
        job.notes.extend(self._lines.notes())

    def _write_piece(self, piece: Relation, first: int) -> None:
        places = list(self._places(piece, first))
        files = files_of(piece.rows, piece.columns[self._main])
        names = {_FILE_NAME: [self._put(file, *place) for file, place in zip(files, places, strict=True)]}
        self._without_file += files.count(None)
        for column in self._beside:
            names[f"{column}_{_FILE_NAME}"] = [
                self._put(file._replace(is_original=False), split, [column, *parts]) if main and file else None
                for main, file, (split, parts) in zip(
                    names[_FILE_NAME], files_of(piece.rows, piece.columns[column]), places, strict=True
                )
            ]
        if self._others or self._beside:
            self._describe(piece, names)

    def _places(self, piece: Relation, first: int) -> Iterator[tuple[list[str], list[str]]]:
        """For each row its split, if it has one, and the parts of its path below that."""
        splits, labels, paths = (self._texts(piece, expr) for expr in (self._split, self._labels, self._paths))
        classes, digits = set(self._labels.type.class_names if self._labels else ()), len(str(len(self._job.relation)))
        for row, (split, label, path) in enumerate(zip(splits, labels, paths, strict=True), first):
            *folders, name = (path or f"{row:0{digits}}").split("/")
            # The path may start with the split and the class that the row had when it was imported.
            if self._split and folders and (folders[0] == split or SPLIT.fullmatch(folders[0])):
                del folders[0]
            if self._labels and folders and (folders[0] == label or folders[0] in classes):
                del folders[0]
            yield [split] * (split is not None), [*[label] * (label is not None), *folders, name]

    def _texts(self, piece: Relation, expr: Expr | None) -> list[Any]:
        if expr is None:
            return [None] * len(piece)
        return plain_texts(self._lines.read(Relation(piece.rows, {"": expr})).column(0)).to_pylist()

    def _put(self, file: File | None, split: list[str], parts: list[str]) -> str | None:
        if file is None:
            return None
        self._arrays += file.ending == ".npy"
        self._table_for(split[0] if self._has_table_for_each_split else "")  # so that no stored name takes its own
        name = self._job.target.claim(*split, *parts[:-1], file.named(parts[-1]))
        self._job.target.write(name, file.data)
        return name

    def _table_for(self, split: str) -> None:
        if split not in self._tables and (self._others or self._beside):
            name = self._job.target.claim(*filter(None, [split]), _METADATA)
            self._tables[split] = self._stack.enter_context(self._job.target.open(name))

    def _describe(self, piece: Relation, names: dict[str, list[str | None]]) -> None:
        """Hugging Face looks for a table in each split's folder, with paths from there."""
        is_cut, batch = self._has_table_for_each_split, self._lines.read(replace(piece, columns=self._others))
        columns = {
            key: pa.array([name and (name.partition("/")[2] if is_cut else name) for name in found], pa.large_string())
            for key, found in names.items()
        }
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            while name in columns:
                name = f"{name}_"
            columns[name] = array
        splits = np.array([name and (name.partition("/")[0] if is_cut else "") for name in names[_FILE_NAME]], object)
        for split, table in self._tables.items():
            table.writelines(self._lines.blocks_of(pa.record_batch(columns).filter(splits == split)))


def _write(job: Job) -> None:
    with ExitStack() as stack:
        _Folder(job, stack).write()


IMAGE_FOLDER = Format("image_folder", _write, {}, fills_folder=True)
