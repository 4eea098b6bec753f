"""Finding damaged image files. One that was cut short has a good header, and would fail in the middle of an epoch."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import numpy as np

from tql.storage.codecs import images
from tql.storage.codecs.jpeg_segments import SurveyedFiles
from tql.storage.errors import SampleError

_PNG = b"\x89PNG\r\n\x1a\n"


def damaged_images(files: SurveyedFiles, decode_all: bool) -> Iterator[tuple[int, SampleError]]:
    """Each one's place and fault. Unless `decode_all`, a JPEG or PNG with a sound structure is not decoded."""
    for at in range(len(files)) if decode_all else np.flatnonzero(~files.survey.is_whole).tolist():
        data = bytes(files[at].data)
        if decode_all or not _is_whole_png(data):
            try:
                sample = images.inspect(data, 3)
                images.decode_into(data, sample.hint, np.empty(sample.shape, np.uint8))
            except SampleError as error:
                yield at, error


def _is_whole_png(data: bytes) -> bool:
    """Whether it has pixels and an end, and every chunk matches its checksum."""
    view, at, has_pixels = memoryview(data), len(_PNG), False
    while data.startswith(_PNG) and (stop := at + 8 + int.from_bytes(view[at : at + 4])) + 4 <= len(data):
        if zlib.crc32(view[at + 4 : stop]) != int.from_bytes(view[stop : stop + 4]):
            break
        if (kind := data[at + 4 : at + 8]) == b"IEND":
            return has_pixels
        at, has_pixels = stop + 4, has_pixels or kind == b"IDAT"
    return False
