"""ARRANGE BY, EXPAND BY, SAMPLE BY and RANDOM against plain Python and their distributions."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import chisquare, kstest

import tql
from tql.engine.execution.settings import configured


def column(query, table, params=None):
    return tql.query(query, params, tables={"t": table}).to_arrow().column(0).to_pylist()


@pytest.mark.parametrize("seed", range(3))
def test_arranging_and_expanding(seed, mode):
    rng = np.random.default_rng(seed)
    keys = [None if rng.random() < 0.1 else rng.integers(0, 2, rng.integers(3)).tolist() for _ in range(60)]
    scores, before, after = rng.integers(0, 9, 60).tolist(), *rng.integers(0, 4, 2).tolist()
    table = pa.table({"id": range(60), "k": keys, "score": scores})
    in_order = sorted(range(60), key=lambda row: -scores[row])
    first_seen = [keys[row] for row in in_order]
    expected = sorted(in_order, key=lambda row: first_seen.index(keys[row]))
    assert column("SELECT id FROM t ORDER BY score DESC ARRANGE BY k LIMIT 50", table) == expected[:50]

    windows = [n for row in range(60) if scores[row] == 3 for n in range(row - before, row + after + 1) if 0 <= n < 60]
    query = "SELECT id FROM t WHERE score = 3 EXPAND BY ? ? OVERLAP "
    assert column(query + "TRUE", table, [before, after]) == windows
    assert column(query + "FALSE", table, [before, after]) == sorted(set(windows))


WEIGHTS = pa.table({"id": range(6), "w": [1e300, 0, 3e300, None, 6e300, 0]})


def test_draws_with_replacement_follow_the_weights():
    counts = np.bincount(column("SELECT id FROM t SAMPLE BY w LIMIT 20000 SEED 1", WEIGHTS), minlength=6)
    assert not counts[1::2].any()
    assert chisquare(counts[::2], [2000, 6000, 12000]).pvalue > 0.01


def test_draws_without_replacement_follow_the_weights_of_what_is_left():
    query = "SELECT id FROM t SAMPLE BY w REPLACE FALSE SEED ?"
    orders = [tuple(column(query, WEIGHTS, [seed])) for seed in range(400)]
    shares = {0: 0.1, 2: 0.3, 4: 0.6}
    chances = {(a, b, 6 - a - b): shares[a] * shares[b] / (1 - shares[a]) for a in shares for b in shares if a != b}
    assert set(orders) == set(chances)
    assert chisquare([orders.count(each) for each in chances], [400 * p for p in chances.values()]).pvalue > 0.01


def test_random_numbers_are_uniform_and_unrelated():
    view = tql.query("SELECT RANDOM(1) AS a, RANDOM(2) AS b, RANDOM() AS c, RANDOM() AS d FROM range(20000)")
    numbers = np.array([view[name].numpy() for name in "abcd"])
    assert numbers.min() >= 0 and numbers.max() < 1 and kstest(numbers[0], "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(numbers) - np.eye(4)).max() < 0.05


def test_a_seed_fixes_the_draws_however_the_query_runs(mode):
    table = pa.table({"id": range(100), "k": [n % 7 for n in range(100)]})
    query = """
        SELECT SUM(id * r) FROM (
            SELECT b.id, (RANDOM(5) * 1000)::INT AS r FROM t a, t b, t c
            WHERE a.id = c.id AND RANDOM(4) < 0.5 AND b.k = c.k AND c.id < 9 SAMPLE BY b.k SEED 1)"""
    with configured(optimize=False, fusion="never", threads=1):
        expected = column(query.replace("t a, t b, t c", "(SELECT * FROM t WHERE id < 9) a, t b, t c"), table)
    assert column(query.replace("t a,", "(SELECT * FROM t WHERE id < 9) a,"), table) == expected


def test_each_statement_round_and_row_draws_anew():
    assert tql.query("SELECT RANDOM() AS r")[0] != tql.query("SELECT RANDOM() AS r")[0]
    rounds = "WITH RECURSIVE r(n, x) AS (SELECT 0, 0e0 UNION ALL SELECT n + 1, RANDOM() FROM r WHERE n < 9)"
    assert tql.query(f"{rounds} SELECT COUNT(DISTINCT x) AS n FROM r")[0]["n"] == 10
    with tql.connect() as connection:
        connection.execute("CREATE TABLE t (id INT, x DOUBLE DEFAULT RANDOM())")
        connection.executemany("INSERT INTO t VALUES (?, RANDOM())", [[n] for n in range(20)])
        connection.execute("INSERT INTO t VALUES (20, RANDOM()), (21, RANDOM())")
        connection.execute("INSERT INTO t (id) VALUES (22), (23)")
        connection.execute("INSERT INTO t (id) SELECT 24 + range FROM range(6)")
        assert connection.execute("SELECT COUNT(DISTINCT x) FROM t").fetchall() == [(30,)]
        connection.execute("UPDATE t SET x = 5 + RANDOM()")
        assert connection.execute("SELECT COUNT(DISTINCT x) FROM t WHERE x >= 5").fetchall() == [(30,)]


def test_a_view_keeps_its_draws_when_it_is_read_queried_or_saved(memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("id")
        ds.extend({"id": range(50)})
    view = ds.query("SELECT id, RANDOM() AS r WHERE r < 0.8 SAMPLE BY id")
    rows = list(view)
    assert len(rows) > 20 and all(row["r"] < 0.8 for row in rows)
    assert list(view) == list(view.query("SELECT *")) == rows and view[7] == rows[7]
    view.save("drawn")
    assert list(tql.open(memory_url).load_view("drawn")) == rows


def test_an_augmentation_is_drawn_from_the_seed_the_epoch_and_the_position(memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("images", htype="image")
        ds.extend({"images": np.tile(np.arange(2, dtype=np.uint8).reshape(1, 1, 2, 1), (64, 1, 1, 1))})
    view = ds.query("SELECT ROW_NUMBER() AS n, RANDOM_FLIP(images)[0, 0, 0] AS is_flipped")

    def flips(epoch, **options):
        loader = view.batches(5, **options)
        loader.set_epoch(epoch)
        return [flip for _, flip in sorted(pair for b in loader for pair in zip(*b.values(), strict=True))]

    assert flips(0) == view["is_flipped"].numpy().tolist()
    assert flips(1) == flips(1, shuffle=True, num_workers=3)
    assert len({tuple(each) for each in (flips(0), flips(1), flips(1, seed=1))}) == 3

    # Rows that a further query repeats get draws of their own, which boxes and images still share.
    again = ds[:1].query("SELECT RANDOM_FLIP(images) AS a, RANDOM_FLIP(images) AS b")
    twice = again.query("SELECT x.a[0, 0, 0] AS a, y.b FROM dataset x LEFT JOIN dataset y ON TRUE SAMPLE BY 1 LIMIT 64")
    for (batch,) in [list(loader) for loader in [twice.batches(64)] * 2]:
        assert 0 < batch["a"].sum() < 64 and batch["a"].tolist() == [each[0, 0, 0] for each in batch["b"]]
    with pytest.raises(tql.BindError, match="final SELECT"):
        again.query("SELECT a, UNNEST(b)")


def test_a_key_that_repeats_a_selected_draw_is_that_draw():
    view = tql.query("SELECT RANDOM() < 0.8 AS train, COUNT(*) AS n FROM range(1000) GROUP BY random()<0.8")
    assert view["train"].numpy().tolist() == [False, True] and view["n"][1] > 700
    numbers = tql.query("SELECT RANDOM() AS r FROM range(50) ORDER BY RANDOM()")["r"].numpy().tolist()
    assert numbers == sorted(numbers)


def test_a_correlated_subquery_draws_for_each_row_and_a_common_table_once():
    view = tql.query("""
        WITH once AS (SELECT RANDOM() AS r)
        SELECT k, (SELECT range FROM range(1000) WHERE range % 2 = k ORDER BY RANDOM() LIMIT 1) AS partner,
            (SELECT k + RANDOM() FROM range(1)) AS own, (SELECT r + 0 * k FROM once) AS shared
        FROM (SELECT range % 2 AS k FROM range(40))""")
    assert (view["partner"].numpy() % 2 == view["k"].numpy()).all() and len(set(view["partner"].numpy())) > 25
    assert len(set(view["own"].numpy())) == 40 and len(set(view["shared"].numpy())) == 1
