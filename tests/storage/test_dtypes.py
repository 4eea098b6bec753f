import csv
import datetime as dt
import io
import json
import pickle
from decimal import Decimal, localcontext
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tql
from tql.cli.output import write_csv, write_json
from tql.storage.columns.types import parse_dtype, type_named

PARIS = ZoneInfo("Europe/Paris")
DAY, NOON = dt.date(2024, 1, 31), dt.datetime(2024, 1, 31, 12, 0, 0, 500)
NANOS = pd.Timestamp("2024-01-31 12:00:00.123456789")
# Each dtype's name, the type that Arrow has for it, and three values.
CASES = {
    "bytes": (pa.large_binary(), [b"a\0\0", b"", b"\xff\0b"]),
    "date": (pa.date32(), [DAY, dt.date.min, dt.date.max]),
    "timestamp[s]": (
        pa.timestamp("s"),
        [dt.datetime(1969, 12, 31, 23, 59, 59), dt.datetime.min, dt.datetime(2024, 1, 1)],
    ),
    "timestamp[us]": (pa.timestamp("us"), [NOON, dt.datetime.min, dt.datetime.max]),
    "timestamp[ns]": (pa.timestamp("ns"), [NANOS, pd.Timestamp.min, pd.Timestamp.max]),
    "timestamp[ms, tz=Europe/Paris]": (
        pa.timestamp("ms", "Europe/Paris"),
        [dt.datetime(2024, month, 1, 2, 30, 0, 1000, PARIS) for month in (1, 7, 12)],
    ),
    "decimal(10,2)": (pa.decimal128(10, 2), [Decimal("1.50"), Decimal("-99999999.99"), Decimal("0.00")]),
    "decimal(38,4)": (pa.decimal128(38, 4), [Decimal("9" * 34 + ".9999"), Decimal("-0.0001"), Decimal(-(2**64))]),
}
DOCUMENTS = [{"a": [1, 2.5, None], "é": {"b": True}}, [1, "x"], None, "text", 2**70, False, {}, [], {"z": 1}]


def stored(url, samples, how="extend", **arguments):
    with tql.create(url, overwrite=True) as ds:
        ds.create_tensor("x", **arguments)
        if how == "append":
            for sample in samples:
                ds.append({"x": sample})
        else:
            ds.extend({"x": samples})
    return tql.open(url)


def arranged(name, form):
    arrow_type, (a, b, c) = CASES[name]
    if form == "scalars":
        return [None, a, b, None, c, a], arrow_type
    return [[], None, [a, b, c], [c], None, [b, b]], pa.large_list(arrow_type)


@pytest.mark.parametrize("form", ["scalars", "tensors"])
@pytest.mark.parametrize("name", CASES)
def test_every_way_in_gives_what_arrow_makes_of_the_values(tmp_path, memory_url, name, form):
    samples, arrow_type = arranged(name, form)
    expected = pa.chunked_array([pa.array(samples, arrow_type)])
    ds = stored(tmp_path, samples, "append", dtype=name, max_chunk_size=64)
    assert ds.to_arrow()["x"].equals(expected)
    assert pickle.loads(pickle.dumps(ds.query("SELECT x"))).to_arrow()["x"].equals(expected)
    assert parse_dtype(ds["x"].dtype) == parse_dtype(name) == parse_dtype(CASES[name][0])

    frame = pl.from_arrow(pa.table({"x": expected}))
    for source in (samples, expected, frame["x"], ds.to_pandas()["x"], list(ds["x"])):
        assert stored(memory_url, source, dtype=name).to_arrow()["x"].equals(expected), type(source)
    assert stored(memory_url, expected[2:], dtype=name).to_arrow()["x"].equals(expected[2:])
    assert tql.ingest(pa.table({"x": expected}), memory_url, overwrite=True).to_arrow()["x"].equals(expected)
    for table in (frame, ds.to_pandas()):
        copy = tql.ingest(table, memory_url, overwrite=True, tensors={"x": {"dtype": name}})
        assert copy.to_arrow()["x"].equals(expected), type(table)


@pytest.mark.parametrize("dtype", [np.dtype(code).name for code in "?bhiqBHIQefdFD"])
def test_every_numpy_number_type_comes_back_bit_for_bit(memory_url, dtype):
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 64, 12 * np.dtype(dtype).itemsize, np.uint8)
    array = bits.view(dtype).reshape(2, 2, 3)
    ds = stored(memory_url, [array[0], None, array[1, :1]], "append")
    for each in (ds, tql.ingest(ds.to_arrow(), f"{memory_url}-a"), tql.ingest(ds.to_pandas(), f"{memory_url}-p")):
        assert each["x"].dtype == dtype
        assert [each["x"].tobytes(row) for row in range(3)] == [array[0].tobytes(), None, array[1, :1].tobytes()]
    np.testing.assert_array_equal(ds.query("SELECT x[::-1, 1:] AS y")["y"][0], array[0, ::-1, 1:], strict=True)


def test_complex_numbers_in_tables(memory_url):
    ds = stored(memory_url, [1 + 2j, None, 3, 0.5], dtype="complex64")
    for source in (ds.to_arrow(), ds.to_pandas()):
        copy = tql.ingest(source, f"{memory_url}-copy", overwrite=True)
        assert (list(copy["x"]), copy["x"].dtype) == ([1 + 2j, None, 3, 0.5], np.complex64)
    assert pa.table(ds)["x"].chunk(0).storage.to_pylist() == [[1, 2], None, [3, 0], [0.5, 0]]
    assert ds.query("SELECT [x, x] AS y LIMIT 2").to_arrow()["y"].to_pylist() == [[[1, 2], [1, 2]], None]


@pytest.mark.parametrize(
    ("given", "name"),
    [
        *((each, "bytes") for each in (bytes, "bytes", "S5", pa.binary(3))),
        *((each, "date") for each in (dt.date, "DATE", "datetime64[D]", pa.date64())),
        *((each, "timestamp[us]") for each in (dt.datetime, "timestamp", np.datetime64)),
        (np.dtype("M8[ns]"), "timestamp[ns]"),
        (pd.DatetimeTZDtype("ns", "Europe/Paris"), "timestamp[ns, tz=Europe/Paris]"),
        (pa.timestamp("s", "+05:30"), "timestamp[s, tz=+05:30]"),
        *((each, "decimal(10,2)") for each in ("DECIMAL(10, 2)", pa.decimal256(10, 2), pa.decimal64(10, 2))),
        (pa.decimal128(3, -2), "decimal(5,0)"),
        (Decimal, "decimal(38,9)"),
        *((each, "json") for each in (dict, "json", pa.json_())),
        (complex, "complex128"),
        (pa.float32(), "float32"),
    ],
    ids=str,
)
def test_spellings_of_dtypes(given, name):
    dtype = parse_dtype(given)
    assert dtype.name == name
    for copy in (type_named(name), pickle.loads(pickle.dumps(dtype))):
        assert (copy, hash(copy), vars(copy)) == (dtype, hash(dtype), vars(dtype))


@pytest.mark.parametrize(
    ("dtype", "message"),
    [
        (np.longdouble, "longdouble is not supported.*not portable"),
        (np.clongdouble, "clongdouble is not supported"),
        ("decimal(39,0)", "1 to 38 digits"),
        ("decimal(2,3)", "1 to 38 digits"),
        ("timestamp[us, tz=Mars/Olympus]", "no time zone"),
        ("timestamp[weeks]", "is not a dtype"),
        ("timedelta64[s]", "not supported"),
        (pa.list_(pa.int8()), "not supported"),
    ],
    ids=str,
)
def test_refused_dtypes(memory_url, dtype, message):
    with pytest.raises(tql.Error, match=message):
        tql.create(memory_url).create_tensor("x", dtype=dtype)


@pytest.mark.parametrize("name", ["decimal(39,0)", "decimal(10, 2)", "timestamp", "datetime64[s]", "int128"])
def test_only_exact_names_are_read_from_a_dataset(name):
    with pytest.raises(KeyError):
        type_named(name)


@pytest.mark.parametrize("how", ["append", "extend"])
@pytest.mark.parametrize(
    ("samples", "dtype", "expected"),
    [
        ([Decimal("1.5"), Decimal("123.25"), 7], "decimal(38,9)", None),
        ([Decimal("1e-12")], "decimal(38,12)", None),
        ([Decimal("1e35")], "decimal(38,2)", None),
        ([b"a\0", bytearray(b"\0")], np.dtype(bytes), None),
        ([{"a": 1}, [2], "b"], "json", None),
        ([1j, 2], np.complex128, None),
        ([DAY, np.datetime64("NaT", "D"), np.datetime64("2024-02")], "datetime64[D]", [DAY, None, dt.date(2024, 2, 1)]),
        ([pd.NaT, NOON, DAY], "datetime64[us]", [None, NOON, dt.datetime(2024, 1, 31)]),
        ([NANOS], "datetime64[ns]", [NANOS.asm8]),
        (
            [NOON.replace(tzinfo=PARIS), NOON.replace(tzinfo=dt.UTC)],
            "timestamp[us, tz=Europe/Paris]",
            [NOON.replace(hour=11), NOON],
        ),
        (np.array(["2024-01-31T12", "NaT"], "M8[h]"), "datetime64[s]", [NOON.replace(microsecond=0), None]),
        (np.array([b"a\0b", b""]), np.dtype(bytes), None),
    ],
)
def test_the_first_sample_settles_the_dtype(memory_url, samples, dtype, expected, how):
    tensor = stored(memory_url, samples, how)["x"]
    assert tensor.dtype == dtype
    assert list(tensor) == (expected or list(samples))


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("decimal(5,2)", 0.1, Decimal("0.10")),
        ("decimal(5,2)", np.float32(0.1), Decimal("0.10")),
        ("decimal(5,2)", np.uint8(200), Decimal("200.00")),
        ("decimal(5,2)", Decimal("1.5" + "0" * 50), Decimal("1.50")),
        ("decimal(38,0)", 10**38 - 1, Decimal(10**38 - 1)),
        ("int8", Decimal("-128.00"), np.int8(-128)),
        ("uint64", Decimal(2**64 - 1), np.uint64(2**64 - 1)),
        ("float64", Decimal("0.1"), np.float64(0.1)),
        ("float32", 2 + 0j, np.float32(2)),
        ("date", dt.datetime(2024, 1, 31), np.datetime64(DAY)),
        ("timestamp[s, tz=+02:00]", dt.datetime(2024, 1, 31), np.datetime64("2024-01-31T00:00:00")),
        (bytes, memoryview(b"ab"), b"ab"),
    ],
)
def test_a_value_of_another_type_is_taken_if_nothing_is_lost(memory_url, dtype, value, expected):
    with localcontext(prec=3):
        for how in ("append", "extend"):
            assert repr(stored(memory_url, [value], how, dtype=dtype)["x"][0]) == repr(expected)


def test_an_integer_among_floats_reaches_a_decimal_whole(memory_url):
    assert list(stored(memory_url, [0.5, 2**60], dtype="decimal(30,1)")["x"]) == [0.5, 2**60]


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("decimal(5,2)", Decimal("1.005"), r"cannot hold the value 1\.005"),
        ("decimal(5,2)", 1000, "cannot hold the value 1000"),
        ("decimal(5,2)", 0.1 + 0.2, "cannot hold the value 0.30000000000000004"),
        ("decimal(5,2)", Decimal("NaN"), "cannot hold NaN"),
        ("decimal(5,2)", np.float64("inf"), "cannot hold inf"),
        ("decimal(5,2)", True, "bool"),
        ("decimal(5,2)", "1.5", "the sample is text"),
        ("decimal(38,0)", 10**38, "38 digits"),
        (None, Decimal("1e-999999999"), "38 digits"),
        ("int64", Decimal("1.5"), "cannot hold the value 1.5"),
        ("int64", DAY, "the sample is date"),
        ("float64", Decimal("0.1000000000000000000001"), "cannot hold"),
        ("float32", Decimal(2**24 + 1), "cannot hold"),
        ("float64", 1j, "cannot hold the value 1j"),
        ("complex64", 1e300j, "cannot hold"),
        ("complex128", 2**53 + 1, "cannot hold"),
        (None, np.longdouble(1), "not portable"),
        ("date", 19000, "the sample is int64"),
        ("date", NOON, "cannot hold the value 2024-01-31 12:00:00.0005"),
        ("date", np.datetime64(2**40, "D"), "cannot hold"),
        ("timestamp[us]", NANOS, r"cannot hold the value 2024-01-31 12:00:00\.123456789"),
        ("timestamp[ns]", dt.datetime.max, "cannot hold the value 9999"),
        ("timestamp[us]", NOON.replace(tzinfo=PARIS), "has no time zone"),
        (None, np.datetime64(1, "ps"), "cannot hold"),
        (None, [np.datetime64("9999-01-01"), NANOS.asm8], "cannot hold the value 9999"),
        (None, [NOON, NOON.replace(tzinfo=PARIS)], "some have none"),
        (None, np.array(["2024", "NaT"], "M8[D]"), "only a whole sample can be NULL"),
        (None, [DAY, None], "only a whole sample can be NULL"),
        (None, [DAY, 3], "3 is not a date"),
        (None, [b"a", "b"], "not bytes"),
        (None, [1, b"a"], "found bytes"),
        (None, [[b"a"], []], "not a rectangular array"),
        (None, CYCLE, "rectangular"),
        (bytes, "text", "the sample is text"),
        (str, b"bytes", "the sample is bytes"),
        ("json", {"a": [1, float("nan")]}, r"cannot hold nan, at \['a'\]\[1\]"),
        ("json", {"a": {1: 2}}, r"the key 1, at \['a'\]"),
        ("json", {"a": {1}}, "a set"),
        ("json", [DAY], "a date"),
        ("json", Decimal(1), "a Decimal"),
        ("json", b"x", "a bytes"),
        ("json", np.array([NANOS.asm8]), "datetime64"),
        ("json", "\ud800", "not valid Unicode"),
        ("json", CYCLE, "contains itself"),
    ],
    ids=ascii,
)
def test_what_would_change_is_refused_with_its_place(memory_url, dtype, value, message):
    with tql.create(memory_url) as ds:
        ds.create_tensor("x", dtype=dtype)
        ds.append({"x": None})
        with pytest.raises(tql.Error, match=f'"x".*row 1.*{message}'):
            ds.append({"x": value})
        with pytest.raises(tql.Error, match=f'"x".*row 2.*{message}'):
            ds.extend({"x": [None, value]})
        assert len(ds) == 1


def test_a_stored_form_is_never_taken_for_a_class_id(memory_url):
    for value in (DAY, np.datetime64(DAY), Decimal("0.01")):
        with pytest.raises(tql.SampleError):
            stored(memory_url, [value], "append", htype="class_label")


def test_tables_keep_nanoseconds_and_zero_bytes(memory_url):
    cells = pd.DataFrame({"x": pd.Series([DAY, NANOS, None], dtype=object)})
    expected = [np.datetime64(DAY), NANOS.asm8, None]
    assert list(tql.ingest(cells, memory_url)["x"]) == list(stored(memory_url, cells["x"])["x"]) == expected
    array = np.array([NANOS.asm8])
    for column in (array, pl.Series(array), pa.array(array), pd.Series(array), pd.DatetimeIndex(array)):
        with pytest.raises(tql.SampleError, match=r"row 0.*cannot hold"):
            stored(memory_url, column, dtype="timestamp")
    for column in (pa.array([b"a\0", None], pa.binary(2)), pa.array([b"a\0", None]).dictionary_encode()):
        assert list(stored(memory_url, column)["x"]) == [b"a\0", None]


def test_arrow_and_polars_values_that_are_not_what_their_type_says(memory_url):
    too_long = pa.array([Decimal(2**70)], pa.decimal128(38, 0)).view(pa.decimal128(5, 0))
    for column in (too_long, pa.array([1], pa.int64()).view(pa.date64()), pa.array(["{"], pa.json_())):
        with pytest.raises(tql.SampleError, match='"x"'):
            tql.ingest(pa.table({"x": column}), memory_url)
    with pytest.raises(tql.ArgumentError, match="Python objects"):
        tql.ingest(pl.DataFrame({"x": pl.Series([object()], dtype=pl.Object)}), memory_url)


def test_what_reading_gives(memory_url):
    times = np.arange(12).astype("M8[ms]").reshape(3, 2, 2)
    tensor = stored(memory_url, times)["x"]
    for key in (slice(0, 2), 1, (1, 0), (slice(None), 1, 1), [2, 0]):
        np.testing.assert_array_equal(tensor[key], times[key], strict=True)
    assert tensor.tobytes(1) == times[1].tobytes()
    assert stored(memory_url, [DAY])["x"].tobytes(0) == pa.array([DAY]).buffers()[1].to_pybytes()
    assert stored(memory_url, [b"a\0"])["x"].tobytes(0) == b"a\0"
    assert stored(memory_url, [{"é": 1}])["x"].tobytes(0) == '{"é":1}'.encode()
    for dtype, width in (("decimal(5,2)", 8), ("decimal(30,2)", 16)):
        tensor = stored(memory_url, [[Decimal("-1.5"), 2]], dtype=dtype)["x"]
        assert tensor.tobytes(0) == b"".join(n.to_bytes(width, "little", signed=True) for n in (-150, 200))
        assert repr(tensor[0, 0]) == repr(tensor[:][0, 0]) == "Decimal('-1.50')"
    zoned = pd.Series([NANOS, None]).dt.tz_localize("Europe/Paris")
    pd.testing.assert_series_equal(stored(memory_url, zoned).to_pandas()["x"], zoned, check_names=False)


@pytest.mark.parametrize("value", [b"a\0", DAY, Decimal("1.5"), 1j])
def test_sequences_of_each_type(memory_url, value):
    assert stored(memory_url, [[value] * 2], htype="sequence[generic]")["x"][0].tolist() == [value] * 2
    for sample in ([[value], [value]], [[value], [value] * 2]):
        assert [item.tolist() for item in stored(memory_url, [sample], htype="sequence[generic]")["x"][0]] == sample


def test_a_sequence_of_json_values(memory_url):
    rows = [[{"a": 1}, [2], "b"], None, []]
    ds = stored(memory_url, rows, htype="sequence[json]")
    for each in (ds, stored(f"{memory_url}-copy", ds.to_arrow()["x"], htype="sequence[json]")):
        assert [None if sample is None else sample.tolist() for sample in each["x"]] == rows


def test_empty_samples_may_be_older_than_the_dtype(memory_url):
    for value in (b"a", DAY, Decimal(1), 1j):
        assert [sample.tolist() for sample in stored(memory_url, [[], [value]], "append")["x"]] == [[], [value]]


@pytest.mark.parametrize("arguments", [{"htype": "json"}, {"dtype": "json"}])
def test_json_values_come_back_as_they_were(tmp_path, memory_url, arguments):
    ds = stored(tmp_path, DOCUMENTS, "append", max_chunk_size=64, **arguments)
    assert repr(list(ds["x"])) == repr(ds.to_pandas()["x"].tolist()) == repr(DOCUMENTS)
    assert [text and json.loads(text) for text in ds.to_arrow()["x"].to_pylist()] == DOCUMENTS
    for source in (DOCUMENTS, ds.to_arrow()["x"], ds.to_pandas()["x"]):
        assert repr(list(stored(memory_url, source, **arguments)["x"])) == repr(DOCUMENTS)
    for source, declared in ((ds.to_arrow(), {}), (ds.to_pandas(), {"x": arguments})):
        copy = tql.ingest(source, memory_url, overwrite=True, tensors=declared)["x"]
        assert (repr(list(copy)), copy.htype) == (repr(DOCUMENTS), "json")


def test_json_from_numpy_structs_and_maps(memory_url):
    numbers = {"a": np.arange(4).reshape(2, 2), "b": (np.float32(0.5), np.True_, np.str_("c"))}
    first, second = stored(memory_url, [numbers] * 2, htype="json")["x"][:]
    assert repr(first) == repr({"a": [[0, 1], [2, 3]], "b": [0.5, True, "c"]})
    assert first is not second
    rows = [{"k": 1}, None]
    for array in (pa.array(rows), pa.array(rows, pa.map_(pa.string(), pa.int8()))):
        table = pa.table({"x": array})
        with tql.ingest(table, memory_url, overwrite=True, tensors={"x": "json"}) as ds:
            ds.extend(table)
            ds.extend(pd.DataFrame({"x": [{"a": 1}, {"b": 0.5}]}))
        assert repr(list(ds["x"])) == repr([*rows, *rows, {"a": 1}, {"b": 0.5}])


@pytest.fixture
def mixed(memory_url):
    row = {"d": DAY, "t": NANOS, "m": Decimal("12345678901234567890.5"), "b": b'"\0', "j": {"a": [1]}, "c": 1 - 2j}
    with tql.create(memory_url) as ds:
        for name in [*row, "days"]:
            ds.create_tensor(name, dtype="decimal(22,2)" if name == "m" else None)
        ds.extend([row | {"days": [DAY, DAY]}, {"d": None}])
    return ds


def test_text_output(mixed):
    cells = ["2024-01-31", "2024-01-31 12:00:00.123456789", "12345678901234567890.50", r"\x22\x00", '{"a":[1]}', "1-2j"]
    assert repr(mixed[:]).splitlines()[2].split("  ") == [*cells, "[2024-01-31, 2024-01-31]"]
    write_csv(mixed._relation(), (output := io.BytesIO()).write, False)
    rows = list(csv.reader(io.StringIO(output.getvalue().decode())))
    assert rows[1:] == [[*cells, '["2024-01-31", "2024-01-31"]'], [""] * 7]
    write_json(mixed._relation(), (output := io.BytesIO()).write, False)
    first, second = json.loads(output.getvalue(), parse_float=Decimal)
    assert list(first.values()) == [*cells[:2], Decimal(cells[2]), cells[3], {"a": [1]}, [1, -2], cells[:1] * 2]
    assert set(second.values()) == {None}


def test_the_loader_gives_lists_of_what_torch_cannot_hold(mixed):
    torch = pytest.importorskip("torch")
    (batch,) = mixed[[0, 0]].pytorch(batch_size=2)
    assert batch.pop("c").equal(torch.tensor([1 - 2j] * 2, dtype=torch.complex128))
    assert [days.tolist() for days in batch.pop("days")] == [[DAY, DAY]] * 2
    assert batch == {name: [mixed[name][0]] * 2 for name in "dtmbj"}


def test_pandas_arrays_keep_their_nulls_as_a_series_does(memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("label", htype="class_label", class_names=["cat", "dog"])
        ds.create_tensor("n")
        ds.extend({"label": pd.Categorical([None, "cat"]), "n": pd.array([2**53 + 1, None])})
        ds["label"][:] = pd.Categorical(["dog", None])
    assert list(ds) == [{"label": 1, "n": 2**53 + 1}, {"label": None, "n": None}]


def test_pandas_arrays_that_arrow_lacks_are_taken_by_their_values(memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("sparse")
        ds.create_tensor("mixed", htype="json")
        ds.extend({"sparse": pd.arrays.SparseArray([0, 1.5]), "mixed": pd.Categorical([1, "a"])})
    assert list(ds) == [{"sparse": 0, "mixed": 1}, {"sparse": 1.5, "mixed": "a"}]
