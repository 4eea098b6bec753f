"""Unpacking an archive often leaves a folder around the data, which would pass for its only class."""

from __future__ import annotations

from tql.importers import annotations as annotated
from tql.importers.folder_layout import SPLIT
from tql.importers.media_kinds import KINDS
from tql.importers.places import Place
from tql.importers.tables.table_files import DOCUMENT

_DEEPEST = 4  # links may lead in a circle


def wrapped_folder(folder: Place, depth: int = 0) -> Place | None:
    """The only folder within, if that evidently is the data: it has annotations, or only classes or splits."""
    inner = [child for child, is_folder in folder.children() if is_folder or not DOCUMENT.search(child.name)]
    if len(inner) != 1 or depth == _DEEPEST or SPLIT.fullmatch(inner[0].name) or not inner[0].is_folder():
        return None
    if (folder / ".tql-export").is_file():  # which may well have only one class
        return None
    if any(each.recognises(inner[0]) for each in annotated.FORMATS):
        return inner[0]
    children = inner[0].children()
    if any(kind.has(child) for child, is_folder in children if not is_folder for kind in KINDS):
        return None
    folders = [child for child, is_folder in children if is_folder]
    is_laid_out = len(folders) > 1 or any(SPLIT.fullmatch(each.name) for each in folders)
    return inner[0] if is_laid_out else wrapped_folder(inner[0], depth + 1)
