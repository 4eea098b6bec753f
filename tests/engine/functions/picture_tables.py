"""Tables of boxes and images, and plain models of boxes."""

import uuid

import numpy as np

import tql

FORMATS = ("xywh", "xyxy", "cxcywh")


def table(**tensors):
    """Each tensor is its options and its samples."""
    with tql.create(f"mem://{uuid.uuid4().hex}") as ds:
        for name, (options, _) in tensors.items():
            ds.create_tensor(name, **options)
        ds.extend({name: list(samples) for name, (_, samples) in tensors.items()})
    return ds


def values(source, expression, params=None):
    return [row["v"] for row in source.query(f"SELECT {expression} AS v", params)]


def assert_rows(found, expected, tolerance=0):
    assert [row is None for row in found] == [row is None for row in expected]
    for ours, theirs in zip(found, expected, strict=True):
        if theirs is not None:
            assert np.shape(ours) == np.shape(theirs)
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def each(model, *columns):
    return [None if any(x is None for x in row) else model(*row) for row in zip(*columns, strict=True)]


def written_as(box_format, boxes):
    """From x, y, width and height."""
    x, y, w, h = np.moveaxis(np.asarray(boxes, float), -1, 0)
    parts = {"xywh": (x, y, w, h), "xyxy": (x, y, x + w, y + h), "cxcywh": (x + w / 2, y + h / 2, w, h)}
    return np.stack(parts[box_format], axis=-1)


def box_tensor(box_format, rows, **options):
    return {"htype": "bbox", "box_format": box_format, **options}, each(lambda row: written_as(box_format, row), rows)


def clipped(boxes, window):
    left, top, width, height = window
    result = []
    for x, y, w, h in boxes:
        x0, x1 = (min(max(at, left), left + width) for at in (x, x + w))
        y0, y1 = (min(max(at, top), top + height) for at in (y, y + h))
        result.append([x0, y0, x1 - x0, y1 - y0])
    return np.reshape(result, (-1, 4))
