"""Images with annotation files: COCO and YOLO."""

from tql.importers.format import Format

FORMATS: tuple[Format, ...] = ()
