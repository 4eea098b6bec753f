"""A column of samples that are still in their files' bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from tql.storage.columns.buffers import untouched
from tql.storage.columns.column import Column, Rows, pick
from tql.storage.columns.types import Array


@dataclass(frozen=True)
class EncodedSample:
    data: bytes | memoryview | Tiles
    shape: tuple[int, ...]
    hint: int = 0
    """A number that the codec needs beside the bytes, such as an image's EXIF orientation."""


@dataclass(frozen=True, eq=False)
class Tiles:
    """A large sample as one file for each tile, in C order."""

    tile_shape: tuple[int, ...]
    tiles: tuple[EncodedSample, ...]
    original: EncodedSample | None = None
    """The file that the tiles were cut from."""

    def __len__(self) -> int:
        return sum(len(part.data) for part in (*self.tiles, self.original) if part)


@dataclass(frozen=True, eq=False)
class EncodedColumn:
    """One buffer per row, so that gathering rows copies no bytes. A NULL row's buffer is empty."""

    files: Sequence[bytes | memoryview | Tiles]
    shapes: Array
    hints: Array
    valid: Array | None = None

    def __len__(self) -> int:
        return len(self.files)

    def row_shapes(self) -> Array:
        return self.shapes

    def sample(self, row: int) -> EncodedSample | None:
        if self.valid is not None and not self.valid[row]:
            return None
        return EncodedSample(self.files[row], tuple(self.shapes[row].tolist()), int(self.hints[row]))

    def take(self, rows: Rows) -> EncodedColumn:
        valid = None if self.valid is None else pick(self.valid, rows)
        return EncodedColumn([self.files[row] for row in rows], pick(self.shapes, rows), pick(self.hints, rows), valid)

    def compact(self) -> EncodedColumn:
        """With a copy of the files, which keeps alive nothing that they were cut from."""
        room, files = untouched(sum(len(file) for file in self.files if not isinstance(file, Tiles))), list(self.files)
        for row, file in enumerate(files):
            if not isinstance(file, Tiles):
                room[: len(file)] = file
                files[row], room = room[: len(file)].toreadonly(), room[len(file) :]
        return EncodedColumn(files, self.shapes.copy(), self.hints.copy(), self.valid)

    def with_bytes(self, change: Callable[[bytes | memoryview, int], bytes]) -> EncodedColumn:
        """The same rows, each with other bytes that are made from its bytes and hint. None may be tiled."""
        files: list[bytes] = []
        for sample in map(self.sample, range(len(self))):
            assert sample is None or not isinstance(sample.data, Tiles)
            files.append(b"" if sample is None else change(cast(bytes, sample.data), sample.hint))
        return replace(self, files=files)

    @staticmethod
    def of(samples: Sequence[EncodedSample | None], rank: int) -> EncodedColumn:
        blank = EncodedSample(b"", (0,) * rank)
        filled = [sample or blank for sample in samples]
        valid = np.array([sample is not None for sample in samples], bool)
        return EncodedColumn(
            [sample.data for sample in filled],
            np.array([sample.shape for sample in filled], np.int64).reshape(len(filled), rank),
            np.array([sample.hint for sample in filled], np.int64),
            None if valid.all() else valid,
        )

    @staticmethod
    def concat(columns: Sequence[EncodedColumn]) -> EncodedColumn:
        valid = None
        if any(column.valid is not None for column in columns):
            valid = np.concatenate([np.ones(len(c), bool) if c.valid is None else c.valid for c in columns])
        return EncodedColumn(
            [file for column in columns for file in column.files],
            np.concatenate([column.shapes for column in columns]),
            np.concatenate([column.hints for column in columns]),
            valid,
        )


Stored = Column | EncodedColumn
