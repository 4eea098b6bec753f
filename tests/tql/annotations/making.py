"""Small COCO and YOLO sources, and what pycocotools makes of them."""

import contextlib
import io
import json
import uuid
import warnings

import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

import tql

WIDTH, HEIGHT = 40, 30
POSE = {"keypoints": ["head", "hand", "foot"], "skeleton": [[1, 2], [1, 3]]}
PERSON = {"id": 1, "name": "person", "supercategory": "person"}
CATEGORIES = [{"id": 90, "name": "kite", "colour": "red"}, PERSON, {"id": 18, "name": "dog"}]


def ingest(source, **options):
    return tql.ingest(source, f"mem://{uuid.uuid4().hex}", **options)


def ingest_with_report(source, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ds = ingest(source, **options)
    return ds, "\n".join(str(each.message) for each in caught)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(content) if isinstance(content, dict | list) else content
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def photo(path, size=(WIDTH, HEIGHT), orientation=1, pixels=None):
    if pixels is None:
        pixels = np.random.default_rng(list(path.name.encode())).integers(0, 256, (size[1], size[0], 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif)
    return path


def image(number, name, **more):
    return {"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT, **more}


def thing(number, image_id, category_id=18, bbox=(1, 2, 3, 4), **more):
    return {"id": number, "image_id": image_id, "category_id": category_id, "bbox": list(bbox), **more}


def document(images, annotations, categories=CATEGORIES, **more):
    return {**more, "images": images, "annotations": annotations, "categories": categories}


def one_image(folder, *annotations, categories=CATEGORIES, **stated):
    """A source with the image a.jpg, whose id is 1."""
    photo(folder / "images/a.jpg")
    return write(
        folder / "annotations/instances.json", document([image(1, "a.jpg", **stated)], annotations, categories)
    )


def packed(mask):
    runs = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def rich_source(root):
    """Instances, keypoints and captions of three images, in no order, with every form of segmentation."""
    for name in ("b.jpg", "a.png", "c.jpg"):
        photo(root / "val2017" / name)
    blob = np.zeros((HEIGHT, WIDTH), bool)
    blob[3:20, 5:9] = blob[0, 0] = blob[25:, 30:] = True
    images = [image(7, "b.jpg", license=2), image(3, "c.jpg"), image(5, "a.png", camera={"iso": 100})]
    plain = {"area": 55.123456789, "iscrowd": 0}
    person = thing(11, 7, 1, (4.07, 3.01, 20.33, 21.1), segmentation=[[4.07, 3.01, 24.4, 5.5, 12, 24.11]], **plain)
    parts = [[1, 1, 9.5, 1, 9.5, 8], [20, 20, 35.07, 20, 35.07, 28, 20, 28]]
    runs = {"size": [HEIGHT, WIDTH], "counts": [35, 10, 20, 12, 1123]}
    instances = [
        thing(40, 5, 18, (1, 1, 34.07, 27), segmentation=parts, attributes={"asleep": True}, **plain),
        person,
        thing(12, 5, 90, (0, 0, 40, 30), segmentation=packed(blob), **plain),
        thing(900100000007, 7, 18, (1, 5, 2, 12), segmentation=runs, area=22, iscrowd=1),
        thing(13, 5, 1, (2, 2, 5, 5), segmentation=[], **plain),
    ]
    header = {"info": {"year": 2017}, "licenses": [{"id": 2, "name": "CC BY"}], "type": "instances"}
    posed = {**person, "area": 55.12346, "keypoints": [10, 5, 2, 0, 0, 0, 12, 20, 1], "num_keypoints": 2}
    captions = [
        {"id": n, "image_id": at, "caption": text} for n, at, text in [(1, 7, "Ein Café"), (2, 5, "x"), (3, 7, "y")]
    ]
    write(root / "annotations/instances_val2017.json", document(images, instances, **header))
    write(root / "annotations/person_keypoints_val2017.json", document(images, [posed], [PERSON | POSE], **header))
    write(root / "annotations/captions_val2017.json", {**header, "images": images[::-1], "annotations": captions})
    return root


def oracle(path):
    with contextlib.redirect_stdout(io.StringIO()):
        return COCO(str(path))


def mask_of(coco, annotation):
    if not annotation.get("segmentation"):
        size = coco.imgs[annotation["image_id"]]
        return np.zeros((size["height"], size["width"]), bool)
    with warnings.catch_warnings(action="ignore"):  # of NumPy, about how pycocotools makes arrays
        return coco.annToMask(annotation).astype(bool)


def names_of(ds, row):
    return [ds["labels"].class_names[each] for each in ds["labels"][row]]


def contents(folder):
    """Every file by its path, with JSON parsed."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name[0] != "."]
    read = {".json": json.loads}
    return {str(path.relative_to(folder)): read.get(path.suffix, bytes)(path.read_bytes()) for path in files}
