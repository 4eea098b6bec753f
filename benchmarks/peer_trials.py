"""Finds the queries that a peer answers rightly, in a process where a runaway plan, such as a cross join, is cheap."""

from __future__ import annotations

import operator
import os
import sys
import time

from benchmarks.answers import Query, agree
from benchmarks.engine_process import EngineFailure, EngineProcess
from benchmarks.sql_engines import OPENERS, PEERS, Workload, ask_duckdb, connect_duckdb

_LEAST_SECONDS = 10
_TIMES_DUCKDB = 30


def answered_by(peer: str, workload: Workload) -> set[Query]:
    half_of_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    process, answered = EngineProcess(OPENERS[peer], workload, address_space=half_of_memory), set()
    with process, connect_duckdb(workload) as referee:
        for query in workload.queries:
            start = time.perf_counter()
            expected = ask_duckdb(referee, query.text)
            timeout = _LEAST_SECONDS + _TIMES_DUCKDB * (time.perf_counter() - start)
            try:
                if not agree(query, process.run(operator.call, query.text, timeout=timeout), expected):
                    raise EngineFailure("another answer than DuckDB's")
                answered.add(query)
            except EngineFailure as failure:
                print(f"{query.title}: {PEERS[peer]} is left out: {str(failure)[:200]}", file=sys.stderr)
    return answered
