"""The segments of many JPEG files at once, which give each one's size and show whether it is whole."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tql.storage.codecs.files import FileSample
from tql.storage.columns.types import Array

_START, _END, _SCAN, _EXIF_OR_XMP = 0xFFD8, 0xFFD9, 0xFFDA, 0xFFE1
_FRAMES = [0xFFC0, 0xFFC1, 0xFFC2]  # baseline, extended and progressive
_IS_SEGMENT = np.zeros(1 << 16, bool)
_IS_SEGMENT[[*_FRAMES, 0xFFC4, _SCAN, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)]] = True
_HEAD_BYTES = 8 << 10
MOST_SEGMENTS = 100
_SCANNED_AT_ONCE = 128 << 10  # what stays in the processor's cache


class Survey(NamedTuple):
    frames: Array
    """The height, width and components of each 8-bit JPEG without EXIF. Any other file has zeros."""
    is_whole: Array
    """Whether it leads from its start to its end mark through known segments, with no stray mark in a scan."""


class SurveyedFiles(list[FileSample]):
    """Files that need not be looked through again."""

    def __init__(self, files: Iterable[FileSample], survey: Survey | None = None) -> None:
        super().__init__(files)
        self.survey = survey or survey_of([file.data for file in self])


def frames_of(files: Sequence[FileSample]) -> Array:
    if isinstance(files, SurveyedFiles):
        return files.survey.frames
    return survey_of([file.data[:_HEAD_BYTES] for file in files]).frames


def survey_of(files: Sequence[bytes]) -> Survey:
    """Each step takes the next segment of every file."""
    joined, frames = _Joined(files), np.zeros((len(files), 4), np.int64)
    is_whole, has_scan, is_odd = np.zeros((3, len(files)), bool)
    rows, at = joined.after_start()
    marks = joined.marks() if len(rows) else at
    for _ in range(MOST_SEGMENTS):
        if not len(rows):
            break
        stops, mark, following = joined.stops[rows], joined.word(at), at + 2 + joined.word(at + 2)
        is_whole[rows[(mark == _END) & (at + 2 <= stops)]] = True
        if not (goes_on := _IS_SEGMENT[mark] & (following <= stops)).all():
            rows, at, mark, following = rows[goes_on], at[goes_on], mark[goes_on], following[goes_on]
        if (is_frame := mark <= _FRAMES[-1]).any():
            framed, place = rows[is_frame], at[is_frame]
            is_odd[framed] |= frames[framed].any(axis=1) | (following[is_frame] < place + 10)
            frames[framed] = joined.word(place[:, None] + [5, 7, 8, 3]) & [0xFFFF, 0xFFFF, 0xFF, 0xFF]
        is_odd[rows[mark == _EXIF_OR_XMP]] = True
        if (is_scan := mark == _SCAN).any():
            has_scan[rows[is_scan]] = True
            is_odd[rows[is_scan]] |= frames[rows[is_scan], 3] != 8
            following[is_scan] = marks[marks.searchsorted(following[is_scan])]
        at = following
    return Survey(frames[:, :3] * (has_scan & ~is_odd)[:, None], is_whole & has_scan)


class _Joined:
    def __init__(self, files: Sequence[bytes]) -> None:
        self._sizes = np.fromiter(map(len, files), np.int64, len(files))
        self.data, self.stops = np.frombuffer(b"".join([*files, b"\0\0"]), np.uint8), self._sizes.cumsum()
        self._words = np.ndarray(len(self.data) - 1, ">u2", self.data, strides=(1,))

    def word(self, at: Array) -> Array:
        return self._words[np.minimum(at, len(self._words) - 1)].astype(np.int64)

    def after_start(self) -> tuple[Array, Array]:
        starts = self.stops - self._sizes
        rows = np.flatnonzero(self.word(starts) == _START)
        return rows, starts[rows] + 2

    def marks(self) -> Array:
        """Within a scan, 0xFF is followed by 0 or by the number of a restart. The last place is past all files."""
        found = []
        for start in range(0, len(self.data) - 1, _SCANNED_AT_ONCE):
            block = self.data[start : start + _SCANNED_AT_ONCE + 1]
            found.append(((block[:-1] == 0xFF) & (block[1:] != 0)).nonzero()[0] + start)
        places = np.concatenate(found)
        return np.append(places[self.data[places + 1] & 0xF8 != 0xD0], len(self.data))
