import base64
import csv
import datetime as dt
import gzip
import json
import random
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.storage.nested import unnested
from tests.tql.exporting.comparing import originals
from tql.engine.execution.settings import configured

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def view_of(**columns):
    return tql.query("SELECT * FROM t", tables={"t": pa.table(columns)})


def cells_in(path, delimiter=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


def objects_in(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in Path(path).read_bytes().split(b"\n")[:-1]]


def random_texts(count):
    rng, atoms = random.Random(0), [*",;\t\"\\\n\r\0\x1f =-.|'a1é猫\u2028", "\r\n", "\\n"]
    return [None if rng.random() < 0.1 else "".join(rng.choices(atoms, k=rng.randrange(5))) for _ in range(count)]


def test_a_csv_is_what_duckdb_writes():
    moments = [dt.datetime(2024, 1, 31, 12, 0, 10), dt.datetime(1969, 12, 31, 0, 0, 0, 500), None, dt.datetime.min]
    table = pa.table(
        {
            "n": [2**63 - 1, -1, None, 0],
            "x": [1.0, 12345678901.5, 0.1, None],
            "f": pa.array([0.1, -0.0, float("inf"), float("nan")], pa.float32()),
            "flag": [True, False, None, True],
            'a "b", c': ['a,"b"\nc', "", None, " 猫 "],
            "day": [dt.date.min, dt.date.max, None, dt.date(2020, 10, 10)],
            "far": pa.array([-800_000, 3_000_000, None, 0], pa.date32()),
            "time": moments,
            "second": pa.array([0, 10, None, -1], pa.timestamp("s")),
            "instant": pa.array(moments, pa.timestamp("us", "Europe/Paris")),
            "price": pa.array([Decimal("1e-9"), Decimal(0), None, Decimal(-(10**28))], pa.decimal128(38, 9)),
            "data": [b"\0a'\xff", b"", None, b","],
            "span": [pa.MonthDayNano([1, 2, 3000]), None, None, None],
        }
    )
    tql.query("SELECT * FROM t", tables={"t": table}).export("ours.csv")
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'; COPY (FROM \"table\") TO 'theirs.csv'")
    assert Path("ours.csv").read_text() == Path("theirs.csv").read_text()


@pytest.mark.parametrize("delimiter", [",", "\t", ";", ".", "1"])
def test_any_text_comes_back_from_a_csv(delimiter, monkeypatch):
    monkeypatch.setattr("tql.exporters.lines._SLICE_ROWS", 97)
    texts = random_texts(1000)
    with configured(threads=3):
        view_of(a=texts, x=np.arange(1000) / 2, b=texts[::-1]).export(
            "t.csv", delimiter=delimiter, escape_formulas=False
        )
    expected = [[a or "", str(n / 2), b or ""] for n, (a, b) in enumerate(zip(texts, texts[::-1], strict=True))]
    assert cells_in("t.csv", delimiter) == [["a", "x", "b"], *expected]


def test_any_text_comes_back_from_json(monkeypatch):
    monkeypatch.setattr("tql.exporters.lines._SLICE_ROWS", 97)
    texts = random_texts(1000)
    columns = {
        '"a"\n': texts,
        "lists": [None if n % 7 == 0 else [t or "" for t in texts[n : n + n % 3]] for n in range(1000)],
    }
    view_of(**columns).export("t.jsonl"), view_of(**columns).export("t.json")
    assert objects_in("t.jsonl") == json.loads(Path("t.json").read_text()) == pa.table(columns).to_pylist()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_float_reads_back_as_itself_and_as_a_float(dtype):
    rng = np.random.default_rng(0)
    values = np.frombuffer(rng.bytes(16_000), dtype)
    with np.errstate(over="ignore"):
        values = np.concatenate(
            [values, (rng.integers(-999, 999, 999) * 10.0 ** rng.integers(-9, 20, 999)).astype(dtype)]
        )
    values = values[np.isfinite(values)]
    view_of(x=values).export("t.jsonl")
    found = [row["x"] for row in objects_in("t.jsonl")]
    assert set(map(type, found)) == {float} and np.array(found).astype(dtype).tobytes() == values.tobytes()


def test_json_says_what_it_cannot_hold():
    view = view_of(x=[float("nan"), 1.0, None], v=[[float("inf"), float("-inf")], None, []])
    with pytest.warns(UserWarning, match=r'wrote null for 3 values that JSON cannot hold .* in "x", "v"'):
        view.export("t.jsonl")
    assert objects_in("t.jsonl") == [{"x": None, "v": [None, None]}, {"x": 1.0, "v": None}, {"x": None, "v": []}]
    with pytest.warns(UserWarning, match='2 values .* in "v"'):
        view.export("t.csv")


def test_text_cannot_become_a_formula(memory_url):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", " =1", "\uff1d1", "-", '=HYPERLINK("a","b")', "-1\n=2"]
    harmless = ["-5", "+1.5e3", "-.5", "a=b", "'=1", " a", "\uff21", "", None]
    texts = formulas + harmless
    with tql.create(memory_url) as ds:
        ds.create_tensor("=text", htype="text"), ds.create_tensor("n"), ds.create_tensor("data", dtype=bytes)
        ds.create_tensor("labels", htype="class_label", class_names=["=cmd|'/c calc'!A0"])
        ds.extend([{"=text": text, "n": -1.5, "labels": 0, "data": b"@x"} for text in texts])
    count = 1 + len(formulas) + 2 * len(texts)
    with pytest.warns(
        UserWarning, match=rf"(?s)put ' before {count} values .* the header, \"=text\".*escape_formulas=False"
    ):
        ds.export("safe.csv")
    header, *rows = cells_in("safe.csv")
    assert header == ["'=text", "n", "data", "labels"]
    assert [row[0] for row in rows] == [f"'{text}" for text in formulas] + [text or "" for text in harmless]
    assert {tuple(row[1:]) for row in rows} == {("-1.5", "'@x", "'=cmd|'/c calc'!A0")}
    ds.export("exact.tsv", escape_formulas=False)
    assert [row[0] for row in cells_in("exact.tsv", "\t")] == ["=text", *(text or "" for text in texts)]


def test_labels_are_names_unless_ids_are_asked_for(pets):
    text = "SELECT labels, labels + 0 AS id, IF(split = 'val', labels, NULL) AS some WHERE SHAPE(images)[0] > 9"
    pets.query(text).export("t.csv")
    assert cells_in("t.csv")[1:] == [["dog", "1", ""], ["cat", "0", "cat"], ["dog", "1", "dog"]]
    pets.query("SELECT * GROUP BY split").query("SELECT labels").export("t.jsonl")
    assert objects_in("t.jsonl") == [{"labels": ["cat", "cat", "dog"]}, {"labels": ["cat", "dog"]}]
    pets.query("SELECT COALESCE(IF(split = 'val', labels, NULL), -1) AS l").export("odd.csv")
    assert cells_in("odd.csv")[3:5] in ([["-1"], ["cat"]], [["-1"], ["0"]])


def test_files_are_data_urls_and_other_tensors_are_lists(everything):
    everything.export("t.jsonl"), everything.export("t.csv", escape_formulas=False)
    rows, (header, *cells) = objects_in("t.jsonl"), cells_in("t.csv")
    for name, kind in {
        "photo": "image/jpeg",
        "linked": "image/jpeg",
        "audio": "audio/wav",
        "scan": "application/dicom",
    }.items():
        urls = [
            data and f"data:{kind};base64,{base64.b64encode(data).decode()}" for data in originals(everything[name])
        ]
        assert [row[name] for row in rows] == urls == [row[header.index(name)] or None for row in cells]
    assert base64.b64decode(rows[0]["frames"][1].partition(",")[2]) == everything["frames"].tobytes(0, 1)
    for name in ("tiled", "flags", "about/words", "objects", "segments", "captions", "series"):
        assert [row[name] for row in rows] == unnested(everything[name].numpy(aslist=True)), name
        assert [json.loads(row[header.index(name)] or "null") for row in cells] == [row[name] for row in rows]
    assert all(map(np.array_equal, map(np.float32, rows[0]["tracks"]), everything["tracks"][0]))
    assert [row["about/json"] for row in rows] == list(everything["about/json"])
    assert set(rows[-1].values()) == {None}


@pytest.mark.parametrize("name", ["t.csv.gz", "t.tsv.zst", "t.jsonl.gz", "T.NDJSON", "t.json.zst"])
def test_the_ending_tells_format_and_compression(name, monkeypatch):
    monkeypatch.setattr("tql.exporters.lines._SLICE_ROWS", 40)
    view_of(n=range(100), s=["a"] * 100).export(name)
    reader = "read_json" if "json" in name.lower() else "read_csv"
    assert duckdb.sql(f"FROM {reader}('{name}')").fetchall() == [(n, "a") for n in range(100)]


def test_no_rows_and_no_header():
    view = view_of(n=[1])
    for name in ("t.csv", "t.jsonl", "t.json", "t.jsonl.gz"):
        view[:0].export(name)
    assert [Path(name).read_text() for name in ("t.csv", "t.jsonl", "t.json")] == ["n\n", "", "[]\n"]
    assert gzip.decompress(Path("t.jsonl.gz").read_bytes()) == b""
    view.export("bare", format="csv", header=False, compression="gzip")
    assert gzip.decompress(Path("bare").read_bytes()) == b"1\n"
