"""Times a workload in TQL and its peers, checks the answers against DuckDB's, and reports."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks.answers import Query, check
from benchmarks.harness import import_peers
from benchmarks.peer_trials import answered_by
from benchmarks.results import publish, save_ratios
from benchmarks.sql_engines import OPENERS, PEERS, STORAGE, Answerer, Workload, open_tql, store
from benchmarks.timing import interleaved_medians, markdown_table
from tql.engine.execution.settings import configured, thread_count

WARM_UPS = 3
"""TQL compiles in the background, and waits for a kernel only when a third query wants it."""


@dataclass(frozen=True)
class Timing:
    title: str
    rows: int
    first: float
    medians: Mapping[str, float]


def measure(query: Query, engines: Mapping[str, Answerer], runs: int) -> Timing:
    rivals = {name: partial(engine, query.text) for name, engine in engines.items()}
    start = time.perf_counter()
    answer = rivals["tql"]()
    first, rows = time.perf_counter() - start, len(answer)
    expected = rivals["duckdb"]() if "duckdb" in rivals else answer
    check(query, answer, expected)
    for _ in range(WARM_UPS - 1):
        rivals["tql"]()
    # The first run and the timed ones may take different paths through the engine, so both are checked.
    check(query, rivals["tql"](), expected)
    for name in rivals.keys() - {"tql", "duckdb"}:
        rivals[name]()
    del answer, expected
    medians = dict(zip(rivals, interleaved_medians(list(rivals.values()), runs), strict=True))
    progress = ", ".join(f"{name} {1000 * each:,.1f} ms" for name, each in medians.items())
    print(f"{query.title}: {progress}", file=sys.stderr)
    return Timing(query.title, rows, first, medians)


def pass_on_one_thread(workload: Workload) -> Callable[[], None]:
    """Warms TQL up, and returns work that runs each query once."""
    engine = open_tql(workload)

    def run_all() -> None:
        with configured(threads=1):
            for query in workload.queries:
                engine(query.text)

    for _ in range(WARM_UPS):
        run_all()
    return run_all


def ratios_to(peer: str, timings: Sequence[Timing]) -> dict[str, float]:
    return {each.title: each.medians["tql"] / each.medians[peer] for each in timings if peer in each.medians}


def report(timings: Sequence[Timing], peers: Sequence[str]) -> str:
    header, rows = ["Query", "Result rows", "TQL, ms"], []
    for name in peers:
        header += [f"{PEERS[name]}, ms", f"TQL / {PEERS[name]}"]
    for each in timings:
        row = [each.title, f"{each.rows:,}", f"{1000 * each.medians['tql']:,.1f}"]
        for other in map(each.medians.get, peers):
            row += [f"{1000 * other:,.1f}", f"{each.medians['tql'] / other:.2f}"] if other else ["", ""]
        rows.append([*row, f"{1000 * each.first:,.0f}"])
    lines = [markdown_table([*header, "TQL's first run, ms"], rows), ""]
    for name in peers:
        line = f"- {PEERS[name]} {STORAGE[name]}."
        if ratios := ratios_to(name, timings):
            mean, worst = statistics.geometric_mean(ratios.values()), max(ratios.values())
            line += (
                f" TQL's time over its time: geometric mean {mean:.2f}, worst {worst:.2f}, on {len(ratios)} queries."
            )
        if missing := len(timings) - len(ratios):
            line += f" On {missing} it failed, ran out of time or memory, or had another answer than DuckDB."
        lines.append(line)
    return "\n".join(lines)


def run_suite(workload: Workload, options: argparse.Namespace) -> None:
    if options.peers and "duckdb" not in options.peers:
        options.peers.insert(0, "duckdb")  # which has the answers
    peers = import_peers(PEERS, options)
    store(workload, peers, options.rebuild)
    answered = {name: answered_by(name, workload) for name in peers if name != "duckdb"}
    engines = {name: OPENERS[name](workload) for name in ["tql", *peers] if answered.get(name, True)}
    timings = []
    for query in workload.queries:
        able = {name: each for name, each in engines.items() if name not in answered or query in answered[name]}
        timings.append(measure(query, able, options.runs))
    checked = "answers equal" if "duckdb" in peers else "answers not checked"
    heading = workload.heading(f"{thread_count()} threads, medians of {options.runs} runs, {checked}")
    publish(workload.name, f"{heading}\n\n{report(timings, peers)}", options.output)
    save_ratios(workload.name, workload.title, ratios_to("duckdb", timings), options.output)
