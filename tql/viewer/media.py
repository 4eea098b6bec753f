"""Video and audio as files for a browser, of which only the ranges that it asks for are read."""

from __future__ import annotations

import io
import wave
from dataclasses import dataclass

import numpy as np

from tql.storage.codecs.codec import ByteRanges
from tql.storage.codecs.parts import Window
from tql.viewer.columns import option_of
from tql.viewer.samples import Sample

# A type is chosen from these alone, so that no stored file is ever taken for a page or a script.
_CONTAINERS = (
    (4, b"ftyp", "{}/mp4"),
    (4, b"moov", "{}/mp4"),
    (4, b"mdat", "{}/mp4"),
    (4, b"wide", "{}/mp4"),
    (0, b"\x1a\x45\xdf\xa3", "{}/webm"),
    (8, b"AVI ", "video/x-msvideo"),
    (8, b"WAVE", "audio/wav"),
    (0, b"fLaC", "audio/flac"),
    (0, b"OggS", "audio/ogg"),
)
_OTHERS = {"video": "video/mp2t", "audio": "audio/mpeg"}
_WAV_HEADER = 44
_MOST_WAV_BYTES = 2**32 - 1 - _WAV_HEADER


def media_of(sample: Sample) -> tuple[ByteRanges, str] | None:
    """The bytes and their media type. None for a video that is an array, and for sound whose rate is not known."""
    if (kind := sample.kind) not in _OTHERS or not sample.shape:
        return None
    if sample.file is None:
        if kind != "audio" or not (rate := option_of(sample.row, sample.expr, "sample_rate")):
            return None
        length, channels = sample.shape
        fits = 0 < channels < 2**15 and 2 * max(rate, length) * channels < _MOST_WAV_BYTES
        return (_Wav(sample, length, channels, rate), "audio/wav") if fits else None
    _, data, hint, _ = sample.file.followed()
    if kind == "video":
        if not hint:
            return None
        data = Window(data, 0, len(data) - hint)  # without its index of frames
    start = bytes(data[:12])
    found = (name for at, mark, name in _CONTAINERS if start[at : at + len(mark)] == mark)
    return data, next(found, _OTHERS[kind]).format(kind)


@dataclass(frozen=True)
class _Wav:
    """An array of sound as a 16-bit file."""

    sample: Sample
    length: int
    channels: int
    rate: int

    def __len__(self) -> int:
        return _WAV_HEADER + 2 * self.length * self.channels

    def __getitem__(self, part: slice, /) -> bytes:
        start, stop, _ = part.indices(len(self))
        first, last, size = max(0, start - _WAV_HEADER), max(0, stop - _WAV_HEADER), 2 * self.channels
        if first >= last:
            return self._header()[start:stop]
        values = self.sample.array((slice(first // size, -(-last // size)),))
        if values.dtype.kind == "f":
            values = np.rint(np.nan_to_num(values).clip(-1, 1).astype(np.float64) * 32768)
        sound = values.clip(-32768, 32767).astype("<i2").tobytes()
        return self._header()[start:] + sound[first % size :][: last - first]

    def _header(self) -> bytes:
        with wave.open(output := io.BytesIO(), "wb") as file:
            file.setparams((self.channels, 2, self.rate, self.length, "NONE", ""))
            file.writeframesraw(b"")
            return output.getvalue()  # closing corrects the length to what was written
