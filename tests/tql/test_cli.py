import csv
import io
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from PIL import Image

import tql
from tql.cli.main import main

COMMAND = [sys.executable, "-m", "tql"]


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def write_photos(root, *names):
    """Images of mixed sizes, red in folders named cat and blue elsewhere."""
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        colour = (200 + number, 0, 0) if "cat" in name else (0, 0, 200 + number)
        Image.new("RGB", (1 + 37 * number, 90 - number), colour).save(root / name)
    return root


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    columns = {
        "text": ['a,"b"\nc', "", None, "猫"],
        "score": pa.array([0.1, float("nan"), None, float("-inf")], pa.float32()),
        "big": [2**63 - 1, None, 0, -1],
        "flag": [True, False, None, True],
        "matrix": [[[1.5, float("nan")]], [], None, [[0.0, 1.0], [2.0, 3.0]]],
        "words": [["a", 'b"'], [], None, ["é"]],
    }
    return tql.ingest(pa.table(columns), tmp_path_factory.mktemp("awkward")).url


@pytest.fixture(scope="module")
def long_query(tmp_path_factory):
    url = tql.ingest(pa.table({"n": np.arange(300_000)}), tmp_path_factory.mktemp("long")).url
    return f"SELECT n FROM '{url}'"


def test_ingest_then_info_then_query(tmp_path):
    source, url = write_photos(tmp_path / "in", "cat/1.png", "dog/1.png", "dog/2.jpg"), tmp_path / "ds"
    (source / "notes.txt").touch()
    ingested = run("ingest", source, url, "--channels", "1")
    assert ingested.exit_code == 0 and "3 rows" in ingested.stdout
    assert ingested.stderr == "skipped 1 (not an image of a supported format): 'notes.txt'\n"
    assert run("info", url).stdout == ingested.stdout
    result = run("query", f"SELECT labels, COUNT(*) AS n FROM '{url}' WHERE SHAPE(images)[2] = 1 GROUP BY labels")
    assert re.search(r"0 \(cat\) +1\n1 \(dog\) +2\n\(2 rows\)", result.stdout)
    again = run("ingest", source, url)
    assert again.exit_code == 1 and "--overwrite" in again.stderr
    assert run("ingest", source, url, "--overwrite").exit_code == 0


def test_json_is_valid_and_exact(awkward):
    rows = json.loads(run("query", f"SELECT * FROM '{awkward}'", "--format", "json").stdout, parse_constant=pytest.fail)
    assert {name: [row[name] for row in rows] for name in rows[0]} == {
        "text": ['a,"b"\nc', "", None, "猫"],
        "score": [0.1, None, None, None],
        "big": [2**63 - 1, None, 0, -1],
        "flag": [True, False, None, True],
        "matrix": [[[1.5, None]], [], None, [[0.0, 1.0], [2.0, 3.0]]],
        "words": [["a", 'b"'], [], None, ["é"]],
    }


def test_csv_tells_null_from_empty_text_and_nan(awkward):
    output = run("query", f"SELECT * FROM '{awkward}'", "--format", "csv").stdout
    header, first, *_ = csv.reader(io.StringIO(output))
    assert header == ["text", "score", "big", "flag", "matrix", "words"]
    assert first == ['a,"b"\nc', "0.1", str(2**63 - 1), "true", "[[1.5, null]]", '["a", "b\\""]']
    assert output.splitlines()[-3:-1] == ['"",nan,,false,[],[]', ",,0,,,"]


@pytest.mark.parametrize(
    ("query", "as_csv", "as_json"),
    [
        ("SELECT big FROM '{}' LIMIT 0", "big\n", []),
        ("SELECT SUM(ABS(big)) AS s, NULL AS n FROM '{}'", f"s,n\n{2**63},\n", [{"s": 2**63, "n": None}]),
    ],
)
def test_no_rows_wide_sums_and_plain_null(awkward, query, as_csv, as_json):
    assert run("query", query.format(awkward), "--format", "csv").stdout == as_csv
    assert json.loads(run("query", query.format(awkward), "--format", "json").stdout) == as_json


def test_long_output_is_whole_and_progress_stays_out_of_it(long_query):
    result = run("query", f"{long_query} WHERE n % 10 = 0", "--format", "json", "--progress")
    assert json.loads(result.stdout) == [{"n": n} for n in range(0, 300_000, 10)]
    assert "300000/300000" in result.stderr and "30000/30000" in result.stderr


def test_a_table_says_when_it_is_cut_short_and_a_plan_never_is(long_query):
    assert run("query", long_query, "--max-rows", "2").stdout.endswith("0\n1\n(300,000 rows, the first 2 shown)\n")
    filtered = f"{long_query} WHERE {' + '.join(['n'] * 30)} > 7"
    assert run("query", f"EXPLAIN {filtered}").stdout == tql.query(filtered).explain() + "\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["query", "SELECT scor FROM '{}'"],
            r'tql.BindError: no tensor named "scor"\n.*\n +\^{4}\nDid you mean "score"',
        ),
        (["query", "SELECT * FORM '{}'"], r"tql.ParseError: "),
        (["query", "SELECT text + 1 FROM '{}'"], r"tql.BindError: "),
        (["query", "SELECT big + 1 FROM '{}'", "--format", "csv"], r"tql.ExecutionError: "),
        (["info", "{}/refs"], r"tql.StorageError: no dataset at .*\n.*tql ingest FOLDER URL"),
        (["ingest", "{}/nothing", "mem://unused"], r"tql.StorageError: cannot read .*nothing"),
        (["ingest", "{}", "mem://unused", "--format", "image_dir"], r"tql.ArgumentError: no format .*\n.*image_folder"),
        (["ingest", "{}/dataset.json", "mem://unused"], r"tql.UnsupportedError: .* not recognised\n.* --format csv: "),
        (["demo", "{}/nothing"], r"tql.StorageError: cannot read .*nothing"),
    ],
)
def test_a_mistake_is_one_message_and_a_failure(awkward, arguments, message):
    result = run(*(argument.format(awkward) for argument in arguments))
    assert result.exit_code == 1 and re.match(message, result.stderr)
    assert result.stdout == "" or arguments[0] == "demo"


def test_version():
    assert subprocess.check_output([*COMMAND, "--version"], text=True) == f"tql {tql.__version__}\n"


@pytest.mark.parametrize(("stop", "status", "message"), [("close", 0, b""), ("interrupt", 130, b"Interrupted.\n")])
def test_a_closed_pipe_and_ctrl_c_end_quietly(long_query, stop, status, message):
    with subprocess.Popen(
        [*COMMAND, "query", long_query, "--format", "csv"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit it ignored
    ) as process:
        assert process.stdout.readline() == b"n\n"
        process.stdout.close() if stop == "close" else process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (status, message)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_is_a_failure():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, "query", "SELECT 1"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "tql: [Errno 28] No space left on device\n")


def held_out(result):
    assert result.exit_code == 0, result.stderr
    percent, count = re.search(r"Held-out accuracy: ([\d.]+)% on (\d+) image", result.stdout).groups()
    return float(percent), int(count)


def test_the_demo_learns_the_digits():
    percent, count = held_out(run("demo"))
    assert percent > 95 and count == 359


@pytest.mark.parametrize(
    ("names", "count"),
    [
        ([f"{name}/{number}.jpg" for name in ("cat", "dog") for number in range(10)], 4),
        (["train/cat/1.png", "train/dog/1.png", "val/cat/1.png", "val/dog/1.png", "test/unlabelled.png"], 2),
    ],
)
def test_the_demo_learns_photos_of_mixed_sizes(tmp_path, names, count):
    assert held_out(run("demo", write_photos(tmp_path, *names))) == (100, count)


def test_the_demo_runs_on_two_images_but_needs_two_classes(tmp_path):
    result = run("demo", write_photos(tmp_path, "cat/1.png"))
    assert result.exit_code == 1 and "fewer than two classes" in result.stderr
    assert held_out(run("demo", write_photos(tmp_path, "dog/1.png")))[1] == 1


@pytest.mark.parametrize(("module", "package"), [("torch", "torch"), ("sklearn", "scikit-learn")])
def test_the_demo_names_a_missing_extra(monkeypatch, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    result = run("demo")
    assert result.exit_code == 1 and f"needs {package}" in result.stderr and '"demo" extra' in result.stderr
