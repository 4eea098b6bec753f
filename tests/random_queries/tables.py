"""Small tables full of awkward values, and the same values as literals."""

import datetime
import math
import uuid
from dataclasses import dataclass
from decimal import Decimal

import tql
from tests.random_queries.nodes import BOOL, DATE, DECIMAL, DOUBLE, INT, TEXT, TIMESTAMP


@dataclass(frozen=True)
class Kind:
    type: str
    declared: str
    dtype: str
    values: tuple

    @property
    def facts(self):
        bound = math.ceil(max(map(abs, self.values))) if self.type in (INT, DECIMAL) else 0
        scale = int(self.declared[-2]) if self.type == DECIMAL else 0
        return {"type": self.type, "bound": bound, "scale": scale}


def _each(convert, words):
    return tuple(map(convert, words.split()))


_EXTREMES = (2**63 - 1, 2**63 - 2, -(2**63), 1 - 2**63, 2**53, 2**53 + 1, 2**32, -(2**31) - 1, 0, 1, -1, 2)
_WORDS = ("", "a", "a", "A", "ab", "b", "abab", "é", "a%", " a_b ", "12", "-3", "1.5", "true", "2024-02-29", "日本")
_DAYS = "1970-01-01 1969-12-31 2024-02-29 2024-01-31 2023-12-31 2021-01-03 2000-03-01 1582-10-10 8999-12-31"
_TIMES = "1970-01-01T00:00 1969-12-31T23:59:59.999999 2024-02-29T00:00 2024-02-29T12:30:15.5 2023-12-31T23:00"
_WIDE = "0 1 -1.5 2.25 0.0001 -0.5 9223372036854775808 99999999999999999999.9999 -99999999999999999999.9999"
KINDS = {
    "id": Kind(INT, "BIGINT", "int64", tuple(range(12))),
    "k": Kind(INT, "BIGINT", "int64", (0, 1, 1, 2, 2, 3)),
    "i": Kind(INT, "BIGINT", "int64", (-7, -2, -1, 0, 1, 2, 3, 5, 10, 100)),
    "n": Kind(INT, "INTEGER", "int32", (2**31 - 1, -(2**31), 0, 1, 2, 3, -1)),
    "big": Kind(INT, "BIGINT", "int64", _EXTREMES),
    # Sums of these are exact in any order.
    "f": Kind(DOUBLE, "DOUBLE", "float64", _each(float, "nan nan inf -inf 0 -0 1 1 2 0.5 -1.5 2.5 2.25 100 -7")),
    "m": Kind(DECIMAL, "DECIMAL(9,2)", "decimal(9,2)", _each(Decimal, "0 1 2 0.1 -1.5 2.25 2.5 -0.05 9999999.99")),
    "w": Kind(DECIMAL, "DECIMAL(24,4)", "decimal(24,4)", _each(Decimal, _WIDE)),
    "s": Kind(TEXT, "VARCHAR", "str", _WORDS),
    "p": Kind(BOOL, "BOOLEAN", "bool", (True, False)),
    "d": Kind(DATE, "DATE", "date", _each(datetime.date.fromisoformat, _DAYS)),
    "t": Kind(TIMESTAMP, "TIMESTAMP", "timestamp", _each(datetime.datetime.fromisoformat, _TIMES)),
}
# A column's kind ends its name. The names that tables share are for USING and NATURAL.
COLUMNS = {
    "a": "a_id k s a_i a_big a_f a_m a_d a_p",
    "b": "b_id k s b_i b_big b_f b_w b_t b_p",
    "c": "c_id k f c_n c_big c_s c_m c_d",
    "e": "e_id k f e_i e_n e_s e_m e_d e_p",
}


def kind_of(column):
    return KINDS[column.rpartition("_")[2]]


def random_tables(random):
    """For each table its rows. A column may have no NULL, or nothing else; and may be sorted, for skipping."""
    tables = {}
    for name, columns in COLUMNS.items():
        count = random.choice((0, 1, 2, 3, 4, 4, 5, 5, 6, 6, 7, 8, 9, 12))
        values = [random.sample(range(12), count)]
        for column in columns.split()[1:]:
            nulls, choices = random.choice((0, 0, 0, 0.15, 0.15, 0.15, 0.15, 0.3, 0.3, 0.5, 1)), kind_of(column).values
            drawn = [None if random.random() < nulls else random.choice(choices) for _ in range(count)]
            values.append(sorted(drawn, key=str) if random.random() < 0.2 else drawn)
        tables[name] = list(zip(*values, strict=True))
    return tables


def literal(value):
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).upper()
        case float() if not math.isfinite(value) or str(value) == "-0.0":
            return f"'{value}'::DOUBLE"
        case str():
            return f"'{value}'"
        case datetime.date():
            return f"{TIMESTAMP if isinstance(value, datetime.datetime) else DATE} '{value}'"
    text = f"{value}e0" if isinstance(value, float) and "e" not in str(value) else str(value)
    return f"({text})" if value < 0 else text


def script_of(tables):
    """The statements that make these tables."""
    lines = []
    for name, rows in tables.items():
        columns = ", ".join(f"{column} {kind_of(column).declared}" for column in COLUMNS[name].split())
        lines.append(f"CREATE OR REPLACE TABLE {name} ({columns});")
        if rows:
            values = ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
            lines.append(f"INSERT INTO {name} VALUES {values};")
    return "\n".join(lines)


def datasets_of(tables, tiny_chunks):
    datasets = {}
    for name, rows in tables.items():
        ds = datasets[name] = tql.create(f"mem://{uuid.uuid4().hex}")
        columns = COLUMNS[name].split()
        for column in columns:
            dtype = kind_of(column).dtype
            ds.create_tensor(column, **({"htype": "text"} if dtype == "str" else {"dtype": dtype}))
        step = 2 if tiny_chunks else 12
        for start in range(0, len(rows), step):
            ds.extend([dict(zip(columns, row, strict=True)) for row in rows[start : start + step]])
            ds.commit()  # which ends every tensor's chunk
        if not rows:
            ds.commit()
    return datasets
