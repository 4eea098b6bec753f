"""Key and text indexes against plain Python, through every kind of change to their tensors."""

import datetime
import math
import re
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import tql
from tql.engine.search import keys, kinds, text

WORDS = ["cat", "Dog", "naïve", "ÉTÉ", "b2", "猫", "x"]


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(keys, "FENCE_STEP", 4)
    monkeypatch.setattr(text, "FENCE_STEP", 4)


def bm25(texts, query):
    documents = [None if each is None else Counter(re.findall(r"[^\W_]+", each.lower())) for each in texts]
    present = [each for each in documents if each is not None]
    mean = sum(each.total() for each in present) / max(1, len(present))

    def score(document, word):
        having = sum(word in each for each in present)
        rarity = math.log(1 + (len(present) - having + 0.5) / (having + 0.5))
        return rarity * 2.2 * document[word] / (document[word] + 1.2 * (0.25 + 0.75 * document.total() / mean))

    words = set(query.lower().split())
    return [None if each is None else sum(score(each, word) for word in words if word in each) for each in documents]


def new_row(rng):
    sentence = str(rng.choice([" ", ", ", "—", "_"])).join(rng.choice(WORDS, rng.integers(6)))
    return {
        "k": None if rng.random() < 0.1 else int(rng.integers(30)),
        "text": None if rng.random() < 0.1 else sentence,
    }


def change(ds, rng):
    rows = rng.choice(len(ds), 3, replace=False)
    match rng.integers(7):
        case 0 | 1:
            ds.extend([new_row(rng) for _ in range(rng.integers(1, 9))])
        case 2 | 3:
            for name, value in new_row(rng).items():
                ds[name][int(rows[0])] = value
        case 4:
            ds.delete(rows)
        case 5:
            ds.rechunk() if rng.random() < 0.5 else ds.cluster_by("k % 3 DESC")
        case _:
            ds.create_index(*[("k", "key"), ("text", "text")][rng.integers(2)])


@pytest.mark.parametrize("seed", range(6))
def test_answers_stay_right_through_changes_and_merges(seed, memory_url, short_steps, monkeypatch):
    monkeypatch.setattr(kinds, "_FEWEST_STALE_ROWS", [4, 4096][seed % 2])
    rng, ds = np.random.default_rng(seed), tql.create(memory_url)
    for name, dtype in (("k", int), ("text", str)):
        ds.create_tensor(name, dtype=dtype, max_chunk_size=256)
    ds.extend([new_row(rng) for _ in range(80)])
    ds.create_index("k", "key")
    ds.create_index("text", "text")
    for step in range(25):
        if step % 8 == 7:
            ds.commit()
            ds.checkout(f"side{step}", create=True)
            for branch in ("main", "main"):
                change(ds, rng)
                change(ds, rng)
                ds.commit()
                ds.checkout(branch)
            ds.merge(f"side{step}", conflict_resolution="theirs")
        change(ds, rng)
        if rng.random() < 0.5:
            ds.commit()
        numbers, low = ds["k"].numpy(aslist=True), int(rng.integers(30))
        view = ds[5:].query("SELECT k WHERE k BETWEEN ? AND ? OR k = 3", [low, low + 1])
        assert "key index" in view.explain()
        assert view.source_rows.tolist() == [at for at, k in enumerate(numbers) if at >= 5 and k in (low, low + 1, 3)]
        view = ds.query(
            "SELECT BM25_SIMILARITY(text, 'dog été, 猫 none') AS a, BM25_SIMILARITY(text || '', 'dog été 猫')"
        )
        indexed, scanned = view.to_arrow().to_pydict().values()
        assert "text index" in view.explain() and indexed == scanned
        assert indexed == pytest.approx(bm25(ds["text"].numpy(aslist=True), "dog été 猫"))
    ds.commit()


@pytest.mark.parametrize(
    "values",
    [
        [-math.inf, -1.5, -0.0, 0.0, 2.5, math.inf, math.nan],
        np.array([0.1, 0.2, math.nan], np.float32),
        np.array([0, 2**63, 2**64 - 1], np.uint64),
        ["", "a", "x" * 80 + "1", "x" * 80 + "2", "é", "😀"],
        [b"", b"\0", b"\xff"],
        [False, True],
        [datetime.date(1969, 12, 31), datetime.date(2024, 2, 29)],
        [Decimal("-0.10"), Decimal("7.25")],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_a_key_index_changes_no_comparison(values, memory_url, short_steps):
    column = pa.array(values).take(pa.array([*range(len(values)), None] * 6))
    with tql.create(memory_url) as ds:
        ds.create_tensor("x", dtype=column.type)
        ds.extend({"x": column})
    plain = ds[:]
    ds.create_index("x", "key")
    conditions = ["x = $v", "x != $v", "NOT (x < $v)", "x <= $v", "x > $v OR x IS NULL", f"x IN ({'$v, ' * 20}$w)"]
    used = 0
    for value in values:
        for condition in conditions:
            found, expected = (
                each.query(f"SELECT x WHERE {condition}", {"v": value, "w": values[0]}) for each in (ds, plain)
            )
            assert found.source_rows.tolist() == expected.source_rows.tolist(), (condition, value)
            used += "key index" in found.explain()
    assert used >= 2 * len(values)


def test_a_lookup_in_a_bucket_fetches_little_and_a_wide_range_is_scanned(s3):
    numbers = np.random.default_rng(0).permutation(1_000_000) * 2**20
    with tql.create(s3.url, storage_options=s3.options) as ds:
        ds.create_tensor("id")
        ds.extend({"id": numbers})
        ds.create_index("id", "key")
    ds = tql.open(s3.url, storage_options=s3.options)
    assert ds.query("SELECT * WHERE id = ?", [numbers[777]]).source_rows.tolist() == [777]
    assert ds.io_stats().bytes_read < 0.05 * numbers.nbytes
    assert "index" not in ds.query("EXPLAIN SELECT * WHERE id > 5").explain()


def test_scores_count_words_in_the_whole_dataset_or_else_in_the_table(memory_url, mode):
    texts = ["a dog", "a cat and a dog", None, "", "dog dog", "a bird"]
    with tql.create(memory_url) as ds:
        ds.create_tensor("text")
        ds.extend({"text": texts})
    expected, score = bm25(texts, "a dog"), "BM25_SIMILARITY(text, 'A dog, a dog')"
    tables = {"ds": ds, "part": ds[4:], "arrow": pa.table({"text": texts})}
    for query in [
        f"SELECT {score} FROM part",
        f"SELECT {score} FROM part GROUP BY text ORDER BY text DESC",
        f"SELECT {score} FROM ds WHERE text IN ('dog dog', 'a bird')",
        f"SELECT {score} FROM arrow WHERE text IN ('dog dog', 'a bird')",
        f"SELECT {score} FROM (SELECT * FROM ds OFFSET 4)",
        f"SELECT {score} FROM (SELECT text FROM part UNION ALL SELECT text FROM arrow WHERE ROW_NUMBER() < 4) LIMIT 2",
    ]:
        assert tql.query(query, tables=tables).to_arrow().column(0).to_pylist() == pytest.approx(expected[4:]), query
    padded = "SELECT BM25_SIMILARITY(COALESCE(b.text, 'dog'), 'dog') AS s FROM part a LEFT JOIN ds b ON FALSE"
    assert tql.query(padded, tables=tables)["s"].numpy() == pytest.approx(bm25(["dog"] * 2, "dog"))


@pytest.mark.parametrize("null_share", [0, 0.5])
def test_a_text_index_is_built_in_batches_that_follow_the_texts_size(tmp_path, monkeypatch, null_share):
    rng, batches, words_of = np.random.default_rng(0), [], text.words_of
    texts = [None if rng.random() < null_share else f"{row:>100}" for row in range(2000)]
    ds = tql.ingest(pa.table({"text": texts}), tmp_path / "ds", progress=False)
    monkeypatch.setattr(text, "_TEXT_AT_ONCE", 50_000)
    monkeypatch.setattr(text, "words_of", lambda column: batches.append(len(column)) or words_of(column))
    ds.create_index("text", "text")
    assert sum(batches) == 2000 and 4 <= len(batches) <= 6
