"""The JSON files of a COCO export. Their records wait in a temporary file, and are written in their source's order."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from tql.exporters.names import safe_part
from tql.exporters.target import Target
from tql.importers.annotations.coco_json import LISTS
from tql.importers.annotations.coco_rows import key_of

_LAST = 2**62
_encode = json.JSONEncoder(separators=(",", ":")).encode  # ASCII, since pycocotools reads in the locale's encoding


class Document:
    def __init__(self, path: str, described: Mapping[str, Any], spool: IO[bytes]) -> None:
        """`described` is as the importer leaves it in the dataset's info."""
        self.path, self.split, self.folder = path, described["split"], described["folder"]
        self.tensors, self.is_new = set(described["tensors"]), "largest_id" not in described
        self._header, self._spool = json.loads(_encode(described["header"])), spool
        self._places = {key: array("q") for key in LISTS}
        listed = {key_of(each["id"]): each for each in reversed(self._header.get("categories") or ())}
        self.classes: Mapping[str, str] = described["classes"]
        self._category_ids = set(self.classes)
        self.categories = {
            name: listed.get(key) or {"id": int(key) if key.isdecimal() else key, "name": name}
            for key, name in self.classes.items()
        }

    @property
    def is_empty(self) -> bool:
        return not self._places["images"]

    def add(self, kind: str, record: Mapping[str, Any], position: int | None = None) -> None:
        """To one of `LISTS`. Those without a position follow the others."""
        start = self._spool.tell()
        self._places[kind].extend(
            (_LAST if position is None else position, start, self._spool.write(_encode(record).encode()))
        )

    def add_category(self, name: str, wanted: Mapping[str, Any]) -> None:
        """With another id if that one is taken."""
        if not self._header.get("categories"):
            self._header["categories"] = list(self.categories.values())
        self.categories[name] = category = dict(wanted)
        if key_of(wanted["id"]) in self._category_ids:
            category["id"] = 1 + max(int(key) if key.isdecimal() else 0 for key in self._category_ids)
        self._category_ids.add(key_of(category["id"]))
        self._header["categories"].append(category)

    def write(self, target: Target) -> None:
        header = self._header | {key: [] for key in LISTS if self._places[key]}
        with target.open(target.claim(*self.path.split("/"))) as file:
            for number, (key, value) in enumerate(header.items()):
                file.write(f"{',' if number else '{'}{_encode(key)}:".encode())
                file.writelines(self._listed(key) if key in LISTS and value == [] else [_encode(value).encode()])
            file.write(b"}\n")

    def _listed(self, kind: str) -> Iterator[bytes]:
        places = np.array(self._places[kind], np.int64).reshape(-1, 3)
        yield b"["
        for number, (_, start, size) in enumerate(places[np.argsort(places[:, 0], kind="stable")]):
            self._spool.seek(start)
            yield b",\n" * bool(number) + self._spool.read(size)
        yield b"]"


@dataclass
class Ids:
    """Those of one kind of record in a split. A record keeps the id that it asks for, unless another has it."""

    last: int
    _taken: set[str] = field(default_factory=set)
    _given: set[str] = field(default_factory=set)

    def keep(self, own: Any) -> Any:
        """For a record in its source's file, where ids may have been repeated from the start."""
        if key_of(own) in self._given:
            return self.give()
        self._taken.add(key_of(own))
        return own

    def give(self, wanted: Any = None) -> Any:
        while wanted is None or key_of(wanted) in self._taken:
            wanted = self.last = self.last + 1
        self._taken.add(key_of(wanted))
        self._given.add(key_of(wanted))
        return wanted


class Book:
    """All files of an export: those that the rows were imported from, and new ones where those have no place."""

    def __init__(self, described: Mapping[str, Any], categories: Mapping[str, Any], spool: IO[bytes]) -> None:
        """`categories` has an id for each class of the view."""
        self.sources = {path: Document(path, each, spool) for path, each in described.items()}
        self._described, self._spool, self._new = described, spool, dict[tuple[str, str], Document]()
        self._categories = {name: {"id": number, "name": name} for name, number in categories.items()}
        for source in reversed(self.sources.values()):
            self._categories |= source.categories
        self._largest_id = max((each["largest_id"] for each in described.values()), default=0)
        self._ids: dict[tuple[str, str], Ids] = {}

    def ids(self, split: str, kind: str) -> Ids:
        return self._ids.setdefault((split, kind), Ids(self._largest_id))

    def of_split(self, split: str) -> list[Document]:
        return [each for each in self.sources.values() if each.split == split]

    def document(self, split: str, tensor: str) -> Document:
        """The file that takes a split's new `boxes`, `keypoints` or `captions`."""
        known = self.of_split(split)
        if found := next((each for each in known if tensor in each.tensors), None):
            return found
        if tensor == "keypoints":
            return self.document(split, "boxes")
        if (split, tensor) not in self._new:
            self._new[split, tensor] = self._new_document(split, tensor, known)
        return self._new[split, tensor]

    def _new_document(self, split: str, tensor: str, known: Sequence[Document]) -> Document:
        first: Mapping[str, Any] = next((each["header"] for each in self._described.values()), {})
        header = {"info": first.get("info", {}), "licenses": first.get("licenses", []), "images": [], "annotations": []}
        kind, part = "instances" if tensor == "boxes" else tensor, safe_part(split) if split else ""
        header |= {"categories": []} if tensor == "boxes" else {}
        folder = known[0].folder if known else part or "images"
        described = {"header": header, "split": split, "folder": folder, "tensors": [tensor], "classes": {}}
        document = Document(f"annotations/{kind}{'_' * bool(part)}{part}.json", described, self._spool)
        for name, category in self._categories.items() if tensor == "boxes" else ():
            document.add_category(name, category)
        return document

    def category(self, document: Document, name: str) -> dict[str, Any]:
        if name not in document.categories:
            document.add_category(
                name, self._categories.get(name) or {"id": int(name) if name.isdecimal() else 1, "name": name}
            )
        return document.categories[name]

    def write(self, target: Target) -> None:
        documents = [each for each in (*self.sources.values(), *self._new.values()) if not each.is_empty]
        for document in documents or [next(iter(self.sources.values()), None) or self.document("", "boxes")]:
            document.write(target)
