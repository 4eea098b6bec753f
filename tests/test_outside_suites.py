"""Slices of sqllogictest, TPC-H and TPC-DS, through the scripts that come with them."""

import os
import re
import subprocess
import sys

import pytest

from tests.conftest import SAMPLES

OUTSIDE = SAMPLES.parent
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (OUTSIDE / "suites").is_dir(), reason="the outside query suites are not here"),
]


def output_of(script, *arguments, **environment):
    command = [sys.executable, OUTSIDE / "tools" / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | environment).stdout


def test_sqllogictest_has_no_wrong_record_but_those_that_duckdb_has():
    def wrong_in(output):
        return set(re.findall(r"^  (\S.*)\n    (?:\w+|expected .*):? ", output, re.MULTILINE))

    # The other files spend their time on statements, which a slice cannot leave out.
    files = [path for path in (OUTSIDE / "suites/sqllogictest").glob("*.test") if re.match("select|random", path.name)]
    arguments = ["--every", "50", "--show", "1000"]
    ours = output_of("slt.py", *arguments, *files)
    right, wrong = map(int, re.search(r"(\d+) queries right, (\d+) records wrong", ours).groups())
    assert right > 500
    assert len(wrong_in(ours)) == wrong
    doubtful = [path for path in files if not re.search(rf"^{path.name}: \d+ ok, 0 wrong", ours, re.MULTILINE)]
    assert wrong_in(ours) <= wrong_in(output_of("slt.py", "--engine", "duckdb", *arguments, *doubtful))


@pytest.mark.parametrize(("suite", "count"), [("tpch", 22), ("tpcds", 50)])
def test_tpc_queries_give_the_answers_of_duckdb(suite, count, tmp_path):
    output = output_of("tpc.py", suite, "--scale", "0.01", TMPDIR=str(tmp_path))
    assert f"{suite}: {count}/{count} right" in output
