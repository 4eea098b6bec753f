import copy
import pickle
import re

import numpy as np
import pyarrow as pa
import pytest

import tql

NAMES = ["id", "cam/left/image", "cam/left/gain", "cam/time", "camera"]


@pytest.fixture
def ds(tmp_path):
    with tql.create(tmp_path / "ds") as ds:
        for name in NAMES:
            ds.create_tensor(name)
        ds.append(dict(zip(NAMES, range(5), strict=True)))
    yield ds
    ds.reset()


@pytest.fixture(params=["dataset", "tensor"])
def info_of(request):
    return lambda ds: ds.info if request.param == "dataset" else ds["id"].info


def test_info_is_a_dict_that_is_committed_with_the_data(ds, info_of):
    info, expected = info_of(ds), {"a": {"b": [1, None, True]}, "c": [0.5, 1.5], "d": 2**70, "é": "\0"}
    info["a"] = {"b": (1, None, True)}
    info.update({"c": np.array([0.5, 1.5]), "é": "\0"}, d=2**70, gone=1)
    assert info.pop("gone") == 1 and info.get("gone") is None and "gone" not in info and 3 not in info
    assert info == expected and len(info) == 4 and repr(info) == repr(dict(info))
    assert ds.has_changes and info_of(tql.open(ds.url)) == {}
    ds.commit()
    assert info_of(tql.open(ds.url)) == expected and info_of(tql.open(ds.url, version="main~1")) == {}
    info.clear()
    assert info == {}
    ds.reset()
    assert info == expected


def test_info_shares_nothing_with_its_callers(ds, info_of):
    given = {"list": [1]}
    info_of(ds)["a"] = given
    given["list"].append(2)
    info_of(ds)["a"]["list"].append(3)
    assert info_of(ds) == {"a": {"list": [1]}}


def test_only_another_value_is_a_change(ds, info_of):
    with ds:
        info_of(ds)["a"] = 1
    info_of(ds).update(a=1)
    info_of(ds).update()
    assert not ds.has_changes
    info_of(ds)["a"] = True
    assert ds.has_changes and info_of(ds)["a"] is True


@pytest.mark.parametrize("given", [{"b": float("nan")}, {"b": b""}, {"b": {1: 2}}, {1: 2}, {"b": "\ud800"}, [1], 5])
def test_info_takes_all_of_an_update_or_none(ds, info_of, given):
    with pytest.raises(tql.ArgumentError, match="info "):
        info_of(ds).update(given, fine=1)
    assert info_of(ds) == {} and not ds.has_changes


def test_an_unhashable_or_missing_key(ds, info_of):
    info_of(ds)["licence"] = "CC0"
    for use in (info_of(ds).__getitem__, info_of(ds).__delitem__):
        with pytest.raises(KeyError, match='Did you mean "licence"'):
            use("license")
    with pytest.raises(tql.ArgumentError, match="string keys"):
        info_of(ds)[["a"]] = 1


@pytest.mark.parametrize("options", [{"read_only": True}, {"version": "main~0"}])
def test_info_cannot_change_where_rows_cannot(ds, info_of, options):
    with pytest.raises(tql.StorageError):
        info_of(tql.open(ds.url, **options))["a"] = 1


def test_a_tensors_info_follows_it(ds):
    ds["id"].info["unit"] = "m"
    ds.append({"id": 1})
    ds["id"][0] = 7
    ds.rechunk()
    ds.rename_tensor("id", "length")
    ds.commit()
    assert tql.open(ds.url)["length"].info == {"unit": "m"} and ds["camera"].info == ds.info == {}
    ds.delete_tensor("length")
    assert ds.create_tensor("length").info == {}


def test_a_view_shows_the_info_of_its_time(ds):
    ds["id"].info["unit"] = "m"
    view = ds.query("SELECT id AS same, id + 1 AS computed")
    ds["id"].info["unit"] = "km"
    assert (view["same"].info, view["computed"].info) == ({"unit": "m"}, {})
    with pytest.raises(tql.UnsupportedError, match="info of its dataset"):
        view["same"].info["unit"] = "cm"


def test_a_copy_of_info_is_a_plain_dict(ds, info_of):
    info_of(ds)["a"] = [1]
    for made in (pickle.loads(pickle.dumps(info_of(ds))), copy.copy(info_of(ds)), copy.deepcopy(info_of(ds))):
        assert type(made) is dict and made == {"a": [1]}


@pytest.mark.parametrize("whole", [lambda ds: ds, lambda ds: ds[:], lambda ds: ds.query("SELECT *")])
def test_a_group_is_a_mapping_of_its_members(ds, whole):
    table = whole(ds)
    cam = table["cam"]
    assert (list(cam), len(cam), list(cam["left"])) == (["left", "time"], 2, ["image", "gain"])
    assert cam["left"]["gain"][0] == cam["left/gain"][0] == table["cam/left"]["gain"][0] == 2
    assert repr(cam["left"]) == "Group('cam/left', ['image', 'gain'])"
    assert "cam" in table and "cam/left" in table and "ca" not in table and "cam/" not in table
    assert "time" in cam and "era" not in cam and 0 not in cam
    with pytest.raises(KeyError, match='Did you mean "cam/time"'):
        cam["tim"]
    with pytest.raises(KeyError, match='names of its members, not by 0\nThe members are "left", "time"'):
        cam[0]


def test_a_group_follows_its_dataset(ds):
    cam = ds["cam"]
    ds.create_tensor("cam/secret", hidden=True)
    ds.create_tensor("cam/right/gain")
    cam["left"]["gain"][0] = 9
    assert list(ds.groups) == ["cam"] and list(cam) == ["left", "time", "right"]
    assert ds[0]["cam/left/gain"] == 9 and cam["secret"][0] is None


NESTED = {"id": 5, "cam": {"left": {"image": 6}, "left/gain": 7}, "cam/time": 8}


@pytest.mark.parametrize(
    "write",
    [
        lambda ds: ds.append(NESTED),
        lambda ds: ds.extend([NESTED]),
        lambda ds: ds.extend({"id": [5], "cam": {"left": {"image": np.array([6]), "gain": [7]}, "time": [8]}}),
        lambda ds: ds.extend(pa.table({"id": [5], "cam": [{"left": {"image": 6, "gain": 7}, "time": 8}]})),
    ],
)
def test_nested_dicts_are_spread_over_groups(ds, write):
    write(ds)
    assert list(ds[1].values()) == [5, 6, 7, 8, None] and len(ds) == 2


def test_a_null_group_is_null_in_each_member(ds):
    ds.append({"cam": None})
    ds.extend([{"cam": None}])
    ds.extend([{"cam": {"left": None}}])
    assert list(ds[1:]) == [dict.fromkeys(NAMES)] * 3


def test_a_dict_for_a_tensor_in_a_group_is_its_sample(ds):
    ds.create_tensor("cam/exif", htype="json")
    ds.append({"cam": {"exif": {"iso": 100}}})
    assert ds["cam"]["exif"][1] == {"iso": 100}


@pytest.mark.parametrize(
    ("row", "error", "message"),
    [
        ({"cam": {"time": 1}, "cam/time": 2}, tql.SampleError, '"cam/time" is given twice'),
        ({"cam": {"tim": 1}}, tql.UnknownNameError, 'Did you mean "cam/time"'),
        ({"cam": 1}, tql.SampleError, '"cam" is a group, so it takes a dict'),
        ({"id": 1, "cam": {"time": "late"}}, tql.SampleError, 'tensor "cam/time"'),
    ],
)
def test_a_bad_nested_row_changes_nothing(ds, row, error, message):
    for write in (ds.append, lambda row: ds.extend([row])):
        with pytest.raises(error, match=message):
            write(row)
    assert not ds.has_changes


def test_renaming_and_deleting_a_group_spares_names_that_only_start_alike(ds):
    with ds:
        ds.rename_tensor("cam", "rig/front")
    assert ds.columns == ["id", "rig/front/left/image", "rig/front/left/gain", "rig/front/time", "camera"]
    assert tql.open(ds.url)["rig"]["front"]["time"][0] == 3 and "cam" not in ds
    with ds:
        ds.delete_tensor("rig/front/left")
    assert tql.open(ds.url)[0] == {"id": 0, "rig/front/time": 3, "camera": 4}
    ds.delete_tensor("rig/front/time")
    assert ds.groups == {} and ds.create_tensor("rig").name == "rig"


@pytest.mark.parametrize(
    ("old", "new"), [("cam", "id"), ("id", "cam"), ("id", "cam/time/x"), ("cam", ""), ("cam", "a/"), ("cam", "_tql")]
)
def test_a_name_is_a_tensor_or_a_group_but_not_both(ds, old, new):
    with pytest.raises(tql.ArgumentError):
        ds.rename_tensor(old, new)
    assert ds.columns == NAMES and not ds.has_changes


def test_handles_pickle_small(ds):
    with ds:
        ds.extend({"id": np.arange(100_000)})
        ds["cam/time"].info["unit"] = "s"
    for handle in (ds, ds[:50_000], ds.query("SELECT * WHERE id >= ? LIMIT 3", [0])):
        data = pickle.dumps((handle["cam"], handle["cam/time"]))
        group, tensor = pickle.loads(data)
        assert len(data) < 10_000 and group["left"]["gain"][0] == 2 and tensor.info == {"unit": "s"}


def test_results_pickle(ds):
    ds[:1].save("v")
    for result in (ds.log(), ds.views, ds.diff("main~1"), ds.verify(), ds.gc(dry_run=True), ds.io_stats()):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_summary_shows_the_branch_and_how_each_tensor_is_stored(memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("photos", htype="image", sample_compression="jpeg")
        ds.create_tensor("masks", htype="segment_mask", class_names=["road", "sky"])
        ds.create_tensor("tracks", htype="sequence[bbox]")
        ds.create_tensor("notes", dtype=str, chunk_compression="lz4", hidden=True)
    ds.checkout("side", create=True)
    ds.append({})
    first, _, _, _, *lines = ds.summary().splitlines()
    assert first == f"{memory_url}: 1 row at commit {ds.commit_id} on side, with uncommitted changes"
    notes = [re.split(r"  +", line)[4:] for line in lines]
    assert notes == [["jpeg"], ["zstd chunks, 2 classes: road, sky"], [], ["hidden, lz4 chunks"]]
    ds.reset()
    assert tql.open(memory_url, version="side~0").summary().splitlines()[0].endswith(f"commit {ds.commit_id}")
