"""Reading many small files, and surveying those that are JPEGs while they are in the cache, without the GIL."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tql.engine.kernels.compiler import try_function
from tql.engine.kernels.instructions import close_file, equal_bytes, file_size, lowest_bit, open_file, read_file
from tql.storage.codecs.jpeg_segments import MOST_SEGMENTS, Survey
from tql.storage.columns.types import Array

_SPARE = 64  # bytes that a search may look at beyond the last file


def read_surveyed(paths: Sequence[str], most_bytes: int) -> tuple[list[memoryview], Survey] | None:
    """The first files, up to one that cannot be read or does not fit. None until the kernel has been compiled."""
    names = np.frombuffer(os.fsencode("\0".join([*paths, ""])), np.uint8)
    starts = np.append(0, np.flatnonzero(names == 0)[:-1] + 1)
    data, stops = np.empty(most_bytes + _SPARE, np.uint8), np.zeros(len(paths) + 1, np.int64)
    frames, is_whole = np.zeros((len(paths), 3), np.int64), np.zeros(len(paths), np.uint8)
    arguments = names, starts, os.O_RDONLY | os.O_CLOEXEC, data, most_bytes, stops, MOST_SEGMENTS, frames, is_whole
    if (count := try_function(_read, *arguments, callees=_CALLEES)) is None:
        return None
    data.resize(stops[count], refcheck=False)
    view = data.data.toreadonly()
    files = [view[start:stop] for start, stop in pairwise(stops[: count + 1].tolist())]
    return files, Survey(frames[:count], is_whole[:count].view(bool))


def _read(
    names: Array,
    starts: Array,
    flags: int,
    data: Array,
    room: int,
    stops: Array,
    segments: int,
    frames: Array,
    is_whole: Array,
) -> int:
    for row in range(len(starts)):
        descriptor = open_file(names, starts[row], flags)
        if descriptor < 0:
            return row
        start, size, done = stops[row], file_size(descriptor), 0
        while done < size <= room - start:
            more = read_file(data, start + done, descriptor, size - done, done)
            if more <= 0:
                break
            done += more
        close_file(descriptor)
        if done != size:
            return row
        stops[row + 1] = start + size
        is_whole[row] = _survey(data, start, start + size, segments, frames[row])
    return len(starts)


def _survey(data: Array, at: int, stop: int, segments: int, frame: Array) -> bool:
    """As `survey_of`, for one file."""
    if at + 2 > stop or data[at] != 0xFF or data[at + 1] != 0xD8:
        return False
    following: Any
    components: Any
    bits: Any
    at, height, width, components, bits = at + 2, 0, 0, 0, 0
    is_whole = has_scan = is_odd = False
    for _ in range(segments):
        if at + 2 > stop or data[at] != 0xFF:
            break
        kind, following = data[at + 1], at + 2 + np.int64(data[at + 2]) * 256 + np.int64(data[at + 3])
        is_whole, is_frame = kind == 0xD9, 0xC0 <= kind <= 0xC2
        if following > stop or not (is_frame or 0xE0 <= kind <= 0xEF or kind in (0xC4, 0xDA, 0xDB, 0xDD, 0xFE)):
            break
        is_odd = is_odd or kind == 0xE1 or (kind == 0xDA and bits != 8)
        if is_frame:
            is_odd = is_odd or height + width + components + bits > 0 or following < at + 10
            height, width = np.int64(data[at + 5]) * 256 + data[at + 6], np.int64(data[at + 7]) * 256 + data[at + 8]
            bits, components = np.int64(data[at + 4]), np.int64(data[at + 9])
        at, has_scan = _next_mark(data, following, stop) if kind == 0xDA else following, has_scan or kind == 0xDA
    if has_scan and not is_odd:
        frame[0], frame[1], frame[2] = height, width, components
    return is_whole and has_scan


def _next_mark(data: Array, start: int, stop: int) -> int:
    for at in range(start, stop, 32):
        found = equal_bytes(data, at, np.uint8(0xFF)) & ~equal_bytes(data, at + 1, np.uint8(0))
        while found:
            place = at + lowest_bit(found)
            if data[place + 1] & 0xF8 != 0xD0:
                return place
            found &= found - np.uint64(1)
    return stop


_CALLEES = (_survey, _next_mark, equal_bytes, lowest_bit, open_file, file_size, read_file, close_file)
