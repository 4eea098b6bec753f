"""A worker's side: one batch of the source becomes a version of its own, whose chunks are in the target's store."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xxhash import xxh3_128_hexdigest

from tql.engine.functions.box_formats import FORMATS, UNKNOWN
from tql.loader.process_pool import portable
from tql.parallel.skips import Skips
from tql.storage.allowance import linked_so_far
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.errors import Error
from tql.storage.htypes import define_tensor
from tql.storage.index import tree
from tql.storage.index.entries import ChunkEntry, Entry, HeldEntry
from tql.storage.providers.memory import MemoryProvider
from tql.storage.schema import DEFAULT_CHUNK_SIZE, TensorSpec
from tql.storage.store import Store
from tql.storage.writing import editing, schema_edits
from tql.storage.writing.draft import Draft, RowIds
from tql.storage.writing.flushing import flushed
from tql.storage.writing.writer import Writer, Written

_ID_DIGITS = 24


class Filling:
    """The rows of one piece, while they are being made."""

    def __init__(self, draft: Draft, salt: str) -> None:
        self.draft, self.skips, self._salt = draft, Skips(), salt

    def add_tensor(self, spec: TensorSpec) -> None:
        """Workers that meet one new name give it one id, so that their chunks belong together."""
        spec = replace(spec, id=xxh3_128_hexdigest(f"{self._salt}/{spec.name!r}".encode())[:_ID_DIGITS])
        self.draft.edit(lambda version: schema_edits.with_tensor(version, spec))


Fill = Callable[[Filling, Any], None]


@dataclass(frozen=True)
class Piece:
    version: Version
    skips: Skips
    seconds: float
    written: Written
    objects: Mapping[str, bytes]
    """The chunks themselves, where the store is another process's memory."""
    linked: frozenset[int]
    """What that process has linked, which the program may therefore follow."""


@dataclass(frozen=True)
class Failure:
    """Pickle would drop an error's cause, which for a user's function is what its author needs."""

    error: Error
    cause: BaseException | None


class PieceMaker:
    """The work that is sent to workers. It takes the target's tensors as they are by now, and a batch."""

    def __init__(self, writer: Writer, fill: Fill) -> None:
        self._store, self._fill, self._salt = writer.store, fill, writer.new_id()
        self._began, self._home = writer.began, os.getpid()
        self._by_thread: dict[tuple[int, int], Writer] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_thread": {}, "_home": None}

    @property
    def writers(self) -> Iterable[Writer]:
        return list(self._by_thread.values())

    def __call__(self, task: tuple[Iterable[TensorSpec], Any]) -> Piece | Failure:
        (specs, batch), began, writer = task, time.perf_counter(), self._writer()
        is_away, before = self._home != os.getpid(), writer.written()
        filling = Filling(Draft(writer, editing.with_specs(Version.empty(), specs), RowIds()), self._salt)
        try:
            self._fill(filling, batch)
        except Error as error:
            cause = error.__cause__
            if is_away:
                writer.store.uploads.abandon()
                writer.store.for_each(writer.store.provider.delete, list(writer.written().keys_since(before)))
            return Failure(error, portable(cause) if cause and is_away else cause)
        version = filling.draft.version()
        version = version.with_tensors(*(_with_chunks(writer, tensor) for tensor in version.tensors.values()))
        objects = _sent_home(writer.store, writer.written().keys_since(before)) if is_away else {}
        linked = linked_so_far() if is_away else frozenset()
        return Piece(version, filling.skips, time.perf_counter() - began, writer.written(), objects, linked)

    def _writer(self) -> Writer:
        """One for all pieces of a thread, since an index spends bytes on each writer that it names."""
        key = os.getpid(), threading.get_ident()
        if key not in self._by_thread:
            self._by_thread[key] = Writer(self._store, self._began or 0)
        return self._by_thread[key]


def spec_from(name: str, arguments: Mapping[str, Any]) -> TensorSpec:
    """From the arguments of `create_tensor`."""
    options = dict(arguments)
    usual = [options.pop(each, None) for each in ("dtype", "sample_compression", "chunk_compression", "class_names")]
    htype, hidden = options.pop("htype", "generic"), options.pop("hidden", False)
    # An export says this of a column of one box for each row, which no htype describes.
    has_boxes = htype == "generic" and options.get("box_format") in (*FORMATS, UNKNOWN)
    boxes = options.pop("box_format") if has_boxes else None
    spec = define_tensor(name, htype, *usual, hidden, options.pop("max_chunk_size", DEFAULT_CHUNK_SIZE), options)  # type: ignore[call-arg]
    return replace(spec, options={"box_format": boxes}) if boxes else spec


def _with_chunks(writer: Writer, tensor: TensorVersion) -> TensorVersion:
    """Few rows go back as they are, to share a chunk with those of other pieces."""
    held = sum(entry.raw_size for entry in tensor.index.held)
    has_chunks = any(isinstance(entry, ChunkEntry) for entry in tensor.index.entries)
    if held * (8 if has_chunks else 2) >= tensor.spec.max_chunk_size:
        return flushed(writer, tensor)
    return (
        replace(tensor, index=tree.rebuilt(tensor.index, _detached, held_only=True)) if tensor.spec.encoded else tensor
    )


def _detached(entries: Sequence[Entry]) -> list[Entry]:
    """A few files would keep all of the buffer that they were read into."""
    return [replace(each, column=each.column.compact()) if isinstance(each, HeldEntry) else each for each in entries]


def _sent_home(store: Store, keys: Iterable[str]) -> dict[str, bytes]:
    store.uploads.finish()
    if not isinstance(store.origin, MemoryProvider):
        return {}
    objects = {key: store.origin.get(key) for key in keys}
    store.for_each(store.origin.delete, list(objects))
    return objects
