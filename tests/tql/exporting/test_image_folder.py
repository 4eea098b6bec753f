import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tql
from tests.storage import media
from tests.tql.exporting.comparing import assert_same_tensors, files_in, originals

pytestmark = [
    pytest.mark.filterwarnings("ignore:(skipped 1 .*tql-export|changed)"),
    pytest.mark.filterwarnings("error:(?!skipped|changed):UserWarning"),
]


def export(view):
    view.export("out", format="image_folder", overwrite=True)
    return files_in("out")


def table_in(data):
    return [json.loads(line) for line in data.splitlines()]


def test_a_folder_comes_out_as_it_went_in(pets, photos):
    assert export(pets) == photos[0]
    assert export(pets.query("SELECT images AS x WHERE labels = 'dog'")) == {
        n: d for n, d in photos[0].items() if "dog" in n
    }
    twice = export(pets.query("SELECT images FROM dataset UNION ALL SELECT images FROM dataset"))
    assert list(twice.values()) == [*photos[0].values()] * 2


def test_files_follow_their_new_split_and_label(pets):
    names = export(pets.query("SELECT images, 'test' AS split, labels LIMIT 3"))
    assert list(names) == ["test/cat/1.jpg", "test/cat/2.PNG", "test/dog/old/é 1.jpeg"]
    with pets.materialize("copy") as ds:
        ds["labels"][0] = "dog"
    assert list(export(ds[:1])) == ["train/dog/1.jpg"]


def test_other_columns_go_into_a_table_for_each_split(pets):
    view = pets.query("SELECT *, SHAPE(images)[0] AS height, ['=a', split] AS tags")
    files = export(view)
    assert table_in(files["val/metadata.jsonl"]) == [
        {"file_name": "cat/1.webp", "height": 11, "tags": ["=a", "val"], "labels": "cat"},
        {"file_name": "dog/a.b.jpg", "height": 12, "tags": ["=a", "val"], "labels": "dog"},
    ]
    again = tql.ingest("out", "again")
    assert_same_tensors(again, view, ["images", "labels", "height"])
    assert (list(again["split"]), originals(again["images"])) == (list(pets["split"]), originals(pets["images"]))


@pytest.mark.parametrize(
    "labels", [["AC/DC", "..", "ok"], ["cat", "Cat", "cat"], ["a", None, "b"], ["train", "val", "val"]]
)
def test_labels_that_no_folder_can_say_are_in_the_table(memory_url, labels):
    with tql.create(memory_url) as ds:
        ds.create_tensor("images", htype="image"), ds.create_tensor("labels", htype="class_label")
        ds.extend({"images": np.arange(3, dtype=np.uint8).repeat(3).reshape(3, 1, 1, 3), "labels": labels})
    export(ds)
    found = tql.ingest("out", "again").query("SELECT CLASS_NAME(labels) AS name ORDER BY images[0, 0, 0]")
    assert list(found["name"]) == labels


def test_computed_images_lose_nothing(pets):
    view = pets.query("SELECT images[:3, :4] AS crop")
    files = export(view)
    assert all(name.lower().endswith(".png") for name in files)
    assert np.array_equal([Image.open(io.BytesIO(data)) for data in files.values()], view["crop"][:])
    with pytest.warns(UserWarning, match=r"wrote 2 samples as \.npy"):
        assert np.load(io.BytesIO(export(pets.query("SELECT images[9:] AS rest"))["train/cat/1.npy"])).shape == (
            0,
            12,
            3,
        )
    with pytest.raises(tql.ArgumentError, match="no column holds images"):
        export(pets.query("SELECT labels"))


@pytest.mark.parametrize(
    ("name", "ending"), [("video", ".avi"), ("audio", ".wav"), ("scan", ".dcm"), ("linked", ".jpg")]
)
def test_other_kinds_of_file(everything, name, ending):
    with pytest.warns(UserWarning, match=rf'left out \d rows? in which "{name}" is NULL'):
        files = export(everything.query(f"SELECT {name}"))
    assert files == {f"{row}{ending}": data for row, data in enumerate(originals(everything[name])) if data}


def test_further_file_columns_get_folders_of_their_own(everything):
    files = export(everything.query("SELECT segments, photo, number AS file_name LIMIT 1"))
    (row,) = table_in(files.pop("metadata.jsonl"))
    assert (row["segments_file_name"], files[row["file_name"]]) == (
        f"segments/{Path(row['file_name']).stem}.png",
        everything["photo"].tobytes(0),
    )
    assert np.array_equal(Image.open(io.BytesIO(files[row["segments_file_name"]])), everything["segments"][0])
    assert row["file_name_"] == everything["number"][0]


def test_endings_come_from_the_bytes(memory_url):
    frames, sound = media.moving_frames(8), media.tone(2000, 1)
    videos = {"mp4": "mpeg4", "mov": "mpeg4", "mkv": "mpeg4", "webm": "libvpx", "ts": "libx264"}
    sounds = {"flac": "flac", "mp3": "libmp3lame", "ogg": "libopus", "m4a": "aac", "mka": "flac"}
    for ending in ("gif", "bmp", "tif", "webp"):
        Image.fromarray(frames[0]).save(f"a.{ending}")
    kinds = {
        "video": [media.write_video(f"a.{ending}", frames, codec) for ending, codec in videos.items()],
        "audio": [media.write_audio(f"a.{ending}", sound, codec, 48000) for ending, codec in sounds.items()],
        "image": ["a.gif", "a.bmp", "a.tif", "a.webp"],
    }
    for htype, paths in kinds.items():
        with tql.create(memory_url, overwrite=True) as ds:
            ds.create_tensor("x", htype=htype), ds.extend({"x": list(map(tql.read, paths))})
        assert export(ds) == {f"{row}{Path(path).suffix}": Path(path).read_bytes() for row, path in enumerate(paths)}


def test_a_linked_file_that_has_gone_is_named(memory_url):
    Image.new("RGB", (2, 2)).save("a.png")
    with tql.create(memory_url) as ds:
        ds.create_tensor("images", htype="link[image]"), ds.append({"images": tql.link("a.png")})
    Path("a.png").unlink()
    with pytest.raises(tql.StorageError, match=r'tensor "images": row 0: the linked file .*a\.png does not exist'):
        export(ds)
    assert not Path("out").exists()
