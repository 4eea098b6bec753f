import itertools
import json

import numpy as np
import pyarrow as pa
import pytest

import tql
from tql.storage.providers.local import LocalProvider

OLD, NEW = pa.table({"old": [1, 2, 3]}), pa.table({"new": ["a", "b"]})


def files_in(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def failing_late(error):
    """A source that fails after chunks have been written."""
    yield pa.table({"x": np.random.default_rng(0).random(1_200_000)})
    raise error


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (NEW, {"format": "arow"}, tql.ArgumentError, 'Did you mean "arrow"'),
        (NEW, {"format": "image_folder"}, tql.ArgumentError, "takes a folder of images, not a value of type Table"),
        (NEW, {"overwite": True}, tql.ArgumentError, 'Did you mean "overwrite"'),
        (NEW, {"overwrite": "no"}, tql.ArgumentError, "True or False"),
        (NEW, {"each_file": 1}, tql.ArgumentError, 'arrow has no option "each_file"'),
        (".", {"chanels": 1}, tql.ArgumentError, 'Did you mean "channels"'),
        (".", {"channels": 2}, tql.ArgumentError, "channels is 1"),
        ("no/such/folder", {}, tql.StorageError, "no/such/folder"),
        (__file__, {}, tql.UnsupportedError, "cannot ingest the file"),
        (42, {}, tql.UnsupportedError, "cannot ingest a value of type int"),
    ],
)
def test_mistakes_are_named_and_change_nothing(tmp_path, source, options, error, message):
    with pytest.raises(error, match=message):
        tql.ingest(source, tmp_path / "ds", **options)
    assert files_in(tmp_path) == {}


def test_an_existing_dataset_is_refused_without_overwrite(memory_url):
    tql.ingest(OLD, memory_url)
    with pytest.raises(tql.StorageError, match="already exists"):
        tql.ingest(NEW, memory_url)
    assert tql.open(memory_url).columns == ["old"]


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_late_failure_leaves_an_empty_folder_empty(tmp_path, error):
    with pytest.raises(error):
        tql.ingest(failing_late(error), tmp_path)
    assert tmp_path.is_dir() and files_in(tmp_path) == {}


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_late_failure_leaves_the_old_dataset_as_it_was(tmp_path, error):
    tql.ingest(OLD, tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(error):
        tql.ingest(failing_late(error), tmp_path, overwrite=True)
    assert files_in(tmp_path) == before


def test_overwrite_removes_the_old_dataset_and_nothing_else(tmp_path):
    old = tql.ingest(OLD, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = {path for path, data in files_in(tmp_path).items() if data}
    new = tql.ingest(NEW, tmp_path, overwrite=True)
    assert {path.name for path in before & set(files_in(tmp_path))} == {"dataset.json", "newest", "notes.txt"}
    assert [entry.rows for entry in new.log()] == [2]
    (refs,) = (tmp_path / "refs").iterdir()
    marker = json.loads((tmp_path / "dataset.json").read_text())
    assert marker["body"]["id"] == json.loads(refs.read_text())["body"]["dataset"]
    with new:
        new.append({"new": "c"})
    assert list(tql.open(tmp_path)["new"]) == ["a", "b", "c"]
    with pytest.raises(tql.StorageError, match="replaced"), old:
        old.append({"old": 4})
    with pytest.raises(tql.StorageError, match="replaced"):
        old.reset()


def test_a_view_can_replace_its_own_dataset(memory_url):
    view = tql.ingest(OLD, memory_url).query("SELECT old * 2 AS doubled WHERE old > 1")
    assert list(tql.ingest(view, memory_url, overwrite=True)["doubled"]) == [4, 6]


def test_an_overwrite_that_dies_at_any_write_leaves_the_old_or_the_new(tmp_path, monkeypatch):
    class Died(BaseException):
        pass

    def dying(method, calls, limit):
        def call(*arguments):
            if next(calls) >= limit:  # and at every later call, so that nothing is cleaned up
                raise Died
            return method(*arguments)

        return call

    outcomes = []
    for limit in itertools.count():
        folder, calls = tmp_path / str(limit), itertools.count()
        tql.ingest(OLD, folder)
        with monkeypatch.context() as patch:
            for name in ("put", "put_if_absent", "delete"):
                patch.setattr(LocalProvider, name, dying(getattr(LocalProvider, name), calls, limit))
            try:
                tql.ingest(NEW, folder, overwrite=True)
                break
            except Died:
                pass
        outcomes.append(tql.open(folder).to_arrow().to_pydict())
        assert len(tql.ingest(NEW, folder, overwrite=True)) == 2
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [OLD.to_pydict(), NEW.to_pydict()]
