"""Saved views: a commit, a recipe that storage does not look into, and the row numbers that the recipe refers to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tql.storage import records
from tql.storage.columns.column import DenseColumn
from tql.storage.columns.types import INT64, Array
from tql.storage.commits.history import require_whole
from tql.storage.commits.refs import Refs, ViewRef, amend, newest_refs
from tql.storage.commits.version import TensorVersion
from tql.storage.errors import CorruptionError
from tql.storage.schema import TensorSpec
from tql.storage.store import Store, needed
from tql.storage.versions.names import check_free, check_name
from tql.storage.writing.flushing import flushed
from tql.storage.writing.tensor_edits import with_rows
from tql.storage.writing.writer import Writer

_NUMBERS = TensorSpec("view-rows", "_tql/view_rows", dtype=INT64, rank=0, hidden=True, chunk_compression="zstd")


@dataclass(frozen=True)
class SavedView:
    recipe: dict[str, Any]
    numbers: TensorVersion


def view_key(record: str) -> str:
    return f"views/{record}"


def save_view(store: Store, name: str, commit_id: str, recipe: dict[str, Any], numbers: Array) -> None:
    written: tuple[Writer, str] | None = None

    def change(refs: Refs) -> dict[str, Any]:
        nonlocal written
        check_free(refs, "views", name)
        require_whole(store, refs, commit_id)
        if written is None or written[0].began_before(refs.cutoff):
            writer = Writer(store, refs.cutoff)
            written = writer, _write(writer, recipe, numbers)
        return {"views": {**refs.views, name: ViewRef(commit_id, written[1])}}

    check_name("views", name)
    amend(store, newest_refs(store), change)


def _write(writer: Writer, recipe: dict[str, Any], numbers: Array) -> str:
    tensor, record = TensorVersion.of_nulls(_NUMBERS, 0), writer.new_id()
    if len(numbers):
        tensor = writer.write_pages(flushed(writer, with_rows(writer, tensor, DenseColumn(numbers))))
    body = {"id": record, "recipe": recipe, "numbers": tensor.to_json()}
    writer.store.uploads.start(view_key(record), [records.seal(body)])
    return record


def read_view(store: Store, record: str) -> SavedView:
    def parse(body: dict[str, Any]) -> SavedView:
        if body["id"] != record:
            raise CorruptionError(f"{store.url}/{view_key(record)} holds the record of another view")
        return SavedView(dict(body["recipe"]), TensorVersion.from_json(body["numbers"]))

    with needed(store.url, view_key(record)):
        return store.read_record(view_key(record), parse)
