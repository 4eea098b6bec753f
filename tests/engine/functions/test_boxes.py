"""The functions of boxes against plain Python, in every format."""

import itertools

import numpy as np
import pytest

import tql
from tests.engine.functions.picture_tables import (
    FORMATS,
    assert_rows,
    box_tensor,
    clipped,
    each,
    table,
    values,
    written_as,
)

RNG = np.random.default_rng(0)
COUNTS = [(0, 0), (0, 2), (3, 0), (None, 1), (1, None), *RNG.integers(1, 9, (20, 2))]
A, B = ([None if n is None else RNG.integers(0, 12, (n, 4)) for n in counts] for counts in zip(*COUNTS, strict=True))
SCORES = each(lambda boxes: RNG.integers(0, 4, len(boxes)) / 4, A)
LABELS = each(lambda boxes: RNG.integers(0, 2, len(boxes)), A)


@pytest.fixture(scope="module")
def ds():
    return table(
        **{name: box_tensor(name, A) for name in FORMATS},
        b=box_tensor("xyxy", B),
        small=({"dtype": "uint8"}, each(lambda boxes: boxes.astype(np.uint8) * 20, A)),
        scores=({"dtype": "float32"}, SCORES),
        labels=({"dtype": "int64"}, LABELS),
        images=({"htype": "image"}, [np.zeros((6, 9, 3), np.uint8)] * len(A)),
    )


def overlap(a, b):
    shared = np.prod(clipped([a], b)[0, 2:])
    return shared and shared / (a[2] * a[3] + b[2] * b[3] - shared)


def matrix(a, b):
    return np.reshape([overlap(*pair) for pair in itertools.product(a, b)], (len(a), len(b)))


def mean_best(a, b):
    return matrix(a, b).max(axis=1).mean() if len(a) and len(b) else float(len(a) == len(b))


def kept(boxes, scores, labels):
    result = []
    for at in np.argsort(-scores, kind="stable"):
        if not any(labels[at] == labels[other] and overlap(boxes[at], boxes[other]) > 0.1 for other in result):
            result.append(at)
    return result


AREAS = each(lambda boxes: boxes[:, 2] * boxes[:, 3], A)


def test_areas(ds, mode):
    assert_rows(values(ds, "BOX_AREA(xyxy)"), AREAS)
    assert_rows(values(ds, "BOX_AREA(small)"), each(lambda areas: areas * 400, AREAS))
    assert len(ds.query("SELECT * WHERE ANY(BOX_AREA(xyxy) > 60)")) == sum(any(a > 60) for a in AREAS if a is not None)


@pytest.mark.parametrize("name", FORMATS)
def test_moving_boxes(ds, name):
    def assert_boxes(expression, model):
        assert_rows(values(ds, expression), each(lambda boxes: written_as(name, model(boxes)), A), 1e-6)

    for source in FORMATS:
        assert_boxes(f"BOX_CONVERT({source}, '{name}')", lambda boxes: boxes)
    assert_boxes(f"BOX_CLIP({name}, [2, 3, 5, 6.5])", lambda boxes: clipped(boxes, [2, 3, 5, 6.5]))
    assert_boxes(f"BOX_CLIP({name}, BOX_CONVERT([2, 3, 5, 6], 'xyxy'))", lambda boxes: clipped(boxes, [2, 3, 5, 6]))
    assert_boxes(f"BOX_CLIP({name}, images)", lambda boxes: clipped(boxes, [0, 0, 9, 6]))
    assert_boxes(f"NORMALIZE({name}, [2, 3, 5, 8])", lambda boxes: (boxes - [2, 3, 0, 0]) / [5, 8, 5, 8])
    assert_boxes(f"NORMALIZE({name}, images)", lambda boxes: boxes / [9, 6, 9, 6])


@pytest.mark.parametrize("name", FORMATS)
def test_overlaps(ds, name):
    assert_rows(values(ds, f"IOU({name}, b)"), each(mean_best, A, B), 1e-12)
    assert_rows(values(ds, f"IOU_MATRIX({name}, b)"), each(matrix, A, B), 1e-6)
    assert_rows(values(ds, f"NMS({name}, scores, 0.1, labels)"), each(kept, A, SCORES, LABELS))
    assert_rows(values(ds, f"NMS({name}, scores, 0.1)"), each(lambda a, s: kept(a, s, 0 * s), A, SCORES))


def test_single_and_empty_boxes(ds):
    assert_rows(values(ds, "IOU_MATRIX(xyxy, [1, 2, 5, 5])"), each(lambda a: matrix(a, [[1, 2, 5, 5]])[:, 0], A), 1e-6)
    assert_rows(values(ds, "IOU(xywh, [])"), each(lambda a: float(not len(a)), A))
    assert_rows(values(ds, "BOX_AREA(xyxy[0])"), each(lambda areas: areas[0] if len(areas) else None, AREAS))
    for expression, expected in {
        "BOX_AREA([])": np.zeros(0),
        "BOX_CONVERT([], 'xyxy')": np.zeros((0, 4)),
        "NMS([], [], 0.5, [])": np.zeros(0),
        "BOX_AREA([0, 0, -2, -3])": 0,
        "IOU_MATRIX([0, 0, 2, 2], [1, 0, 2, 2])": 1 / 3,
        "IOU([0.1, 0.7, 0.2, 0.3], [0.1, 0.7, 0.2, 0.3])": 1,
        "IOU([1, 1, 0, 0], [1, 1, 0, 0])": 0,
        "IOU(['nan'::DOUBLE, 0, 2, 2], [0, 0, 2, 2])": 0,
        "NMS([[0, 0, 2, 2], [0, 0, 2, 1]], [1, 'nan'::DOUBLE], 0.5)": [1, 0],
        "IOU(xywh, NULL)": None,
        "BOX_CLIP(xywh, NULL)": None,
        "NMS(xywh, NULL, NULL)": None,
    }.items():
        assert_rows(values(ds, expression)[:1], [expected])


@pytest.mark.parametrize(
    "form",
    [
        "@[::-1]",
        "@[labels = 1]",
        "@[NMS(@, scores, 0.5)]",
        "@ * 2",
        "@ / [2, 4, 2, 4]",
        "CAST(@ AS DOUBLE)",
        "@[-1]",
        "@[0] * 2",
        "@[None]",
        "COALESCE(@, [[0, 0, 0, 0]])",
        "CASE WHEN LEN(@) > 2 THEN @ WHEN LEN(@) = 1 THEN @ * 2 END",
        "BOX_CLIP(@, images)",
    ],
)
def test_the_format_is_carried(ds, form):
    expected = values(ds, f"BOX_AREA({form.replace('@', 'xywh')})")
    view = ds.query(f"SELECT {form.replace('@', 'xyxy')} AS x")
    assert_rows(values(view, "BOX_AREA(x)"), expected)


def test_unions_and_sequences_keep_the_format(ds):
    both = ds.query("SELECT xyxy AS x UNION ALL SELECT BOX_CONVERT(cxcywh, 'xyxy')")
    assert_rows(values(both, "BOX_AREA(x)"), AREAS * 2)
    for first, second in [("xyxy", "xywh"), ("[xywh[0]]", "[xyxy[0]]")]:
        with pytest.raises(tql.BindError, match="mix formats"):
            values(ds.query(f"SELECT {first} AS x UNION ALL SELECT {second}"), "BOX_AREA(x)")
    clips = table(x=({"htype": "sequence[bbox]", "box_format": "xyxy"}, [[[[1, 1, 3, 4]], [[2, 2, 4, 4]]]]))
    assert_rows(values(clips, "BOX_AREA(x)"), [[[6], [4]]])
    assert values(clips, "IOU(x[0], [1, 1, 2, 3])") == [1]


@pytest.mark.parametrize("boxes", ["BOX_CONVERT(xywh, 'xyxy')", "BOX_CONVERT(xyxy, 'cxcywh')", "xyxy[0]", "xyxy[1:]"])
def test_a_copy_keeps_the_format(ds, boxes, memory_url):
    ds.query(f"SELECT {boxes} AS x").materialize(memory_url)
    assert_rows(values(tql.open(memory_url), "BOX_AREA(x)"), values(ds, f"BOX_AREA({boxes})"))


def test_plain_tensors_are_checked_row_by_row():
    plain = table(x=({}, [np.ones((2, 4)), np.ones((0, 0)), np.ones((4, 3))]))
    assert_rows(values(plain.query("SELECT * LIMIT 2"), "BOX_AREA(x)"), [[1, 1], []])
    with pytest.raises(tql.ExecutionError, match=r"has the shape \(4, 3\)"):
        values(plain, "IOU(x, x)")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("BOX_AREA(xyxy - xywh)", "mix formats"),
        ("BOX_AREA(COALESCE(xyxy, [[1, 1, 2, 2]]))", "mix formats"),
        ("IOU(IF(LEN(b) > 1, xyxy, cxcywh), b)", "mix formats"),
        ("BOX_AREA([xyxy[0], xyxy[1]])", "format is unknown"),
        ("BOX_AREA(AVG(xyxy, 0))", "format is unknown"),
        ("BOX_AREA(xywh[:, :3])", "expected boxes"),
        ("BOX_AREA(1)", "expected boxes"),
        ("BOX_AREA(xywh > 1)", "expected boxes"),
        ("IOU(xywh[None], b)", "expected boxes"),
        ("IOU(scores, b)", "expected boxes"),
        ("BOX_CONVERT(xywh, 'ltrb')", "no box format named"),
        ("BOX_CLIP(xywh, b)", "expected a window"),
        ("BOX_CLIP(xywh, [0, 0, -1, 1])", "at least 0"),
        ("NORMALIZE(xywh, [0, 0, 0, 1])", "more than 0"),
        ("NMS(xywh, scores[1:], 0.5)", "one score for each box"),
        ("NMS(xywh, scores, 0.5, labels[1:])", "one label for each box"),
        ("NMS(xywh, scores, 0.5, scores)", "class labels or integers"),
        ("NMS(xywh, scores, 50)", "from 0 to 1"),
    ],
)
def test_errors(ds, expression, message):
    with pytest.raises(tql.Error, match=message) as caught:
        values(ds, expression)
    assert caught.value.span
