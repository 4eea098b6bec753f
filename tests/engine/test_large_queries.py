"""Queries on enough rows, in enough chunks, for joins to pass filters and for groups to be merged in partitions.

Floats are multiples of a quarter, so that their sums are the same in any order. Large tables are joined with ON,
since without the optimizer a comma makes every pair.
"""

import functools
import pickle
import uuid
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tql
from tql.engine import optimizer
from tql.engine.execution import spill_files
from tql.engine.execution.settings import Settings, configured
from tql.engine.functions import registry

FACTS, ITEMS, SHOPS = 70_000, 20_000, 200
WAYS = {
    "without_kernels": {"fusion": "never", "threads": 3},
    "spilling": {"fusion": "never", "threads": 2, "memory_limit": 100_000},
    "with_kernels": {"fusion": "always", "threads": 3},
}


def decimals(units, precision, scale):
    return pa.array(units).cast(pa.decimal128(38, 0)).view(pa.decimal128(precision, scale))


def make_tables():
    rng = np.random.default_rng(7)

    def holed(values, share=0.05):
        return pa.array(values, mask=rng.random(len(values)) < share)

    codes = rng.integers(-(2**63), 2**63 - 1, ITEMS + 500)
    codes[:3] = -(2**63), 2**63 - 1, 0
    words = ["", "a", "é", "red", "日本語", "100%", "a_b", "green tea", "a long name with red in it, and more " * 2]
    names = np.array([""] + [f"{words[at % 9]}{at}{words[at % 7]}" for at in range(1, len(codes))], object)
    floats = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 1.5, -2.25])
    order, item = rng.permutation(ITEMS), rng.integers(0, len(codes), FACTS)
    items = {
        "id": order,
        "code": codes[order],
        "big": codes[order].view(np.uint64),
        "name": holed(names[order], 0.01),
        "kind": holed(rng.choice(words, ITEMS)),
        "shop": holed(rng.integers(0, SHOPS, ITEMS).astype(np.int16)),
        "weight": rng.integers(0, 400, ITEMS) / 4,
        "cost": decimals(order * 10, 12, 3),
    }
    facts = {
        "n": np.arange(FACTS),
        "run": (np.arange(FACTS) // 3).astype(np.int32),
        "item": holed(item.astype(np.int32)),
        "code": holed(codes[item]),
        "big": codes[item].view(np.uint64),
        "name": holed(names[item]),
        "word": holed(np.where(np.arange(FACTS) < FACTS // 4, None, rng.choice(words, FACTS))),
        "shop": rng.integers(0, SHOPS + 20, FACTS).astype(np.uint8),
        "tiny": holed(rng.integers(-128, 128, FACTS).astype(np.int8)),
        "flag": holed(rng.random(FACTS) < 0.5),
        "x": holed(rng.integers(-400, 400, FACTS) / 4),
        "odd": holed(rng.choice(floats, FACTS)),
        "price": decimals(item, 9, 2),
        "wide": decimals(codes[item], 30, 2),
        "day": pa.array((np.arange(FACTS) // 100).astype("datetime64[D]")),
    }
    shops = {
        "id": np.arange(SHOPS) - 3,
        "city": holed(rng.choice(words, SHOPS)),
        "opened": pa.array((np.arange(SHOPS) * 36 * 3600).astype("datetime64[s]").astype("datetime64[us]")),
        "odd": holed(rng.choice(floats, SHOPS)),
    }
    return {"facts": pa.table(facts), "items": pa.table(items), "shops": pa.table(shops)}


def stored(table, chunk_bytes=1 << 15):
    """The last rows are not committed."""
    ds = tql.create(f"mem://{uuid.uuid4().hex}")
    for name, dtype in zip(table.column_names, table.schema.types, strict=True):
        written = {pa.string(): "text", pa.float64(): "float64", pa.date32(): "date"}.get(dtype, str(dtype))
        ds.create_tensor(name, dtype=written.replace("decimal128", "decimal"), max_chunk_size=chunk_bytes)
    ds.extend(table[: len(table) * 9 // 10])
    ds.commit()
    ds.extend(table[len(table) * 9 // 10 :])
    return ds


def plain_rows(query, tables):
    """Nothing is optimized, but conditions are split: a join on `a AND b` would otherwise test every pair."""
    splitting = (optimizer.split_conditions,)
    rules = mock.patch.multiple(optimizer, settings=Settings(), _MOVING_CONDITIONS=splitting, _OTHERS=())
    with rules, configured(optimize=False, fusion="never", threads=1, large_rows=1 << 40):
        return tql.query(query, tables=tables).to_arrow()


class Oracle:
    def __init__(self, arrow, tables):
        self.arrow, self.tables, self._duck = arrow, tables, duckdb.connect(config={"threads": 1})
        for name, table in arrow.items():
            self._duck.from_arrow(table).create(name)
        self.expected = functools.cache(self._expected)

    def _expected(self, query):
        """The plain engine's rows, for their order, once DuckDB agrees with them."""
        plain = plain_rows(query, self.tables)
        if "RANDOM" not in query:
            self._duck.register("ours", plain)
            self._duck.execute(f"CREATE OR REPLACE TEMP TABLE theirs AS {query}")
            both = "(FROM ours EXCEPT ALL FROM theirs) UNION ALL (FROM theirs EXCEPT ALL FROM ours) LIMIT 4"
            assert not self._duck.sql(both).fetchall()
        return plain

    def check(self, query, settings):
        expected = self.expected(query)
        with configured(**settings):
            assert_same(tql.query(query, tables=self.tables).to_arrow(), expected)


def assert_same(found, expected):
    assert (found.schema.types, len(found)) == (expected.schema.types, len(expected))
    for name, ours, theirs in zip(found.column_names, found.columns, expected.columns, strict=True):
        if pa.types.is_floating(ours.type):  # Arrow's NaN equals nothing
            np.testing.assert_array_equal(ours.to_numpy(), theirs.to_numpy(), name)
            ours, theirs = ours.is_null(), theirs.is_null()
        assert ours.equals(theirs), name


@pytest.fixture(scope="module")
def oracle():
    arrow = make_tables()
    tables = {name: stored(table) for name, table in arrow.items()}
    yield Oracle(arrow, tables)
    for ds in tables.values():
        ds.commit()


JOINS = {
    "dense": "SELECT n, i.name, weight FROM facts JOIN items i ON item = id WHERE weight < 30",
    "sparse": "SELECT n, id, word FROM facts f JOIN items i ON f.code = i.code WHERE weight < 40",
    "few_sparse": "SELECT n, id FROM facts f JOIN items i ON f.code = i.code WHERE id < 900",
    "unsigned": "SELECT n, id FROM facts JOIN items USING (big) WHERE weight < 20",
    "text": "SELECT n, id FROM facts f LEFT JOIN items i ON f.name = i.name",
    "repeated_text": "SELECT id, n FROM items i LEFT JOIN facts f ON f.name = i.name",
    "several_keys": "SELECT n, id FROM facts f JOIN items i ON f.code = i.code AND f.big = i.big AND f.name = i.name",
    "narrow": "SELECT n, city FROM facts JOIN shops ON tiny = id WHERE id < 5 OR id > 120",
    "scales": "SELECT n, id FROM facts JOIN items ON price = cost WHERE weight < 5",
    "dates": "SELECT n, id FROM facts JOIN shops ON day = opened",
    "floats": "SELECT n, id FROM facts f JOIN shops s ON f.odd = s.odd AND f.shop = s.id",
    "wide": "SELECT a.n, b.n m FROM facts a JOIN facts b USING (wide) WHERE b.tiny = 3",
    "sums": "SELECT n, s FROM facts JOIN (SELECT SUM(id) s FROM shops GROUP BY id % 5) ON n = s",
    "negative_sums": "SELECT n FROM facts WHERE tiny IN (SELECT SUM(id) FROM shops WHERE id < 3 GROUP BY id)",
    "no_partners": "SELECT n, id FROM facts JOIN items ON item = id WHERE weight < 0",
    "null_partners": "SELECT n, id FROM facts f LEFT JOIN (SELECT * FROM items WHERE name IS NULL) i USING (name)",
    "small_left": "SELECT id, n, name FROM shops LEFT JOIN facts ON id = item AND x > 0",
    "full": "SELECT n, id FROM facts FULL JOIN items ON item = id AND x > weight",
    "chain": """SELECT n, i.name, city FROM shops s JOIN items i ON s.id = i.shop JOIN facts f ON item = i.id
        WHERE city = 'red' AND f.name LIKE '%e%'""",
    "implied": """SELECT n, b.name FROM facts JOIN items a ON n = a.id JOIN items b ON a.id = b.id
        JOIN shops s ON b.id = s.id""",
    "factored": """SELECT n, id FROM facts, (SELECT * FROM shops LIMIT 20)
        WHERE (shop = id AND x > 90) OR (shop = id AND city = 'é' AND flag)""",
    "left_as_inner": "SELECT n, city FROM facts LEFT JOIN items i ON item = i.id JOIN shops s ON i.shop = s.id",
    "left_stays": """SELECT n, city FROM facts LEFT JOIN items i ON item = i.id
        JOIN shops s ON COALESCE(i.shop, 4) = s.id WHERE s.id < 9""",
    "through_left": """SELECT n, kind FROM facts f LEFT JOIN items i ON item = i.id
        JOIN shops s ON f.shop = s.id WHERE city = 'a'""",
    "through_groups": """SELECT item, c FROM (SELECT item, COUNT(*) c FROM facts GROUP BY item)
        JOIN shops ON item = id""",
    "through_union": """SELECT k, city FROM (SELECT tiny k FROM facts UNION ALL SELECT id + 1 FROM items)
        JOIN shops ON k = id WHERE id < 3""",
    "not_through_limit": "SELECT n FROM (SELECT * FROM facts ORDER BY x, n LIMIT 30000) JOIN shops ON item = id",
    "not_through_window": """SELECT n, r FROM (SELECT n, item, RANK() OVER (ORDER BY x) r FROM facts)
        JOIN shops ON item = id""",
    "semi": "SELECT id FROM items WHERE id < 300 AND id IN (SELECT item FROM facts WHERE flag)",
    "anti": "SELECT id FROM shops WHERE NOT EXISTS (SELECT 1 FROM facts WHERE item = id AND x > 50)",
    "not_in": "SELECT id, id NOT IN (SELECT item FROM facts WHERE x > 0) r FROM shops",
    "correlated_in": "SELECT id, id IN (SELECT tiny FROM facts WHERE item = id) r FROM shops WHERE id < 20",
    "correlated": "SELECT id, (SELECT COUNT(*) FROM facts WHERE item = id) c FROM shops WHERE id < 20",
    "dependent": """SELECT id, (SELECT MAX(x) FROM facts WHERE item = id AND x < weight) m
        FROM (SELECT * FROM items LIMIT 20)""",
    "single": "SELECT id, (SELECT name FROM facts WHERE n = id * 300) k FROM (SELECT * FROM shops LIMIT 20)",
    "shared": """WITH c AS (SELECT item, shop, SUM(x) t FROM facts GROUP BY ALL)
        SELECT a.item, a.t, b.t u FROM c a JOIN c b USING (item) WHERE a.shop < 20 AND b.shop > 190""",
    "own_run": """WITH c AS (SELECT n, item, weight FROM facts JOIN items ON item = id)
        SELECT n, weight FROM c JOIN shops ON item = id UNION ALL SELECT n, weight FROM c WHERE weight > 99""",
    "recursion": """WITH RECURSIVE r(k, depth) AS (SELECT id, 0 FROM shops
        UNION ALL SELECT run, depth + 1 FROM r JOIN facts ON item = k WHERE depth < 3) SELECT * FROM r""",
}
FILTERS = {
    "like": "SELECT n FROM facts WHERE name LIKE '%red%1%' OR name LIKE 'é%語' OR name LIKE '%\\%'",
    "null_text": "SELECT n FROM facts WHERE COALESCE(UPPER(word), 'A') IN ('A', 'É') AND tiny > 100",
    "guarded": "SELECT n FROM facts WHERE name LIKE '1%3' AND name NOT LIKE '%a%' AND tiny != 0 AND 100 // tiny > 3",
    "pooled": "SELECT n, name, LENGTH(word) l FROM facts WHERE tiny > 110 AND x * 2 > 3 ORDER BY l, n",
}
GROUPS = {
    "dense": "SELECT item, COUNT(*) c, SUM(x) s, MIN(name) m FROM facts GROUP BY item",
    "runs": "SELECT run, SUM(tiny) s, MAX(code) m FROM facts GROUP BY run",
    "sparse": "SELECT code, flag, SUM(price) s, MEDIAN(x) m FROM facts GROUP BY ALL",
    "text": "SELECT name, word, COUNT(x) c, STRING_AGG(word, '' ORDER BY n) w FROM facts GROUP BY ALL",
    "mixed": "SELECT odd, big, wide, day, COUNT(*) c FROM facts GROUP BY ALL",
    "wide": "SELECT wide, COUNT(*) c FROM facts GROUP BY ALL",
    "moments": "SELECT shop, ROUND(VAR_SAMP(x), 4) v, ROUND(CORR(x, n), 6) r FROM facts GROUP BY shop",
    "distinct_value": "SELECT word, COUNT(DISTINCT code) d, SUM(x) s, MIN(tiny) m, COUNT(*) c FROM facts GROUP BY word",
    "distinct_values": """SELECT flag, COUNT(DISTINCT name) a, SUM(DISTINCT tiny) b, COUNT(DISTINCT odd) c, MEDIAN(x) m
        FROM facts WHERE n > 5 GROUP BY flag""",
    "distinct_of_none": "SELECT COUNT(DISTINCT name) a, SUM(DISTINCT x) b, MAX(n) m FROM facts WHERE x > 1000",
    "distinct": "SELECT DISTINCT name, odd FROM facts",
    "sets": "SELECT word, item, GROUPING(word, item) g, SUM(x) s FROM facts GROUP BY CUBE (word, item)",
    "keys_by_id": "SELECT id, i.name, kind, SUM(x) s FROM facts JOIN items i ON item = id GROUP BY ALL",
    "keys_of_left": """SELECT UPPER(city) u, s.odd, flag, COUNT(*) c FROM facts LEFT JOIN shops s ON shop = id
        GROUP BY ALL""",
    "keys_of_table": "SELECT i.name, id, COUNT(n) c FROM items i LEFT JOIN facts ON item = id GROUP BY ALL",
    "keys_of_partners": """SELECT CAST(v AS VARCHAR) t, c FROM (SELECT IF(id < 0, INTERVAL 1 MONTH, INTERVAL 30 DAY) v,
        COUNT(*) c FROM facts JOIN shops ON shop = id GROUP BY v)""",
    "ties": "SELECT name, COUNT(*) c FROM facts GROUP BY name ORDER BY c DESC, name LIMIT 50",
    "unsorted": "SELECT c, COUNT(*) k FROM (SELECT name, COUNT(*) c FROM facts GROUP BY name) GROUP BY c",
    "drawn": "SELECT MAX(code // 4 + CAST(RANDOM(3) * 4e18 AS BIGINT)) m FROM (SELECT code FROM facts GROUP BY code)",
}
QUERIES = {
    f"{kind}-{name}": query
    for kind, queries in {"join": JOINS, "filter": FILTERS, "group": GROUPS}.items()
    for name, query in queries.items()
}
# Nearly every query has loops of its own to compile, so the others are slow.
WITH_NEW_KERNELS = ["join-dense", "join-sparse", "join-repeated_text", "filter-like", "group-text"]


def cases():
    for name in QUERIES:
        for way in WAYS:
            is_slow = way == "with_kernels" and name not in WITH_NEW_KERNELS
            yield pytest.param(name, way, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("name", "way"), list(cases()))
def test_the_rows_are_duckdbs_in_the_plain_engines_order(oracle, name, way):
    oracle.check(QUERIES[name], WAYS[way])


@pytest.mark.parametrize("name", ["join-repeated_text", "group-text", "filter-like"])
def test_a_query_beyond_its_limit_spills_to_the_temporary_folder(oracle, name, tmp_path, monkeypatch):
    monkeypatch.setenv("TQL_TEMP_DIR", str(tmp_path))
    before = spill_files.spilled_bytes()
    oracle.check(QUERIES[name], {"fusion": "never"})
    assert spill_files.spilled_bytes() == before
    oracle.check(QUERIES[name], {"fusion": "never", "memory_limit": 1000})
    assert spill_files.spilled_bytes() > before
    assert not list(tmp_path.iterdir())


def test_an_unusable_temporary_folder_is_named(oracle, tmp_path, monkeypatch):
    monkeypatch.setenv("TQL_TEMP_DIR", str(tmp_path / "missing"))
    monkeypatch.setattr(spill_files._files, "newest", None)  # an earlier query's file may have room
    with configured(fusion="never"), pytest.raises(tql.StorageError, match=r"cannot spill .* to .*missing") as caught:
        tql.query(QUERIES["group-text"], tables=oracle.tables, memory_limit=1000)
    assert "TQL_TEMP_DIR" in caught.value.hint
    oracle.check(QUERIES["group-text"], {"fusion": "never"})


def edited(table, delete):
    """With updates, which cut chunks into runs, and a long run of NULLs."""
    ds, columns = stored(table), {name: table[name].to_pylist() for name in ("item", "name")}
    edits = [("item", [5, 9000, 9001], 70), ("name", [6, 30_000], "red"), ("name", range(100, 9000), None)]
    for name, rows, value in edits:
        ds[name][list(rows)] = [value] * len(rows)
        for row in rows:
            columns[name][row] = value
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))
    if delete:
        ds.delete(gone := np.arange(len(table)) % 11 == 3)
        table = table.filter(~gone)
    ds.commit()
    return table, ds


@pytest.fixture(scope="module", params=["updated", "deleted", "view", "arrow", "parquet"])
def other_source(request, oracle, tmp_path_factory):
    facts = oracle.arrow["facts"]
    if request.param == "view":
        rows = np.random.default_rng(0).permutation(FACTS)[:50_000]
        facts, source = facts.take(rows), oracle.tables["facts"][rows.tolist()]
    elif request.param == "arrow":
        source = pa.Table.from_batches(facts.to_batches(9000))
    elif request.param == "parquet":
        pq.write_table(facts, path := tmp_path_factory.mktemp("files") / "facts.parquet", row_group_size=9000)
        source = tql.query(f"SELECT * FROM '{path}'")
    else:
        facts, source = edited(facts, request.param == "deleted")
    return Oracle(oracle.arrow | {"facts": facts}, oracle.tables | {"facts": source})


@pytest.mark.parametrize("name", ["join-chain", "join-repeated_text", "join-dates", "join-small_left"])
def test_rows_may_come_from_anywhere(other_source, name):
    other_source.check(QUERIES[name], WAYS["without_kernels"])
    if name == "join-repeated_text":  # whose partners are scattered over all chunks
        other_source.check("SELECT f.name, word, item FROM items LEFT JOIN facts f ON item = id", WAYS["with_kernels"])


@pytest.mark.parametrize("name", ["join-text", "group-keys_by_id", "group-keys_of_left", "group-distinct_values"])
@pytest.mark.parametrize("way", ["without_kernels", "spilling"])
def test_a_result_is_a_view_like_any_other(oracle, name, way, tmp_path):
    expected = oracle.expected(QUERIES[name])
    with configured(**WAYS[way]):
        view = tql.query(QUERIES[name], tables=oracle.tables)
        assert_same(pickle.loads(pickle.dumps(view)).to_arrow(), expected)
        assert_same(pa.RecordBatchReader.from_stream(view).read_all(), expected)
        assert_same(view.query("SELECT * OFFSET 2").to_arrow(), expected[2:])
        assert_same(view.materialize(tmp_path / "copy").to_arrow(), expected)


def test_a_users_function_sees_only_the_rows_that_its_guard_keeps(oracle, monkeypatch):
    monkeypatch.setattr(registry, "_user_functions", {})
    seen = []

    @tql.function(name="noted_row", dtype="int64")
    def noted_row(n):
        seen.append(int(n))
        return n

    query = "SELECT n FROM facts JOIN shops ON shop = id WHERE word = 'red' AND x > 95 AND {}(n) % 2 = 0"
    with configured(**WAYS["without_kernels"]):
        found = tql.query(query.format("noted_row"), tables=oracle.tables).to_arrow()
    assert_same(found, oracle.expected(query.format("ABS")))
    assert sorted(seen) == oracle.expected(query.replace("AND {}(n) % 2 = 0", ""))["n"].to_pylist()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, word, COUNT(*) c FROM items JOIN (SELECT * FROM u WHERE n % 99 = 0) ON id = n GROUP BY ALL",
        "SELECT k, word, COUNT(*) c FROM u LEFT JOIN items ON n = id WHERE n < 500 OR id > 3 GROUP BY ALL",
        "SELECT n FROM (SELECT * FROM (SELECT * FROM u LIMIT 69000) WHERE n < 50000) JOIN shops ON k = id",
    ],
)
def test_a_unions_column_is_not_computed_for_rows_that_are_left_out(oracle, query):
    failing = "CAST(CASE WHEN n < 60000 THEN CAST(n AS VARCHAR) ELSE 'x' END AS INT)"
    query = f"WITH u AS (SELECT n, {failing} k, word FROM facts UNION ALL SELECT -1, -1, 'z') {query}"
    with configured(**WAYS["without_kernels"]):
        assert_same(tql.query(query, tables=oracle.tables).to_arrow(), plain_rows(query, oracle.tables))
