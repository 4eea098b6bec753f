import datetime as dt
import itertools
import random
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import tql

ROWS = 60
MOMENT = 1_706_695_200  # 2024-01-31 10:00:00


def _decimals(scale, *numbers):
    return [Decimal(f"{number}e-{scale}") for number in numbers]


def _counts(per_second):
    midnight = (MOMENT - 36_000) * per_second
    return [0, -1, 1, midnight, MOMENT * per_second, MOMENT * per_second + 1, MOMENT * per_second + per_second // 2]


POOLS = {
    "d": (pa.date32(), [0, -1, 19_753, 19_754, 19_700, 100]),
    "far": (pa.date32(), [-719_163, -800_000, 2_932_897, 5, -719_162]),
    "s": (pa.timestamp("s"), _counts(1)),
    "ms": (pa.timestamp("ms"), _counts(10**3)),
    "us": (pa.timestamp("us"), _counts(10**6)),
    "ns": (pa.timestamp("ns"), _counts(10**9)),
    "tz": (pa.timestamp("ms", "Europe/Paris"), _counts(10**3)),
    "m": (pa.decimal128(10, 2), _decimals(2, 0, 10, 30, 300, 1250, 1251, -1250, 9_999_999_999)),
    "f": (pa.decimal128(3, 3), _decimals(3, 0, 100, 300, -500, 999)),
    "n": (pa.decimal128(18, 1), _decimals(1, 1, 30, 125, 10**18 - 1, 10**18 - 2, -(2**53) - 3)),
    "w": (
        pa.decimal128(30, 4),
        _decimals(4, 0, 1000, 30_000, 125_000, -1, 2**64, -(2**64), 2**64 + 30_000, 10**30 - 1),
    ),
    "b": (pa.large_binary(), [b"", b"a", b"a\0", b"\xff", b"\x7f'\\", b"ab"]),
    "b2": (pa.large_binary(), [b"a", b"\0", b"\xff"]),
    "i": (pa.int16(), [0, 3, -12, 12, 13]),
    "u": (pa.uint64(), [0, 3, 2**64 - 1]),
    "x": (pa.float64(), [0.1, 12.5, 3.0, float("nan")]),
    "x32": (pa.float32(), [0.1, 12.5, 12.51]),
    "g": (pa.int8(), [1, 2, 3]),
}
TIMES, DECIMALS = ["d", "s", "ms", "us", "ns", "tz"], ["m", "f", "n", "w"]
TIME_LITERALS = [
    *("'2024-01-31'", "'2024/1/31 10:00'", "'2024-01-31T10:00:00.5Z'", "'2024-01-31 10:00:00.0005'"),
    *("'2024-01-31 10:00:00.000001999'", "'1969-12-31 23:59:59.5'", "NULL"),
]
NUMBERS = ["3", "12.5", "12.505", "-12.5", "0.1 + 0.2", "-(0.0001)", "1e-1", "99999999999999999.8", str(-(10**20))]
OPERATORS = ["=", "!=", "<", "<=", ">", ">="]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    rng = random.Random(0)
    columns = {"id": pa.array(range(ROWS))}
    for name, (arrow_type, pool) in POOLS.items():
        columns[name] = pa.array([rng.choice([*pool, None]) for _ in range(ROWS)], arrow_type)
        lists = [rng.choices(pool, k=rng.randrange(4)) if rng.random() < 0.9 else None for _ in range(ROWS)]
        columns[f"{name}_list"] = pa.array(lists, pa.list_(arrow_type))
    table = pa.table(columns)
    oracle = duckdb.connect()
    oracle.execute("SET TimeZone = 'UTC'")
    oracle.from_arrow(table).create("dataset")
    # Chunks of a few rows give block skipping something to get wrong.
    tensors = {name: {"max_chunk_size": 64} for name in POOLS}
    return tql.ingest(table, tmp_path_factory.mktemp("dtypes"), tensors=tensors), oracle


def values_of(column):
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("ns", column.type.tz)).cast(pa.int64())
    return (column.cast(pa.int32()) if pa.types.is_date(column.type) else column).to_pylist()


def agree(tables, query, params=None, theirs=None):
    ds, oracle = tables
    ours, expected = ds.query(query, params).to_arrow(), oracle.sql(theirs or query, params=params).to_arrow_table()
    pairs = zip(ours.column_names, ours.columns, expected.columns, strict=True)
    assert [name for name, column, other in pairs if values_of(column) != values_of(other)] == [], (query[:200], params)


def selects(tables, expressions):
    agree(tables, f"SELECT {', '.join(expressions)} FROM dataset")


def test_comparisons_with_literals(tables):
    pairs = [*itertools.product(TIMES, TIME_LITERALS), *itertools.product(DECIMALS, NUMBERS)]
    pairs += [("tz", "'2024-01-31 12:30:00+02:30'"), ("i", 10**20), ("u", -(10**20))]
    pairs += [("b", literal) for literal in ("''", "'a'", r"'a\x00'", r"'\x80'", "NULL")]
    selects(tables, [f"{a} {operator} {b}" for a, b in pairs for operator in OPERATORS])
    selects(tables, [f"{b} < {a}" for a, b in pairs])


def test_comparisons_of_columns(tables):
    pairs = [*itertools.combinations(TIMES, 2), *itertools.product(DECIMALS, [*DECIMALS, "i", "u", "x", "x32"])]
    pairs += [("b", "b2"), ("d", "far")]
    pairs.remove(("ns", "tz"))  # DuckDB refuses it
    agree(tables, "SELECT ns < tz", theirs="SELECT epoch_ns(ns) < epoch_ns(tz) FROM dataset")
    selects(tables, [f"{a} {operator} {b}" for a, b in pairs for operator in ("=", "<", ">=")])


LONG_DAYS = ", ".join(f"'2024-01-{day}'" for day in range(10, 32))
LONG_NUMBERS = ", ".join(["12.5", "12.505", "0.3", "1844674407370955.1616", *map(str, range(20))])
CONDITIONS = [
    *(f"{name} {test}" for name in ("d", "ns", "tz") for test in ("> '2024-01-30'", f"IN ({LONG_DAYS})")),
    *(f"{name} {test}" for name in ("m", "w") for test in ("BETWEEN 3 AND 12.505", f"NOT IN ({LONG_NUMBERS})")),
    *("m = 3", "NOT m != 12.505", "m > 12.505", "NOT m < 10000000000", "m IN (0.1, 3, NULL)", "m = 12.5e0"),
    f"m IN ({', '.join(f'{n}.5e0' for n in range(20))})",
    f"b IN ('a', {LONG_DAYS})",
    *("b != 'a'", "b >= 'ab' OR d IN ('1970-01-01', '1969-12-31')", "us BETWEEN d AND '2024-01-31 10:00:00'"),
    "w IS NULL OR m < n OR COALESCE(m, 3) = i",
]


def test_filters(tables, mode):
    for condition in CONDITIONS:
        agree(tables, f"SELECT id FROM dataset WHERE {condition}")


def test_blocks_are_skipped_by_stored_bounds(tmp_path):
    days = np.arange(40_000)
    with tql.create(tmp_path) as ds:
        ds.create_tensor("d", max_chunk_size=4096)
        ds.create_tensor("m", dtype="decimal(9,2)", max_chunk_size=4096)
        ds.extend({"d": days.astype("M8[D]"), "m": days})
    for condition, rows in (("d < '1970-01-04'", [0, 1, 2]), ("m > 39998.005", [39_999])):
        ds = tql.open(tmp_path)
        before = ds.io_stats().bytes_read
        assert ds.query(f"SELECT * WHERE {condition}").source_rows.tolist() == rows
        assert ds.io_stats().bytes_read - before < 30_000


def test_parameters(tables):
    times = [dt.date(2024, 1, 31), dt.datetime(2024, 1, 31, 10, 0, 0, 1), "2024-01-31 10:00:00"]
    times.append(dt.datetime(2024, 1, 31, 11, tzinfo=dt.timezone(dt.timedelta(hours=1))))
    numbers = [Decimal("12.5"), Decimal("12.505"), Decimal(10**20), 3, 0.1]
    for names, values in ((TIMES, times), ([*DECIMALS, "i", "x"], numbers), (["b"], [b"a\0", b""])):
        for name, value in itertools.product(names, values):
            if name == "ns" and value is times[-1]:
                continue  # DuckDB refuses it
            agree(tables, f"SELECT {name} = ?, {name} < ?, ? <= {name} FROM dataset", [value] * 3)
    days = [dt.date(2024, 1, day) for day in range(1, 32)]
    halves = [Decimal(n) / 2 for n in range(30)]
    for name, members in (("us", days), ("d", days[-2:]), ("w", halves), ("i", halves), ("x", halves)):
        listed = f"SELECT {name} IN ({', '.join(f'$p[{n + 1}]' for n in range(len(members)))}) FROM dataset"
        agree(tables, f"SELECT {name} IN $p", {"p": members}, listed)


@pytest.mark.parametrize("name", ["far", "tz", "m", "w", "b"])
def test_sorting_grouping_and_extremes(tables, mode, name):
    agree(tables, f"SELECT id, {name} FROM dataset ORDER BY {name} DESC NULLS FIRST, id")
    agree(tables, f"SELECT id FROM dataset ORDER BY {name}, id LIMIT 7")
    agree(tables, f"SELECT DISTINCT {name}, g FROM dataset ORDER BY 1, 2")
    agree(tables, f"SELECT {name}, COUNT(*) FROM dataset GROUP BY 1 ORDER BY 1")
    extremes = f"MIN({name}), MAX({name}), COUNT({name})"
    agree(tables, f"SELECT g, {extremes} FROM dataset GROUP BY g ORDER BY g")
    agree(tables, f"SELECT {extremes} FROM dataset WHERE {name} IS NULL")


def test_choices_and_casts(tables, mode):
    choices = ["d, '2000-01-01'", "ms, ns", "d, us", "tz, '2000-01-01 00:00:00.000001'", "m, 0", "m, 0.125", "m, i"]
    choices += ["m, w", "n, f", "f, 1e0", "b, b2", r"b, '\xFF'", "NULL, w", "w, 12345678901234567890.1234"]
    selects(tables, [f"COALESCE({each})" for each in choices])
    selects(tables, ["CASE WHEN g = 1 THEN m WHEN g = 2 THEN -1.5 END", "NULLIF(w, 3)", "NULLIF(b, 'a')", "d || '!'"])
    selects(tables, ["CASE d WHEN '2024-01-31' THEN 1 ELSE 0 END", "COALESCE(m, 0.125)::TEXT"])
    selects(tables, [f"{name}::TEXT" for name in [*TIMES, *DECIMALS, "far", "b"]])
    selects(tables, [f"{name}::{target}" for name in DECIMALS for target in ("DOUBLE", "FLOAT")])
    agree(tables, "SELECT SUM(u) > $p, SUM(i) < MAX(m) FROM dataset GROUP BY g ORDER BY g", {"p": Decimal("0.5")})


@pytest.mark.parametrize(("name", "literal"), [("d", "'2024-01-31'"), ("m", "12.5"), ("w", "12.5"), ("b", "'a'")])
def test_tensors(tables, mode, name, literal):
    t = f"{name}_list"
    same = {
        f"{t}[0]": f"{t}[1]",
        f"{t}[::-1]": f"{t}[:-:-1]",
        f"LEN({t})": f"len({t})",
        f"MIN({t})": f"list_min({t})",
        f"MAX({t})": f"list_max({t})",
        f"CONTAINS({t}, {literal})": f"len([e for e in {t} if e = {literal}]) > 0",
        f"{t}[{t} >= {literal}]": f"[e for e in {t} if e >= {literal}]",
        f"COUNT_NONZERO({t} < {name})": f"CASE WHEN {name} NOTNULL THEN len([e for e in {t} if e < {name}]) END",
        f"CONTAINS_ANY({t}, [{literal}])": f"len([e for e in {t} if e = {literal}]) > 0",
        f"{t}::TEXT": f"{t}::TEXT[]",
        f"[{name}, {literal}][1]": f"CASE WHEN {name} NOTNULL THEN COALESCE({literal}, {name}) END",
    }
    agree(tables, f"SELECT {', '.join(same)}", theirs=f"SELECT {', '.join(same.values())} FROM dataset")
    counted = "SELECT COUNT(*) FROM dataset WHERE {}({}) > " + literal
    agree(tables, counted.format("ARRAY_MAX", t), theirs=counted.format("list_max", t))


def test_a_list_of_literals_keeps_its_digits(tables):
    listed = "99999999999999999.8, 0.1"
    agree(tables, f"SELECT n IN [{listed}]", theirs=f"SELECT n IN ({listed}) FROM dataset")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("d = '2024-02-30'", "cannot be read as date"),
        ("us = 'noon'", "cannot be read as timestamp"),
        ("us = '2024-01-31 10:00:00+02'", "has a time zone"),
        ("ns < '9999-01-01'", r"cannot be read as timestamp\[ns\]"),
        ("b = 'é'", "cannot be read as bytes"),
        ("d = 19753", "date and int64 cannot be mixed"),
        ("m = 'x'", "cannot"),
        ("d = d::TEXT", "cannot be mixed"),
        ("far < ns", r"does not fit in timestamp\[ns\]"),
    ],
)
def test_errors_name_their_cause_and_place(tables, expression, message):
    with pytest.raises(tql.Error, match=message) as caught:
        tables[0].query(f"SELECT {expression}").to_arrow()
    assert caught.value.span.text in expression
