"""Sources that are rows and columns already."""

from tql.importers.tables.arrow import ARROW

FORMATS = (ARROW,)
