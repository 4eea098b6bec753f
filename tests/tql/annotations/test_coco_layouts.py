import pickle

import pytest

import tql
from tests.tql.annotations.making import (
    contents,
    document,
    image,
    ingest,
    ingest_with_report,
    names_of,
    one_image,
    photo,
    rich_source,
    thing,
    write,
)
from tql.importers.annotations import FORMATS
from tql.importers.job import Job
from tql.importers.places import Place

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def split(root, annotations, folder, file_name="1.jpg", name="dog"):
    photo(root / folder / "1.jpg")
    return write(root / annotations, document([image(1, file_name)], [thing(1, 1, 1)], [{"id": 1, "name": name}]))


@pytest.mark.parametrize(
    ("annotations", "folder"),
    [
        ("annotations/instances_{}.json", "{}"),
        ("annotations/instances_{}.json", "images/{}"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/data"),
        ("{}/annotations/instances.json", "{}/images"),
        ("{}.json", "{}"),
    ],
)
def test_splits_that_reuse_names_and_ids(tmp_path, annotations, folder):
    for each in ("valid", "train"):
        split(tmp_path / "in", annotations.format(each), folder.format(each), name=f"{each} dog")
    ds = ingest(tmp_path / "in")
    assert list(ds["split"]) == ["train", "valid"]
    assert list(ds["paths"]) == [f"{folder.format(each)}/1.jpg" for each in ("train", "valid")]
    assert [names_of(ds, 0), names_of(ds, 1)] == [["train dog"], ["valid dog"]]
    ds.export(tmp_path / "out", format="coco")
    assert contents(tmp_path / "out") == contents(tmp_path / "in")


@pytest.mark.parametrize(
    ("annotations", "folder", "file_name"),
    [
        ("annotations/instances_default.json", "images", "1.jpg"),
        ("annotations/instances_default.json", "images/default", "1.jpg"),
        ("labels.json", "data", "1.jpg"),
        ("result.json", "images", "images\\1.jpg"),
        ("annotations/coco.json", "images", "../images/1.jpg"),
        ("export.json", "images", "/content/drive/photos/1.jpg"),
        ("annotations/instances_minival2014.json", "val2014", "1.jpg"),
        ("annotations/pets_train.json", "train", "1.jpg"),
        ("annotations.json", "JPEGImages", "1.jpg"),
    ],
)
def test_images_are_found_from_the_folder_and_from_the_file(tmp_path, annotations, folder, file_name):
    file = split(tmp_path / "in", annotations, folder, file_name)
    for source in (tmp_path / "in", file):
        ds = ingest(source)
        assert (ds.columns, list(ds["paths"])) == (["images", "boxes", "labels", "iscrowd"], [f"{folder}/1.jpg"])
    ds.export(tmp_path / "out", format="coco")
    assert contents(tmp_path / "out") == contents(tmp_path / "in")


def test_the_annotations_folder_as_the_source(tmp_path):
    assert ingest(rich_source(tmp_path) / "annotations")["paths"][0] == "val2017/a.png"


def test_images_elsewhere_are_named_by_an_option(tmp_path):
    file = split(tmp_path, "deep/down/here/c.json", "far/away")
    with pytest.raises(tql.ArgumentError, match=r'(?s)such as 1.jpg, were not found.*images="path"'):
        ingest(file)
    ds = ingest(file, images=tmp_path / "far/away")
    ds.export(tmp_path / "out", format="coco")
    assert ingest(tmp_path / "out")["images"].tobytes(0) == (tmp_path / "far/away/1.jpg").read_bytes()


def test_a_split_without_its_images_does_not_take_those_of_another(tmp_path):
    split(tmp_path, "annotations/instances_val.json", "val")
    write(tmp_path / "annotations/instances_train.json", document([image(1, "1.jpg")], [thing(1, 1)]))
    ds, report = ingest_with_report(tmp_path)
    assert list(ds["paths"]) == ["val/1.jpg"]
    assert report == "skipped 1 (its images, such as 1.jpg, were not found): 'annotations/instances_train.json'"


def test_a_test_split_has_null_boxes(tmp_path):
    split(tmp_path / "in", "annotations/instances_val.json", "val")
    photo(tmp_path / "in/test/1.jpg")
    write(tmp_path / "in/annotations/image_info_test.json", {"images": [image(1, "1.jpg")]})
    ds = ingest(tmp_path / "in")
    assert (list(ds["split"]), ds["boxes"][0], ds["labels"][0]) == (["test", "val"], None, None)
    ds.export(tmp_path / "out", format="coco")
    assert contents(tmp_path / "out") == contents(tmp_path / "in")


def test_panoptic_and_results_files_are_reported(tmp_path):
    one_image(tmp_path, thing(1, 1))
    segments = [{"image_id": 1, "file_name": "a.png", "segments_info": []}]
    panoptic = write(tmp_path / "annotations/panoptic.json", document([image(1, "a.jpg")], segments))
    write(tmp_path / "annotations/results.json", [thing(1, 1, score=0.5)])
    ds, report = ingest_with_report(tmp_path)
    assert len(ds["boxes"][0]) == 1
    assert "(panoptic annotations are not read): 'annotations/panoptic.json'" in report
    assert "'annotations/results.json'" in report
    with pytest.raises(tql.ArgumentError, match="panoptic annotations are not read"):
        ingest(panoptic)


def test_a_dataset_inside_its_source_is_not_reported(tmp_path):
    one_image(tmp_path, thing(1, 1))
    for _ in range(2):
        assert len(tql.ingest(tmp_path, tmp_path / "out", overwrite=True)) == 1


def test_a_file_whose_images_come_late_is_recognised(tmp_path):
    photo(tmp_path / "a.jpg")
    categories = [{"id": n, "name": f"class {n}"} for n in range(2000)]
    write(tmp_path / "c.json", {"categories": categories, "annotations": [], "images": [image(1, "a.jpg")]})
    assert len(ingest(tmp_path)["labels"].class_names) == 2000


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file_name,label\n1.jpg,cat\n"),
        ("rows.json", [{"id": 1, "file_name": "1.jpg", "images": []}]),
        ("rows.json", '{"id": 1, "images": ["1.jpg"]}\n{"id": 2, "images": []}\n'),
        ("rows.json", '{"file_name": "1.jpg", "annotations": [{"image_id": 1, "category_id": 2}]}\n' * 2),
        ("rows.json", {"info": {}, "annotations": [{"image_id": 1, "answer": "yes"}]}),
        ("1.json", {"caption": "a cat", "width": 40}),
        ("1.txt", "1 cat and 2 dogs on 3 chairs"),
        ("1.txt", "7"),
        ("labels.txt", "cat\ndog\n"),
        ("labels/notes.txt", "see the table"),
        ("params.yaml", "train:\n  rate: 0.1\n"),
        ("empty.json", ""),
    ],
)
def test_other_sources_are_left_to_their_formats(tmp_path, name, content):
    photo(tmp_path / "1.jpg"), photo(tmp_path / "train/cat/1.jpg")
    for source in (Place.at(write(tmp_path / name, content)), Place.at(tmp_path), [{"images": []}]):
        assert not any(each.recognises(source) for each in FORMATS)


def test_all_that_workers_get_pickles(tmp_path, monkeypatch):
    def add_copies(job, items, build, *rest):
        add(job, *pickle.loads(pickle.dumps((list(items), build))), *rest)

    rich_source(tmp_path / "coco")
    photo(tmp_path / "yolo/a.jpg"), write(tmp_path / "yolo/a.txt", "0 0.1 0.1 0.9 0.2 0.5 0.8")
    expected, add = [ingest(tmp_path / name).to_arrow() for name in ("coco", "yolo")], Job.add
    monkeypatch.setattr(Job, "add", add_copies)
    assert [ingest(tmp_path / name).to_arrow() for name in ("coco", "yolo")] == expected


@pytest.mark.slow
def test_both_formats_from_a_bucket(tmp_path, s3):
    from tql.storage.providers import provider_for

    rich_source(tmp_path / "coco")
    photo(tmp_path / "yolo/images/train/a.jpg")
    write(tmp_path / "yolo/labels/train/a.txt", "0 0.5 0.5 0.5 0.2")
    write(tmp_path / "yolo/data.yaml", "train: images/train\nnames: [cat]")
    bucket = provider_for(s3.url, s3.options)
    for path in tmp_path.rglob("*.*"):
        bucket.put(str(path.relative_to(tmp_path)), [path.read_bytes()])
    for source in ("yolo", "yolo/data.yaml", "coco/annotations/instances_val2017.json", "coco"):
        remote, local = ingest(f"{s3.url}/{source}", storage_options=s3.options), ingest(tmp_path / source)
        assert remote.to_arrow().equals(local.to_arrow())
        assert list(remote["paths"]) == list(local["paths"])
    remote.export(f"{s3.url}/out", format="coco", storage_options=s3.options)
    assert ingest(f"{s3.url}/out", storage_options=s3.options).to_arrow().equals(local.to_arrow())
