import pytest

import tql
from tql.language.parsing.parser import parse
from tql.shell.completion import choices_at
from tql.shell.sessions import session_at


def offered(session, marked):
    """What the text becomes with each choice. `|` is the cursor."""
    before, after = marked.split("|")
    choices = choices_at(before + after, len(before), session)
    return [before[: len(before) - each.replaces] + each.text + after for each in choices]


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("sel|", ["select"]),
        ("SELECT 1; DEL|", ["SELECT 1; DELETE"]),
        ("SELECT * FROM |", ["SELECT * FROM pets"]),
        ("SELECT * FROM pets a, P|", ["SELECT * FROM pets a, pets"]),
        ("SELECT * FROM pets WHER|", ["SELECT * FROM pets WHERE"]),
        ("SELECT * FROM pets ARRANG|", ["SELECT * FROM pets ARRANGE BY"]),
        ("SELECT cosine_s|", ["SELECT cosine_similarity("]),
        ("SELECT weig|", []),
        ("SELECT weig| FROM pets", ["SELECT weight FROM pets"]),
        ("SELECT weig|\nFROM 'pets' VERSION 'v1'", ["SELECT weight\nFROM 'pets' VERSION 'v1'"]),
        ("SELECT weig|; SELECT * FROM pets", []),
        ("SELECT p.w| FROM pets AS p", ["SELECT p.weight FROM pets AS p"]),
        ("SELECT q.| FROM pets p JOIN 'a b/it''s.csv' q", ["SELECT q.size FROM pets p JOIN 'a b/it''s.csv' q"]),
        ("SELECT owne| FROM pets", ['SELECT "owner/full name" FROM pets']),
        ("SELECT owner.| FROM pets", ['SELECT owner."full name" FROM pets']),
        ('SELECT "ow|" FROM pets', ['SELECT "owner/full name" FROM pets']),
        ("UPDATE pets SET weig|", ["UPDATE pets SET weight"]),
        ("INSERT INTO pets (weight, imag|", ["INSERT INTO pets (weight, images"]),
        ("DELETE FROM pets WHERE labels = 'c|", ["DELETE FROM pets WHERE labels = 'cat'"]),
        ("SELECT labels IN ('cat', 'dog''|') FROM pets", ["SELECT labels IN ('cat', 'dog''s bowl') FROM pets"]),
        ('SELECT * FROM pets WHERE owner."full name" = \'c|', []),
        ("SELECT * FROM '|", ["SELECT * FROM 'a b/", "SELECT * FROM 'pets'"]),
        ("SELECT * FROM read_csv('a b/i|", ["SELECT * FROM read_csv('a b/it''s.csv'"]),
        ("COPY pets TO 'a|", ["COPY pets TO 'a b/"]),
        ("SELECT * FROM 'missing/|", []),
        ("SELECT weig| FROM missing", []),
        ("SELECT 1 -- sel|", []),
        (".ta|", [".tables"]),
        (".mode r|", [".mode record"]),
        (".schema p|", [".schema pets"]),
    ],
)
def test_choices_in_a_folder(zoo, marked, expected):
    (zoo / "a b").mkdir()
    (zoo / "a b/it's.csv").write_text("size\n1\n")
    assert offered(session_at(".", None, False), marked) == expected


def test_a_dataset_needs_no_from(zoo):
    session = session_at("pets", None, False)
    assert offered(session, "SELECT |") == [f"SELECT {n}" for n in ("images", "labels", "weight", '"owner/full name"')]
    assert offered(session, "SELECT * WHERE labels = 'c|") == ["SELECT * WHERE labels = 'cat'"]


def test_any_cursor_in_half_typed_text_is_answered(zoo):
    session = session_at("pets", None, False)
    text = """WITH a AS (SELECT 1.5e, $x, ?, "") SELECT t[::2], 'it''s' /* ; */ FROM a, "b" . , 'c' VERSION ; .x"""
    counts = [len(choices_at(text[:end], at, session)) for at in range(len(text) + 1) for end in (at, len(text))]
    assert min(counts) == 0 < max(counts)


@pytest.mark.parametrize(("place", "table"), [(".", "pets"), ("pets", "dataset")])
def test_completing_does_not_hide_a_later_commit(zoo, place, table):
    session = session_at(place, None, False)
    assert offered(session, f"SELECT weig| FROM {table}")
    with tql.open("pets") as ds:
        ds.delete(0)
    assert len(session.execute(parse(f"SELECT * FROM {table}")).rows) == 2
