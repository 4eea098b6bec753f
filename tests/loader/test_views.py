"""Views whose rows are not simply a dataset's, against plain Python."""

import numpy as np
import pytest

import tql
from tests.storage.nested import unnested

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 4, 5, 3), np.uint8)
BOXES = [np.arange(row % 3 * 4).reshape(-1, 4) + row for row in range(30)]
LIVE = [row for row in range(30) if row not in (3, 17)]
CLIPS = {clip: [row for row in LIVE if row // 4 == clip] for clip in range(8)}

VIEWS = {
    "SELECT id, images WHERE id % 3 > 0 ORDER BY id DESC": [(row, IMAGES[row]) for row in LIVE[::-1] if row % 3],
    "SELECT a.images AS x, b.images AS y FROM dataset a JOIN dataset b ON b.id = a.id // 2 ORDER BY a.id": [
        (IMAGES[row], IMAGES[row // 2]) for row in LIVE if row // 2 in LIVE
    ],
    "SELECT a.id, b.images, b.boxes FROM dataset a LEFT JOIN dataset b ON b.id = a.id + 9 ORDER BY a.id": [
        (row, IMAGES[row + 9], BOXES[row + 9]) if row + 9 in LIVE else (row, None, None) for row in LIVE
    ],
    "SELECT id, images WHERE id > 20 UNION ALL SELECT id, images[::-1] WHERE id < 25": [
        *((row, IMAGES[row]) for row in LIVE if row > 20),
        *((row, IMAGES[row, ::-1]) for row in LIVE if row < 25),
    ],
    "SELECT images, UNNEST(boxes) AS box": [(IMAGES[row], box) for row in LIVE for box in BOXES[row]],
    "SELECT UNNEST(images) AS line WHERE id < 9": [(line,) for row in LIVE if row < 9 for line in IMAGES[row]],
    "SELECT id // 4 AS clip, images, boxes GROUP BY clip ORDER BY clip": [
        (clip, IMAGES[rows], [BOXES[row] for row in rows]) for clip, rows in CLIPS.items()
    ],
    "SELECT images[:2, 1:] AS start FROM (SELECT id // 4 AS clip, images GROUP BY clip) ORDER BY clip": [
        (IMAGES[rows][:2, 1:],) for rows in CLIPS.values()
    ],
}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    with tql.create(tmp_path_factory.mktemp("views")) as ds:
        ds.create_tensor("id")
        ds.create_tensor("images", htype="image", sample_compression="png", max_chunk_size=1024)
        ds.create_tensor("boxes", htype="bbox")
        ds.extend({"id": range(30), "images": IMAGES, "boxes": BOXES})
    with ds:
        ds.delete([3, 17])
    return ds


@pytest.mark.parametrize("query", VIEWS)
@pytest.mark.parametrize("options", [{}, {"memory_budget": 1, "transform": dict}], ids=["plain", "tight"])
def test_a_shuffled_view_gives_each_of_its_rows(ds, query, plan, options):
    expected = unnested(VIEWS[query])
    order = [
        row
        for batch in tql.query(f"SELECT * FROM range({len(expected)})").batches(99, shuffle=plan)
        for row in batch["range"]
    ]
    batches = list(ds.query(query).pytorch(3, shuffle=plan, **options))
    found = [unnested(row) for batch in batches for row in zip(*batch.values(), strict=True)]
    assert sorted(found, key=repr) == sorted(expected, key=repr)
    if plan == "permutation":  # lanes follow the order of storage
        assert found == [expected[row] for row in order]
    assert len({tuple(map(type, batch.values())) for batch in batches}) == 1


def test_sequences_of_several_lengths_are_padded(ds):
    (batch,) = ds.query("SELECT id // 4 AS clip, images GROUP BY clip ORDER BY clip").batches(8, ragged="pad")
    assert batch["images_lengths"].tolist() == [len(rows) for rows in CLIPS.values()]
    for padded, rows in zip(batch["images"], CLIPS.values(), strict=True):
        assert np.array_equal(padded[: len(rows)], IMAGES[rows]) and not padded[len(rows) :].any()


@pytest.mark.parametrize("query", ["SELECT images, boxes", "SELECT images[1:] AS images, UNNEST(boxes) AS boxes"])
def test_a_transform_may_change_a_sample_in_place_even_if_its_row_comes_again(ds, query):
    def transform(sample):
        sample["images"] += 1
        sample["boxes"] += 1
        return sample

    view = ds.query(query)
    expected = unnested([view[1]["images"] + 1, view[1]["boxes"] + 1])
    batches = view.batches(3, sampler=[1] * 7, transform=transform)
    assert [unnested(row) for batch in batches for row in zip(*batch.values(), strict=True)] == [expected] * 7
