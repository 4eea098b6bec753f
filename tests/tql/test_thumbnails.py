"""Thumbnails look like Pillow's reduction of the whole sample, and cost less than reading it."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import tql
from tql.handles.thumbnails import has_thumbnails, thumbnails
from tql.storage.codecs import images
from tql.storage.codecs.thumbnails import colour_of


def gradient(height=300, width=400):
    down, across = np.mgrid[:height, :width]
    return np.dstack([down * 255 // (height - 1), across * 255 // (width - 1), (across < width // 2) * 200]).astype(
        "u1"
    )


def dataset_of(url, samples, commit=True, **options):
    ds = tql.create(url)
    ds.create_tensor("x", **options)
    ds.extend([{"x": sample} for sample in samples])
    if commit:
        ds.commit()
    return ds


def pictures(table, side=100, column="x"):
    found = thumbnails(table._relation(), column, range(len(table)), side)
    for each in found:
        if isinstance(each, Exception):
            raise each
    opened = [each and Image.open(io.BytesIO(each.data)) for each in found]
    for each, image in zip(found, opened, strict=True):
        assert each is None or (each.media_type, each.width, each.height) == (Image.MIME[image.format], *image.size)
    return opened


def assert_shows(picture, pixels, size=(100, 75), tolerance=3):
    expected = Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)
    assert (picture.size, picture.mode) == (size, expected.mode)
    assert np.abs(np.asarray(picture, float) - np.asarray(expected)).mean() < tolerance


@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize("compression", [None, "jpeg", "png"])
@pytest.mark.parametrize("options", [{}, {"downsample": [2, 16]}, {"max_chunk_size": 1 << 16}])
def test_stored_images(memory_url, compression, options, commit):
    ds = dataset_of(memory_url, [gradient(), None], commit, htype="image", sample_compression=compression, **options)
    picture, null = pictures(ds)
    assert_shows(picture, gradient())
    assert null is None
    ds.commit()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("htype", ["image", "link[image]"])
def test_a_jpeg_is_decoded_small_and_upright(memory_url, tmp_path, monkeypatch, orientation, htype):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(gradient()).save(path := tmp_path / "a.jpg", exif=exif, quality=95)
    ds = dataset_of(memory_url, [tql.read(path) if htype == "image" else tql.link(path)], htype=htype)
    scales, decode = [], images.decode_jpeg
    monkeypatch.setattr(images, "decode_jpeg", lambda *args: scales.append(args[2]) or decode(*args))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert_shows(pictures(ds)[0], upright, (100, 75) if orientation < 5 else (75, 100))
    assert scales == [4]


def test_a_downsampled_copy_is_read_if_it_is_large_enough(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(4, 400, 400, 3), dtype=np.uint8)
    dataset_of(tmp_path, noise, htype="image", sample_compression="png", downsample=[2, 8])

    def bytes_read(side):
        ds = tql.open(tmp_path)
        assert pictures(ds.query("SELECT x AS y WHERE SHAPE(x)[0] > 0 LIMIT 1 OFFSET 2"), side, "y")[0].width == side
        return ds.io_stats().bytes_read

    assert bytes_read(50) < 50_000 < bytes_read(51) < 200_000 < bytes_read(201)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (gradient()[:, :, 0], gradient()[:, :, 0]),
        (gradient()[:, :, :1], gradient()[:, :, 0]),
        (gradient()[:, :, :2], gradient()[:, :, :2]),
        (gradient()[:, :, [0, 1, 2, 0]], gradient()[:, :, [0, 1, 2, 0]]),
        (gradient()[:, :, [0, 1, 2, 0, 1]], gradient()),
        (gradient()[:, :, 0].astype("u2") * 16, gradient()[:, :, 0]),
        (gradient().astype("u2") * 257, gradient()),
        (gradient() / np.float32(510), gradient() // 2),
        (gradient() / np.float32(2), gradient() // 2),
        (gradient() / np.float32(64) - 2, gradient()),
        ((gradient() / 255 - 0.5) * 1.7e308 * 2, gradient()),
        (np.where(gradient() == 0, np.nan, gradient() / 255), gradient()),
        (np.full((300, 400), 32896, "u2"), np.full((300, 400), 128, "u1")),
    ],
)
def test_dtypes_and_channels(memory_url, stored, shown):
    assert_shows(pictures(dataset_of(memory_url, [stored], htype="image", dtype=stored.dtype))[0], shown)


def test_nothing_is_enlarged_or_flattened_away(memory_url):
    samples = [gradient(6, 8), gradient(2, 900), np.zeros((0, 4, 3), "u1")]
    small, thin, empty = pictures(dataset_of(memory_url, samples, htype="image"))
    assert np.array_equal(small, gradient(6, 8))
    assert (thin.size, empty) == ((100, 1), None)


@pytest.mark.parametrize(
    ("query", "shown"),
    [
        ("SELECT x[::-1] AS x", gradient()[::-1]),
        ("SELECT x / 255 AS x", gradient()),
        ("SELECT x[:, :, 1] AS x", gradient()[:, :, 1]),
        ("SELECT TRANSPOSE(x, [2, 0, 1]) AS x", gradient()),
        ("SELECT RESIZE(x, 150, 200) AS x", gradient()),
        ("SELECT x FROM dataset UNION ALL SELECT x[::-1] FROM dataset", gradient()),
        ("SELECT x GROUP BY SHAPE(x)[0]", gradient()),
        ("SELECT b.x FROM dataset a JOIN dataset b ON true", gradient()),
    ],
)
def test_computed_images(memory_url, query, shown):
    ds = dataset_of(memory_url, [gradient()], htype="image", sample_compression="png", downsample=2)
    assert_shows(pictures(ds.query(query))[0], shown)


def test_what_has_no_picture_is_refused(memory_url):
    ds = dataset_of(memory_url, [gradient()], htype="image")
    relation = ds.query("SELECT SHAPE(x) AS a, x[0, 0] AS b, [[1, 2]] AS c, x")._relation()
    assert [has_thumbnails(each) for each in relation.columns.values()] == [False, False, False, True]
    for column, row, side in [("a", 0, 9), ("x", 1, 9), ("x", -1, 9), ("x", 0, 0)]:
        with pytest.raises(tql.ArgumentError):
            thumbnails(relation, column, [row], side)


@pytest.mark.parametrize("compression", [None, "png"])
def test_masks_have_a_colour_for_each_class(memory_url, compression):
    mask = np.array([[0, 1], [2, 255]]).repeat(100, 0).repeat(100, 1)
    options = {"class_names": ["background", "a", "b"], "ignore_index": 255, "sample_compression": compression}
    (picture,) = pictures(dataset_of(memory_url, [mask], htype="segment_mask", **options), 10)
    colours = np.array([[(0, 0, 0, 0), (*colour_of(1), 255)], [(*colour_of(2), 255), (0, 0, 0, 0)]])
    assert np.array_equal(picture, colours.repeat(5, 0).repeat(5, 1))


def test_a_small_object_shows_on_a_large_one(memory_url):
    mask = np.zeros((3, 1, 2), bool)
    mask[0, 0, 0] = mask[:2, 0, 1] = True
    objects, none = pictures(dataset_of(memory_url, [mask, mask[:, :, :0]], htype="binary_mask"))
    assert np.array_equal(objects, [[(*colour_of(0), 255)], [(*colour_of(1), 255)], [(0, 0, 0, 0)]])
    assert np.array_equal(none, np.zeros((3, 1, 4)))


@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize("compression", [None, "png"])
def test_a_sequence_shows_its_first_item(memory_url, compression, commit):
    samples = [[gradient(), gradient(20, 30)], [], None]
    ds = dataset_of(memory_url, samples, commit, htype="sequence[image]", sample_compression=compression)
    first, *others = pictures(ds)
    assert_shows(first, gradient())
    assert others == [None, None]
    ds["x"][1] = [gradient(), gradient()[::-1]]
    assert_shows(pictures(ds[1:2].query("SELECT x[1:] AS x"))[0], gradient()[::-1])
    ds.commit()


@pytest.mark.parametrize("htype", ["video", "link[video]", "sequence[video]"])
def test_a_video_shows_its_first_frame_and_is_not_read_whole(tmp_path, htype):
    from tests.storage.media import frames_in, write_video

    frames = np.random.default_rng(0).integers(256, size=(100, 48, 64, 3), dtype=np.uint8)
    path = write_video(tmp_path / "a.mp4", frames, options={"qp": "0", "preset": "ultrafast"})
    sample = {"video": tql.read(path), "link[video]": tql.link(path), "sequence[video]": [tql.read(path)]}[htype]
    dataset_of(tmp_path / "ds", [sample], htype=htype)
    ds = tql.open(tmp_path / "ds")
    assert np.array_equal(pictures(ds)[0], frames_in(path)[0])
    assert ds.io_stats().bytes_read < path.stat().st_size / 2


@pytest.mark.parametrize("all_axes", [False, True])
@pytest.mark.parametrize("name", ["CT_small.dcm", "rtdose.dcm", "SC_rgb_small_odd.dcm"])
def test_dicom_spans_the_range_of_its_first_frame(memory_url, name, all_axes):
    pydicom = pytest.importorskip("pydicom")
    file = pydicom.dcmread(path := Path(pydicom.__file__).parent / "data" / "test_files" / name)
    pixels = file.pixel_array[0] if name == "rtdose.dcm" else file.pixel_array
    if file.SamplesPerPixel == 1:
        pixels = np.round((pixels - pixels.min()) / np.ptp(pixels) * 255).astype("u1")
    (picture,) = pictures(dataset_of(memory_url, [tql.read(path)], htype="dicom", all_axes=all_axes), 200)
    assert_shows(picture, pixels, pixels.shape[1::-1])


def test_a_damaged_sample_fails_alone(memory_url, tmp_path):
    paths = [tmp_path / f"{n}.jpg" for n in range(3)]
    for path in paths:
        Image.fromarray(gradient()).save(path)
    ds = dataset_of(memory_url, [tql.link(path) for path in paths], htype="link[image]")
    paths[1].unlink()
    first, second, third = thumbnails(ds._relation(), "x", [0, 1, 2], 50)
    assert first == third
    assert first.width == 50
    assert isinstance(second, tql.SampleError)
    assert 'tensor "x": row 1' in str(second)


@pytest.mark.parametrize("htype", ["dicom", "link[dicom]"])
def test_monochrome1_is_inverted(memory_url, tmp_path, htype):
    pydicom = pytest.importorskip("pydicom")
    file = pydicom.dcmread(Path(pydicom.__file__).parent / "data" / "test_files" / "CT_small.dcm")
    file.PhotometricInterpretation, pixels = "MONOCHROME1", file.pixel_array
    file.save_as(path := tmp_path / "a.dcm")
    (picture,) = pictures(
        dataset_of(memory_url, [(tql.read if htype == "dicom" else tql.link)(path)], htype=htype), 200
    )
    assert_shows(picture, np.round((pixels.max() - pixels) / np.ptp(pixels) * 255).astype("u1"), (128, 128))


def test_the_rows_that_an_outer_join_adds_have_none(memory_url):
    ds = dataset_of(memory_url, [gradient()], htype="image", sample_compression="jpeg", downsample=2)
    found, missing = pictures(ds.query("SELECT x FROM (VALUES (1), (2)) t(n) LEFT JOIN dataset ON n = 1 ORDER BY n"))
    assert_shows(found, gradient())
    assert missing is None


@pytest.mark.slow
def test_only_the_chosen_rows_are_fetched_from_a_bucket(s3):
    noise = np.random.default_rng(0).integers(256, size=(40, 200, 200, 3), dtype=np.uint8)
    with tql.create(s3.url, storage_options=s3.options) as ds:
        ds.create_tensor("x", htype="image", sample_compression="png")
        ds.extend({"x": noise})
    ds = tql.open(s3.url, storage_options=s3.options)
    for row, picture in zip([30, 7], pictures(ds[[30, 7]], 50), strict=True):
        assert_shows(picture, noise[row], (50, 50), tolerance=8)
    assert ds.io_stats().bytes_read < noise.nbytes / 8
