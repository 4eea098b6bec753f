"""Pictures, masks, video and sound, and how little is read for them."""

import io
import wave

import numpy as np
import pytest
from PIL import Image, ImageOps

import tql
from tests.tql.viewer.asking import serving
from tql.viewer.parameters import byte_range

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(40, 60, 3), dtype=np.uint8)


def dataset_of(url, samples, **options):
    with tql.create(url, storage_options=options.pop("storage_options", None)) as ds:
        ds.create_tensor("x", **options)
        ds.extend([{"x": sample} for sample in samples])
    return ds


def saved(path, image, orientation=None, **options):
    if orientation:
        options["exif"] = exif = Image.Exif()
        exif[0x0112] = orientation
    image.save(path, **options)
    return path


def test_a_whole_image_is_its_file_only_where_a_browser_shows_that_rightly(tmp_path):
    photo = Image.fromarray(PIXELS)
    as_they_are = [
        saved(tmp_path / "a.jpg", photo),
        saved(tmp_path / "turned.jpg", photo, 6),
        saved(tmp_path / "a.png", photo),
        saved(tmp_path / "a.webp", photo),
    ]
    converted = [
        saved(tmp_path / "turned.png", photo, 6),
        saved(tmp_path / "a.tiff", photo),
        saved(tmp_path / "cmyk.jpg", photo.convert("CMYK")),
        saved(tmp_path / "clear.png", Image.fromarray(np.dstack([PIXELS, PIXELS[:, :, 0]]))),
        saved(tmp_path / "moving.png", photo, save_all=True, append_images=[ImageOps.invert(photo)]),
    ]
    with pytest.warns(UserWarning, match="moving.png"):
        ds = dataset_of(tmp_path / "ds", map(tql.read, as_they_are + converted), htype="image")
    with serving(ds) as client:
        result = client.result()
        for row, path in enumerate(as_they_are + converted):
            answer = client.get("image", result=result, row=row, column="x")
            assert (answer.body == path.read_bytes()) == (path in as_they_are), path
            assert answer.headers["content-type"] == Image.MIME[answer.image.format]
            assert np.array_equal(ImageOps.exif_transpose(answer.image), ds["x"][row]), path
            small = client.get("image", result=result, row=row, column="x", size=30).image
            assert small.size == ((20, 30) if "turned" in path.name else (30, 20))
        query = "SELECT x[5:25, ::-1] AS crop, x / 255 AS shares, TRANSPOSE(x, [2, 0, 1]) AS planes"
        for name, expected in (("crop", PIXELS[5:25, ::-1]), ("shares", PIXELS), ("planes", PIXELS)):
            assert np.array_equal(client.get("image", result=client.result(query), row=2, column=name).pixels, expected)
            (cell,) = client.ask("rows", result=client.result(query), start=2, stop=3, column=name)["rows"][0]
            assert (cell["height"], cell["width"]) == expected.shape[:2]


def test_masks_become_overlays(memory_url):
    stack, classes = np.zeros((20, 30, 3), bool), RNG.integers(300, size=(40, 40))
    stack[2:6, 2:6, 0], stack[:10, :10, 1], stack[15:, 20:, 2] = True, True, True
    ds = tql.create(memory_url)
    ds.create_tensor("objects", htype="binary_mask")
    ds.create_tensor("classes", htype="segment_mask", ignore_index=7)
    ds.extend([{"objects": stack, "classes": classes}, {"objects": stack[:, :, :0], "classes": classes % 3}])
    ds.commit()
    colours = np.array([[255, 0, 0, 255], [0, 255, 0, 255], [0, 0, 0, 0]], np.uint8)
    with serving(ds) as client:

        def overlay(column, row=0, **more):
            answer = client.get("mask", result=client.result(), row=row, column=column, colors="ff0000,00ff00", **more)
            return np.asarray(answer.image.convert("RGBA"))

        top = np.select([stack[:, :, 0], stack[:, :, 1], stack[:, :, 2]], [0, 1, 0], 2)
        assert np.array_equal(overlay("objects"), colours[top])
        assert np.array_equal(overlay("objects", hide="0,2"), colours[np.where(stack[:, :, 1], 1, 2)])
        assert np.array_equal(overlay("objects", size=15), colours[top[1::2, 1::2]])
        assert not overlay("objects", 1).any()
        assert np.array_equal(overlay("classes"), colours[np.where(np.isin(classes, [0, 7]), 2, classes % 2)])
        assert np.array_equal(overlay("classes", 1, hide=""), colours[classes % 3 % 2])


@pytest.mark.slow
def test_each_item_of_a_sequence_has_its_picture(memory_url):
    frames = [PIXELS, PIXELS[:10], PIXELS[::-1, :7]]
    ds = dataset_of(memory_url, [frames, []], htype="sequence[image]", sample_compression="png")
    with serving(ds) as client:
        (full,), (empty,) = client.cells()
        assert [item["shape"] for item in full["items"]] == [list(each.shape) for each in frames]
        assert (empty["length"], empty["items"]) == (0, [])
        for query in ("", "SELECT * FROM (SELECT UNNEST(x) AS x, 0 AS clip) GROUP BY clip"):
            for at, frame in enumerate(frames):
                place = {"result": client.result(query), "row": 0, "column": "x", "item": at}
                assert np.array_equal(client.get("image", **place).pixels, frame)
                assert max(client.get("image", size=20, **place).image.size) == 20


@pytest.mark.slow
def test_dicom_frames_span_their_range(memory_url):
    pydicom = pytest.importorskip("pydicom")
    paths = [pydicom.data.get_testdata_file(name, download=False) for name in ("CT_small.dcm", "rtdose.dcm")]
    ds = dataset_of(memory_url, map(tql.read, paths), htype="dicom", all_axes=True, dtype="int64")
    with serving(ds) as client:
        for row, frame in ((0, 0), (1, 3)):
            place, file = {"result": client.result(), "row": row, "column": "x"}, pydicom.dcmread(paths[row])
            values = file.pixel_array.reshape(-1, file.Rows, file.Columns)[frame].astype(float)
            shown = client.get("image", frame=frame, **place).pixels
            assert np.abs(shown - (values - values.min()) / np.ptp(values) * 255).max() <= 0.5001
            cell = client.ask("cell", **place)["cell"]
            assert (cell["frames"], cell["info"]["tags"]["Modality"]) == (file.get("NumberOfFrames", 1), file.Modality)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("bytes=0-0", range(1)),
        ("bytes=3-", range(3, 10)),
        ("bytes=3-99", range(3, 10)),
        ("bytes=-4", range(6, 10)),
        ("bytes=-99", range(10)),
        *[(header, range(0)) for header in ("bytes=10-", "bytes=10-20", "bytes=-0")],
        *[(header, None) for header in (None, "bytes=-", "bytes=5-2", "bytes=0-1,4-5", "rows=1-2")],
    ],
)
def test_ranges_are_read_as_http_says(header, expected):
    assert byte_range(header, 10) == expected


def test_an_array_of_sound_becomes_a_wav_file(memory_url):
    sound = RNG.integers(-32768, 32768, size=(1000, 2)).astype(np.int16)
    ds = dataset_of(memory_url, [sound / np.float32(32768)], htype="audio", sample_rate=8000)
    with serving(ds) as client:
        place = {"result": client.result(), "row": 0, "column": "x"}
        whole = client.get("media", **place).body
        with wave.open(io.BytesIO(whole)) as file:
            assert (file.getframerate(), file.getnchannels(), file.readframes(9999)) == (8000, 2, sound.tobytes())
        for start, end in ((0, 9), (41, 50), (47, 1000), (4043, 4043)):
            assert client.get("media", {"Range": f"bytes={start}-{end}"}, **place).body == whole[start : end + 1]
        assert client.ask("cell", **place)["cell"]["info"] == {"sample_rate": 8000, "media_type": "audio/wav"}
        past = client.get("media", {"Range": "bytes=4044-"}, **place)
        assert (past.status, past.headers["content-range"]) == (416, "bytes */4044")


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    from tests.storage.media import write_video

    frames = np.random.default_rng(1).integers(256, size=(100, 192, 256, 3), dtype=np.uint8)
    return write_video(tmp_path_factory.mktemp("film") / "a.mp4", frames, options={"preset": "ultrafast", "qp": "8"})


@pytest.mark.slow
@pytest.mark.parametrize("htype", ["video", "link[video]", "sequence[video]"])
def test_a_video_plays_in_ranges_and_has_single_frames(film, tmp_path, htype):
    from tests.storage.media import frames_in

    sample = {"video": tql.read(film), "link[video]": tql.link(film), "sequence[video]": [tql.read(film)]}[htype]
    data = film.read_bytes()
    with serving(dataset_of(tmp_path / "ds", [sample], htype=htype)) as client:
        place = {"result": client.result(), "row": 0, "column": "x"} | ({"item": 0} if "sequence" in htype else {})
        cell = client.ask("cell", **place)["cell"]
        assert (cell["frames"], cell["width"], cell["info"]["fps"]) == (100, 256, 25)
        whole = client.get("media", **place)
        assert (whole.status, whole.headers["content-type"], whole.body == data) == (200, "video/mp4", True)
        rest = client.get("media", {"Range": "bytes=5-"}, **place)
        assert (rest.status, rest.headers["content-range"]) == (206, f"bytes 5-{4 + len(rest.body)}/{len(data)}")
        assert rest.body == data[5 : 5 + (1 << 20)]
        assert client.get("media", {"Range": "bytes=7-2500000"}, **place).body == data[7:2500001]
        assert client.get("media", {"Range": "bytes=-9"}, **place).body == data[-9:]
        assert np.array_equal(client.get("image", frame=57, **place).pixels, frames_in(film)[57])
        assert client.get("image", size=64, **place).image.size == (64, 48)


@pytest.mark.slow
def test_a_video_that_is_an_array_has_only_frames(memory_url):
    frames = np.stack([PIXELS, PIXELS[::-1], PIXELS // 2])
    with serving(dataset_of(memory_url, [frames], htype="video")) as client:
        for query, expected in (("", frames[1]), ("SELECT x[1:, :9] AS x", frames[2, :9])):
            place = {"result": client.result(query), "row": 0, "column": "x"}
            assert client.ask("cell", **place)["cell"]["info"] == {"fps": 30, "media_type": None}
            assert np.array_equal(client.get("image", frame=1, **place).pixels, expected)


@pytest.mark.slow
def test_seeking_in_a_bucket_fetches_only_that_part(film, relay):
    dataset_of(relay.url, [tql.read(film)], htype="video", storage_options=relay.options)
    with serving(tql.open(relay.url, storage_options=relay.options)) as client:
        place, data = {"result": client.result(), "row": 0, "column": "x"}, film.read_bytes()
        relay.log.clear()
        assert client.get("media", {"Range": "bytes=3000000-3099999"}, **place).body == data[3_000_000:3_100_000]
        assert 100_000 <= sum(each.reply_size for each in relay.log) < 400_000 < len(data) / 10


@pytest.mark.slow
def test_a_jump_to_the_middle_of_a_bucket_fetches_only_the_rows_there(relay):
    images = RNG.integers(256, size=(4000, 48, 48, 3), dtype=np.uint8)
    with tql.create(relay.url, storage_options=relay.options) as ds:
        ds.create_tensor("images", htype="image", sample_compression="bmp")
        ds.create_tensor("n")
        ds.extend({"images": images, "n": np.arange(4000)})
    with serving(tql.open(relay.url, storage_options=relay.options)) as client:
        result, before = client.result(), client.bytes_read()
        relay.log.clear()
        assert client.ask("rows", result=result, start=2000, stop=2020)["rows"][3][1] == {"value": 2003}
        for row in range(2000, 2020):
            assert np.array_equal(
                client.get("image", result=result, row=row, column="images", size=64).pixels, images[row]
            )
        fetched = sum(each.reply_size for each in relay.log)
        assert images[:20].nbytes < fetched == client.bytes_read() - before < 3 * images[:20].nbytes
        assert {each.method for each in relay.log} == {"GET"}


@pytest.mark.slow
def test_a_thumbnail_comes_from_the_downsampled_copy(tmp_path):
    large = RNG.integers(256, size=(512, 512, 3), dtype=np.uint8)
    with serving(dataset_of(tmp_path / "ds", [large], htype="image", downsample=8)) as client:
        result, before = client.result("SELECT x AS photo"), client.bytes_read()
        assert client.get("image", result=result, row=0, column="photo", size=64).image.size == (64, 64)
        assert client.bytes_read() - before < large.nbytes / 20
