"""Files as people save them: each gives what the clean file does, or says which option it needs."""

import datetime as dt
import gzip
import io
import json
import re
import zipfile

import pytest

import tql
from tests.tql.federation.asking import columns, everything, write

DAYS = [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]
CLEAN = {"id": [1, 2], "name": ["Zoë", "two\nlines, here"], "price": [1234.5, -0.75], "day": DAYS}
TEXT = 'id,name,price,day\n1,Zoë,1234.5,2024-01-31\n2,"two\nlines, here",-0.75,2024-02-01\n'
SEMICOLONS = TEXT.replace(",", ";").replace("; here", ", here")


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def with_ends(ending):
    return re.sub(r"(?<!two)\n", ending, TEXT)


def ingested(path, **options):
    return tql.ingest(path, "ds", overwrite=True, **options).to_arrow().to_pydict()


@pytest.fixture(params=["from", "ingest", "small blocks"])
def read(request, monkeypatch, recwarn):
    if request.param == "small blocks":
        monkeypatch.setattr("tql.federation.text_blocks.BLOCK_BYTES", 16)

    def read(content, name="t.csv"):
        write(name, content)
        return (ingested if request.param == "ingest" else everything)(name)

    return read


SAVED = {
    "BOM": "\ufeff" + TEXT,
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16, big end first": ("\ufeff" + TEXT).encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "CRLF": with_ends("\r\n"),
    "CR": with_ends("\r"),
    "CR CR LF": with_ends("\r\r\n"),
    "lines of spaces": with_ends("\n  \n"),
    "rows of separators": with_ends("\n,,,\n") + ",,\n,,,",
    "separators at the ends": with_ends(",,\n"),
    "spaces after separators": TEXT.replace(",", ", ").replace(",  here", ", here"),
    "a title": "Prices,,,\n,,,\n" + TEXT,
    "notes": "# Exported: 2024-12-02\n# Source: shop\n" + TEXT,
    "names of groups": "Who,,What,\n" + TEXT,
    "semicolons": SEMICOLONS,
    "a decimal comma": SEMICOLONS.replace(".", ","),
    "points between thousands": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "spaces between thousands": SEMICOLONS.replace(".", ",").replace("1234", "1\N{NO-BREAK SPACE}234"),
    "commas between thousands": TEXT.replace("1234.5", '"1,234.5"'),
    "a quoted decimal comma": TEXT.replace("1234.5", '"1234,5"').replace("-0.75", '"-0,75"'),
    "a minus sign": TEXT.replace("-0.75", "\N{MINUS SIGN}0.75"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_file_is_the_clean_one(read, way):
    assert repr(read(SAVED[way])) == repr(CLEAN)


def test_a_zip_of_one_file(read):
    assert read(zipped(t=TEXT, **{"__MACOSX/._t": ""}), "t.csv.zip") == CLEAN
    with pytest.raises(tql.StorageError, match=r"t\.csv\.zip holds 2 files"):
        read(zipped(t=TEXT, u=TEXT), "t.csv.zip")


@pytest.mark.parametrize(
    "format",
    ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d.%m.%Y", "%m.%d.%Y", "%Y/%m/%d", "%d %b %Y", "%d-%B-%Y", "%b %d, %Y"],
)
def test_dates_and_times_in_other_spellings(format):
    moments = [dt.datetime(2024, 1, 31, 0, 5), dt.datetime(2024, 2, 1, 12, 30), dt.datetime(1999, 9, 9, 18, 0)]
    formats = {"day": format, "minute": f"{format} %H:%M", "half": f"{format} %I:%M:%S %p"}
    rows = [{name: moment.strftime(each) for name, each in formats.items()} for moment in moments]
    rows[1] = {name: re.sub(r"(?<![:\d])0(?=\d)", "", text) for name, text in rows[1].items()}
    write("t.csv", "day;minute;half\n" + "".join(";".join(row.values()) + "\n" for row in rows))
    write("t.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    expected = {"day": [each.date() for each in moments], "minute": moments, "half": moments}
    assert everything("t.csv") == everything("t.jsonl") == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n01/02/2024,31/01/2024\n", dt.date(2024, 2, 1)),
        ("a,b\n01/02/2024,01/31/2024\n", dt.date(2024, 1, 2)),
        ("a,b\n01.02.2024,x\n", dt.date(2024, 2, 1)),
        ("a;b\n1.234;0,5\n", 1234),
        ("a;b\n1,234;0,5\n", 1.234),
        ("a;b\n1.234;0.5\n", 1.234),
        ("a;b\n1,234;0.5\n", 1234),
        ("a,b\n1.234,x\n", 1.234),
        ("a\tb\n1.234\tx\n", 1.234),
        ("a;b\n1.234;x\n0.125;y\n", 1.234),
        ('a,b\n"1,234",x\n"1,234,567",y\n', 1234),
        ("a;b\n" + "1.234;x\n" * 20 + "1,5;y\n", 1234.0),
    ],
    ids=repr,
)
def test_other_values_settle_a_doubt(read, content, expected):
    assert repr(read(content)["a"][0]) == repr(expected)


DOUBTS = [
    (
        "n,a\n1,\n2,01/02/2024\n",
        "'01/02/2024' .* the day or the month first",
        [dt.date(2024, 2, 1), dt.date(2024, 1, 2)],
    ),
    ("n,a\n1,\n2,1-2-2024 9:30\n", "'1-2-2024 9:30'", [dt.datetime(2024, 2, 1, 9, 30), dt.datetime(2024, 1, 2, 9, 30)]),
    ("n,a\n1,\n2,1/2/24\n", "'1/2/24' .* of which century", [dt.date(2024, 2, 1), dt.date(2024, 1, 2)]),
    ("n;a\n1;5\n2;1.234\n", r"'1\.234' .* a decimal separator or one of thousands", [1234, 1.234]),
    ('n,a\n1,5\n2,"1,234"\n', "'1,234' .* a decimal separator or one of thousands", [1.234, 1234]),
    ("n\ta\n1\t5\n2\t3,10\n", "'3,10' .* one number or a list", [3.1, "3,10"]),
]


@pytest.mark.parametrize(("content", "message", "values"), DOUBTS, ids=range(len(DOUBTS)))
def test_a_doubt_is_named_and_each_option_that_it_offers_settles_it(content, message, values):
    write("t.csv", content)
    expected = [*values, re.search("'(.*)'", message)[1].replace("\\", "")]
    with pytest.raises(tql.Error, match=rf"t\.csv, line 3: {message}") as refusal:
        everything("t.csv")
    offered = re.findall(r"\w+ = (?:'[^']*'|true)", str(refusal.value))
    assert [columns(f"SELECT a FROM read_csv('t.csv', {each})")["a"][1] for each in offered] == expected
    assert columns("SELECT n FROM 't.csv'") == ingested("t.csv", columns=["n"]) == {"n": [1, 2]}
    with pytest.raises(tql.SampleError, match=rf"t\.csv, line 3: {message}") as refusal:
        ingested("t.csv")
    offered = re.findall(r'(\w+)=("[^"]*"|\{.*?\})', refusal.value.hint)
    assert [ingested("t.csv", **{name: json.loads(value)})["a"][1] for name, value in offered] == expected


def test_bytes_that_are_not_utf8_are_not_guessed_at():
    write("t.csv", TEXT.encode("cp1252"))
    with pytest.raises(tql.SampleError, match=r"(?s)line 2: the text is not UTF-8, at '1,Zo\\xeb.*encoding = 'cp1252'"):
        everything("t.csv")
    with pytest.raises(tql.SampleError, match=r'line 2: the text is not UTF-8.*\n.*encoding="cp1252"'):
        ingested("t.csv")
    assert ingested("t.csv", encoding="cp1252") == CLEAN
    write("t.csv", TEXT.encode("utf-16")[:-1])
    with pytest.raises(tql.SampleError, match="line 4: the text is not UTF-16"):
        everything("t.csv")


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)),
        lambda rows: "\r".join(map(json.dumps, rows)),
        lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode("utf-16"),
        lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
        lambda rows: json.dumps(rows, ensure_ascii=False),
        lambda rows: "\n" + json.dumps(rows, indent=2) + "\n\n",
    ],
    ids=range(6),
)
def test_json_keys_that_first_appear_late(read, save):
    rows = [{"id": n, "name": 'Zoë "},\n{'} for n in range(9)] + [{"id": 0.5, "late": [1, 2]}]
    assert read(save(rows), "t.json") == {key: [row.get(key) for row in rows] for key in ("id", "name", "late")}


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("country,2020,2021\nDE,1,2\nFR,2000,4\n", ["country", "2020", "2021"]),
        ("shop,2024-01-01,2024-01-02\na,1.5,2\nb,3,\n", ["shop", "2024-01-01", "2024-01-02"]),
        (",0,1\n0,5,6\n1,7,8\n", ["column0", "0", "1"]),
        ("0,1,2\n1.5,2.0,3.5\n0.1,,0.3\n", ["0", "1", "2"]),
        ("Ann,2020,2021\nBo,1999,2004\n", ["column0", "column1", "column2"]),
        ("0,1,2\n3,4,5\n", ["column0", "column1", "column2"]),
    ],
)
def test_numbers_and_dates_may_name_columns(read, content, names):
    found = read(content)
    assert (list(found), len(found[names[0]])) == (names, 2)


@pytest.mark.parametrize(
    ("content", "kind"), [(zipped(t=TEXT), "a spreadsheet"), (gzip.compress(b"a"), "gzip")], ids=["zip", "gzip"]
)
def test_a_renamed_file_is_not_blamed_on_its_encoding(read, content, kind):
    with pytest.raises(tql.Error, match=rf"t\.csv is .*{kind}, not text"):
        read(content)
