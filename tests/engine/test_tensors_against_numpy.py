"""Random indexing, broadcasting and reductions give what NumPy gives for each row."""

import uuid
from unittest import mock

import numpy as np
import pytest

import tql
from tests.conftest import MODES
from tests.engine.tensor_function_queries import FunctionMaker
from tests.engine.tensor_queries import TENSORS, TermMaker, random_rows, value_of
from tests.random_queries.modes import _run_uncompiled
from tql.engine.execution.settings import configured


def stored(rows):
    dataset = tql.create(f"mem://{uuid.uuid4().hex}")
    for name, dtype in {"n": "int64", "k": "int8", **{name: dtype for name, (dtype, _) in TENSORS.items()}}.items():
        dataset.create_tensor(name, dtype=dtype, max_chunk_size=128)
    dataset.extend(rows)
    dataset.commit()
    return dataset, rows


@pytest.fixture(scope="module")
def data():
    return stored(random_rows(1, 30))


def expected_values(term, rows):
    """By row number, without the rows whose shapes do not fit."""
    values = {}
    for number, row in enumerate(rows):
        try:
            values[number] = value_of(term, row)
        except ValueError:
            continue
    return values


def compare_values(data, term):
    """Whether any row was compared."""
    dataset, rows = data
    expected = expected_values(term, rows)
    try:
        view = dataset[list(expected)] if len(expected) < len(rows) else dataset
        view = view.query(f"SELECT {term.text} AS x")
    except tql.BindError as error:
        # Shapes that are known ahead are refused even where every row would have been NULL.
        assert "shape" in error.message or "length" in error.message, error
        hides_nulls = any(word in term.text for word in ("COALESCE", "CASE", "IS NULL"))
        assert hides_nulls or all(value is None for value in expected.values()), error
        return False
    for number, row in zip(expected, view, strict=True):
        ours, theirs = row["x"], expected[number]
        assert (ours is None) == (theirs is None), (term.text, number, ours, theirs)
        if ours is not None:
            assert ours.shape == theirs.shape, (term.text, number, ours.shape, theirs.shape)
            assert (ours.dtype == bool) == (theirs.dtype == bool), term.text
            assert np.allclose(ours, theirs, rtol=1e-6, atol=1e-9), (term.text, number, ours, theirs)
    return bool(expected)


def compare_misfits(data, term):
    """Whether the term had a row whose shapes do not fit. Such a row must fail."""
    dataset, rows = data
    misfits = sorted(set(range(len(rows))) - expected_values(term, rows).keys())
    for number in misfits[:3]:
        with pytest.raises((tql.BindError, tql.ExecutionError), match=r"shape|length"):
            dataset[number : number + 1].query(f"SELECT {term.text}").to_arrow()
    return bool(misfits)


def compare_filter(data, term):
    dataset, rows = data
    expected = expected_values(term, rows)
    if all(value is None for value in expected.values()):
        return False
    kept = dataset[list(expected)].query(f"SELECT n WHERE {term.text}").source_rows
    assert kept.tolist() == [number for number, value in expected.items() if value], term.text
    return True


def seeds_for(mode, plenty):
    return range(plenty // 12) if "fused" in mode else range(plenty // 3 if "tiny" in mode else plenty)


def test_tensor_expressions(data, mode):
    seeds = seeds_for(mode, 240)
    assert sum(compare_values(data, TermMaker(seed).anything()) for seed in seeds) > 0.8 * len(seeds)


def test_numbers_from_tensors(data, mode):
    seeds = seeds_for(mode, 180)
    assert sum(compare_values(data, TermMaker(seed).number()) for seed in seeds) > 0.8 * len(seeds)


def test_filters(data, mode):
    seeds = seeds_for(mode, 120)
    assert sum(compare_filter(data, TermMaker(seed).condition(1)) for seed in seeds) > 0.7 * len(seeds)


def test_shapes_that_do_not_fit_are_errors(data, mode):
    assert sum(compare_misfits(data, TermMaker(seed).number()) for seed in seeds_for(mode, 180)) > 0


@pytest.fixture(params=["default", "unoptimized", "tiny_morsels", "fused"])
def uncompiled_mode(request):
    """Fused loops run as plain Python, so that many can be tried."""
    with configured(**MODES[request.param]), mock.patch("tql.engine.fused.loops.try_source", _run_uncompiled):
        yield request.param


def test_tensor_functions(data, uncompiled_mode):
    seeds = range(200 if uncompiled_mode == "default" else 40)
    assert sum(compare_values(data, FunctionMaker(seed).anything()) for seed in seeds) > 0.7 * len(seeds)


def test_numbers_from_reductions_along_axes(data, uncompiled_mode):
    seeds = range(120 if uncompiled_mode == "fused" else 15)
    assert sum(compare_values(data, FunctionMaker(seed).number()) for seed in seeds) > 0.7 * len(seeds)


def test_shapes_that_functions_cannot_take_are_errors(data):
    assert sum(compare_misfits(data, FunctionMaker(seed).anything()) for seed in range(100)) > 0
