import itertools
import re

import numpy as np
import pyarrow as pa
import pytest

from tql.engine.execution.settings import configured
from tql.engine.kernels import strings
from tql.engine.kernels.folding import fold_at
from tql.engine.kernels.gathering import Pieces, looked_up, picked
from tql.engine.kernels.hashing import number_runs, number_tuples, number_values
from tql.engine.kernels.listing import pairs_in_runs, rows_by_number
from tql.engine.kernels.moments import moments_of
from tql.engine.kernels.packing import append_digit, mix_in
from tql.engine.kernels.positions import positions_of
from tql.engine.kernels.strided_copy import strided_copy
from tql.engine.kernels.strings import number_strings
from tql.engine.operators.key_sets import KeySet

LEAST, GREATEST = -(2**63), 2**63 - 1


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "int64", "uint64"])
@pytest.mark.parametrize(("rows", "distinct"), [(0, 1), (1, 1), (5000, 3), (60_000, 40_000)])
def test_values_are_numbered_as_a_dict_numbers_them(dtype, rows, distinct):
    rng = np.random.default_rng(rows)
    values = rng.choice(rng.integers(-(2**63), 2**63 - 1, distinct).astype(dtype), rows)
    expected = {}
    numbers, firsts = number_values(values)
    assert numbers.tolist() == [expected.setdefault(value, len(expected)) for value in values.tolist()]
    assert firsts.tolist() == np.unique(numbers, return_index=True)[1].tolist()


def test_strided_windows_equal_numpys_views():
    base = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)
    windows = [base[1:, ::-2, 2:5], base[:, 3:3], base.transpose(2, 0, 1), np.broadcast_to(base[2, :, :1], (3, 5, 2))]
    starts = np.array([int(window.flat[0]) if window.size else 0 for window in windows])
    shapes = np.array([window.shape for window in windows])
    strides = np.array([window.strides for window in windows]) // base.itemsize
    expected = np.concatenate(windows, axis=None)
    assert np.array_equal(strided_copy(base.reshape(-1), starts, shapes, strides, len(expected)), expected)


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.6, 1])
@pytest.mark.parametrize("rows", [0, 1, 63, 64, 65, 20_001])
def test_positions_equal_numpys(rows, share):
    flags = np.random.default_rng(rows).random(rows) < share
    assert np.array_equal(positions_of(flags), np.flatnonzero(flags))


@pytest.fixture(params=["always", "never"], ids=["kernel", "numpy"])
def either_way(request):
    with configured(fusion=request.param, threads=3):
        yield request.param


@pytest.fixture
def with_kernels():
    with configured(fusion="always", threads=3):
        yield


def some_sets():
    rng = np.random.default_rng(0)
    return {
        "empty": [],
        "one": [-7],
        "whole_words": range(-64, 64),
        "falling": range(63, -1, -1),
        "least": [LEAST + 70, LEAST, LEAST + 70],
        "greatest": [GREATEST - 64, GREATEST],
        "rising_in_parts": np.arange(100_000) * 3 - 50,
        "falls_between_parts": np.arange(99_999) % 33_333,
        "scattered": rng.integers(-9000, 200_000, 100_000),
        "few_sparse": [GREATEST, 0, LEAST, 0],
        "sparse": rng.choice(np.append(rng.integers(LEAST, GREATEST, 60_000), [LEAST, 0, GREATEST]), 100_000),
        "same_low_halves": np.arange(-3000, 3000) << 32,
    }


@pytest.mark.parametrize("name", list(some_sets()))
def test_a_key_set_finds_exactly_its_values(name, either_way):
    values = np.array(some_sets()[name], np.int64)
    keys, own = KeySet(values), set(values.tolist())
    assert keys.is_unique == (len(own) == len(values))
    numbers = keys.own_numbers().tolist()
    number_of = dict(zip(values.tolist(), numbers, strict=True))
    assert len(set(numbers)) == len(own) and all(0 <= number < keys.count for number in numbers)
    assert not keys.is_by_place or numbers == list(range(len(values)))
    probes = np.concatenate([values, values[:999] + 1, values[:999] - 1, [LEAST, GREATEST, -1, 0, 64]])
    for asked in (probes, probes.astype(np.int32), probes[::-1], probes[:0]):
        expected, found = [number_of.get(value, -1) for value in asked.tolist()], np.empty(len(asked), np.int64)
        assert keys.find(asked, found) == expected.count(-1) and found.tolist() == expected
        flags = keys.members(0).holds(asked)
        assert flags[found >= 0].all() and flags[found < 0].sum() <= (0 if keys.is_dense else 5 + len(asked) // 10)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("members", [[-200, -128, 3, 255, 256], range(-300, 100), range(128, 400), [1 << 40, -1, 200]])
def test_narrow_values_are_tested_against_wider_members(members, dtype, either_way):
    values = np.arange(256).astype(dtype)
    flags = KeySet(np.array(members)).members(0).holds(values)
    assert flags.tolist() == [each in members for each in values.tolist()]


@pytest.mark.parametrize(("rows", "count"), [(0, 0), (0, 3), (1, 1), (2, 5), (5000, 2000), (300_000, 81_921)])
def test_rows_are_listed_as_a_stable_sort_lists_them(rows, count, either_way):
    shuffled = np.random.default_rng(rows).integers(0, max(count, 1), rows)
    for numbers in (shuffled, np.sort(shuffled), np.full(rows, count - 1)):
        listed, starts = rows_by_number(numbers, count)
        assert np.array_equal(listed, np.argsort(numbers, kind="stable"))
        assert np.array_equal(starts, np.searchsorted(np.sort(numbers), np.arange(count + 1)))


@pytest.mark.parametrize("runs", [[], [(0, 0)], [(9, 1), (10, 0), (0, 10), (3, 2)] * 5])
def test_each_row_is_paired_with_its_run(runs, either_way):
    expected = [(7 + at, -place) for at, (start, count) in enumerate(runs) for place in range(start, start + count)]
    starts, counts = np.array(runs, np.int64).reshape(-1, 2).T
    assert list(zip(*pairs_in_runs(-np.arange(10), starts, counts, 7, len(expected)), strict=True)) == expected


@pytest.mark.parametrize(("low", "base"), [(0, 1), (-3, 200), (LEAST, 5), (GREATEST - 4, 5)])
def test_a_value_that_is_no_digit_spoils_the_number(low, base, either_way):
    wide = np.array([LEAST, LEAST + 4, LEAST + 5, -4, -3, 0, 1, 196, 197, GREATEST - 5, GREATEST] * 2)
    for values in (wide, wide.astype(np.int8), wide > 0):
        before = [6] * 11 + [-1] * 11
        append_digit(packed := np.array(before), values, low, base)
        digits = zip(before, (value - low for value in values.tolist()), strict=True)
        assert packed.tolist() == [old * base + new if old >= 0 and 0 <= new < base else -1 for old, new in digits]


def test_equal_values_are_mixed_in_alike_at_any_width_and_with_or_without_a_kernel():
    results = set()
    for fusion, dtype in itertools.product(["always", "never"], ["int8", "int64"]):
        with configured(fusion=fusion):
            mix_in(hashes := np.full(256, 9, np.uint64), np.arange(-128, 128).astype(dtype))
        results.add(tuple(hashes.tolist()))
    assert [len(set(each)) for each in results] == [256]


def assert_numbered_in_order(items, numbers, firsts):
    expected = {}
    assert numbers.tolist() == [expected.setdefault(item, len(expected)) for item in items]
    assert firsts.tolist() == np.unique(numbers, return_index=True)[1].tolist()


@pytest.mark.parametrize("rows", [0, 1, 300, 20_000])
def test_tuples_are_numbered_as_a_dict_numbers_them(rows, either_way):
    rng = np.random.default_rng(rows)
    wide, small = rng.choice([LEAST, GREATEST, 0, 5], rows), rng.integers(-2, 2, rows).astype(np.int8)
    many = rng.integers(0, 1 << 40, rows)
    nearly = np.append(wide[:-1], np.ones(min(rows, 1), np.int64))  # follows from `wide` in all rows but one
    for arrays in ([many], [small, small > 0], [wide, wide.view(np.uint64), small], [wide, nearly], [many, wide, many]):
        assert_numbered_in_order(zip(*(each.tolist() for each in arrays), strict=True), *number_tuples(arrays))


def test_only_values_that_never_fall_are_numbered_by_runs(with_kernels):
    for values in (np.arange(9000) // 7 - 50, np.arange(9000) + LEAST, np.zeros(9000, np.int64)):
        assert_numbered_in_order(values.tolist(), *number_runs(values))
        values[-2] = values[-1] + 1
        assert number_runs(values) is None


def some_strings(count, letters="abé"):
    """Of lengths around those of words and vectors, and not from the start of their buffers."""
    rng = np.random.default_rng(count)
    lengths = rng.choice([0, 1, 2, 3, 7, 8, 9, 16, 17, 31, 32, 33, 70], count + 2)
    return pa.array(["".join(rng.choice(list(letters), length)) for length in lengths], pa.large_string())[2:]


@pytest.mark.parametrize("count", [0, 1, 3000])
def test_strings_are_numbered_as_a_dict_numbers_them(count, either_way):
    texts = some_strings(count, "a\0")
    assert_numbered_in_order(texts.to_pylist(), *number_strings(texts))


def test_strings_whose_hashes_collide_stay_apart(with_kernels, monkeypatch):
    monkeypatch.setattr(strings, "number_values", lambda hashes: number_values(hashes & 3))
    assert_numbered_in_order(some_strings(3000).to_pylist(), *number_strings(some_strings(3000)))


def test_strings_hash_and_compare_alike_wherever_they_lie():
    texts = ["", "\0", "\0" * 8, *("a" * at + "b" + "a" * after for at in range(18) for after in (0, 1, 8))]
    together = pa.array(texts, pa.large_string())
    alone = [pa.array([text], pa.large_string()) for text in texts]
    assert strings.string_hashes(together).tolist() == [strings.string_hashes(each)[0] for each in alone]
    assert len(set(strings.string_hashes(together).tolist())) == len(texts)
    for at, other in enumerate(alone):
        assert strings.drop_unequal(together, other, places := np.zeros(len(texts), np.int64)) == len(texts) - 1
        assert np.flatnonzero(places == 0).tolist() == [at]


@pytest.mark.parametrize("count", [0, 1, 2, 400])
def test_pieces_match_as_a_regular_expression_does(count, with_kernels):
    texts, pieces = some_strings(count), ["", "a", "é", "ab", "aba", "bbéa"]
    longer = [text[start:] for text in texts.to_pylist()[-9:] for start in (0, 1, -9)]
    patterns = [*itertools.product(pieces, repeat=3), *itertools.product([*pieces, *longer[:6]], repeat=2)]
    patterns += [("", piece, other, "") for piece in pieces + longer for other in pieces]
    for pattern in patterns:
        matches = re.compile(".*".join(pattern)).fullmatch
        found = strings.has_pieces(texts, [piece.encode() for piece in pattern])
        assert found.tolist() == [bool(matches(text)) for text in texts.to_pylist()], pattern


@pytest.mark.parametrize("dtype", ["bool", "float64"])
def test_values_are_picked_as_numpy_picks_them(dtype, either_way):
    rng = np.random.default_rng(0)
    values, rows = rng.integers(0, 3, 70_000).astype(dtype), rng.integers(-1, 70_000, 40_000)
    rows[[0, -1]] = -1
    for table, places in ((values, rows), (values, rows[::-1]), (values[::-1], rows), (values[:3], rows % 4 - 1)):
        assert np.array_equal(picked(table, places), table[places])
    for codes in (rows.astype(np.uint8), (rows % 128).astype(np.int8).reshape(-1, 2).T):
        assert np.array_equal(looked_up(values[::2], codes), values[::2][codes])


@pytest.mark.parametrize("sizes", [[1, 1], [5, 20_000, 1, 1, 1, 9000]])
def test_rows_of_pieces_are_those_of_the_whole(sizes, with_kernels):
    rng, starts = np.random.default_rng(0), 100 + np.cumsum([0, *sizes])
    rows = np.concatenate([starts[:-1], rng.integers(100, starts[-1], 70_000), starts[1:] - 1])
    owners, pieces = np.searchsorted(starts, rows, "right") - 1, Pieces(starts, rows)
    dictionaries = [some_strings(5 + at) for at in range(len(sizes) - 1)] + [pa.array([""] * 5, pa.large_string())]
    arrays = [rng.integers(0, 5, size) for size in sizes]
    codes = pieces.values(arrays)
    assert np.array_equal(codes, np.concatenate(arrays)[rows - 100])
    assert np.array_equal(pieces.per_row(np.arange(len(sizes))), owners)
    entries = [each.to_pylist() for each in dictionaries]
    assert pieces.strings(dictionaries, codes).to_pylist() == [
        entries[a][b] for a, b in zip(owners, codes, strict=True)
    ]
    assert pieces.values([arrays[0].astype(np.int32), *arrays[1:]]) is None


@pytest.mark.parametrize("rows", [8192, 8255])
def test_positions_are_found_in_whole_and_empty_words(rows, either_way):
    at = np.arange(rows)
    for flags in (at < 0, at >= 0, at % 64 == 63, at % 64 < 5, at == rows - 1, (at % 129 < 64)[::-1]):
        assert np.array_equal(positions_of(flags), np.flatnonzero(flags))


def test_moments_equal_numpys_and_can_be_merged(with_kernels):
    rng = np.random.default_rng(0)
    groups, valid = rng.integers(0, 4, 2000), rng.random(2000) < 0.9
    y, x = np.where(groups == 3, 0.1, rng.normal(1e6, 1, 2000)), np.where(valid, rng.normal(0, 5, 2000), np.nan)
    expected = np.zeros((5, 6))
    for group in range(4):
        both = np.stack([y, x])[:, (groups == group) & valid]
        (yy, yx), (_, xx) = np.cov(both, bias=True) * both.shape[1]
        expected[group] = both.shape[1], *both.mean(axis=1), yy, xx, yx
    found = moments_of([y, x], groups, 5, valid)
    assert np.allclose(found, expected) and found[3, [1, 3]].tolist() == [0.1, 0]
    halves = np.concatenate([moments_of([y[at::2], x[at::2]], groups[at::2], 5, valid[at::2]) for at in range(2)]).T
    assert np.allclose(moments_of(list(halves[1:3]), np.arange(10) % 5, 5, halves[0], list(halves[3:])), expected)
    assert np.allclose(moments_of([y], None, 1), [[2000, y.mean(), 2000 * y.var()]])
    assert moments_of([y[:0]], None, 1).tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(("ufunc", "dtype"), [(np.add, "i8"), (np.add, "f8"), (np.maximum, "f8"), (np.fmin, "f8")])
def test_values_are_folded_into_groups_as_numpy_folds_them(ufunc, dtype):
    rng = np.random.default_rng(0)
    groups, values = rng.integers(0, 900, 10_001), rng.integers(-99, 99, 10_001).astype(dtype)
    if dtype == "f8":
        values[::97] = np.nan
    found, expected = np.zeros((2, 1000), dtype)
    with configured(fusion="always"), np.errstate(all="ignore"):
        fold_at(ufunc, found, groups, values)
        ufunc.at(expected, groups, values)
    assert np.array_equal(found, expected, equal_nan=True)
