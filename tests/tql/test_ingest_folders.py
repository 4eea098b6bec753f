"""Folders with a table, of other media, in a bucket, and with files that are damaged."""

import io
import wave

import numpy as np
import pydicom
import pytest
from click.testing import CliRunner
from pydicom.data import get_testdata_file

import tql
from tests.tql.test_ingest_images import BAD_FILES, image_bytes, labels_of, write_tree
from tql.cli.main import main
from tql.storage.providers import provider_for


def rows_of(ds, columns):
    return [tuple(row.values()) for row in ds.query(f"SELECT {columns}").to_arrow().to_pylist()]


@pytest.mark.filterwarnings("error")
def test_a_table_in_each_split_describes_its_files(tmp_path, memory_url):
    tables = {
        "train/metadata.csv": b"file_name;label;zip\r\nb.png;dog;00123\r\n./a.png;cat;\r\n",
        "test/metadata.jsonl": b'{"file_name": "a.png", "label": "ant", "box": [1, 2]}\n',
    }
    ds = tql.ingest(
        write_tree(tmp_path, "train/a.png", "train/b.png", "train/c.png", "test/a.png", **tables), memory_url
    )
    assert ds["labels"].class_names == ["ant", "cat", "dog"]
    assert rows_of(ds, "paths, split, labels, zip, box") == [
        ("test/a.png", "test", 0, None, [1, 2]),
        ("train/a.png", "train", 1, None, None),
        ("train/b.png", "train", 2, "00123", None),
        ("train/c.png", "train", None, None, None),
    ]


def test_a_competitions_table_names_files_by_their_stems_and_its_form_is_left_out(tmp_path, memory_url):
    tables = {"train.csv": b"id,age\n2,20\n1,10\n", "sample_submission.csv": b"id,age\n1,0\n"}
    with pytest.warns(UserWarning, match="option metadata.*sample_submission"):
        ds = tql.ingest(write_tree(tmp_path, "train/1.png", "train/2.png", "test/1.png", **tables), memory_url)
    assert rows_of(ds, "paths, id, age") == [("test/1.png", None, None), ("train/1.png", 1, 10), ("train/2.png", 2, 20)]


def test_a_table_of_any_name_and_place_can_be_asked_for(tmp_path, memory_url):
    source = write_tree(tmp_path / "in", "images/a.png", "images/b.png")
    (tmp_path / "facts.tsv").write_text("caption\tpicture\na cat\tb.png\n")
    ds = tql.ingest(source, memory_url, metadata=tmp_path / "facts.tsv")
    assert (ds.columns, list(ds["caption"])) == (["images", "caption", "picture"], [None, "a cat"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"file_name,x\ncat/a.png,1\ngone.png,2\n", "metadata.csv, row 2: there is no file 'gone.png'"),
        (b"file_name,x\ncat/a.png,1\na.png,2\n", "row 2: several files are named 'a.png'"),
        (b"file_name,x\ncat/a.png,1\ncat/a.png,2\n", "row 2: cat/a.png is described twice"),
        (b"name,x\nfoo,1\n", "no column of .*metadata.csv names the files"),
    ],
)
def test_a_table_that_does_not_fit_its_files_is_refused(tmp_path, memory_url, table, message):
    with pytest.raises(tql.Error, match=message):
        tql.ingest(write_tree(tmp_path, "cat/a.png", "dog/a.png", **{"metadata.csv": table}), memory_url)


@pytest.mark.parametrize("schedule", [{}, {"scheduler": "processes"}])
@pytest.mark.parametrize("mode", ["default", "fused"], indirect=True)
def test_damaged_files_are_skipped_alone_on_request_and_each_is_named(tmp_path, schedule, mode):
    good = {f"a/{n:03}.jpg": image_bytes(n, format="JPEG") for n in range(300)}
    bad = {f"a/{n:03}.jpg": data for n, data in zip((0, 150, 299), BAD_FILES.values(), strict=True)}
    table = "file_name,n\n" + "".join(f"a/{n:03}.jpg,{n}\n" for n in range(300))
    source = write_tree(tmp_path / "in", **good | bad, **{"metadata.csv": table.encode()})
    (source / "a/link.jpg").symlink_to("nowhere")
    with pytest.raises(tql.SampleError, match=r'(?s)a/000\.jpg.*on_error="skip"'):
        tql.ingest(source, tmp_path / "ds", **schedule)
    with pytest.warns(UserWarning, match="skipped 4 with errors"):
        ds = tql.ingest(source, tmp_path / "ds", on_error="skip", **schedule)
    kept = [name for name in good if name not in bad]
    assert rows_of(ds, "paths, n") == [(name, int(name[2:5])) for name in kept]
    assert [ds["images"].tobytes(at) for at in range(len(ds))] == [good[name] for name in kept]
    assert all(name in line for name, line in zip([*bad, "a/link.jpg"], ds.info["skipped"]["first"], strict=True))


def test_if_every_file_is_skipped_there_is_no_dataset(tmp_path):
    with pytest.raises(tql.SampleError, match=r"nothing could be imported.*a\.jpg"):
        tql.ingest(write_tree(tmp_path / "in", **{"a.jpg": b""}), tmp_path / "ds", on_error="skip")
    assert not (tmp_path / "ds").exists()


def recording(samples, rate):
    with wave.open(output := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return output.getvalue()


def test_a_folder_of_audio(tmp_path, memory_url):
    samples = np.arange(-400, 400, dtype=np.int16) * 64
    files = {"no/1.WAV": recording(samples, 8000), "yes/1.wav": recording(samples[:99], 16000)}
    with pytest.warns(UserWarning, match="not audio.*cover"):
        ds = tql.ingest(write_tree(tmp_path, "yes/cover.png", **files), memory_url)
    assert (ds.columns, labels_of(ds), ds["audio"].sample_info(1)["sample_rate"]) == (
        ["audio", "labels"],
        ["no", "yes"],
        16000,
    )
    np.testing.assert_array_equal(ds["audio"][0][:, 0], samples / 32768)


def test_a_folder_of_video(tmp_path, memory_url):
    frames = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    with tql.create(f"{memory_url}-made") as made:
        made.create_tensor("clips", htype="video", sample_compression="mkv")
        made.append({"clips": frames})
    source = write_tree(tmp_path, **{"train/run/a.mkv": made["clips"].tobytes(0), "val/run/b.mp4": b"cut"})
    with pytest.warns(UserWarning, match=r"val/run/b\.mp4"):
        ds = tql.ingest(source, memory_url, on_error="skip")
    assert ds.columns == ["videos", "labels", "split"]
    np.testing.assert_array_equal(ds["videos"][:], frames[None])


def test_a_folder_of_dicom_files_of_several_kinds_with_and_without_endings(tmp_path, memory_url):
    scans = {
        "p1/1.2.840.1": "CT_small.dcm",
        "p1/IM2": "SC_rgb_small_odd.dcm",
        "p2/a.dcm": "rtdose.dcm",
        "p2/b.dcm": "MR_small.dcm",
    }
    scans = {name: get_testdata_file(each, download=False) for name, each in scans.items()}
    ds = tql.ingest(
        write_tree(tmp_path, **{name: io.FileIO(each).readall() for name, each in scans.items()}), memory_url
    )
    assert list(ds["paths"]) == list(scans)
    for pixels, path in zip(ds["dicom"], scans.values(), strict=True):
        np.testing.assert_array_equal(pixels.squeeze(), pydicom.dcmread(path).pixel_array.squeeze())


def test_files_can_stay_where_they_are(tmp_path, memory_url):
    ds = tql.ingest(write_tree(tmp_path, "cat/1.png"), memory_url, link=True)
    assert (ds["images"].htype, ds["images"].sample_info(0)["url"]) == ("link[image]", str(tmp_path / "cat/1.png"))


@pytest.mark.parametrize("link", [False, True])
def test_a_folder_in_a_bucket_gives_what_it_gives_on_disk(tmp_path, s3, memory_url, link):
    table = {"metadata.csv": b"file_name,x\ntrain/cat 2/1.png,5\n", "train/cat/.DS_Store": b"x"}
    source = write_tree(tmp_path, "train/cat/1.png", "train/cat 2/1.png", "train/cat/é/2.png", "val/dog/1.png", **table)
    provider = provider_for(s3.url, s3.options)
    for path in filter(lambda each: each.is_file(), source.rglob("*")):
        provider.put(f"photos/{path.relative_to(source)}", [path.read_bytes()])
    with pytest.warns(UserWarning, match="DS_Store"):
        remote = tql.ingest(f"{s3.url}/photos/", f"{s3.url}/photos/ds", storage_options=s3.options, link=link)
        local = tql.ingest(source, memory_url)
    assert rows_of(remote, "paths, *") == rows_of(local, "paths, *") and len(local) == 4
    with pytest.raises(tql.StorageError, match="nothing"):
        tql.ingest(f"{s3.url}/nothing", memory_url, storage_options=s3.options)


def test_the_command_takes_a_formats_options_and_words_its_advice_for_a_shell(tmp_path):
    source = write_tree(tmp_path / "in", "a/1.png", **{"a/2.png": b""})
    command = ["ingest", str(source), str(tmp_path / "ds"), "--channels", "1"]
    refused = CliRunner().invoke(main, command)
    assert refused.exit_code == 1 and "a/2.png" in refused.stderr and "--on-error skip" in refused.stderr
    assert CliRunner().invoke(main, [*command, "--on-error", "skip"]).exit_code == 0
    assert tql.open(tmp_path / "ds")["images"][0].shape == (6, 9, 1)


@pytest.mark.parametrize(("name", "rows"), [("cmyk", 1), ("coco", 50), ("exif", 9), ("pngsuite", None), ("yolo", 20)])
def test_each_folder_of_other_peoples_files_imports_with_one_command(samples, tmp_path, name, rows):
    done = CliRunner().invoke(main, ["ingest", str(samples / name), str(tmp_path)])
    assert done.exit_code == 0, done.stderr
    ds = tql.open(tmp_path)
    assert len([row["images"].shape for row in ds]) == (rows or len(list((samples / name).glob("*.png"))))


@pytest.mark.filterwarnings("error")
def test_an_exported_folder_comes_back_with_its_further_files(tmp_path, memory_url):
    rng = np.random.default_rng(0)
    with tql.create(f"{memory_url}-made") as made:
        made.create_tensor("images", htype="image", sample_compression="jpeg")
        made.create_tensor("labels", htype="class_label")
        made.create_tensor("masks", htype="segment_mask")
        for name, mask in [("cat", rng.integers(0, 9, (6, 8))), ("cat", None), ("dog", np.full((6, 8), 300))]:
            made.append({"images": rng.integers(0, 256, (6, 8, 3), np.uint8), "labels": name, "masks": mask})
    made.export(tmp_path / "out", format="image_folder")
    ds = tql.ingest(tmp_path / "out", memory_url)
    assert rows_of(ds, "*") == rows_of(made, "*") and ds["labels"].class_names == ["cat", "dog"]


def test_the_tables_of_splits_are_typed_together(tmp_path):
    tables = {
        "test/metadata.csv": b"file_name,zip,size,day,age\na.png,10001,1.50,,\n",
        "train/metadata.csv": b"file_name,zip,size,day,age\na.png,00123,big,2024-01-31,3\n",
    }
    ds = tql.ingest(write_tree(tmp_path / "in", "test/a.png", "train/a.png", **tables), tmp_path / "ds")
    ds.export(tmp_path / "out", format="image_folder")
    for each in (ds, tql.ingest(tmp_path / "out", tmp_path / "again")):
        assert rows_of(each, "zip, size, YEAR(day), age") == [("10001", "1.50", None, None), ("00123", "big", 2024, 3)]


def test_further_files_are_no_rows_even_if_their_column_stays_text(tmp_path, memory_url):
    table = b"file_name,mask_file_name\na.png,masks/a.png\nb.png,masks/b.npy\n"
    source = write_tree(tmp_path, "a.png", "b.png", "masks/a.png", **{"metadata.csv": table})
    with pytest.warns(UserWarning, match="stays text.*masks/a.png"):
        ds = tql.ingest(source, memory_url)
    assert rows_of(ds, "paths, mask_file_name") == [("a.png", "masks/a.png"), ("b.png", "masks/b.npy")]
