import numpy as np
import pytest
import yaml
from pycocotools import mask as coco_masks

import tql
from tests.tql.annotations.making import HEIGHT, WIDTH, ingest, ingest_with_report, names_of, photo, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::DeprecationWarning")

BOX, PIXELS = "1 0.5 0.5 0.5 0.2", [10, 12, 20, 6]
NAMES = "names: [cat, dog]\n"


def labelled(root, text, settings=NAMES, name="a"):
    photo(root / f"images/train/{name}.jpg")
    if text is not None:
        write(root / f"labels/train/{name}.txt", text)
    return write(root / "data.yaml", f"train: images/train\n{settings}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "config", "labels"), [("", "config", "labels"), ("config_seg.yaml", "config_seg", "labels_seg")]
)
def test_the_sample(samples, source, config, labels):
    root = samples / "yolo"
    ds, report = ingest_with_report(root / source)
    names = yaml.safe_load((root / f"{config}.yaml").read_text())["names"]
    assert repr("labels" if source else "labels_seg") in report
    assert list(ds["split"]) == ["train"] * 10 + ["val"] * 10
    for at, (path, (height, width, _)) in enumerate(zip(ds["paths"], ds["images"].shapes(), strict=True)):
        text = (root / path.replace("images", labels)).with_suffix(".txt").read_text()
        rows = [np.array(line.split(), float) for line in text.splitlines()]
        assert names_of(ds, at) == [names[int(row[0])] for row in rows]
        for box, row in zip(ds["boxes"][at], rows, strict=True):
            points = row[1:].reshape(-1, 2) * (width, height)
            corners = (
                (points.min(0), points.max(0)) if source else (points[0] - points[1] / 2, points[0] + points[1] / 2)
            )
            assert np.allclose([box[:2], box[:2] + box[2:]], corners, atol=1e-3)


def test_empty_and_absent_label_files_mean_no_objects(tmp_path):
    for name, text in {"a": BOX, "b": "", "c": None, "d": "\n \n"}.items():
        labelled(tmp_path, text, name=name)
    ds = ingest(tmp_path)
    assert ds.columns == ["images", "boxes", "labels"]
    assert [each.tolist() for each in ds["boxes"]] == [[PIXELS], [], [], []]
    assert ds["boxes"][2].shape == (0, 4)
    assert ds["images"].tobytes(0) == (tmp_path / "images/train/a.jpg").read_bytes()


def test_a_number_just_over_one_is_kept(tmp_path):
    box = ingest(labelled(tmp_path, "0 0.5 0.5 1.0004 1"))["boxes"][0][0]
    assert box.tolist() == pytest.approx([-0.008, 0, 40.016, 30])


def test_dotted_file_names(tmp_path):
    labelled(tmp_path, BOX, name="a.b_jpg.rf.9f")
    labelled(tmp_path, "0 0.5 0.5 1 1", name="a")
    ds = ingest(tmp_path)
    assert [names_of(ds, 0), names_of(ds, 1)] == [["dog"], ["cat"]]


@pytest.mark.parametrize(
    "text",
    [
        f"{BOX}\r\n{BOX}\r\n",
        f"{BOX}\r{BOX}",
        f"\ufeff{BOX}\n\n {BOX} ",
        f"{BOX}\n{BOX}".encode("utf-16"),
        f"# drawn by a model\n{BOX}\n{BOX}".replace(" ", "\t"),
        "1,0.5,0.5,0.5,0.2\n1, 0.5, 0.5, 0.5, 0.2",
        "1 0,5 0,5 0,5 0,2\n1;0,5;0,5;0,5;0,2",
        "1.0 .5 .5 .5 .2\n1.000000e+00 5e-1 5e-1 5e-1 2e-1",
    ],
)
def test_label_files_as_they_are_saved(tmp_path, text):
    labelled(tmp_path, text).unlink()
    write(tmp_path / "classes.txt", "\ufeffcat\r\ndog\r\n\r\n")
    ds = ingest(tmp_path)
    assert (ds["boxes"][0].tolist(), names_of(ds, 0), ds["labels"].class_names) == (
        [PIXELS] * 2,
        ["dog"] * 2,
        ["cat", "dog"],
    )


def test_polygon_rows_give_polygons_boxes_and_masks(tmp_path):
    labelled(tmp_path, None, name="b")
    ds = ingest(labelled(tmp_path, f"0 0.1 0.1 0.9 0.2 0.5 0.8\n{BOX}"))
    outline = [4, 3, 36, 6, 20, 24]
    assert [[each.ravel().tolist() for each in polygons] for polygons in ds["polygons"][0]] == [[outline], []]
    assert ds["boxes"][0].tolist() == [[4, 3, 32, 21], PIXELS]
    assert np.array_equal(ds["masks"][0][..., :1], coco_masks.decode(coco_masks.frPyObjects([outline], HEIGHT, WIDTH)))
    assert ds["masks"][1].shape == (HEIGHT, WIDTH, 0)
    assert ingest(tmp_path, masks=False).columns == ["images", "boxes", "labels", "polygons"]


@pytest.mark.parametrize(
    ("shape", "numbers", "expected"),
    [("[2, 3]", "0.25 0.5 2 0 0 0", [[10, 15, 2], [0, 0, 0]]), ("[2, 2]", "0.25 0.5 1 1", [[10, 15], [40, 30]])],
)
def test_pose_rows(tmp_path, shape, numbers, expected):
    labelled(tmp_path, "", name="b")
    ds = ingest(labelled(tmp_path, f"{BOX} {numbers}", f"{NAMES}kpt_shape: {shape}\nkpt_names: {{0: [nose, tail]}}"))
    assert (ds["keypoints"][0].tolist(), ds["boxes"][0].tolist()) == ([expected], [PIXELS])
    assert ds["keypoints"][1].shape == (0, 2, len(expected[0]))


@pytest.mark.parametrize(
    ("row", "settings"), [(BOX, ""), ("1 0.25 0.4 0.75 0.4 0.5 0.6", ""), (f"{BOX} 0.1 0.1 2", "kpt_shape: [1, 3]")]
)
def test_a_confidence_column(tmp_path, row, settings):
    (found,) = ingest(labelled(tmp_path, f"{row} 0.75", NAMES + settings))
    assert (found["scores"].tolist(), found["boxes"].tolist()) == ([0.75], [PIXELS])


def test_boxes_are_by_the_upright_size(tmp_path):
    labelled(tmp_path, BOX)
    photo(tmp_path / "images/train/a.jpg", orientation=6)
    assert ingest(tmp_path)["boxes"][0].tolist() == [[7.5, 16, 15, 8]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 0.5 0.5 0.5", "the row has 4 numbers"),
        ("1 0.1 0.1 0.9 0.2 0.5 0.8 0.3", "the row has 8 numbers.*\n.*kpt_shape"),
        (f"{BOX} 0.1 0.1 2 0.2 0.2 2", "but one is 2\n.*kpt_shape"),
        ("1 20 15 10 6", "from 0 to 1, but one is 20"),
        ("1 0.5 0.5 -0.01 0.2", "negative width"),
        ("1 0.5 nan 0.5 0.2", "'nan' is not a number"),
        ("dog 0.5 0.5 0.5 0.2", "'dog' is not a number"),
        ("0.5 0.5 0.5 0.2 1", "0.5 is no number of a class"),
        ("2 0.5 0.5 0.5 0.2", "no class has the number 2"),
        (f"{BOX} 17", "17 is not between 0 and 1"),
    ],
)
def test_a_real_error_gives_file_and_line(tmp_path, row, message):
    labelled(tmp_path, BOX, name="b")
    labelled(tmp_path, f"{BOX}\r\n\r\n{row}\r\n")
    with pytest.raises(tql.SampleError, match=f"labels/train/a.txt, line 3: .*{message}"):
        ingest(tmp_path)
    ds, report = ingest_with_report(tmp_path, on_error="skip")
    assert list(ds["paths"]) == ["images/train/b.jpg"]
    assert "line 3" in report


def test_a_label_file_without_an_image_is_reported(tmp_path):
    write(tmp_path / "labels/train/gone.txt", BOX)
    for source in (labelled(tmp_path, BOX), tmp_path):
        assert ingest_with_report(source)[1] == "skipped 1 (text file without an image): 'labels/train/gone.txt'"
    write(tmp_path / "labels/trian/b.txt", BOX)
    assert "'labels/trian/b.txt'" in ingest_with_report(tmp_path / "data.yaml")[1]


def test_a_title_row_does_not_turn_the_source_into_a_folder_of_images(tmp_path):
    labelled(tmp_path, f"class x y w h\n{BOX}").unlink()
    with pytest.raises(tql.SampleError, match="line 1: 'class' is not a number"):
        ingest(tmp_path)


def test_a_picture_outside_the_images_is_no_row(tmp_path):
    labelled(tmp_path, BOX).unlink()
    photo(tmp_path / "plot.png")
    ds, report = ingest_with_report(tmp_path)
    assert (len(ds), report) == (1, "skipped 1 (image in no split): 'plot.png'")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("names: {1: no, 0: 007}", ["007", "no"]),
        ("names: {'1': dog, '7': cat}", ["dog", "cat"]),
        ("names: [crane, crane]", ["crane (0)", "crane"]),
        ("nc: 3", ["0", "1", "2"]),
    ],
)
def test_names(tmp_path, settings, expected):
    assert ingest(labelled(tmp_path, BOX, settings))["labels"].class_names == expected


@pytest.mark.parametrize(
    ("settings", "folders"),
    [
        ("path: ../datasets/pets\ntrain: images/t\nval: images/v\ntest:\n", "images/t images/v"),
        ("path: sub\ntrain: images/t\nval: [images/v]", "sub/images/t sub/images/v"),
        ("train: ../train/images\nval: ../valid/images", "train/images valid/images"),
        ("train: C:\\pets\\train\\images\nval: /content/pets/valid/images", "train/images valid/images"),
        ("train: train\nval: valid", "train/images valid/images"),
        ("train: train.txt\nval: val.txt", "images/t images/v"),
    ],
)
def test_where_a_yaml_file_puts_its_splits(tmp_path, settings, folders):
    for folder, split in zip(folders.split(), ("train", "val"), strict=True):
        photo(tmp_path / folder / "a.jpg")
        write(tmp_path / folder.replace("images", "labels") / "a.txt", BOX)
        if ".txt" in settings:
            write(tmp_path / f"{split}.txt", f"./{folder}/a.jpg\r\n\r\n")
    ds = ingest(write(tmp_path / "pets.yml", f"{settings}\n{NAMES}").parent)
    assert list(ds["split"]) == ["train", "val"]
    assert [each.tolist() for each in ds["boxes"]] == [[PIXELS]] * 2


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [
        ("images", "labels", "classes.txt"),
        ("images", "labels", "labels/classes.txt"),
        (".", ".", "classes.txt"),
        (".", "labels", "classes.txt"),
        ("obj_train_data", "obj_train_data", "obj.names"),
        ("train/images", "train/labels", "classes.txt"),
        ("train", "train", "train/_darknet.labels"),
    ],
)
def test_folders_without_a_yaml_file(tmp_path, images, labels, names):
    root = tmp_path / "images/deep/down"
    photo(root / images / "a.jpg"), write(root / labels / "a.txt", BOX), write(root / names, "cat\ndog\n")
    ds = ingest(root)
    assert (names_of(ds, 0), ds["boxes"][0].tolist()) == (["dog"], [PIXELS])


def test_without_names_the_numbers_stay(tmp_path):
    for split in ("train", "val"):
        photo(tmp_path / f"images/{split}/a.jpg"), write(tmp_path / f"labels/{split}/a.txt", "2 0.5 0.5 1 1")
    ds = ingest(tmp_path)
    assert (ds["labels"].class_names, ds["labels"][1].tolist(), ds["split"][1]) == (["0", "1", "2"], [2], "val")


def test_a_missing_split_and_a_repeated_one_are_reported(tmp_path):
    ds, report = ingest_with_report(labelled(tmp_path, BOX, f"{NAMES}val: images/train\ntest: images/test"))
    assert len(ds) == 1
    assert "listed for val too, and imported once, as train" in report
    assert "does not exist): 'test: images/test'" in report


def test_nothing_in_a_yaml_file_is_run(tmp_path):
    mark = tmp_path / "ran"
    with pytest.raises(tql.ArgumentError, match="Nothing is downloaded"):
        ingest(write(tmp_path / "data.yaml", f"train: images\n{NAMES}download: open('{mark}', 'w')"))
    with pytest.raises(tql.SampleError, match=r"data.yaml, line 3"):
        ingest(labelled(tmp_path, BOX, f"{NAMES}x: !!python/object/apply:os.mkdir ['{mark}']"))
    assert not mark.exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [("names: [cat\nnc: 1", "line 3"), ("names: cat", "names is a list"), (f"{NAMES}kpt_shape: 17", "kpt_shape is")],
)
def test_a_faulty_yaml_file(tmp_path, settings, message):
    with pytest.raises(tql.SampleError, match=f"data.yaml.*{message}"):
        ingest(labelled(tmp_path, BOX, settings))


def test_each_yaml_file_gets_its_own_labels(tmp_path):
    labelled(tmp_path, BOX)
    other = write(tmp_path / "data_fine.yaml", "train: images/train\nnames: [pug, lion]")
    with pytest.raises(tql.ArgumentError, match=r"nothing tells which label files belong to data_fine.yaml"):
        ingest(other)
    assert names_of(ingest(other, labels="labels"), 0) == ["lion"]
    write(tmp_path / "labels_fine/train/a.txt", "0 0.5 0.5 1 1")
    for source, labels, name in [(tmp_path, None, "dog"), (other, None, "pug"), (tmp_path, "labels_fine", "pug")]:
        ds, report = ingest_with_report(source, labels=labels)
        assert names_of(ds, 0) == [name]
        assert "labels that were not read" in report


def test_two_yaml_files_of_equal_standing(tmp_path):
    write(tmp_path / "b.yaml", labelled(tmp_path, BOX).rename(tmp_path / "a.yaml").read_text())
    with pytest.raises(tql.ArgumentError, match="Give the path of one"):
        ingest(tmp_path)


@pytest.mark.parametrize("place", ["guesses/a.txt", "guesses/train/a.txt"])
def test_labels_elsewhere_are_named_by_an_option(tmp_path, place):
    config = labelled(tmp_path / "in", None)
    write(tmp_path / place, BOX)
    with pytest.raises(tql.ArgumentError, match=r'(?s)such as .*in/labels/train/a.txt.*labels="path"'):
        ingest(config)
    assert ingest(config, labels=tmp_path / "guesses")["boxes"][0].tolist() == [PIXELS]


def test_one_label_file_is_not_given_to_two_splits(tmp_path):
    config = labelled(tmp_path / "in", None, f"{NAMES}val: images/val")
    photo(tmp_path / "in/images/val/a.jpg"), write(tmp_path / "guesses/a.txt", BOX)
    with pytest.raises(tql.ArgumentError, match=r"guesses/a.txt could belong to"):
        ingest(config, labels=tmp_path / "guesses")


def test_lists_of_names_that_disagree_or_have_gaps(tmp_path):
    labelled(tmp_path, BOX).unlink()
    write(tmp_path / "classes.txt", "cat\n\ndog")
    with pytest.raises(tql.SampleError, match=r"classes.txt, line 2"):
        ingest(tmp_path)
    write(tmp_path / "classes.txt", "cat\ndog"), write(tmp_path / "labels/train/classes.txt", "dog\ncat")
    with pytest.raises(tql.ArgumentError, match="name different classes"):
        ingest(tmp_path)
