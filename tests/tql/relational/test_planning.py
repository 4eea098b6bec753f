"""Joins are ordered well whatever the text's order, and small queries compile nothing."""

import re
import subprocess
import sys
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest

import tql
from tests.conftest import ROOT


@pytest.mark.parametrize("shape", ["chain", "star"])
def test_64_tables_in_any_order_are_joined_without_a_cross_product(shape):
    random, count = Random(0), 100
    steps = [random.sample(range(count), count) for _ in range(64)]
    tables = {f"t{at}": pa.table({"id": range(count), "next": step}) for at, step in enumerate(steps)}
    links = [f"t{at}.id = t{at - 1 if shape == 'chain' else 0}.next" for at in range(1, 64)]
    names, links = random.sample(list(tables), 64), random.sample(links, 63)
    query = f"SELECT t0.id, t63.next FROM {', '.join(names)} WHERE {' AND '.join(links)} AND t0.id < 5 ORDER BY 1"
    expected = list(range(5))
    for step in steps if shape == "chain" else (steps[0], steps[63]):
        expected = [step[at] for at in expected]
    assert tql.query(query, tables=tables)["next"].numpy().tolist() == expected
    plan = "\n".join(tql.query(f"EXPLAIN ANALYZE {query}", tables=tables)["plan"].numpy())
    sizes = [int(rows.replace(",", "")) for rows in re.findall(r"([\d,]+) rows", plan)]
    assert len(sizes) > 127
    assert max(sizes) <= count


def test_no_small_query_loads_numba():
    script = """if True:
        import sys
        from tests.tql.relational.test_against_duckdb import TABLES, rows_of

        queries = [line for path in sys.argv[1:] for line in open(path, encoding="utf-8") if not line.startswith("--")]
        for query in queries:
            rows_of(query, TABLES)
            assert "numba" not in sys.modules, query
        print(len(queries))
    """
    command = [sys.executable, "-c", script, *Path(__file__).parent.glob("*.sql")]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.stderr == ""
    assert int(done.stdout) > 100
