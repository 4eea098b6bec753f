"""Crops and resizes of stored files: Pillow's pixels, and the same on every path."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import tql
from tests.engine.functions.photo_files import file_of, opened, picture, resized, resized_window
from tests.engine.functions.picture_tables import assert_rows, each, table, values
from tql.engine.execution.settings import configured

KINDS = [{}, {"subsampling": "4:4:4"}, {"mode": "L"}, {"mode": "CMYK"}, {"progressive": True}, {"kind": "png"}]
KINDS += [{"turn": turn} for turn in range(2, 9)]
FILES = [None, *(file_of(picture(141 + 3 * n, 203 - n, n), **options) for n, options in enumerate(KINDS))]
IMAGES = each(lambda file: np.asarray(opened(file)), FILES)
AUGMENTED = "RANDOM_FLIP(RANDOM_RESIZED_CROP(images, 20, 24))"


def stored(folder, files, htype="image", **options):
    for number, file in enumerate(files):
        (folder / str(number)).write_bytes(file or b"")
    wrap = tql.read if htype == "image" else tql.link
    samples = [file and wrap(folder / str(number)) for number, file in enumerate(files)]
    options = {"sample_compression": "jpeg", **options} if htype == "image" else options
    return table(images=({"htype": htype, **options}, samples), n=({}, range(len(files))))


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("photos"), FILES)


@pytest.fixture(params=["never", "always"])
def kernels(request):
    with configured(fusion=request.param):
        yield


def centre(image, height, width):
    return image[round((len(image) - height) / 2) :, round((image.shape[1] - width) / 2) :][:height, :width]


@pytest.mark.parametrize("size", [(150, 90), (60, 50), (30, 17), (9, 16), (2, 1)])
def test_a_resize_decodes_at_a_reduced_scale(ds, size, kernels):
    assert_rows(values(ds, f"RESIZE(images, {size[0]}, {size[1]})"), each(lambda f: resized_window(f, *size), FILES))
    expected = each(lambda file: resized_window(file, *size, (21, 35, 130, 120)), FILES)
    assert_rows(values(ds, f"RESIZE(images[5:, 21:130][30:115], {size[0]}, {size[1]})"), expected)


def test_chains_of_crops(ds, kernels):
    small = each(lambda file: resized_window(file, 40, 50), FILES)
    padded = each(lambda image: np.pad(centre(image, 10, 50), ((0, 0), (5, 5), (0, 0))), small)
    for expression, expected in {
        "CENTER_CROP(images, 33, 41)": each(lambda image: centre(image, 33, 41), IMAGES),
        "CENTER_CROP(RESIZE(images, 40, 50), 21, 30)": each(lambda image: centre(image, 21, 30), small),
        "CENTER_CROP(RESIZE(images, 40, 50), 10, 60)": padded,
        "CENTER_CROP(CENTER_CROP(RESIZE(images, 40, 50), 10, 60), 14, 60)[2:-2]": padded,
        "CENTER_CROP(CENTER_CROP(images, 2, 2), 4, 2)[::3]": each(lambda _: np.zeros((2, 2, 3)), IMAGES),
        "RESIZE(RESIZE(images, 40, 50), 9, 8)": each(lambda image: resized(Image.fromarray(image), 9, 8), small),
        "RESIZE(images[::-1], 9, 8)": each(lambda image: resized(Image.fromarray(image[::-1]), 9, 8), IMAGES),
        "RESIZE(images, IF(n = 3, NULL, 40), 50)": [*small[:3], None, *small[4:]],
    }.items():
        assert_rows(values(ds, expression), expected)


def test_flips_among_crops(ds, kernels):
    flips = values(ds, "RANDOM_FLIP([[0, 1]])[0, 0]")

    def flipped(images):
        return each(lambda image, flip: image[:, ::-1] if flip else image, images, flips)

    assert_rows(values(ds, "RANDOM_FLIP(images)"), flipped(IMAGES))
    assert_rows(values(ds, "RESIZE(RANDOM_FLIP(images), 30, 40)"), flipped(values(ds, "RESIZE(images, 30, 40)")))
    expected = each(lambda image: centre(image[:, 9:60], 20, 20), flipped(IMAGES))
    assert_rows(values(ds, "CENTER_CROP(RANDOM_FLIP(images)[:, 9:60], 20, 20)"), expected)
    expected = each(lambda image: np.pad(image, ((0, 0), (1, 2), (0, 0))), flipped(each(lambda x: x[:4, :6], IMAGES)))
    assert_rows(values(ds, "CENTER_CROP(RANDOM_FLIP(images[:4, :6]), 4, 9)"), expected)


@pytest.mark.parametrize("turn", [1, 3, 6])
def test_boxes_stay_on_their_pixels(tmp_path, turn, kernels):
    spot = np.exp(-((np.arange(403)[:, None] - 190.3) ** 2 + (np.arange(421) - 215.8) ** 2) / 500)
    file = file_of(np.uint8(255 * spot), turn=turn, quality=98)

    def middle(image):
        weights = image[:, :, 0] * (image[:, :, 0] > 8.0)
        return [np.average(np.arange(len(sums)) + 0.5, weights=sums) for sums in (weights.sum(0), weights.sum(1))]

    ds, box = stored(tmp_path, [file] * 12), [*middle(np.asarray(opened(file))), 0, 0]
    for size in (40, 90):
        crop = f"images, {size}, {size}, [0.6, 0.9])"
        boxes = values(ds, f"RANDOM_RESIZED_CROP([?], {crop}", [np.array(box)])
        found = each(middle, values(ds, f"RANDOM_RESIZED_CROP({crop}"))
        assert np.abs(np.array(found) - np.array(boxes)[:, 0, :2]).max() < 0.06


def test_every_way_of_reading_gives_the_same_pixels(ds, mode):
    view = ds.query(f"SELECT {AUGMENTED} AS v, images WHERE n > 0")
    with configured(fusion="never"):
        expected = [row["v"] for row in view]
    assert_rows([view[row]["v"] for row in (0, 5, 9)], [expected[row] for row in (0, 5, 9)])
    assert_rows(view.to_arrow()["v"].to_pylist(), expected)
    for workers, size in [(0, 13), (2, 3)]:
        batches = view.query("SELECT v").batches(batch_size=size, num_workers=workers)
        assert_rows([image for batch in batches for image in batch["v"]], expected)


def test_every_way_of_asking_gives_the_same_pixels(ds, tmp_path, mode):
    other = stored(tmp_path, FILES[:7])
    expected = each(lambda file: resized_window(file, 12, 20, (9, 5, 120, 130)), FILES[:7])
    branch = "SELECT n, images[5:130] AS c FROM"
    both = f"{branch} dataset WHERE n < 4 UNION ALL {branch} '{other.url}' WHERE n > 3"
    for source in [
        "(SELECT n, images[5:130] AS c FROM dataset ORDER BY -n LIMIT 99)",
        "(SELECT a.n, b.images[5:130] AS c FROM dataset a LEFT JOIN dataset b ON a.n = b.n AND b.n > 0)",
        f"({both})",
        f"(SELECT a.n, c FROM dataset a LEFT JOIN ({both}) b ON a.n = b.n AND b.n > 0)",
        f"(WITH t AS ({both}) SELECT a.n, b.c FROM t a JOIN t b USING (n))",
    ]:
        resize = "RESIZE(c[:, 9:120], 12, 20)"
        assert_rows(
            [row["v"] for row in ds.query(f"SELECT {resize} AS v FROM {source} WHERE n < 7 ORDER BY n")], expected
        )
        condition = f"SUM(c) > 0 AND SUM({resize}) = {expected[2].sum()}"
        assert [row["n"] for row in ds.query(f"SELECT n FROM {source} WHERE {condition}")] == [2]
    assert_rows(values(ds.query("SELECT images[5:130] AS c LIMIT 7"), resize), expected)
    assert_rows(values(ds.query(both), resize), expected)


def test_linked_gray_and_transparent_tensors(ds, tmp_path, kernels):
    assert_rows(values(stored(tmp_path, FILES, "link[image]"), AUGMENTED), values(ds, AUGMENTED))
    gray = each(lambda file: resized_window(file, 30, 40, mode="L")[:, :, None], FILES)
    assert_rows(values(stored(tmp_path, FILES, channels=1), "RESIZE(images, 30, 40)"), gray)
    opaque = values(stored(tmp_path, FILES, sample_compression="png", channels=4), "RESIZE(images, 30, 40)")
    assert np.abs(opaque[1][:, :, :3] - resized_window(FILES[1], 30, 40).astype(int)).max() <= 1


@pytest.mark.parametrize("compression", [None, "png"])
def test_only_the_tiles_of_a_window_are_read(compression, kernels):
    images = [picture(400, 400), None, picture(40, 50)]
    options = {"htype": "image", "sample_compression": compression, "max_chunk_size": 1 << 14}
    ds = tql.open(table(images=(options, images)).url)
    expected = each(lambda image: resized(Image.fromarray(image[10:60, 5:70]), 12, 16), images)
    assert_rows(values(ds, "RESIZE(images[10:60, 5:70], 12, 16)"), expected)
    assert ds.io_stats().bytes_read < 100_000


@pytest.mark.parametrize("expression", ["RESIZE(images, 9, 16)", "CENTER_CROP(images[:30], 9, 16)", AUGMENTED])
def test_a_truncated_file_is_an_error_even_below_the_window(tmp_path, expression, kernels):
    with pytest.raises(tql.SampleError, match='tensor "images": row 2: the image cannot be decoded'):
        values(stored(tmp_path, [*FILES[:2], FILES[1][:-400]]), expression)


@pytest.mark.parametrize("image", ["images", "CENTER_CROP(images, 20, 3)"])
def test_scaling_to_floats(ds, image, kernels):
    mean, spread = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    images, scaled = values(ds, image), f"({image} / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]"
    for expression, model in {
        f"{image} / 255": lambda x: x / np.float32(255),
        scaled: lambda x: (x / np.float32(255) - mean) / spread,
        f"TRANSPOSE({scaled}, [2, 0, 1])": lambda x: ((x / np.float32(255) - mean) / spread).transpose(2, 0, 1),
        f"TRANSPOSE({image}, [2, 0, 1]) / [[[1]], [[2]], [[4]]]": lambda x: (x / [1, 2, 4]).transpose(2, 0, 1),
        f"{image}[:, :3] / [[1], [2], [4]]": lambda x: x[:, :3] / [[1], [2], [4]],
    }.items():
        found = values(ds, expression)
        assert_rows(found, each(model, images))
        assert found[1].dtype == np.float32 or "[4]]" in expression


def test_a_few_photos_do_not_load_numba(tmp_path):
    (tmp_path / "a.jpg").write_bytes(FILES[1])
    program = f"""import sys, tql
with tql.create("mem://few") as ds:
    ds.create_tensor("images", htype="image", sample_compression="jpeg")
    ds.extend([{{"images": tql.read(sys.argv[1])}}] * 8)
list(ds.query("SELECT {AUGMENTED} / 255"))
assert "numba" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.jpg"], check=True)
