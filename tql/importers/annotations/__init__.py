"""Images with annotation files: COCO and YOLO."""

from tql.importers.annotations.coco import COCO
from tql.importers.annotations.yolo import YOLO

FORMATS = (COCO, YOLO)
