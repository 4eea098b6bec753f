"""DICOM files, through pydicom. Pixels are the stored values: no rescaling or windowing is applied."""

from __future__ import annotations

import io
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager
from typing import Any

from tql.storage.codecs.codec import ByteRanges, Codec
from tql.storage.codecs.extras import require
from tql.storage.columns.encoded import EncodedSample
from tql.storage.columns.fitting import fit
from tql.storage.columns.types import Array, type_of_numpy
from tql.storage.errors import SampleError, UnsupportedError


@contextmanager
def _opened(data: bytes | memoryview, **options: Any) -> Iterator[Any]:
    pydicom = require("pydicom", "dicom")
    try:
        yield pydicom.dcmread(io.BytesIO(data), **options)
    except pydicom.errors.InvalidDicomError:
        raise SampleError('the bytes are not a DICOM file, which has "DICM" at offset 128') from None
    except Exception as error:  # pydicom and its plugins raise many types
        raise SampleError(f"the DICOM file cannot be decoded: {error}") from error


def pixels_of(data: bytes | memoryview) -> Array:
    """As (frames, rows, columns, samples per pixel)."""
    with _opened(data) as file:
        return file.pixel_array.reshape(-1, file.Rows, file.Columns, file.SamplesPerPixel)


def first_frame_of(data: bytes | memoryview) -> Array:
    """For people to look at, so that greater is always brighter. No other frame is decoded."""
    with _opened(data) as file:
        pixels = require("pydicom", "dicom").pixels.pixel_array(file, index=0)
        if file.PhotometricInterpretation != "MONOCHROME1":
            return pixels
        return -pixels if pixels.dtype.kind == "f" else ~pixels


class DicomCodec(Codec):
    def decode_into(self, data: bytes | memoryview, hint: int, out: Array) -> None:
        pixels = pixels_of(data)
        if pixels.size != out.size:
            raise SampleError(f"the DICOM file decodes to the shape {pixels.shape}, but {out.shape} was stored")
        out[...] = fit(pixels, type_of_numpy(pixels.dtype), type_of_numpy(out.dtype)).reshape(out.shape)

    def encode(self, array: Array, lossless: bool = False) -> EncodedSample:
        hint = "Write the file with pydicom and pass tql.read(path), or keep arrays in a generic tensor."
        raise UnsupportedError("a dicom tensor holds files, and an array cannot become one", hint=hint)

    def describe(self, data: ByteRanges, hint: int) -> dict[str, Any]:
        with _opened(data[:], stop_before_pixels=True) as file:
            return {"tags": _tags_of(file.file_meta) | _tags_of(file)}


def _tags_of(file: Any) -> dict[str, Any]:
    """By keyword, as plain Python values. Private and binary elements are left out."""
    tags = {}
    for tag in sorted(file.keys()):
        try:
            element = file[tag]
        except (ValueError, TypeError, OverflowError):  # one malformed value does not spoil the others
            continue
        if element.keyword and not isinstance(element.value, bytes):
            is_nested = element.VR == "SQ"
            tags[element.keyword] = [_tags_of(item) for item in element.value] if is_nested else _plain(element.value)
    return tags


def _plain(value: Any) -> Any:
    if isinstance(value, MutableSequence):
        return [_plain(item) for item in value]
    if value is None:
        return None
    return int(value) if isinstance(value, int) else float(value) if isinstance(value, float) else str(value)
