import random
import re

import pyarrow as pa
import pyte
import pytest

import tql
from tql.shell.tables import fitted_table, records


def relation_of(columns):
    return tql.query("SELECT * FROM t", tables={"t": pa.table(columns)})._relation()


def test_text_is_cut_before_columns_are_left_out():
    relation = relation_of({"a": ["x" * 99], "b": ["y" * 30], "n": [-(2**63)], "c": ["z"]})
    assert fitted_table(relation, None, 200).splitlines()[2].split() == ["x" * 99, "y" * 30, str(-(2**63)), "z"]
    assert fitted_table(relation, None, 100).splitlines()[2].split() == ["x" * 40 + "...", "y" * 30, str(-(2**63)), "z"]
    *_, row, footer = fitted_table(relation, None, 60).splitlines()
    assert row.split() == ["x" * 26 + "...", "y" * 26 + "..."]
    assert footer == "(1 row; 2 of 4 columns fit: see .mode record)"


def test_columns_line_up_on_a_terminal_of_any_width():
    rng, pieces = random.Random(0), ["a", "猫", "e\u0301", "🐕", "\x1b[31m", "\n", "\t", "\x9b", "\u202e", "ｗ"]  # noqa: RUF001
    for _ in range(40):
        texts = {name: ["".join(rng.choices(pieces, k=rng.randrange(1, 30))) for _ in range(3)] for name in "猫bc"}
        width = rng.randrange(20, 140)
        lines = fitted_table(relation_of(texts), None, width).split("\n")[:-1]
        assert all(line.isprintable() for line in lines)
        screen = pyte.Screen(width, 20)
        pyte.Stream(screen).feed("\r\n".join(lines))
        assert screen.cursor.y == 4
        filled = ["".join("x" if screen.buffer[y][x].data != " " else " " for x in range(width)) for y in range(5)]
        assert len({tuple(cell.start() for cell in re.finditer("x+", line)) for line in filled}) == 1


def test_short_vectors_show_their_values():
    relation = relation_of({"v": [[1, 2], None, list(range(9)), []]})
    assert fitted_table(relation, None, 80).splitlines()[2:6] == ["[1, 2]", "NULL", "int64 (9,)", "[]"]
    grouped = tql.query("SELECT * FROM (VALUES (1, 5), (1, NULL), (2, 7)) t(a, b) GROUP BY a ORDER BY a")
    assert fitted_table(grouped._relation(), None, 80).splitlines()[2:4] == ["1  [5, NULL]", "2  [7]"]


@pytest.mark.parametrize(
    ("value", "dtype", "rounded", "whole"),
    [
        (1 / 3, "float64", "0.3333333333", "0.3333333333333333"),
        (1e20 / 3, "float64", "3.333333333e+19", "3.333333333333333e+19"),
        (0.1, "float32", "0.1", "0.1"),
        (1700000000.123, "float64", "1700000000.123", "1700000000.123"),
        (-123456789012, "float64", "-123456789012.0", "-123456789012.0"),
        (1234567.5, "float32", "1234567.5", "1234567.5"),
        (123456792, "float32", "123456792.0", "123456792.0"),
        (float("nan"), "float32", "nan", "nan"),
    ],
)
def test_rounding_puts_no_zeros_in_place_of_digits(value, dtype, rounded, whole):
    relation = relation_of({"x": pa.array([float(value)], dtype)})
    assert fitted_table(relation, None, 80).split()[2] == rounded
    assert records(relation, None).split()[1] == whole
