"""Strings: one for each row, or a list such as an image's captions."""

from tql.storage.columns.types import TEXT
from tql.storage.htypes.htype import Htype


class Text(Htype):
    name = "text"
    default_dtype = TEXT
    kinds = ("text",)
