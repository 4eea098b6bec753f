"""The kinds of file that tensors hold, and how a file's name or its first bytes tell its kind."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass

from tql.importers.places import Place, Run
from tql.storage.codecs import images
from tql.storage.codecs.containers import first_stream
from tql.storage.errors import Error

_SIGNATURE_BYTES = 132


@dataclass(frozen=True)
class Kind:
    htype: str
    tensor: str
    one: str
    plural: str
    endings: tuple[str, ...]
    signature: re.Pattern[bytes] | None = None
    """For files without an ending."""

    def among(self, run: Run) -> tuple[Run, Run]:
        """The files of this kind, and the others."""
        endings = self.endings
        if all([name.lower().endswith(endings) for name in run.names]):  # noqa: C419
            return run, run.only(())
        found = list(map(self.has, run.places()))
        own, others = ([at for at, each in enumerate(found) if each is wanted] for wanted in (True, False))
        return run.only(own), run.only(others)

    def has(self, file: Place) -> bool:
        if (name := file.name.lower()).endswith(self.endings):
            return True
        # A scanner names its files by numbers and dots.
        is_bare = ("." not in name and name != "dicomdir") or name.rpartition(".")[2].isdigit()
        return bool(
            self.signature and is_bare and file.is_file() and self.signature.match(file.read(0, _SIGNATURE_BYTES))
        )


_IMAGE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_IMAGE_ENDINGS = (".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".png", ".bmp", ".gif", ".tif", ".tiff")
IMAGES = Kind("image", "images", "an image", "images", _IMAGE_ENDINGS, _IMAGE_SIGNATURE)
# On a tie the first wins: a picture beside each recording is its cover.
KINDS = (
    Kind("video", "videos", "a video", "videos", (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts")),
    Kind("audio", "audio", "audio", "audio files", (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mka")),
    Kind(
        "dicom",
        "dicom",
        "a DICOM file",
        "DICOM files",
        (".dcm", ".dicom", ".ima"),
        re.compile(rb".{128}DICM", re.DOTALL),
    ),
    IMAGES,
)


def htype_of_file(name: str, data: bytes) -> str:
    """A file that gives no sign is taken for an image, whose check then names it."""
    named = next((kind.htype for kind in KINDS if name.lower().endswith(kind.endings)), None)
    return _signed_htype(data) or named or htype_of_bytes(data) or IMAGES.htype


def htype_of_bytes(data: bytes) -> str | None:
    """None for what is no such file."""
    if (signed := _signed_htype(data)) or not data:
        return signed
    with suppress(Error):
        images.inspect(data, 3)
        return IMAGES.htype
    for htype in ("video", "audio"):
        with suppress(Error), first_stream(data, htype):
            return htype
    return None


def _signed_htype(data: bytes) -> str | None:
    return next((kind.htype for kind in KINDS if kind.signature and kind.signature.match(data)), None)
