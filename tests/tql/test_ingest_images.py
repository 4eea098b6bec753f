import io
import os
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageOps

import tql


def image_bytes(seed, size=(6, 9), format="PNG"):
    output = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)).save(output, format)
    return output.getvalue()


def write_tree(root, *names, **contents):
    """Each name gets an image of its own."""
    for name, data in ({name: image_bytes(seed) for seed, name in enumerate(names)} | contents).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def labels_of(ds):
    return list(ds.query("SELECT CLASS_NAME(labels) AS name")["name"])


def test_rows_and_classes_are_sorted_and_files_keep_their_bytes(tmp_path):
    names = ["dog/b.png", "cat/z.png", "dog/a/deep/c.png", "cat/a.png", "ant/1.png"]
    source = write_tree(tmp_path / "in", *names, **{"dog/c.jpg": image_bytes(9, (20, 12), "JPEG")})
    returned = tql.ingest(source, tmp_path / "ds")
    ds, expected = tql.open(tmp_path / "ds"), sorted([*names, "dog/c.jpg"])
    assert (ds.commit_id, ds.columns) == (returned.commit_id, ["images", "labels"])
    assert list(ds["paths"]) == expected
    assert ds["labels"].class_names == ["ant", "cat", "dog"]
    assert ds["labels"][:].tolist() == [0, 1, 1, 2, 2, 2]
    for row, name in enumerate(expected):
        assert ds["images"].tobytes(row) == (source / name).read_bytes()
        np.testing.assert_array_equal(ds["images"][row], np.asarray(Image.open(source / name)))


def test_order_survives_reading_on_threads(tmp_path, memory_url):
    names = [f"{number % 3}/{number:03d}.png" for number in range(200)]
    source = write_tree(tmp_path, *names)
    ds = tql.ingest(source, memory_url)
    assert [ds["images"].tobytes(row) for row in range(200)] == [(source / n).read_bytes() for n in sorted(names)]


def test_clutter_is_skipped_and_reported(tmp_path, memory_url):
    clutter = {"cat/._1.png": b"fork", "cat/Thumbs.db": b"x", "cat/notes.txt": b"x", "cat/README": b"x"}
    write_tree(tmp_path, "cat/1.png", "banner.png", ".cache/1.png", "cat/@eaDir/1.png", **clutter)
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "cat/pipe.png")
    with pytest.warns(UserWarning, match="skipped") as caught:
        ds = tql.ingest(tmp_path, memory_url)
    assert (list(ds["paths"]), ds["labels"].class_names) == (["cat/1.png"], ["cat"])
    (warning,) = caught
    for name in [*clutter, "banner.png", ".cache", "cat/@eaDir", "empty", "cat/pipe.png"]:
        assert repr(name) in str(warning.message)


@pytest.mark.filterwarnings("error")
def test_odd_names_are_read(tmp_path, memory_url):
    decomposed, latin1 = unicodedata.normalize("NFD", "café"), os.fsdecode(b"caf\xe9s")
    write_tree(tmp_path, "猫/一.PNG", "猫/really a png.JPEG", f"{decomposed}/no ending", f"{latin1}/{latin1}.png")
    ds = tql.ingest(tmp_path, memory_url)
    assert labels_of(ds) == ["caf\\xe9s", "café", "猫", "猫"]
    assert len(ds.query("SELECT * WHERE labels = 'café'")) == 1


def test_links_are_followed_but_not_in_circles(tmp_path, memory_url):
    source, other = write_tree(tmp_path / "in", "cat/1.png"), write_tree(tmp_path / "other", "1.png")
    (source / "dog").symlink_to(other)
    (source / "cat/up").symlink_to(source)
    with pytest.warns(UserWarning, match="cat/up"):
        assert labels_of(tql.ingest(source, memory_url)) == ["cat", "dog"]


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_channels(tmp_path, memory_url, channels):
    ds = tql.ingest(write_tree(tmp_path, "a/1.png"), memory_url, channels=channels)
    assert ds["images"][0].shape == (6, 9, channels)


@pytest.mark.parametrize(
    ("names", "splits", "labels"),
    [
        (["train/b/1.png", "train/c/1.png", "val/a/1.png"], ["train", "train", "val"], ["b", "c", "a"]),
        (["Test/1.png", "Train/a/1.png"], ["Test", "Train"], [None, "a"]),
        (["extra/a/1.png", "test/a/1.png", "train/b/1.png"], ["extra", "test", "train"], ["a", "a", "b"]),
        (["train/a/1.png", "train/b/1.png"], ["train", "train"], ["a", "b"]),
        (["test/1.png", "train/1.png"], ["test", "train"], None),
        (["car/1.png", "train/1.png", "train/steam/1.png"], None, ["car", "train", "train"]),
        (["1.png", "2.png"], None, None),
    ],
)
def test_layouts(tmp_path, memory_url, names, splits, labels):
    ds = tql.ingest(write_tree(tmp_path, *names), memory_url)
    assert list(ds["paths"]) == names
    assert (list(ds["split"]) if "split" in ds else None) == splits
    assert (labels_of(ds) if "labels" in ds else None) == labels


BAD_FILES = {"empty": b"", "a web page": b"<html>404</html>", "cut short": image_bytes(0, (99, 99), "JPEG")[:2000]}


@pytest.mark.parametrize("kind", [*BAD_FILES, "a broken link"])
def test_an_unreadable_image_is_named_and_nothing_is_left(tmp_path, kind):
    source = write_tree(tmp_path / "in", "cat/1.png", "dog/1.png")
    if kind in BAD_FILES:
        (source / "dog/bad.jpg").write_bytes(BAD_FILES[kind])
    else:
        (source / "dog/bad.jpg").symlink_to("nowhere")
    with pytest.raises(tql.Error, match=r"dog/bad\.jpg"):
        tql.ingest(source, tmp_path / "new/folders/ds")
    assert os.listdir(tmp_path) == ["in"]


def test_the_check_can_be_limited_to_headers(tmp_path, memory_url):
    write_tree(tmp_path, **{"a/cut.jpg": BAD_FILES["cut short"]})
    assert len(tql.ingest(tmp_path, memory_url, verify="header")) == 1
    write_tree(tmp_path, **{"a/empty.jpg": b""})
    with pytest.raises(tql.SampleError, match=r"empty\.jpg"):
        tql.ingest(tmp_path, memory_url, verify="header", overwrite=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("inside", ["dataset", "cat/dataset"])
def test_a_target_inside_the_source_is_no_part_of_it(tmp_path, inside):
    write_tree(tmp_path, "cat/1.png", "dog/1.png")
    for _ in range(2):
        assert labels_of(tql.ingest(tmp_path, tmp_path / inside, overwrite=True)) == ["cat", "dog"]


def test_the_source_cannot_be_the_target(tmp_path):
    write_tree(tmp_path, "cat/1.png")
    with pytest.raises(tql.StorageError, match="not a dataset's"):
        tql.ingest(tmp_path, tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["cat", "1.png"]


def test_a_folder_without_images(tmp_path, memory_url):
    with pytest.raises(tql.ArgumentError, match="no images in"):
        tql.ingest(write_tree(tmp_path, **{"a/notes.txt": b"x"}), memory_url)


def test_progress_is_shown_on_request_and_otherwise_only_on_a_terminal(tmp_path, memory_url, capsys):
    write_tree(tmp_path, "a/1.png", "a/2.png")
    tql.ingest(tmp_path, memory_url)
    assert capsys.readouterr() == ("", "")
    tql.ingest(tmp_path, memory_url, overwrite=True, progress=True)
    printed = capsys.readouterr()
    assert printed.out == "" and "2/2" in printed.err


def test_other_peoples_files_decode_as_pillow_shows_them(samples, tmp_path, memory_url):
    for name in ("cmyk", "exif", "pngsuite"):
        shutil.copytree(samples / name, tmp_path / name, ignore=shutil.ignore_patterns("LICENSE"))
    ds = tql.ingest(tmp_path, memory_url)
    assert len(ds) == len(list(tmp_path.glob("*/*")))
    for path, pixels in zip(ds["paths"], ds["images"], strict=True):
        image = ImageOps.exif_transpose(Image.open(tmp_path / path))
        assert pixels.shape == (image.height, image.width, 3)
        if not image.mode.startswith("I"):  # Pillow clips 16-bit gray
            np.testing.assert_array_equal(pixels, np.asarray(image.convert("RGBA"))[..., :3], path)
