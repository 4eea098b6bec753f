"""Globs, several files as one table, Arrow files, and buckets."""

import gzip
import io
import os
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import tql
from tests.tql.federation.asking import assert_as_duckdb, called, columns, everything, write
from tql.cli.main import main
from tql.engine.execution.settings import configured
from tql.storage.providers import provider_for

NAMES = ["d/a1.csv", "d/a2.csv", "d/a[1].csv", "d/b10.csv", "d/x/a3.csv", "d/x/y/a4.csv"]
NOT_DATA = ["d/.a5.csv", "d/_SUCCESS", "d/_temporary/a6.csv", "d/.git/a7.csv"]


def parquet_bytes(table, **options):
    pq.write_table(pa.table(table), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("d/*.csv", [0, 1, 2, 3]),
        ("d/*", [0, 1, 2, 3]),
        ("d/a?.csv", [0, 1]),
        ("d/a[1].csv", [2]),
        ("d/*/*.csv", [4]),
        ("*/x/a*", [4]),
        ("d/**/a?.csv", [0, 1, 4, 5]),
        ("d/x/**", [4, 5]),
        ("**/*.csv", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_globs(pattern, matched):
    for name in reversed(NAMES + NOT_DATA):
        write(name, f"name\n{name}\n")
    os.symlink("..", "d/x/y/loop")
    assert everything(pattern) == {"name": [NAMES[at] for at in matched]}


def test_files_are_unified_by_name(mode):
    write("a.parquet", {"id": pa.array([1], pa.int8()), "x": [1], "s": [None], "d": [Decimal("1.5")], "v": [[1]]})
    write("b.parquet", {"x": [0.5], "id": [1000], "s": ["b"], "new": [True], "d": [Decimal("0.25")], "v": [[0.5]]})
    expected = {"id": [1, 1000], "x": [1, 0.5], "s": [None, "b"], "d": [1.5, 0.25], "v": [[1], [0.5]]}
    assert everything("*.parquet") == expected | {"new": [None, True]}
    assert columns("SELECT id FROM '*.parquet' WHERE d > 1 AND new IS NULL AND x >= 1") == {"id": [1]}


def test_files_that_cannot_be_unified_are_both_named():
    write("a.parquet", {"x": [2**53 + 1], "y": [1]})
    write("b.parquet", {"x": [0.5]})
    with pytest.raises(tql.SampleError, match=r'a\.parquet: column "x": a value does not fit double'):
        everything("*.parquet")
    write("c.parquet", {"y": ["one"]})
    with pytest.raises(tql.BindError, match=r'"y" is int64 in a\.parquet, but string in c\.parquet'):
        everything("*.parquet")
    write("d.csv", "x\n1\n")
    with pytest.raises(tql.BindError, match=r"a\.parquet and d\.csv differ in format"):
        everything("*")


def test_hive_folders_are_columns(reads):
    for at, folder in enumerate(["year=2023/day=2023-01-05/city=New%20York", "year=2024/day=NULL/city=NULL"]):
        write(f"t/{folder}/part.parquet", {"id": [at, at + 10]})
    assert_as_duckdb("SELECT * FROM 't/**/*.parquet'")
    reads.clear()
    assert columns("SELECT id FROM 't/**' WHERE year = 2024 AND id > 5") == {"id": [11]}
    assert len(reads) == 3  # two footers, and one column of one file
    write("t/other.parquet", {"id": [7]})
    with pytest.raises(tql.BindError, match="different keys"):
        everything("t/**")
    assert called("read_parquet", "t/**", hive_partitioning=False) == {"id": [7, 0, 10, 1, 11]}


def test_a_list_of_paths_keeps_its_order_and_names_its_files():
    write("a.bin", {"id": [1]})
    write("b.parquet", {"id": [2, 3]})
    found = called("read_parquet", "b.parquet", "a.*", filename=True)
    assert found == {"id": [2, 3, 1], "filename": ["b.parquet", "b.parquet", "a.bin"]}


@pytest.mark.parametrize(
    "source",
    [
        "read_parquet(['b.parquet', 'a.parquet'], filename = true)",
        "READ_CSV('t.txt', sep = ':', header = false, skip = 1, names = ['n', 's'], types = ['TEXT'])",
        "read_json('t.json', filename = true)",
        "'a.parquet' JOIN 't.json' ON a.id = t.n LEFT JOIN read_parquet('b.parquet') AS c(other) ON other = n",
    ],
)
def test_table_functions_and_joins_agree_with_duckdb(source):
    write("a.parquet", {"id": [1]})
    write("b.parquet", {"id": [2, 3]})
    write("t.txt", "a:b\n1:x\n")
    write("t.json", '{"n": 1}')
    assert_as_duckdb(f"SELECT * FROM {source}")


def test_a_join_reads_each_row_group_once(reads, mode):
    keys = np.random.default_rng(0).permutation(60)
    write("a.parquet", {"id": np.arange(60), "key": keys, "unused": keys}, row_group_size=20)
    with configured(memory_limit=None):  # a tiny one leaves no room to keep what has been decoded
        found = columns("SELECT b.key FROM 'a.parquet' JOIN 'a.parquet' b ON a.key = b.id ORDER BY a.id")
    assert found == {"key": keys[keys].tolist()}
    assert len(reads) == 1 + 2 * 3


def test_arrow_files():
    table = pa.table({"id": [1, 2], "v": [[1.0], None], "g": [{"a": "x"}, {"a": "y"}]})
    pa.feather.write_feather(table, "a.feather", chunksize=1)
    with pa.ipc.new_stream("b.arrows", pa.schema([("id", pa.int8())])) as stream:
        stream.write(pa.table({"id": pa.array([3], pa.int8())}))
    assert everything("*") == {"id": [1, 2, 3], "v": [[1.0], None, None], "g/a": ["x", "y", None]}
    write("c.arrow", "not Arrow")
    with pytest.raises(tql.StorageError, match=r"c\.arrow is not an Arrow file"):
        everything("c.arrow")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("'missing.csv'", r"missing\.csv does not exist"),
        ("'nowhere/*.csv'", r"no file matches nowhere/\*\.csv"),
        ("'folder.parquet'", r"is a folder, not a file[\s\S]*'folder\.parquet/\*\*'"),
        ("'*.txt'", r"the format of notes\.txt is not known"),
        ("'notes.txt'", r"the format of notes\.txt is not known"),
        ("'t.csv' VERSION 'main'", "has no versions"),
        ("read_excel('t.xlsx')", "the table function READ_EXCEL is not supported"),
        ("read_parquet('t.csv', header = true)", 'read_parquet has no option "header"'),
        ("read_csv()", "takes one path"),
        ("read_csv(['t.csv', 'missing.csv'])", r"missing\.csv does not exist"),
        ("'t.csv.gz'", "cannot be unpacked as gzip"),
        ("'ftp://host/t.csv'", "ftp:// locations are not supported"),
        ("'s3://*/t.csv'", "scheme://bucket/file"),
        ("'a\0.csv'", "a path"),
    ],
)
def test_mistakes_in_a_path(source, message):
    for name in ("folder.parquet/part", "notes.txt", "t.csv"):
        write(name, "a\n1\n")
    write("t.csv.gz", gzip.compress(b"a\n1\n")[:-12])
    with pytest.raises(tql.Error, match=message) as caught:
        tql.query(f"SELECT * FROM {source}")
    assert caught.value.span is not None


def test_a_dataset_may_be_named_like_a_file(memory_url):
    for url in ("odd.csv", "what?", f"{memory_url}/odd.parquet"):
        with tql.create(url) as ds:
            ds.create_tensor("a")
            ds.append({"a": 1})
        assert everything(url) == {"a": [1]}


def test_every_mention_of_a_dataset_sees_one_version():
    with tql.create("ds") as ds:
        ds.create_tensor("a")
        ds.append({"a": 1})

    def batches():
        with ds:
            ds.append({"a": 2})
        yield pa.record_batch({"x": [0]})

    writer = pa.RecordBatchReader.from_batches(pa.schema([("x", pa.int64())]), batches())
    text = "SELECT COUNT(*) AS n FROM 'ds' AS before, writer, './ds' AS after"
    assert columns(text, tables={"writer": writer}) == {"n": [1]}


def test_the_command_line_queries_files_and_a_view_of_them_materializes():
    write("t.csv", "id,zip\n1,00123\n")
    result = CliRunner().invoke(main, ["query", "SELECT * FROM 't.csv'", "--format", "csv"])
    assert result.stdout.split() == ["id,zip", "1,00123"]
    ds = tql.query("SELECT * FROM 't.csv'").materialize("copy")
    assert (ds[0]["zip"], ds.info["lineage"][0]) == ("00123", {"table": "t.csv"})


def test_files_in_a_bucket(bucket):
    provider = provider_for(bucket.url, bucket.options)
    for key, values in [("t/k=2/a.parquet", [3]), ("t/k=1/a.parquet", [1, 2])]:
        provider.put(key, [parquet_bytes({"a": values})])
    provider.put("t.csv.gz", [gzip.compress(b"a\n5\n")])
    assert everything(f"{bucket.url}/t.csv.gz", storage_options=bucket.options) == {"a": [5]}
    view = tql.query(f"SELECT * FROM '{bucket.url}/t/*/?.parquet'", storage_options=bucket.options)
    assert pickle.loads(pickle.dumps(view)).to_arrow().to_pydict() == {"a": [1, 2, 3], "k": [1, 1, 2]}
    provider.put("t/k=1/a.parquet", [parquet_bytes({"a": [2, 1]})])
    with pytest.raises(tql.StorageError, match="has changed"):
        view.to_arrow()
    with pytest.raises(tql.StorageError, match="does not exist"):
        everything(f"{bucket.url}/missing.parquet", storage_options=bucket.options)


def test_a_bucket_is_read_by_ranges(relay):
    data = parquet_bytes({"id": np.arange(200_000), "x": np.sqrt(np.arange(200_000))}, row_group_size=10_000)
    provider_for(relay.url, relay.options).put("t.parquet", [data])
    relay.clear()
    found = columns(f"SELECT x FROM '{relay.url}/t.parquet' WHERE id = 40000", storage_options=relay.options)
    assert found == {"x": [200]}
    fetches = [each for each in relay.log if each.method == "GET"]
    assert len(fetches) == 4  # the size, the footer and two column chunks
    assert sum(each.reply_size for each in fetches) < len(data) / 10


def test_storage_options_serve_datasets_and_a_handle_lends_its_own(s3):
    provider_for(s3.url, s3.options).put("t.csv", [b"a\n5\n"])
    with tql.create(f"{s3.url}/ds", storage_options=s3.options) as ds:
        ds.create_tensor("a")
        ds.append({"a": 1})
    assert everything(ds.url, storage_options=s3.options) == {"a": [1]}
    for handle in (ds, ds[:1]):
        assert handle.query(f"SELECT a FROM '{s3.url}/t.csv'")[0] == {"a": 5}
    with pytest.raises(tql.ArgumentError, match="storage_options has no key"):
        tql.query("SELECT 1", storage_options={"endpoint": "x"})
