"""Each script runs here and on DuckDB, line by line: the same lines fail, and the others give the same rows.

A line that starts with ! must fail. Scripts are separated by blank lines, and each has a new connection.
"""

import contextlib
import re
from pathlib import Path

import duckdb
import pytest

import tql

SCRIPTS = [each.splitlines() for each in (Path(__file__).parent / "scripts.sql").read_text().strip().split("\n\n")]


def outcome(connection, line, error):
    try:
        rows = connection.execute(line).fetchall()
    except error:
        return "fails"
    if not re.match("SELECT|SHOW|DESCRIBE|.*RETURNING", line):
        return "works"
    return [tuple(value.tolist() if hasattr(value, "tolist") else value for value in row) for row in rows]


def contents(connection):
    found = {}
    for (name,) in connection.execute("SHOW TABLES").fetchall():
        with contextlib.suppress(tql.BindError):  # a view whose table is gone
            found[name] = repr([connection.execute(f'{q} "{name}"').fetchall() for q in ("DESCRIBE", "SELECT * FROM")])
    return found


@pytest.mark.parametrize("place", ["memory", "folder"])
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script[0][3:])
def test_script(script, place, tmp_path):
    folder = tmp_path if place == "folder" else None
    with tql.connect(folder) as ours, duckdb.connect() as theirs:
        for line in script[1:]:
            must_fail, line = line.startswith("!"), line.lstrip("!")
            before = must_fail and contents(ours)
            found = outcome(ours, line, tql.Error)
            assert (line, found) == (line, outcome(theirs, line, duckdb.Error))
            assert (line, found == "fails") == (line, must_fail)
            assert not must_fail or contents(ours) == before
        if folder:
            with tql.connect(folder) as again:
                assert contents(again) == contents(ours)
