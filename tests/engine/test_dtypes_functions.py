"""Every function and operator on every type that is not basic: it gives what plain Python does, or refuses."""

import datetime as dt
import itertools
from decimal import Decimal

import numpy as np
import pytest

import tql
from tql.engine.functions.registry import all_functions

VALUES = {  # the lesser and the greater
    "date": (dt.date(1969, 1, 1), dt.date(2024, 1, 31)),
    "timestamp[us]": (dt.datetime(1969, 1, 1), dt.datetime(2024, 1, 31, 1)),
    "timestamp[ms, tz=UTC]": (dt.datetime(1969, 1, 1), dt.datetime(2024, 1, 31, 1)),
    "decimal(5,2)": (Decimal("-1.50"), Decimal("2.25")),
    "decimal(30,2)": (Decimal("-1.50"), Decimal(2**70)),
    "bytes": (b"a\0", b"b"),
    "complex64": (1j, 2 + 1j),
    "json": ({"a": 1}, {"b": [2]}),
}
REFUSED = "refused, with its place"


@pytest.fixture(scope="module", params=VALUES)
def case(request):
    """One row: the scalar `x` is the greater value, and the tensor `t` holds the greater and then the lesser."""
    low, high = VALUES[request.param]
    with tql.create(f"mem://dtypes-functions-{list(VALUES).index(request.param)}", overwrite=True) as ds:
        for name in ("x", "y"):
            ds.create_tensor(name, dtype=request.param)
        ds.create_tensor("i")
        ds.append({"x": high, "y": low, "i": 0})
    return ds.query("SELECT x, [x, y] AS t, i"), request.param, low, high


def outcome(view, query, params=None):
    try:
        result = view.query(query, params)
    except (tql.BindError, tql.UnsupportedError) as error:
        return REFUSED if error.span else error
    (value,) = result[0].values()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def meanings(dtype, low, high):
    """What the calls that work give, by the first name of their function. All others must refuse."""
    known = {"COUNT(x)": 1, "COUNT(t)": 1, "SHAPE(x)": [], "SHAPE(t)": [2], "NDIM(x)": 0, "NDIM(t)": 1}
    known |= {"SIZE(x)": 1, "SIZE(t)": 2, "LEN(t)": 2}
    for name, value in (("x", high), ("t", [high, low])):
        known |= {f"COALESCE({', '.join([name] * count)})": value for count in (1, 2, 3)}
    if dtype.startswith("decimal"):
        for args in itertools.chain(*(itertools.product(["x", "i", "0"], repeat=count) for count in (2, 3))):
            known[f"COALESCE({', '.join(args)})"] = high if args[0] == "x" else 0
        known |= {"NULLIF(x, i)": high, "NULLIF(x, 0)": high, "NULLIF(i, x)": 0, "NULLIF(0, x)": 0}
        known |= {"CONTAINS(t, i)": False, "CONTAINS(t, 0)": False}
    if dtype not in ("json", "complex64"):
        known |= {"MIN(x)": high, "MAX(x)": high, "NULLIF(x, x)": None, "CONTAINS(t, x)": True}
        for name, value in (("MIN", low), ("MAX", high)):
            known |= {f"{prefix}{name}({args})": value for prefix in ("", "ARRAY_") for args in ("t", "t, 0")}
    return known


def test_every_function_is_right_or_refuses(case):
    view, dtype, low, high = case
    known, wrong = meanings(dtype, low, high), []
    lists = [args for count in (1, 2, 3) for args in itertools.product(["x", "t", "i", "0"], repeat=count)]
    for name, function in all_functions().items():
        usage = function.usage(name)
        for args in lists if name == function.names[0] else ():
            if {"x", "t"} & set(args) and (len(args) <= usage.count(",") + 1 or "..." in usage):
                call = f"{name}({', '.join(args)})"
                wrong += [call] * (outcome(view, f"SELECT {call}") != known.get(call, REFUSED))
    assert wrong == []


def test_operators_and_casts_that_would_see_the_stored_form_refuse(case):
    view, dtype, _, _ = case
    binary = ["+", "-", "*", "/", "//", "%", "**", "AND", "OR", "LIKE", "ILIKE"]
    forms = [f"{a} {operator} {b}" for operator in binary for a, b in (("@", "@"), ("@", "1"), ("i", "@"))]
    forms += ["-@", "+@", "NOT @", "@ IS TRUE", "[1, 2][@]", "[1, 2][:@]", "CASE WHEN @ THEN 1 END", "@ = TRUE"]
    forms += [f"@::{target}" for target in ("BOOL", "INT", "BIGINT", "UINT64", "FLOAT16")]
    forms += ["1 WHERE @", "1 LIMIT @", "@ = i::TEXT"]
    if not dtype.startswith("decimal"):
        many = ", ".join(map(str, range(20)))
        forms += ["@::DOUBLE", "@ = 1", "@ < i", "@ > 0.5", "@ IN (1, 2)", f"@ IN ({many})", "[@, 1]"]
    if dtype in ("json", "complex64"):
        forms += ["@ = @", "@ IN ('a')", "@ BETWEEN @ AND @", "1 ORDER BY @", "1 GROUP BY @", "DISTINCT @"]
    if dtype in ("bytes", "complex64"):
        forms += ["@ || 'a'"]
    queries = [f"SELECT {form.replace('@', name)}" for form in forms for name in "xt"]
    assert [query for query in queries if outcome(view, query) is not REFUSED] == []


def test_values_pass_through_whatever_only_moves_them(case, mode):
    view, _, low, high = case
    assert outcome(view, "SELECT t[1]") == outcome(view, "SELECT t[i + 1] WHERE x IS NOT NULL") == low
    assert outcome(view, "SELECT t[[1, 1, 0]]") == [low, low, high]
    assert outcome(view, "SELECT CASE WHEN i = 0 THEN x END") == outcome(view, "SELECT COALESCE(t[2], x)") == high
    assert outcome(view, "SELECT CASE WHEN i = 1 THEN t END") is None
    assert outcome(view, "SELECT COUNT(t[2])") == 0
    for value in (low, [low, high]):
        assert outcome(view, "SELECT COALESCE(NULL, ?)", [value]) == value
