"""The shell with a script on stdin, and the rules of commits that it shares with the terminal."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

import tql
from tql.cli.main import main
from tql.language.parsing.parser import parse
from tql.shell.running import Shell
from tql.shell.sessions import session_at
from tql.storage.versions.transaction import Transaction


def run(script, *arguments):
    return CliRunner().invoke(main, ["shell", *arguments], script, catch_exceptions=False)


def weights(version=None):
    return tql.open("pets", version=version)["weight"].numpy().tolist()


def test_results_are_plain_and_whole(zoo):
    result = run(f"SELECT images, labels, owner.\"full name\" AS name;\nSELECT '{'x' * 300}' AS long LIMIT 1", "pets")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        "images           labels   name",
        "---------------  -------  ------------",
        "uint8 (4, 6, 3)  0 (cat)  Ann",
        "uint8 (5, 6, 3)  1 (dog)  山田太郎",
        r"uint8 (6, 6, 3)  1 (dog)  \x1b[2Jb\x07",
        "(3 rows)",
        *("long", "-" * 300, "x" * 300, "(1 row)"),
    ]


def test_modes_and_rows(zoo):
    query = "SELECT weight AS w, labels FROM 'pets' WHERE weight < 3;\n"
    assert run(f".mode csv\n{query}").stdout.splitlines() == ["w,labels", "1,0", "2,1"]
    assert json.loads(run(f".mode json\n{query}").stdout) == [{"w": 1, "labels": 0}, {"w": 2, "labels": 1}]
    assert run(f".mode record\n.rows 1\n{query}").stdout == "w       1\nlabels  0 (cat)\n(2 rows, the first 1 shown)\n"
    timed = run(f".timer on\nEXPLAIN {query}.quit\nnonsense")
    assert (timed.exit_code, timed.stderr[:6]) == (0, "Time: ")
    assert timed.stdout.strip() == tql.query(query).explain()


def test_the_advice_on_escaped_formulas_works_in_the_shell(zoo):
    result = run(".mode csv\nSELECT '=1' AS t")
    assert result.stdout.split() == ["t", "'=1"]
    advice = result.stderr[result.stderr.index("COPY") :].strip(".\n")
    assert run(advice.replace("query", "SELECT '=1' AS t")).exit_code == 0
    assert (zoo / "file.csv").read_text().split() == ["t", "=1"]


def test_tables_and_schema(zoo):
    lines = run(
        "CREATE VIEW v AS SELECT labels FROM pets;\n.tables\n.schema v\n.schema\n.help", "."
    ).stdout.splitlines()
    assert lines[:2] == ["pets", "v"]
    assert lines[4].split() == [
        "labels",
        "class_label",
        "int64",
        "()",
        "3",
        "classes:",
        "cat,",
        "dog,",
        "dog's",
        "bowl",
    ]
    assert lines[5] == "pets:"
    assert lines[8].split() == ["images", "image", "uint8", "(?,", "6,", "3)"]


def test_the_schema_of_an_empty_dataset_and_of_a_name_as_it_is_listed(zoo):
    tql.create("no tensors")
    assert run(".schema", "no tensors").stdout == "dataset:\n(no columns)\n"
    assert run(".schema 'no tensors'").stdout == "(no columns)\n"
    lines = run('CREATE TABLE "my table" ("1" TEXT);\n.schema my table').stdout.splitlines()
    assert [line.split() for line in lines[2:]] == [["1", "text", "text", "()"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("SELECT wieght;", '  SELECT wieght\n         ^^^^^^\nDid you mean "weight"?'),
        ("SELECT '猫', 犬;", "  SELECT '猫', 犬\n" + " " * 15 + "^^\n"),
        (".mode xml", ".mode table|record|csv|json"),
        (".rows -1", ".rows N|all"),
        (".table", 'Did you mean ".tables"'),
        (".schema datset", '.schema datset: no table named "datset"\nDid you mean "dataset"?'),
        ("exit", ".quit"),
        ("SELECT 'open;", "ParseError"),
        ("SELECT '\udcff';", "not valid Unicode"),
        ("CREATE TABLE t (a INT);", "CREATE TEMP"),
        ("CREATE VIEW v AS SELECT 1;", "CREATE TEMP"),
        ("DROP TABLE dataset;", "cannot be dropped"),
        ("ALTER TABLE dataset RENAME TO t;", "cannot be dropped or renamed"),
    ],
)
def test_the_first_error_stops_a_script(zoo, line, message):
    script = f"\ufeffDELETE WHERE weight = 1;\r\n\n{line}\nTRUNCATE dataset;".encode(errors="surrogateescape")
    result = run(script, "pets")
    assert (result.exit_code, result.stdout, weights()) == (1, "", [2, 3])
    assert message in result.stderr
    assert result.stderr.endswith("The script stopped at its line 3.\n")


@pytest.mark.parametrize(("place", "table"), [("pets", ""), ("pets", "dataset"), (".", "pets")])
def test_each_change_is_a_commit_unless_it_is_in_a_transaction(zoo, place, table):
    add = f"UPDATE {table} SET weight = weight + 10"
    assert run(f"{add}; BEGIN; {add}; ROLLBACK; BEGIN; {add}; {add}; COMMIT", place).exit_code == 0
    assert weights() == [31, 32, 33]
    assert [entry.message for entry in tql.open("pets").log()][:2] == [f"{add}; {add}", add]
    for ending in ("", ".quit", "nonsense;"):
        result = run(f"BEGIN; {add};\n{ending}", place)
        assert (result.exit_code, weights()) == (1, [31, 32, 33])
        assert "The open transaction was rolled back." in result.stderr


def test_a_branch_takes_writes_and_a_tag_does_not(zoo):
    tql.open("pets").checkout("review", create=True)
    assert run("DELETE WHERE weight = 2; ALTER TABLE dataset ADD age INT", "pets", "--version", "review").exit_code == 0
    assert (weights("review"), weights()) == ([1, 3], [1, 2, 3])
    result = run(
        ".mode csv\nSELECT COUNT(*) AS n; SELECT MAX(weight) AS n; DELETE WHERE true", "pets", "--version", "v1"
    )
    assert (result.exit_code, result.stdout.split()) == (1, ["n", "2", "n", "2"])
    assert '"v1" is not a branch' in result.stderr


@pytest.mark.parametrize(("place", "table"), [("pets", "dataset"), (".", "pets")])
@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM {}",
        "INSERT INTO {} (weight) VALUES (1)",
        "ALTER TABLE {} DROP weight",
        "CREATE INDEX i ON {} (weight)",
        "CREATE OR REPLACE TABLE {} (a INT)",
        "CREATE TABLE t (a INT)",
        "DROP TABLE {}",
    ],
)
def test_read_only_changes_no_file(zoo, place, table, statement):
    files = sorted(zoo.rglob("*"))
    script = f"CREATE TEMP TABLE m AS SELECT weight FROM {table}; DELETE FROM m;\n{statement.format(table)}"
    result = run(script, place, "--read-only")
    assert "--read-only" in result.stderr
    assert "line 2" in result.stderr
    assert (result.exit_code, sorted(zoo.rglob("*"))) == (1, files)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pest"], "no dataset or folder"),
        ([".", "--version", "v1"], "--version needs"),
        (["pets", "--version", "v2"], '"v2"'),
        (["pets/dataset.json"], "is a file"),
    ],
)
def test_a_wrong_place_is_refused(zoo, arguments, message):
    result = run("SELECT COUNT(*)", *arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_what_follows_a_typed_error_is_not_run_and_the_transaction_stays(zoo, capsys):
    shell = Shell(session_at("pets", None, False), main, is_interactive=True)
    shell.run_typed("BEGIN; DELETE WHERE weight = 1; DELETE WHERE wieght = 2; COMMIT;")
    errors = capsys.readouterr().err
    assert "1 row deleted, not yet committed." in errors
    assert "Not run: 1 more statement." in errors
    assert weights() == [1, 2, 3]
    shell.run_typed("COMMIT;")
    assert weights() == [2, 3]


def test_a_conflict_ends_the_transaction_and_the_shell_sees_the_winner(zoo, capsys):
    shell = Shell(session_at("pets", None, False), main, is_interactive=True)
    shell.run_typed("BEGIN; UPDATE SET weight = 7;")
    with tql.open("pets") as ds:
        ds["weight"][0] = 9
    shell.run_typed("COMMIT;")
    errors = capsys.readouterr().err
    assert "ConflictError" in errors
    assert "The transaction is over." in errors
    shell.run_typed("UPDATE SET weight = weight * 2;")
    assert weights() == [18, 4, 6]


def test_an_interrupted_commit_is_not_said_to_have_failed(zoo, monkeypatch):
    session, commit = session_at("pets", None, False), Transaction.commit

    def interrupted(*arguments):
        commit(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "commit", interrupted)
        with pytest.raises(tql.StorageError, match="may or may not have been saved"):
            session.execute(parse("DELETE WHERE weight = 1"))
    assert len(session.execute(parse("SELECT *")).rows) == len(weights()) == 2


@pytest.mark.slow
def test_a_script_through_a_pipe_does_not_load_the_prompt(zoo):
    code = "import sys; from tql.cli.main import main; main(['shell'], standalone_mode=False); print(list(sys.modules))"
    script = b".mode json\nSELECT 'a\r\n\xc3\xa9' AS t;"
    done = subprocess.run([sys.executable, "-c", code], input=script, capture_output=True, check=True)
    assert json.loads(done.stdout.rsplit(b"\n", 2)[0]) == [{"t": "a\r\né"}]
    assert b"tql.shell.running" in done.stdout
    assert b"prompt_toolkit" not in done.stdout


def test_an_empty_dataset_can_be_filled_and_replaced_with_its_history_kept(tmp_path):
    tql.create(tmp_path)
    script = """.mode csv
        ALTER TABLE dataset ADD a INT; INSERT INTO dataset VALUES (4) RETURNING a;
        CREATE OR REPLACE TABLE dataset AS SELECT a + 1 AS b; SELECT *; SELECT * FROM dataset VERSION 'main~1'"""
    result = run(script, str(tmp_path))
    assert (result.stderr, result.stdout.split()) == ("", ["a", "4", "b", "5", "a", "4"])
    assert list(tql.open(tmp_path)) == [{"b": 5}]
