"""Which folders are splits and which are classes."""

from __future__ import annotations

import re
from collections.abc import Mapping

SPLIT = re.compile(r"(train|training|val|valid|validation|dev|eval|test|testing)\d*", re.IGNORECASE)


class Layout:
    def __init__(self, folders: Mapping[str, int]) -> None:
        """The number of files directly in each folder that has any, by its relative path."""
        paths = [tuple(folder.split("/")) for folder in folders if folder]
        self.has_splits = _has_splits(paths)
        self._depth = depth = int(self.has_splits)
        self.classes = sorted({path[depth] for path in paths if len(path) > depth})
        self._above_classes = {"/".join(path[:depth]) for path in paths if len(path) > depth} | (
            {""} if depth else set()
        )
        self.files = sum(count for folder, count in folders.items() if not self.is_astray(folder))

    def split_and_class(self, folder: str) -> tuple[str | None, str | None]:
        names = [*filter(None, folder.split("/")), None, None]
        return names[0] if self.has_splits else None, names[self._depth]

    def is_astray(self, folder: str) -> bool:
        """Whether its own files lie beside folders of splits or classes."""
        return folder in self._above_classes


def _has_splits(paths: list[tuple[str, ...]]) -> bool:
    """One folder named "train" among others is a class, as it is in COCO and CIFAR-100."""
    folders = {path[0] for path in paths}
    splits = {name for name in folders if SPLIT.fullmatch(name)}
    with_classes = {path[0] for path in paths if len(path) > 1}
    return bool(splits) and (splits == folders or len(splits & with_classes) > 1)
