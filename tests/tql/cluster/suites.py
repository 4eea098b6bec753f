"""TPC's tables at a small scale, and comparing a query's result on Ray with the local one."""

import math
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest

import tql
from benchmarks.harness import find_program
from tests.conftest import SAMPLES

SUITES = SAMPLES.parent / "suites"


def generated(suite, scale, folder):
    """The paths of the suite's Parquet files, by table."""
    if not (generator := find_program("tpcgen-cli")):
        pytest.skip("tpcgen-cli is not installed")
    subprocess.run([generator, suite, "parquet", "-s", str(scale), "--output-dir", folder], check=True)
    return {path.stem: path for path in sorted(folder.glob("*.parquet"))}


def stored(path, url, storage_options=None, commits=4):
    """Each commit ends every tensor's chunk."""
    table = pq.read_table(path)
    ds = tql.ingest(table.slice(0, step := -(-len(table) // commits)), url, storage_options=storage_options)
    for start in range(step, len(table), step):
        ds.extend(table.slice(start, step))
        ds.commit()
    return ds


def outside_queries(suite):
    if not SUITES.is_dir():
        pytest.skip("the outside query suites are not here")
    return {path.stem: path.read_text() for path in sorted((SUITES / suite).glob("*.sql"))}


def outcome(run):
    """All that a user sees of a query: its rows, their types and where they are from, or its error."""
    try:
        view = run()
        table, rows = view.to_arrow(), view.source_rows
    except tql.Error as error:
        return type(error), str(error)
    return table.schema, table.to_pydict(), rows if rows is None else rows.tolist()


def are_alike(found, expected):
    """But for the rounding of floats."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return are_alike(list(found.items()), list(expected.items()))
    if isinstance(found, list | tuple) and isinstance(expected, list | tuple):
        return found == expected or (len(found) == len(expected) and all(map(are_alike, found, expected)))
    if isinstance(found, float | np.floating) and isinstance(expected, float | np.floating):
        return math.isclose(found, expected, rel_tol=1e-6, abs_tol=1e-9) or (found != found and expected != expected)
    return found == expected


def differences(queries, tables, params=None):
    """The queries whose outcome on Ray is not the local one."""
    different = {}
    for name, text in queries.items():
        found, expected = (
            outcome(lambda: tql.query(text, params, tables=tables, scheduler=scheduler))  # noqa: B023
            for scheduler in ("ray", "threads")
        )
        if not are_alike(found, expected):
            different[name] = found, expected
    return different


# Of the shapes of TPC-H's first, third and sixth queries, which are not part of the project.
TPCH_LIKE = {
    "totals by flags": """
        SELECT l_linestatus, l_returnflag, COUNT(*) AS lines, SUM(l_quantity) AS pieces, AVG(l_discount) AS rebate,
            SUM(l_extendedprice * (1 + l_tax) * (1 - l_discount)) AS billed
        FROM lineitem WHERE l_shipdate < DATE '1998-08-15' GROUP BY 1, 2 ORDER BY 1, 2""",
    "largest open orders": """
        SELECT o_orderdate, o_shippriority, l_orderkey, SUM((1 - l_discount) * l_extendedprice) AS worth
        FROM lineitem JOIN orders ON o_orderkey = l_orderkey JOIN customer ON c_custkey = o_custkey
        WHERE o_orderdate < DATE '1996-02-01' AND l_shipdate > DATE '1996-02-01' AND c_mktsegment = 'MACHINERY'
        GROUP BY ALL ORDER BY worth DESC, l_orderkey LIMIT 12""",
    "rebates of a year": """
        SELECT SUM(l_discount * l_extendedprice) AS rebates FROM lineitem
        WHERE l_quantity < 20 AND l_discount BETWEEN 0.02 AND 0.04
            AND l_shipdate BETWEEN DATE '1996-01-01' AND DATE '1996-12-31'""",
}


def write_items(url, storage_options=None, rows=2000, commits=8):
    """A dataset with scalars, text, NULLs, vectors and ragged boxes, in several chunks each."""
    rng = np.random.default_rng(0)
    ds = tql.create(url, storage_options=storage_options)
    ds.create_tensor("id", dtype="int64")
    ds.create_tensor("kind", htype="text")
    ds.create_tensor("score", dtype="float64")
    ds.create_tensor("embedding", htype="embedding")
    ds.create_tensor("boxes", htype="bbox")
    for ids in np.array_split(np.arange(rows), commits):
        ds.extend(
            {
                "id": ids,
                "kind": [None if n % 11 == 0 else f"kind {n % 7}" for n in ids],
                "score": rng.random(len(ids)).round(2),
                "embedding": rng.normal(size=(len(ids), 96)).astype(np.float32),
                "boxes": [None if n % 13 == 0 else rng.random((n % 3, 4), np.float32) for n in ids],
            }
        )
        ds.commit()
    return ds
