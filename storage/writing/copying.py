"""Samples that come from another tensor, which a write takes a piece at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

from tql.storage.codecs.links import LinkedFiles
from tql.storage.columns.encoded import Stored
from tql.storage.commits.version import TensorVersion
from tql.storage.schema import TensorSpec


class Copied(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def pieces(self) -> Iterator[Copied]:
        """The samples in order, in runs that fit in memory."""

    @abstractmethod
    def conformed(self, target: TensorVersion, first_row: int, links: LinkedFiles) -> tuple[TensorSpec, Stored | None]:
        """As `conform_column`."""
