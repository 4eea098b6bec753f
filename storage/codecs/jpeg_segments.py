"""The segments of a JPEG file, which give its size, and show whether it is whole, without decoding it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
_EXIF_OR_XMP, _SCAN, _END = 0xE1, 0xDA, 0xD9
_TABLES_AND_NOTES = frozenset([0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)])
_WITHOUT_ORIENTATION = _TABLES_AND_NOTES - {_EXIF_OR_XMP}
_KNOWN = _TABLES_AND_NOTES | {*_FRAMES, _SCAN}
_SCANNED_AT_ONCE = 256 << 10  # what stays in the processor's cache


def plain_frame(data: bytes) -> tuple[int, int, int] | None:
    """The height, width and components of an 8-bit JPEG that has no EXIF. None for any other file."""
    if data[:2] != b"\xff\xd8":
        return None
    at, frame = 2, None
    try:
        while data[at] == 0xFF:
            if (kind := data[at + 1]) not in _WITHOUT_ORIENTATION:
                if kind == _SCAN:
                    return frame
                if kind not in _FRAMES or frame or data[at + 4] != 8:
                    return None
                frame = data[at + 5] << 8 | data[at + 6], data[at + 7] << 8 | data[at + 8], data[at + 9]
            at += 2 + (data[at + 2] << 8 | data[at + 3])
    except IndexError:
        pass
    return None


def are_whole(files: Sequence[bytes]) -> list[bool]:
    """Whether each leads from its start to its end mark through known segments, with no stray mark in a scan."""
    joined = b"".join(files)
    marks, start, verdicts = _marks_in(joined), 0, []
    for file in files:
        verdicts.append(file[:2] == b"\xff\xd8" and _is_whole(joined, start + 2, start + len(file), marks))
        start += len(file)
    return verdicts


def _marks_in(data: bytes) -> list[int]:
    """Within a scan, 0xFF is followed by 0 or by the number of a restart."""
    array, found = np.frombuffer(data, np.uint8), [np.zeros(0, np.int64)]
    for start in range(0, len(array) - 1, _SCANNED_AT_ONCE):
        block = array[start : start + _SCANNED_AT_ONCE + 1]
        found.append(((block[:-1] == 0xFF) & (block[1:] != 0)).nonzero()[0] + start)
    places = np.concatenate(found)
    return [*places[array[places + 1] & 0xF8 != 0xD0].tolist(), len(data)]


def _is_whole(data: bytes, at: int, stop: int, marks: Sequence[int]) -> bool:
    has_scan = False
    while at + 4 <= stop and data[at] == 0xFF and (kind := data[at + 1]) in _KNOWN:
        at += 2 + (data[at + 2] << 8 | data[at + 3])
        if kind == _SCAN and at < stop:
            at, has_scan = marks[bisect_left(marks, at)], True
    return has_scan and at + 2 <= stop and data[at] == 0xFF and data[at + 1] == _END
