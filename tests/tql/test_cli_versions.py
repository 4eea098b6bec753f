import json
import os
import pty
import re
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import tql
from tests.conftest import ROOT
from tests.storage.checking import files_in
from tests.tql.test_cli import COMMAND, run
from tql.cli.main import main
from tql.cli.times import parse_time
from tql.cli.wording import PHRASES, reworded

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\r"


def said(*arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def refusal(*arguments, status=1):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    return result.stderr


def values(url, version=None):
    return tql.open(url, version=version)["x"].numpy().tolist()


def table(text):
    return [re.split(r"  +", line) for line in text.splitlines()[2:]]


def fill(ds):
    ds.create_tensor("x")
    ds.extend({"x": [0, 1, 2]})
    ds.commit("three rows")
    ds.append({"x": 3})
    ds.commit("a fourth")
    return ds


@pytest.fixture
def ds(tmp_path):
    return fill(tql.create(tmp_path / "ds"))


@pytest.fixture
def url(ds):
    return ds.url


@pytest.fixture
def forked(ds):
    """Both main and side have changed row 0, and side has added a row."""
    ds.checkout("side", create=True)
    with ds:
        ds["x"][0] = 20
        ds.append({"x": 4})
    ds.checkout("main")
    with ds:
        ds["x"][0] = 10
    return ds.url


def test_log_lists_commits_with_their_names(ds, url):
    ds.tag("v1", "main~1")
    newest, first, empty = ds.log()
    rows = table(said("log", url))
    assert [[row[0], *row[2:]] for row in rows] == [
        [newest.id, "4", "main", "a fourth"],
        [first.id, "3", "v1", "three rows"],
        [empty.id, "0", "Create the dataset"],
    ]
    assert datetime.fromisoformat(rows[0][1]) == newest.time.replace(microsecond=0)
    assert [row[0] for row in table(said("log", url, "--version", "v1"))] == [first.id, empty.id]


def test_info_at_a_version(ds, url):
    assert f"4 rows at commit {ds.commit_id} on main\n" in said("info", url)
    assert f"3 rows at commit {ds.log()[1].id}\n" in said("info", url, "--version", "main~1")


def test_diff_defaults_to_the_newest_commit_of_main(forked):
    assert said("diff", forked) == 'updated "x" in row 0\n'
    assert said("diff", forked, "side") == 'deleted row 4\nupdated "x" in row 0\n'
    assert said("diff", forked, "main~2", "main~1") == "added row 3\n"
    assert said("diff", forked, "side", "side") == "no changes\n"


@pytest.mark.parametrize(("verb", "plural"), [("branch", "branches"), ("tag", "tags")])
def test_names_are_created_listed_and_deleted(ds, url, verb, plural):
    before, older, long_name = getattr(ds, plural), ds.log()[1].id, "n" * 100
    assert said(verb, url, "old", "main~1") == f'Created the {verb} "old" at {older}\n'
    said(verb, url, long_name)
    assert dict(table(said(verb, url))) == getattr(ds, plural) == {**before, "old": older, long_name: ds.commit_id}
    assert "already exists" in refusal(verb, url, "old")
    assert said(verb, url, "old", "--delete") == f'Deleted the {verb} "old", which was at {older}\n'
    assert getattr(ds, plural) == {**before, long_name: ds.commit_id}
    assert f'no {verb} named "old"' in refusal(verb, url, "old", "-d")


def test_empty_lists_print_nothing(url):
    assert said("tag", url) == said("views", url) == ""


@pytest.mark.parametrize(("policy", "first"), [("ours", 10), ("theirs", 20)])
def test_a_conflict_stops_a_merge_until_a_side_is_chosen(forked, policy, first):
    message = refusal("merge", forked, "side")
    assert 'both changed "x" in row 0' in message and "with --conflict-resolution ours or theirs." in message
    assert values(forked) == [10, 1, 2, 3]
    printed, ds = said("merge", forked, "side", "--conflict-resolution", policy, "-m", "joined"), tql.open(forked)
    assert printed == f'Moved "main" from {ds.log()[0].parents[0]} to {ds.commit_id}\n'
    assert values(forked) == [first, 1, 2, 3, 4] and ds.log()[0].message == "joined"
    assert said("merge", forked, "side") == f'"main" stays at {ds.commit_id}: it already has all of "side"\n'


def test_merge_into_another_branch(forked):
    said("merge", forked, "main", "--into", "side", "--conflict-resolution", "theirs")
    assert (values(forked), values(forked, "side")) == ([10, 1, 2, 3], [10, 1, 2, 3, 4])


def test_reset_prints_the_way_back(forked):
    left = re.search(r"from (\w+) to", said("reset", forked, "main~2", "--branch", "side"))[1]
    assert (values(forked), values(forked, "side")) == ([10, 1, 2, 3], [0, 1, 2])
    said("reset", forked, left)
    assert values(forked) == [20, 1, 2, 3, 4] and "stays at" in said("reset", forked, left)


def test_views_are_saved_listed_printed_and_deleted(ds, url):
    assert said("views", url, "odd", "--save", "SELECT x\n  WHERE x % 2 = 1") == 'Saved the view "odd" of 2 rows\n'
    said("views", url, "early", "--save", "SELECT SUM(x) AS total", "--version", "main~1")
    assert table(said("views", url)) == [
        ["early", ds.log()[1].id, "1", "SELECT SUM(x) AS total"],
        ["odd", ds.commit_id, "2", "SELECT x WHERE x % 2 = 1"],
    ]
    assert said("views", url, "odd", "--max-rows", 1) == "x\n-\n1\n(2 rows, the first 1 shown)\n"
    assert json.loads(said("views", url, "early", "--format", "json")) == [{"total": 3}]
    said("views", url, "odd", "--delete")
    assert list(ds.views) == ["early"]


def test_a_view_is_never_saved_in_another_dataset(ds, url, tmp_path):
    other = fill(tql.create(tmp_path / "other"))
    assert "Leave its FROM out" in refusal("views", url, "v", "--save", f"SELECT * FROM '{other.url}'")
    assert other.views == ds.views == {}
    said("views", url, "v", "--save", f"SELECT * FROM '{url}'")
    assert list(ds.views) == ["v"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [0, 1, 2, 3]),
        (["--query", "SELECT x * 2 AS x WHERE x > 0", "--version", "main~1"], [2, 4]),
        (["--view", "odd"], [1, 3]),
        (["--view", "odd", "--query", "SELECT * ORDER BY x DESC"], [3, 1]),
    ],
)
def test_materialize(ds, url, tmp_path, options, expected):
    ds[1::2].save("odd")
    target = tmp_path / "copy"
    assert said("materialize", url, target, *options) == said("info", target)
    assert values(target) == expected
    assert refusal("materialize", url, target).endswith("Choose another path, or replace it with --overwrite.\n")
    replaced = run("materialize", url, target, "--overwrite", "--progress")
    assert "4/4" in replaced.stderr and values(target) == [0, 1, 2, 3]


def test_rechunk_commits_only_if_it_gains(forked):
    before = tql.open(forked).branches
    assert said("rechunk", forked, "--branch", "side").startswith(f'Moved "side" from {before["side"]}')
    assert "nothing is fragmented" in said("rechunk", forked, "--branch", "side")
    assert tql.open(forked).commit_id == before["main"] and values(forked, "side") == [20, 1, 2, 3, 4]


def test_verify_names_the_file_the_tensor_and_the_rows(url):
    assert re.fullmatch(r"No damage in 3 commits, \d+ files, [\d,]+ bytes\n", said("verify", url))
    chunks = sorted(Path(url).glob("tensors/*/chunks/*"))
    for chunk in chunks:
        chunk.write_bytes(chunk.read_bytes()[:-1] + b"\xff")
    message = refusal("verify", url)
    assert chunks and all(str(chunk) in message for chunk in chunks)
    assert 'tensor "x", rows 0 to 2' in message and 'tensor "x", row 3' in message


def test_a_damaged_newest_commit_is_listed_and_has_a_way_back(ds, url):
    good = ds.log()[1].id
    Path(url, "commits", ds.commit_id).write_bytes(b"damaged")
    assert re.search(f"has 1 damaged or missing file:\n.*{ds.commit_id}", refusal("verify", url))
    assert f"opens with --version {good}. " in refusal("info", url)
    assert "3 rows" in said("info", url, "--version", good)


@pytest.mark.parametrize(
    ("before", "expired"), [("0", 2), ("1h", 0), ("2000-01-01", 0), ("2999-01-01T12:00Z", 2), ("main~1", 1)]
)
def test_expire(ds, url, before, expired):
    assert said("expire", url, "--before", before).startswith(f"Expired {expired} commit")
    assert len(ds.log()) == 3 - expired


def test_expire_does_not_guess_between_a_tag_and_a_time(ds, url):
    ds.tag("2999-01-01", "main~1")
    assert "2999-01-01~0" in refusal("expire", url, "--before", "2999-01-01")
    assert said("expire", url, "--before", "2999-01-01~0") == "Expired 1 commit\n"


def test_gc_removes_what_its_dry_run_lists(url):
    said("reset", url, "main~1")
    assert said("gc", url) == said("gc", url, "--older-than", "2000-01-01") == "Removed 0 files, 0 bytes\n"
    before = files_in(url)
    *listed, total = said("gc", url, "--older-than", "0", "--dry-run").splitlines()
    assert files_in(url) == before
    assert said("gc", url, "--older-than", "0") == total.replace("Would remove", "Removed") + "\n"
    removed = before.keys() - files_in(url).keys()
    assert removed and removed == {Path(url, key) for key in listed}
    assert total == f"Would remove {len(removed)} files, {sum(len(before[path]) for path in removed):,} bytes"
    assert values(url) == [0, 1, 2] and said("verify", url)


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("0", timedelta(0)),
        ("90s", timedelta(seconds=90)),
        ("5m", timedelta(minutes=5)),
        ("1.5h", timedelta(minutes=90)),
        ("7d", timedelta(days=7)),
        ("2w", timedelta(days=14)),
        ("2024-01-31 12:00+02:00", datetime(2024, 1, 31, 10, tzinfo=UTC)),
        ("2024-01-31", datetime(2024, 1, 31).astimezone()),
        *((text, None) for text in ["7", "-1d", "d", "7 d", "7y", "", "20240131"]),
    ],
)
def test_ages_and_dates(text, time):
    assert parse_time("--option", text) == time


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("log URL/nothing", 1, "nothing is there\nCheck the path, or make a dataset with tql ingest."),
        ("log URL --version mian", 1, 'Did you mean "main"?'),
        ("diff URL main~9", 1, "the history ends at main~2"),
        ("branch URL main --delete", 1, "cannot be deleted"),
        ("branch URL a~b", 1, "cannot name a branch"),
        ("branch URL --delete", 2, "--delete takes one NAME"),
        ("tag URL a main --delete", 2, "--delete takes one NAME"),
        ("merge URL main --into main~1", 1, 'is not a branch, so it cannot change\nThe branches are "main".'),
        ("merge URL main --conflict-resolution mine", 2, "'ours', 'theirs'"),
        ("reset URL nowhere", 1, 'no branch, tag or commit named "nowhere"'),
        ("views URL nothing", 1, 'no saved view named "nothing"'),
        ("views URL v --save SELEKT", 1, "tql.ParseError"),
        ("views URL --save SELECT", 2, "give a NAME"),
        ("views URL v --save SELECT --delete", 2, "one of --save and --delete"),
        ("views URL v --version main", 2, "--version goes with --save"),
        ("views URL --format json", 2, "needs a NAME"),
        ("materialize URL URL --overwrite", 1, "cannot be materialized in its place"),
        ("materialize URL URL/x --view v --version main", 2, "cannot go with --view"),
        ("verify URL/refs", 1, "no dataset at"),
        ("expire URL", 2, "--before"),
        ("expire URL --before 7", 1, "--before also takes an age such as 7d"),
        ("expire URL --before 2024-13-01", 2, "is not a time"),
        ("gc URL --older-than 7", 2, "is not an age such as 7d"),
        ("gc URL --older-than 99999999999999d", 2, "is not a time"),
        ("gc URL --older-than 2999-01-01", 2, "in the future"),
        ("commit URL", 2, "each command commits what it changes"),
        ("checkout URL main", 2, "no current branch"),
    ],
)
def test_a_mistake_is_one_message_and_changes_nothing(url, arguments, status, message):
    before = files_in(url)
    assert message in refusal(*(each.replace("URL", url) for each in arguments.split()), status=status)
    assert files_in(url) == before


@pytest.fixture
def noisy(tmp_path):
    with tql.create(tmp_path / "noisy") as ds:
        ds.create_tensor("label", htype="class_label", class_names=[f"cat{ESCAPES}"])
        ds.create_tensor("text")
        ds.append({"label": 0, "text": ESCAPES})
        ds.info[ESCAPES] = 1
        ds.commit(f"first{ESCAPES}\nsecond")
    ds.query(f"SELECT *, '{ESCAPES}' AS quoted").save("v")
    return ds.url


@pytest.mark.parametrize(
    "arguments",
    [["log"], ["info"], ["diff"], ["views"], ["views", "v"], ["views", "w", "--save", "SELECT label = 'c'"]],
)
def test_stored_text_sends_no_control_codes(noisy, arguments):
    output = run(arguments[0], noisy, *arguments[1:]).output
    assert "\\x1b" in output and output.replace("\n", "").isprintable()


def test_a_message_cannot_forge_a_line_of_the_log(noisy):
    assert len(table(said("log", noisy))) == 2


def test_csv_is_exact_in_a_pipe_and_escaped_on_a_terminal(noisy):
    arguments = ["views", noisy, "v", "--format", "csv"]
    assert ESCAPES.encode() in run(*arguments).stdout_bytes
    screen, terminal = pty.openpty()
    subprocess.run([*COMMAND, *arguments], stdout=terminal, check=True)
    shown = os.read(screen, 4096).decode()
    os.close(screen), os.close(terminal)
    assert "\\x1b[2J" in shown and shown.replace("\r\n", "").isprintable()


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("verify() lists the damage.", "tql verify lists the damage."),
        ("materialize(url) writes it", "tql materialize writes it"),
        ("use tql.ingest(folder, url).", "use tql ingest FOLDER URL."),
        ("Call reset(), and make the changes again.", "In Python: Call reset(), and make the changes again."),
        ("Or raise timeout in storage_options.", "In Python: Or raise timeout in storage_options."),
        ("Pass params=[value].", "In Python: Pass params=[value]."),
        ('Did you mean "log(x)" or "a=b"?', 'Did you mean "log(x)" or "a=b"?'),
        ("Convert it with CAST(... AS DOUBLE).", "Convert it with CAST(... AS DOUBLE)."),
    ],
)
def test_hints_name_commands_or_say_that_they_are_for_python(python, shell):
    assert reworded(tql.Error("", hint=python), main).hint == shell


def test_each_listed_phrase_is_still_in_a_hint(url, tmp_path):
    (tmp_path / "table.what").touch()
    broken = shutil.copytree(url, tmp_path / "broken")
    shutil.rmtree(broken / "refs")
    hints = [(ROOT / "storage/providers/faults.py").read_text()]  # these would need a server that fails
    for mistake in [
        lambda: tql.create(url),
        lambda: tql.open(tmp_path / "nothing"),
        lambda: tql.open(broken),
        lambda: tql.ingest(tmp_path / "table.what", tmp_path / "new"),
    ]:
        with pytest.raises(tql.Error) as caught:
            mistake()
        hints.append(caught.value.hint)
        assert not reworded(caught.value, main).hint.startswith("In Python")
    assert [phrase for phrase in PHRASES if phrase not in "\n".join(hints)] == []


def test_a_commit_that_gc_has_begun_to_remove_is_refused_in_the_shells_words(ds, url):
    left = ds.commit_id
    record = Path(url, "commits", left).read_bytes()
    said("reset", url, "main~1")
    said("gc", url, "--older-than", "0")
    Path(url, "commits", left).write_bytes(record)  # as if gc had not reached it yet
    assert re.search("tql gc has begun .*\n.* tql materialize copies it", refusal("reset", url, left))


def test_a_bucket_is_reached_through_the_environment(s3, monkeypatch, tmp_path):
    ds = fill(tql.create(s3.url, storage_options=s3.options))
    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    for option, value in s3.options.items():
        monkeypatch.setenv(f"AWS_{option.removeprefix('aws_').upper()}", value)
    said("tag", s3.url, "v1", "main~1")
    assert ds.tags == {"v1": ds.log()[1].id}
    said("materialize", s3.url, tmp_path / "copy", "--version", "v1")
    assert values(tmp_path / "copy") == [0, 1, 2]
