"""A linked file is read where it is, and is either the file that was linked or an error."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import tql
from tests.storage.checking import assert_same, files_in, snapshot_of, stored
from tql.storage.codecs.decoding import decode_column, decode_sample
from tql.storage.codecs.links import LinkedFiles
from tql.storage.htypes import define_tensor, htype_named
from tql.storage.providers import provider_for
from tql.storage.writing.conforming import conform_sample

PIXELS = [np.random.default_rng(size).integers(256, size=(size, 40, 3), dtype=np.uint8) for size in (30, 50)]


@pytest.fixture
def photos(tmp_path):
    paths = [tmp_path / "a é.png", tmp_path / "b.bmp"]
    for path, pixels in zip(paths, PIXELS, strict=True):
        Image.fromarray(pixels).save(path)
    return paths


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    from tests.storage.media import frames_in, write_video

    frames = np.random.default_rng(0).integers(256, size=(300, 64, 96, 3), dtype=np.uint8)
    path = write_video(tmp_path_factory.mktemp("film") / "a.mp4", frames, options={"preset": "ultrafast", "qp": "10"})
    return path, frames_in(path)


@pytest.fixture
def fetched(monkeypatch):
    """The number of bytes of each read of a linked file."""
    sizes, get = [], LinkedFiles.get
    monkeypatch.setattr(LinkedFiles, "get", lambda *args: (data := get(*args), sizes.append(len(data)))[0])
    return sizes


def test_files_stay_where_they_are_and_shapes_read_none(tmp_path, photos, monkeypatch, fetched):
    monkeypatch.chdir(tmp_path)
    ds = stored(tmp_path / "ds", [tql.link(photos[0].name), None, f"file://{photos[1]}"], htype="link[image]")
    monkeypatch.chdir(tmp_path / "ds")
    fetched.clear()
    assert ds.query("SELECT * WHERE SHAPE(x)[0] = 50").source_rows.tolist() == [2]
    size = photos[0].stat().st_size
    assert ds["x"].sample_info(0) == {"shape": (30, 40, 3), "url": str(photos[0]), "size": size, "orientation": 1}
    assert not fetched and all(
        len(data) < size for path, data in files_in(tmp_path / "ds").items() if "chunks" in path.parts
    )
    assert_same(pickle.loads(pickle.dumps(ds))["x"][:], [PIXELS[0], None, PIXELS[1]])
    assert_same(next(iter(ds[::2].batches(2)))["x"], PIXELS)
    assert ds["x"].tobytes(2) == photos[1].read_bytes() and ds["x"].htype == "link[image]"


def test_a_column_of_paths_is_linked(memory_url, photos):
    assert_same(stored(memory_url, pa.array(map(str, photos)), htype="link[image]")["x"][:], PIXELS)


@pytest.mark.parametrize(
    "change", [lambda data: data[:-1], lambda data: data + b"\0", lambda data: data[:-9] + b"\1" + data[-8:], None]
)
def test_a_changed_or_missing_file_is_an_error(memory_url, photos, change):
    tensor = stored(memory_url, photos, htype="link[image]")["x"]
    photos[1].write_bytes(change(photos[1].read_bytes())) if change else photos[1].unlink()
    for read in (lambda: tensor[1], lambda: tensor[:], lambda: tensor.tobytes(1)):
        with pytest.raises(
            tql.StorageError, match=r'tensor "x": row 1: the linked file .*b\.bmp (has changed|does not)'
        ):
            read()
    assert_same([tensor[0]], PIXELS[:1])


def test_a_linked_video_is_read_by_range_and_checked(memory_url, tmp_path, film, fetched):
    data, path = film[0].read_bytes(), tmp_path / "copy.mp4"
    path.write_bytes(data)
    tensor = stored(memory_url, [path], htype="link[video]")["x"]
    fetched.clear()
    assert tensor.sample_info(0)["fps"] == 25
    assert_same([tensor[0, 152:158]], [film[1][152:158]])
    assert len(fetched) == 1 and fetched[0] < len(data) / 10
    assert_same([tensor[0], tensor[0, -1]], [film[1], film[1][-1]])
    path.write_bytes(data[: len(data) // 2] + bytes(len(data) - len(data) // 2))
    with pytest.raises(tql.StorageError, match="has changed"):
        tensor[0, 200]


def test_files_in_a_bucket(bucket, film, fetched):
    provider, links = provider_for(bucket.url, bucket.options), LinkedFiles(bucket.options)
    provider.put("clips/a b.mp4", [film[0].read_bytes()])
    spec = define_tensor("x", "link[video]", None, None, None, None, False, 1 << 20, {})
    spec, sample = conform_sample(spec, tql.link(f"{bucket.url}/clips/a b.mp4"), links)
    assert not any(str(value).encode() in sample.data for value in bucket.options.values() if len(str(value)) > 12)
    codec = htype_named(spec.htype).codec(spec, pickle.loads(pickle.dumps(links)))
    fetched.clear()
    assert_same([codec.decode_part(sample.data, sample.hint, sample.shape, np.uint8, (-3,))], [film[1][-3]])
    assert len(fetched) == 1 and fetched[0] < film[0].stat().st_size / 10
    assert_same([decode_sample(codec, sample, np.uint8)], [film[1]])
    provider.put("clips/a b.mp4", [b"short"])
    with pytest.raises(tql.StorageError, match="has changed"):
        codec.decode_part(sample.data, sample.hint, sample.shape, np.uint8, (-3,))
    provider.delete("clips/a b.mp4")
    with pytest.raises(tql.StorageError, match="does not exist"):
        decode_sample(codec, sample, np.uint8)


@pytest.mark.parametrize("inner", ["image", "video", "audio", "dicom", "segment_mask", "sequence"])
def test_embedding_gives_what_reading_the_files_in_would(memory_url, tmp_path, photos, film, inner):
    from tests.storage.media import tone, write_audio

    Image.fromarray(PIXELS[0][..., 0]).save(tmp_path / "mask.png")
    path = {
        "video": lambda: film[0],
        "audio": lambda: write_audio(tmp_path / "a.flac", tone(99, 1), "flac", 8000),
        "dicom": lambda: pytest.importorskip("pydicom.examples").get_path("ct"),
        "segment_mask": lambda: tmp_path / "mask.png",
    }.get(inner, lambda: photos[0])()
    htypes = ("sequence[link[image]]", "sequence[image]") if inner == "sequence" else (f"link[{inner}]", inner)
    readers = []
    for htype, sample in zip(htypes, (tql.link, tql.read), strict=True):
        value = [sample(each) for each in (path, path)] if inner == "sequence" else sample(path)
        stored(f"{memory_url}/{len(readers)}", [value, None], htype=htype)
        readers.append(snapshot_of(f"{memory_url}/{len(readers)}").readers["x"])
    linked, held = readers
    htype, links = htype_named(linked.spec.htype), LinkedFiles(None)
    spec, column = htype.self_contained(linked.spec), htype.embed(linked.spec, linked.read_files(range(2)), links)
    assert (spec.htype, spec.dtype, spec.rank, spec.encoded) == (htypes[1], held.spec.dtype, held.spec.rank, True)
    assert [column.sample(0), column.sample(1)] == [held.read_files(range(1)).sample(0), None]
    decoded = decode_column(htype_named(spec.htype).codec(spec, links), column, spec.dtype.numpy, range(2))
    assert_same([decoded.row(0)], [linked.read(range(1)).row(0)])


def test_a_sequence_of_links_reads_only_the_item_asked_for(memory_url, photos, fetched):
    tensor = stored(memory_url, [[tql.link(path) for path in photos]], htype="sequence[link[image]]")["x"]
    assert_same(tensor[0], PIXELS)
    photos[0].unlink()
    assert_same([tensor[0, 1]], PIXELS[1:])
    assert [item["url"] for item in tensor.sample_info(0)["items"]] == list(map(str, photos))


def test_links_and_data_do_not_stand_in_for_each_other(memory_url, photos):
    for htype, sample, message in [
        ("image", tql.link(photos[0]), r'htype="link\[image\]"'),
        ("generic", tql.link(photos[0]), "is a link"),
        ("link[image]", tql.read(photos[0]), r"tql\.link"),
        ("link[image]", PIXELS[0], r"tql\.link"),
        ("link[image]", tql.link(__file__), r"test_links\.py: the bytes are not an image"),
        ("link[image]", tql.link(photos[0].with_name("none.png")), r'tensor "x", row 0: .*none\.png does not exist'),
        ("link[image]", tql.link(photos[0].parent), "row 0"),
        ("link[bbox]", None, "not files"),
        ("link[sequence[image]]", None, r"sequence\[link"),
    ]:
        with pytest.raises(tql.Error, match=message):
            stored(memory_url, [sample], htype=htype)


@pytest.mark.parametrize(
    "url", [5, "", "https://host/a?secret", "s3://key:secret@bucket/a", "az://box/a.jpg?sv=1&sig=secret", "s3://bucket"]
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(tql.Error) as caught:
        tql.link(url)
    assert "secret" not in str(caught.value)
