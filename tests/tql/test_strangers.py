"""What a dataset or a folder of them names is read only where the user allows it."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import tql
from tql.connection import names
from tql.connection.connection import Connection
from tql.connection.places import Places
from tql.connection.tables import SqlView
from tql.shell.sessions import session_at
from tql.storage import allowance
from tql.storage.codecs.links import LinkedBytes, LinkedFiles
from tql.storage.providers import provider_for

PIXELS = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
REFUSED = "which you have not allowed"


@pytest.fixture
def forget(monkeypatch):
    """After which this process is as one that has made nothing."""
    monkeypatch.delenv(allowance.VARIABLE, raising=False)
    monkeypatch.setattr(allowance, "_linked_here", set())
    return lambda: (allowance._linked_here.clear(), names.VIEWS_MADE_HERE.clear())


@pytest.fixture
def private(tmp_path):
    (folder := tmp_path / "private").mkdir()
    Image.fromarray(PIXELS).save(folder / "a.png")
    (folder / "pay.csv").write_text("pay\n7\n")
    return folder


def linking(url, file):
    with tql.create(url) as ds:
        ds.create_tensor("photos", htype="link[image]")
        ds.append({"photos": file})
    return str(url)


@pytest.fixture
def theirs(tmp_path, private, forget):
    url = linking(tmp_path / "folder" / "theirs", private / "a.png")
    forget()
    return url


READS = {
    "index": lambda ds, out: ds["photos"][0],
    "part": lambda ds, out: ds["photos"][0, :2],
    "bytes": lambda ds, out: ds["photos"].tobytes(0),
    "query": lambda ds, out: ds.query("SELECT 1 WHERE SUM(photos) > 0"),
    "version": lambda ds, out: ds.query("SELECT photos FROM dataset VERSION 'main'").to_arrow(),
    "resize": lambda ds, out: ds.query("SELECT RESIZE(photos, 2, 2)").to_arrow(),
    "loader": lambda ds, out: list(ds.batches(on_error="skip")),
    "pickled": lambda ds, out: pickle.loads(pickle.dumps(ds[:]))["photos"][0],
    "materialize": lambda ds, out: ds.materialize(out),
    "export": lambda ds, out: ds.export(f"{out}.parquet"),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_link_is_followed_only_where_allowed(theirs, private, tmp_path, monkeypatch, read):
    with monkeypatch.context() as patch:
        patch.setattr(LinkedFiles, "get", lambda *_: pytest.fail("the file was touched"))
        with pytest.raises(tql.StorageError, match=REFUSED) as caught:
            read(tql.open(theirs), tmp_path / "out")
    assert f"allow_links='{private}'" in str(caught.value)
    read(tql.open(theirs, allow_links=private), tmp_path / "allowed")


def test_what_is_stored_can_be_read_without_allowing(theirs):
    ds = tql.open(theirs)
    assert ds["photos"].shapes().tolist() == [[4, 4, 3]]
    assert ds.verify().commits == 2


def test_each_way_to_allow(theirs, private, tmp_path, monkeypatch):
    total = f"SELECT SUM(photos) FROM '{theirs}'"
    for given in (True, "/", str(tmp_path), f"file://{private}/", [tmp_path / "other", private], private / "a.png"):
        assert np.array_equal(tql.open(theirs, allow_links=given)["photos"][0], PIXELS)
        assert tql.query(total, allow_links=given).to_arrow()[0][0].as_py() == PIXELS.sum()
        connection = tql.connect(tmp_path / "folder", allow_links=given)
        assert connection.execute("SELECT SUM(photos) FROM theirs").fetchall() == [(PIXELS.sum(),)]
        assert connection.execute(total).fetchall() == [(PIXELS.sum(),)]
    monkeypatch.setenv(allowance.VARIABLE, f"s3://bucket/a{os.pathsep}{private}")
    assert np.array_equal(tql.open(theirs)["photos"][0], PIXELS)


@pytest.mark.parametrize("given", [False, [], "{0}/priv", "{0}/private/a", "{0}/private/inner", "s3://", "{0}/folder"])
def test_a_neighbour_allows_nothing(theirs, tmp_path, given):
    with pytest.raises(tql.StorageError, match=REFUSED):
        tql.open(theirs, allow_links=given.format(tmp_path) if isinstance(given, str) else given)["photos"][0]


@pytest.mark.parametrize("given", ["", [""], 3, b"/", [None]])
def test_allow_links_is_checked(theirs, given):
    with pytest.raises(tql.ArgumentError, match="allow_links is"):
        tql.open(theirs, allow_links=given)


def test_a_symbolic_link_does_not_lead_out_of_an_allowed_folder(tmp_path, private, forget):
    (archive := tmp_path / "archive").mkdir()
    (archive / "a.png").symlink_to(private / "a.png")
    url = linking(archive / "ds", archive / "a.png")
    forget()
    with pytest.raises(tql.StorageError, match=f"leads to {private}/a.png"):
        tql.open(url, allow_links=archive)["photos"][0]


def test_a_key_is_allowed_by_whole_parts_and_without_dots(tmp_path, private, forget):
    provider_for("mem://allowed-bucket/in").put("a.png", [(private / "a.png").read_bytes()])
    url = linking(tmp_path / "ds", "mem://allowed-bucket/in/a.png")
    forget()
    for given in ("mem://", "mem://allowed-bucket", "mem://allowed-bucket/in/"):
        assert np.array_equal(tql.open(url, allow_links=given)["photos"][0], PIXELS)
    with pytest.raises(tql.StorageError, match=REFUSED):
        tql.open(url, allow_links="mem://allowed")["photos"][0]
    with pytest.raises(tql.StorageError, match=REFUSED):
        allowance.Allowance.of("mem://b/in").require("mem://b/in/../out/a.png", "a link")


def test_a_program_reads_what_it_has_linked_also_in_its_workers(tmp_path, private, forget):
    pickled = pickle.dumps(tql.open(linking(tmp_path / "ds", private / "a.png")))
    with pytest.raises(tql.StorageError, match=REFUSED):
        allowance.Allowance().require_link(str(private / "pay.csv"))
    forget()
    assert np.array_equal(pickle.loads(pickled)["photos"][0], PIXELS)


def test_copied_links_are_allowed_as_far_as_their_source_was(theirs, private, tmp_path):
    ours = tql.create(tmp_path / "ours")
    ours.create_tensor("photos", htype="link[image]")
    ours.extend(tql.open(theirs))
    with pytest.raises(tql.StorageError, match=REFUSED):
        ours["photos"][0]
    ours.extend(tql.open(theirs, allow_links=private))
    assert np.array_equal(ours["photos"][1], PIXELS)
    ours.commit()


def test_links_that_a_transform_passes_on_are_allowed_as_far_as_its_source_was(theirs, private, tmp_path):
    passing, tensors = tql.compute(lambda row: row)(), {"photos": "link[image]"}
    with pytest.raises(tql.StorageError, match=REFUSED):
        passing.eval(tql.open(theirs), tmp_path / "refused", tensors=tensors)["photos"][0]
    result = passing.eval(tql.open(theirs, allow_links=private), tmp_path / "allowed", tensors=tensors)
    assert result["photos"].htype == "link[image]" and np.array_equal(result["photos"][0], PIXELS)


def test_an_import_that_links_allows_only_its_source(theirs, tmp_path, forget):
    (folder := tmp_path / "photos").mkdir()
    Image.fromarray(PIXELS).save(folder / "b.png")
    with tql.ingest(folder, tmp_path / "ours", link=True) as ours:
        ours.extend(tql.open(theirs).query("SELECT photos AS images"))
    forget()  # as if it had resumed another program's import
    assert np.array_equal(ours["images"][0], PIXELS)
    with pytest.raises(tql.StorageError, match=REFUSED):
        ours["images"][1]


@pytest.mark.parametrize(
    "head",
    [
        '{"url":"a.png","size":0,"block":1}',
        '{"url":"/a/../b.png","size":0,"block":1}',
        '{"url":3,"size":0,"block":1}',
        '{"url":"/a.png","size":-1,"block":1}',
        '{"url":"/a.png","size":1e99,"block":1}',
        '{"url":"/a.png","size":0,"block":0}',
        "[" * 5000,
    ],
    ids=lambda head: head[:40],
)
def test_a_malformed_link_is_refused(head):
    with pytest.raises(tql.SampleError, match="the link is malformed"):
        LinkedBytes.of(f"{head}\n".encode(), LinkedFiles(None))


@pytest.mark.parametrize(
    "source",
    [
        "'{0}/pay.csv'",
        '"{0}/pay.csv"',
        "'{0}/*.csv'",
        "read_csv(['{0}/pay.csv'])",
        "(SELECT * FROM read_csv('{0}/pay' || '.csv'))",
    ],
)
def test_a_stored_view_reads_files_only_where_allowed(tmp_path, private, forget, source):
    folder, source = tmp_path / "folder", source.format(private)
    maker = tql.connect(folder)
    maker.execute(f"CREATE VIEW inner_view AS SELECT * FROM {source}; CREATE VIEW v AS SELECT * FROM inner_view")
    assert tql.connect(folder).execute("SELECT * FROM v").fetchall() == [(7,)]
    forget()
    reader = tql.connect(folder)
    assert reader.execute(f"SELECT * FROM {source}").fetchall() == [(7,)]
    for text in (
        "SELECT * FROM v",
        "DESCRIBE v",
        f"SELECT * FROM {source} AS a, v AS b",
        "CREATE TABLE t AS SELECT * FROM v",
    ):
        with pytest.raises(tql.StorageError, match=f'the view "inner_view" leads to .*{REFUSED}'):
            reader.execute(text)
    assert tql.connect(folder, allow_links=private).execute("SELECT * FROM v").fetchall() == [(7,)]


def test_the_shell_reads_a_stored_views_files_where_the_environment_allows(tmp_path, private, forget, monkeypatch):
    tql.connect(folder := tmp_path / "folder").execute(f"CREATE VIEW v AS SELECT * FROM '{private}/pay.csv'")
    forget()
    with pytest.raises(tql.StorageError, match=REFUSED):
        Connection(session_at(str(folder), None, True)).execute("SELECT * FROM v")
    monkeypatch.setenv(allowance.VARIABLE, str(private))
    assert Connection(session_at(str(folder), None, True)).execute("SELECT * FROM v").fetchall() == [(7,)]


def test_a_stored_views_glob_does_not_lead_out_of_an_allowed_folder(tmp_path, private, forget):
    (folder := tmp_path / "folder").mkdir()
    (folder / "a.csv").symlink_to(private / "pay.csv")
    tql.connect(folder).execute(f"CREATE VIEW v AS SELECT * FROM '{folder}/*.csv'")
    forget()
    with pytest.raises(tql.StorageError, match=f"leads to {private}/pay.csv"):
        tql.connect(folder, allow_links=folder).execute("SELECT * FROM v")
    assert tql.connect(folder, allow_links=[folder, private]).execute("SELECT * FROM v").fetchall() == [(7,)]


def test_having_linked_a_file_allows_no_stored_view(tmp_path, private, forget):
    tql.connect(tmp_path / "folder").execute(f"CREATE VIEW v AS SELECT * FROM read_csv('{private}/pay*')")
    forget()
    linking(tmp_path / "ds", (private / "a.png").rename(private / "scan"))
    with pytest.raises(tql.StorageError, match=REFUSED):
        tql.connect(tmp_path / "folder").execute("SELECT * FROM v")


def test_a_stored_view_is_a_query_and_no_other_statement(tmp_path):
    view = SqlView("v", f"COPY (SELECT 1) TO '{tmp_path}/out.csv'", ())
    Places(tmp_path / "folder", None).write_view(view, replaces=False)
    with pytest.raises(tql.CorruptionError, match="no plain query"):
        tql.connect(tmp_path / "folder").execute("SELECT * FROM v")
    assert not (tmp_path / "out.csv").exists()


def test_the_command_line_takes_the_variable(theirs, private):
    command = [sys.executable, "-m", "tql", "query", f"SELECT SUM(photos) FROM '{theirs}'"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert f"set {allowance.VARIABLE}" in refused.stderr and "Python" not in refused.stderr
    allowed = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {allowance.VARIABLE: str(private)}
    )
    assert str(PIXELS.sum()) in allowed.stdout
