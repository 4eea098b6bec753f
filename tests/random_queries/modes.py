"""The ways in which TQL runs a query."""

import contextlib
import functools
import traceback
from unittest import mock

import numpy as np

import tql
from tests.conftest import MODES as SETTINGS
from tests.random_queries.oracle import Answer
from tql.engine.execution.settings import configured

# Numba takes half a second for each new loop. The "uncompiled" modes run the same generated source as plain Python.
MODES = {
    "default": "default",
    "unoptimized": "unoptimized",
    "tiny_morsels": "tiny_morsels",
    "tiny_chunks": "default",
    "fused_uncompiled": "fused",
    "fused_tiny_morsels_uncompiled": "fused_tiny_morsels",
    "fused": "fused",
    "fused_tiny_morsels": "fused_tiny_morsels",
}
QUICK_MODES = [mode for mode in MODES if mode not in ("fused", "fused_tiny_morsels")]


def has_tiny_chunks(mode):
    return "tiny" in mode


@functools.lru_cache(256)
def _code_of(source):
    return compile(source, "<fused loop>", "exec")


def _run_uncompiled(source, arguments, callees):
    names = {**callees, "np": np}
    exec(_code_of(source), names)
    with np.errstate(all="ignore"):
        return int(names["kernel"](*arguments))


def ask_tql(text, datasets, mode):
    uncompiled = mock.patch("tql.engine.fused.loops.try_source", _run_uncompiled)
    with configured(**SETTINGS[MODES[mode]]), uncompiled if "uncompiled" in mode else contextlib.nullcontext():
        try:
            table = tql.query(text, tables=datasets).to_arrow()
            return Answer(list(zip(*(column.to_pylist() for column in table.columns), strict=True)))
        except tql.ExecutionError as error:
            return Answer(None, "value", str(error))
        except tql.Error as error:
            return Answer(None, "refusal", str(error))
        except Exception as error:
            return Answer(None, "crash", f"{error!r}\n{traceback.format_exc(-3)}")
