"""What a query costs before its rows count: many different queries on 30 rows, in TQL and in DuckDB."""

from __future__ import annotations

import argparse
import sys
from functools import partial
from itertools import count
from typing import Any

import duckdb

import tql
from benchmarks.timing import interleaved_medians, markdown_table

_TABLE = "CREATE TABLE t AS SELECT range AS a, range * 7 % 30 AS b, NULLIF(range % 5, 0) AS c FROM range(30)"
_QUERIES = {
    "Filter and sort": "SELECT a + b * {n}, CASE WHEN a < b THEN c END FROM t WHERE a > c OR b < {n} ORDER BY 1, 2",
    "Group": "SELECT c, COUNT(*), MAX(a + {n}) FROM t GROUP BY c ORDER BY c",
    "Join of three": "SELECT x.a, z.c + {n} FROM t x, t y, t z WHERE x.b = y.a AND y.b = z.a ORDER BY 1",
    "Correlated subquery": "SELECT a, (SELECT COUNT(*) FROM t x WHERE x.b < t.b + {n}) FROM t ORDER BY 1",
    "Window": "SELECT a, MAX(b + {n}) OVER (PARTITION BY c ORDER BY a ROWS 2 PRECEDING) FROM t ORDER BY 1",
}
_QUERIES_IN_A_RUN = 20


def _run(connection: Any, template: str, numbers: count[int], answers: list[Any]) -> None:
    """Each text is new, so that nothing parsed or planned can be used again."""
    for _ in range(_QUERIES_IN_A_RUN):
        answers.append(connection.execute(template.format(n=next(numbers))).fetchall())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    runs, rows = parser.parse_args().runs, []
    connections: list[Any] = [tql.connect(), duckdb.connect()]
    for connection in connections:
        connection.execute(_TABLE)
    for title, template in _QUERIES.items():
        answers: list[list[Any]] = [[], []]
        rivals = [partial(_run, each, template, count(), own) for each, own in zip(connections, answers, strict=True)]
        ours, theirs = (seconds * 1000 / _QUERIES_IN_A_RUN for seconds in interleaved_medians(rivals, runs))
        if answers[0] != answers[1]:
            sys.exit(f"{title}: the answers differ")
        rows.append([title, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])
    print(markdown_table(["Query", "TQL, ms", "DuckDB, ms", "TQL / DuckDB"], rows))
    print(f"\nanswers equal; Numba was {'' if 'numba' in sys.modules else 'not '}loaded")


if __name__ == "__main__":
    main()
