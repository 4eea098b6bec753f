"""Assigning to a part of many samples: NumPy's values, at the cost of one write."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import tql
from tests.storage.checking import assert_same, objects_of, plain, stored
from tql.storage.htypes.downsampling import downsampled
from tql.storage.writing import editing


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        (np.s_[:4, 0], np.ones((1, 3), int)),
        (np.s_[:4, 0], [[7, 8, 9]]),
        (np.s_[:4, 0], np.arange(12).reshape(1, 4, 3)),
        (np.s_[:4, :, 1:], np.arange(4).reshape(4, 1, 1)),
        (np.s_[0, 0], np.ones((1, 3), int)),
        (np.s_[0, :, 1], np.ones((1, 1, 2), int)),
        (np.s_[:4, 0, 0], [300]),
        (np.s_[:4, 0, 0], pd.Series([5, 6, 7, 8], [3, 2, 1, 0])),
        (np.s_[:4, [1, 0], [0, 2]], np.arange(8).reshape(4, 2)),
        (np.s_[:4, np.eye(2, 3, dtype=bool)], [-1, -2]),
        (np.s_[[3, 0, 3], 1], np.arange(9).reshape(3, 3)),
        (np.s_[:4, 2:], 1),
        (np.s_[:4], np.ones((1, 2, 3), int)),
    ],
)
def test_parts_are_broadcast_as_in_numpy(memory_url, key, value, ragged):
    expected = np.arange(24).reshape(4, 2, 3)
    with stored(memory_url, [*expected, *[np.ones((1, 1), int)] * ragged]) as ds:
        ds["x"][key] = value
    expected[key] = value
    assert_same(tql.open(memory_url)["x"][:4], expected)


@pytest.mark.parametrize("short", [1, 2])
@pytest.mark.parametrize(
    ("old", "new"), [("a", "longer"), (b"a", b"b\0"), (Decimal("1.5"), Decimal("-123456789012345678901.25")), (1j, 2j)]
)
def test_parts_of_every_kind_of_element(memory_url, old, new, short):
    with stored(memory_url, [[old] * 2, [old] * short]) as ds:
        ds["x"][:, 0] = new
        assert plain(ds["x"]) == [[new, old], [new, old][:short]]
        ds["x"][:, -1] = [new, old]
    assert plain(ds["x"]) == [[new, new], [new, old][-short:]]


@pytest.mark.parametrize("lengths", [[3], [1, 2, 3]], ids=["dense", "ragged"])
def test_many_rows_are_one_write(memory_url, monkeypatch, lengths):
    samples = [np.full(lengths[row % len(lengths)], row) for row in range(3000)]
    writes, updated = [], editing.updated
    monkeypatch.setattr(editing, "updated", lambda *arguments: writes.append(1) or updated(*arguments))
    with stored(memory_url, samples) as ds:
        ds["x"][:, 0] = -np.arange(3000)
    assert len(writes) == 1 and plain(ds["x"]) == [[-row, *each[1:]] for row, each in enumerate(samples)]


def test_tiled_and_small_samples_take_parts_of_their_own_shapes(memory_url):
    samples = [np.zeros((2, length), int) for length in (3, 2000, 1, 900)]
    with stored(memory_url, samples, max_chunk_size=5000) as ds:
        ds["x"][::-1, 1] = [np.arange(each.shape[1]) for each in samples[::-1]]
        ds["x"][:, [0], [0]] = [[1], [2], [3], [4]]
    for row, each in enumerate(samples):
        each[1], each[0, 0] = np.arange(each.shape[1]), row + 1
    assert_same(ds["x"][:], samples)


@pytest.mark.parametrize("compression", [None, "png"])
@pytest.mark.parametrize("key", [np.s_[33:38, 61:66], np.s_[-1, :-9:-3, 0], np.s_[5:5, :]])
def test_downsampled_copies_follow_a_part_without_a_rewrite_of_the_whole(memory_url, compression, key):
    pixels = np.random.default_rng(0).integers(256, size=(301, 203, 3), dtype=np.uint8)
    options = {"sample_compression": compression, "downsample": [2, 7], "max_chunk_size": 5000}
    ds = stored(memory_url, [pixels], htype="image", **options)
    before = objects_of(memory_url)
    with ds:
        ds["x"][0, *key] = pixels[key] = 255
    assert sum(len(data) for name, data in objects_of(memory_url).items() if name not in before) < pixels.nbytes / 3
    ds = tql.open(memory_url)
    found = [ds["x"][0], *(ds["x"].downsampled(factor)[0] for factor in (2, 7))]
    assert_same(found, [pixels, downsampled(pixels, 2), downsampled(pixels, 7)])


@pytest.mark.parametrize(
    ("key", "value", "error", "message"),
    [
        (np.s_[:, [[1], [1, 2]]], 1, tql.OutOfRangeError, '"x": an index within its samples is not a rectangular'),
        (np.s_[0, [[1], [1, 2]]], 1, tql.OutOfRangeError, '"x", row 0'),
        (np.s_[:, "a"], 1, tql.OutOfRangeError, '"x", row 0'),
        (np.s_[:, 0, 0], 1, tql.OutOfRangeError, "too many indices"),
        (np.s_[:, 1], 1, tql.OutOfRangeError, "row 2: index 1 is out of bounds"),
        (np.s_[:, 0], [1, 300, 2], tql.SampleError, "row 1: uint8 cannot hold the value 300"),
        (np.s_[:, 0], [1, None, 2], tql.SampleError, "row 1: only a whole sample can be NULL"),
        (np.s_[:, 0], [1, 2], tql.SampleError, "2 parts cannot be assigned to 3 rows"),
        (np.s_[:2, :], np.ones((2, 3)), tql.SampleError, r"shape \(3,\) cannot be assigned to a part of shape \(2,\)"),
    ],
)
def test_a_refused_part_names_its_place(memory_url, key, value, error, message):
    ds = stored(memory_url, [[1, 2], [3, 4], [5]], dtype="uint8")
    with pytest.raises(error, match=message):
        ds["x"][key] = value
    assert not ds.has_changes


def test_del_says_what_to_call(memory_url):
    ds = stored(memory_url, [1])
    for target, key in [(ds["x"], 0), (ds, 0), (ds, "x")]:
        with pytest.raises(tql.UnsupportedError, match=r"ds\.delete\(rows\)"):
            del target[key]


def test_a_part_of_a_sound_keeps_its_sample_rate(memory_url, tmp_path):
    av = pytest.importorskip("av")
    sound = (np.sin(np.arange(800) / 5) / 2).astype(np.float32)[:, None]
    with tql.create(memory_url) as ds:
        ds.create_tensor("stated", htype="audio", sample_compression="flac", sample_rate=16_000)
        ds.create_tensor("sounds", htype="audio")
        ds.append({"stated": sound})
        (tmp_path / "a.flac").write_bytes(ds["stated"].tobytes(0))
        ds["sounds"][0] = tql.read(tmp_path / "a.flac")
        ds["sounds"][0, :100] = 0
    sound[:100] = 0
    np.testing.assert_allclose(ds["sounds"][0], sound, atol=1e-4)
    (tmp_path / "b.flac").write_bytes(ds["sounds"].tobytes(0))
    with av.open(str(tmp_path / "b.flac")) as file:
        assert file.streams.audio[0].rate == 16_000
