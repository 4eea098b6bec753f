"""A sample above the chunk size is cut into tiles, and a slice reads and rewrites only its own."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

import tql
from tests.storage.checking import assert_same, files_in, stored


def random_key(rng, shape):
    def item(length):
        bounds = [None if rng.random() < 0.3 else int(rng.integers(-length - 2, length + 2)) for _ in range(2)]
        return (
            int(rng.integers(-length, length))
            if rng.random() < 0.25
            else slice(*bounds, rng.choice([1, 1, 3, -1, -17]))
        )

    key = [item(length) for length in shape]
    if rng.random() < 0.5:
        first, last = sorted(rng.integers(len(key) + 1, size=2))
        key[first:last] = [...]
    if rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((9001,), "float32", {}),
        ((61, 47), "int64", {"chunk_compression": "zstd"}),
        ((11, 23, 5, 9), "uint16", {}),
        ((97, 83, 3), "uint8", {"htype": "image", "sample_compression": "png"}),
    ],
)
def test_slices_of_a_tiled_sample_are_numpys(memory_url, shape, dtype, options):
    rng = np.random.default_rng(0)
    sample, small = (
        rng.integers(200, size=size).astype(dtype) for size in (shape, (1,) * (len(shape) - 1) + shape[-1:])
    )
    small = small[..., :3]
    ds = stored(memory_url, [small, sample, None, small], max_chunk_size=4096, **options)
    for step in range(60):
        key = random_key(rng, shape)
        assert_same([ds["x"][1, *key]], [sample[key]])
        if step % 3 == 0:
            key = random_key(rng, shape)
            ds["x"][1, *key] = sample[key] = rng.integers(
                256 if dtype == "uint8" else 60_000, size=np.shape(sample[key])
            )
    assert_same(pickle.loads(pickle.dumps(ds[:]))["x"][1:], [sample, None, small])
    ds.commit()
    assert_same(tql.open(memory_url)["x"][[1, 0, 1, 2]], [sample, small, sample, None])
    assert ds.query("SELECT SUM(x) AS total")["total"][1] == sample.sum(dtype=float)
    for bad in [(shape[0],), (0,) * (len(shape) + 1), (..., ...), (slice(0, 1, 0),)]:
        with pytest.raises(tql.OutOfRangeError):
            ds["x"][1, *bad]


@pytest.fixture(scope="module")
def large():
    return np.random.default_rng(1).integers(256, size=(6000, 6000, 3), dtype=np.uint8)


@pytest.mark.parametrize("compression", [None, "jpeg"])
def test_a_crop_of_a_large_image_reads_under_a_quarter_of_it(tmp_path, large, compression):
    whole = stored(tmp_path, large[None], htype="image", sample_compression=compression)["x"][0]
    sizes = [path.stat().st_size for path in tmp_path.glob("tensors/*/chunks/*")]
    assert max(sizes) <= 8 << 20 and (compression or np.array_equal(whole, large))
    for top, left in [(100, 200), (2990, 2980)]:  # within one tile, and where four meet
        ds = tql.open(tmp_path)
        assert np.array_equal(ds["x"][0, top : top + 20, left : left + 40], whole[top : top + 20, left : left + 40])
        assert ds.io_stats().bytes_read < sum(sizes) / 7


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x[5:9, -3:]", lambda x, i: x[5:9, -3:]),
        ("x[i : i + 20 : 7, 2]", lambda x, i: x[i : i + 20 : 7, 2]),
        ("x[i * 100, 3::-1]", lambda x, i: x[i * 100, 3::-1] if i * 100 < len(x) else None),
        ("SUM(x[:4, :4] * 2) + x[0, 0]", lambda x, i: (x[:4, :4] * 2).sum() + x[0, 0]),
    ],
)
def test_a_slice_in_a_query_reads_only_its_tiles(memory_url, mode, text, expected):
    rng = np.random.default_rng(2)
    samples = [side and rng.integers(10**6, size=(side, side)) for side in (300, 10, None, 250, 12, 400)]
    with stored(memory_url, samples, max_chunk_size=20_000) as ds:
        ds.create_tensor("i")
        ds["i"][:] = range(6)
    ds, order = tql.open(memory_url), [5, 1, 3, 2, 0, 4]
    found = ds[order].query(f"SELECT {text} AS part")["part"].numpy(aslist=True)
    assert_same(found, [None if samples[i] is None else expected(samples[i], i) for i in order])
    assert ds.io_stats().bytes_read < 30_000


def test_a_slice_in_a_query_reads_only_its_frames(memory_url, mode, large):
    frames = large[:4000, :50].reshape(100, 40, 50, 3)
    ds = stored(memory_url, [frames, None, frames[:3]], htype="video")
    assert_same(ds.query("SELECT x[2:5, 0] AS clip")["clip"][:], [frames[2:5, 0], None, frames[2:3, 0]])
    assert ds.io_stats().bytes_read < frames.nbytes / 10


def test_assigning_to_a_slice_rewrites_only_its_tile(tmp_path):
    ds = stored(tmp_path, np.zeros((1, 400, 400)), max_chunk_size=100_000)
    before = files_in(tmp_path / "tensors")
    with ds:
        ds["x"][0, 5:9, 5:9] = 1
    assert len(before) == 32 and len(files_in(tmp_path / "tensors")) == 33
    assert ds["x"][0].sum() == 16 and tql.open(tmp_path, version="main~1")["x"][0].sum() == 0
    assert ds.diff("main~1").updated_rows["x"].tolist() == [0]


@pytest.mark.parametrize(("ending", "is_tiled"), [("png", True), ("tiff", True), ("jpg", False)])
def test_a_large_file_keeps_its_bytes_and_a_lossless_one_gets_tiles(tmp_path, large, ending, is_tiled):
    Image.fromarray(large[:300, :400]).save(path := tmp_path / f"large.{ending}")
    expected = np.asarray(Image.open(path))
    ds = stored(tmp_path / "ds", [tql.read(path)], htype="image", max_chunk_size=20_000)
    assert np.array_equal(ds["x"][0, 10:30, 10:50], expected[10:30, 10:50])
    assert (ds.io_stats().bytes_read < path.stat().st_size / 4) == is_tiled
    assert ds["x"].tobytes(0) == path.read_bytes()
    with ds:
        ds["x"][0, 0, 0] = 7
    found = np.asarray(Image.open(io.BytesIO(ds["x"].tobytes(0))))
    assert found[0, 0].tolist() == [7, 7, 7] and np.array_equal(found[1:], expected[1:])


def test_a_video_is_never_tiled(tmp_path, large):
    frames = large[:240, :50].reshape(6, 40, 50, 3)
    ds = stored(tmp_path, [frames], htype="video", max_chunk_size=4096)
    assert len(list(tmp_path.glob("tensors/*/chunks/*"))) == 1 and np.array_equal(ds["x"][0, 2:4], frames[2:4])
