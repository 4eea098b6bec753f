"""Any JSON value for each row: a dict, a list, a string, a number or a boolean."""

from tql.storage.columns.types import JSON
from tql.storage.htypes.htype import Htype


class Json(Htype):
    name = "json"
    default_dtype = JSON
    kinds = ("json",)
    shapes = ((),)
