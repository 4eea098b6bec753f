"""A column's samples as files: those that they were stored from, or else new ones that lose nothing."""

from __future__ import annotations

import io
import re
from typing import Any, NamedTuple, cast

import numpy as np

from tql.engine.execution.pool import parallel_map, temporary_pool
from tql.engine.execution.reading import in_lists, naming_place, read_samples
from tql.engine.operators.sequences import collected
from tql.engine.operators.union import branches_of, original_order
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import stored_tensor
from tql.exporters.names import split_ending
from tql.handles.copied_tensors import spec_of_copy
from tql.importers.tar_fields import KINDS
from tql.storage.codecs import images
from tql.storage.codecs.audio import AudioCodec
from tql.storage.codecs.decoding import decode_sample, file_of
from tql.storage.codecs.masks import MaskCodec
from tql.storage.codecs.sequences import PLAIN, SequenceCodec, pack_items
from tql.storage.codecs.video import VideoCodec
from tql.storage.columns.column import Rows
from tql.storage.columns.types import Array
from tql.storage.errors import SampleError
from tql.storage.reading.tensor_reader import TensorReader

MEDIA = ("image", "audio", "video", "dicom")
MASKS = ("segment_mask", "binary_mask")

_IMAGES = {rb"\xff\xd8": ".jpg", rb"\x89PNG": ".png", rb"RIFF....WEBP": ".webp", rb"GIF8": ".gif", rb"BM": ".bmp"}
_AUDIO = {rb"........WAVE": ".wav", rb"fLaC": ".flac", rb"OggS": ".ogg", rb"....ftyp": ".m4a", rb"\x1aE": ".mka"}
_VIDEO = {
    rb"....ftyp(?!qt)": ".mp4",
    rb"\x1aE.{,60}webm": ".webm",
    rb"\x1aE": ".mkv",
    rb"RIFF": ".avi",
    rb"(....)?G": ".ts",
}
_OTHER_FILES = {"audio": (_AUDIO, ".mp3"), "video": (_VIDEO, ".mov"), "dicom": ({}, ".dcm")}
_SAME_ENDINGS = {".jpeg": ".jpg", ".jpe": ".jpg", ".jfif": ".jpg", ".tiff": ".tif", ".dicom": ".dcm", ".opus": ".ogg"}
_LINKS_AT_ONCE = 16


class File(NamedTuple):
    data: bytes
    ending: str
    """As the bytes have it, with its dot. It is ".npy" for an array that no file of its kind holds exactly."""
    is_original: bool = True

    def named(self, path: str) -> str:
        """The path of the file that the sample came from, with another ending if these are other bytes."""
        stem, ending = split_ending(path)
        if not (ending[1:].isdigit() or KINDS.get(ending[1:].lower()) in MEDIA or ending.lower() == self.ending):
            return path + self.ending
        fits = _SAME_ENDINGS.get(ending.lower(), ending.lower()) == self.ending
        return path if fits or self.is_original else (path if ending[1:].isdigit() else stem) + self.ending


def media_of(rows: Batch, expr: Expr) -> str | None:
    """Which of `MEDIA` or `MASKS` the column holds, linked or not. None for any other, sequences too."""
    htype = spec_of_copy("column", rows, expr, False).htype if expr.rank else None
    return htype if htype in MEDIA + MASKS else None


def stored_media_of(rows: Batch, expr: Expr) -> tuple[str | None, bool]:
    """As `media_of`, but only if it is stored as files, and whether each row is a sequence of them."""
    if sequences := collected(rows, expr):
        kind, is_nested = stored_media_of(sequences.rows, sequences.expr)
        return (kind, True) if kind and not is_nested else (None, False)
    if not expr.rank or not (spec := spec_of_copy("column", rows, expr, False)).encoded:
        return None, False
    kind = spec.htype.removeprefix("sequence[").removesuffix("]")
    is_sequence = kind != spec.htype
    return (kind, is_sequence) if kind in MEDIA or (kind in MASKS and expr.rank == 2) else (None, False)


def item_files_of(rows: Batch, expr: Expr) -> list[list[File] | None]:
    """For each row of a sequence, its items' files."""
    if sequences := collected(rows, expr):
        return in_lists(files_of(sequences.items, sequences.expr), sequences.members)
    kind, branches, lists = stored_media_of(rows, expr)[0], branches_of(rows, expr), list[Any]()
    for _, part, each in branches:
        if not (len(part) and (stored := stored_tensor(part, each))):
            lists += [None] * len(part)
            continue
        reader, positions = stored
        column = reader.read_files(positions)
        for at, position in enumerate(positions):
            with naming_place(reader, position):
                lists.append((sample := column.sample(at)) and _item_files(str(kind), reader, sample))
    return [lists[at] for at in original_order(branches)]


def _item_files(kind: str, reader: TensorReader, sample: Any) -> list[File]:
    codec, dtype, files = cast(SequenceCodec, reader.codec), reader.type.dtype.numpy, []
    for item in codec.items(sample.data, sample.hint):
        alone: Any = pack_items([item], item.shape)
        if item.hint == PLAIN or (kind == "video" and not item.hint):
            files.append(_new_file(kind, decode_sample(codec, alone, dtype)[0], reader.spec.options))
        else:
            files.append(File(data := codec.original_item(alone.data, 1, 0), ending_of(data, kind)))
    return files


def files_of(rows: Batch, expr: Expr) -> list[File | None]:
    """Each row's file, or None for NULL. Linked files are fetched."""
    kind, branches, files = media_of(rows, expr), branches_of(rows, expr), list[File | None]()
    for _, part, each in branches:
        stored = stored_tensor(part, each)
        if kind and stored and stored[0].spec.encoded and len(part):
            files += _stored_files(kind, *stored)
        else:
            options = stored[0].spec.options if stored else {}
            files += _new_files(kind, read_samples(part, each), options)
    return [files[at] for at in original_order(branches)]


def _stored_files(kind: str, reader: TensorReader, positions: Rows) -> list[File | None]:
    column, codec, dtype = reader.read_files(positions), reader.codec, reader.type.dtype.numpy

    def read(at: int) -> File | None:
        if (sample := column.sample(at)) is None:
            return None
        with naming_place(reader, positions[at]):
            # These are kept in forms of TQL's own: plain frames, and several masks as one tall picture.
            is_stack = kind in MASKS and (sample.shape[2:] not in ((), (1,)) or not all(sample.shape))
            if is_stack or (kind == "video" and not sample.hint):
                return _new_file(kind, decode_sample(codec, sample, dtype), reader.spec.options)
            data = file_of(codec, sample, dtype)
        return File(data, ending_of(data, kind), kind in MEDIA)  # a stored path is never that of a mask

    if not reader.spec.htype.startswith("link["):
        return [read(at) for at in range(len(column))]
    with temporary_pool(_LINKS_AT_ONCE, "tql-export") as pool:
        return list(pool.map(read, range(len(column))))


def _new_files(kind: str | None, samples: list[Any], options: Any) -> list[File | None]:
    return list(parallel_map(lambda each: None if each is None else _new_file(kind, each, options), samples))


def _new_file(kind: str | None, array: Array, options: Any) -> File:
    try:
        data: Any = _encoded(kind, array, options) if array.size else None
    except SampleError:  # such as 16-bit colour, or five channels
        data = None
    return File(npy_of(array), ".npy", False) if data is None else File(data, ending_of(data, kind or ""), False)


def _encoded(kind: str | None, array: Array, options: Any) -> object:
    if kind == "image" and array.dtype in (np.uint8, np.uint16):
        return images.encode(array, "png").data
    if kind in MASKS and array.shape[2:] in ((), (1,)):
        return MaskCodec().encode(array).data
    if kind == "audio":
        return AudioCodec(None, options.get("sample_rate")).encode(array, lossless=True).data
    if kind == "video":
        sample: Any = (codec := VideoCodec(None, options.get("fps", 30))).encode(array, lossless=True)
        return codec.original(sample.data, sample.hint)
    return None


def npy_of(array: Array) -> bytes:
    output = io.BytesIO()
    np.save(output, array, allow_pickle=False)
    return output.getvalue()


def ending_of(data: bytes, kind: str) -> str:
    """Of a file that a tensor of this htype has accepted."""
    signatures, otherwise = _OTHER_FILES.get(kind, (_IMAGES, ".tif"))
    return next((ending for start, ending in signatures.items() if re.match(start, data, re.DOTALL)), otherwise)
