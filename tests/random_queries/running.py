"""Running numbered queries of a seed in some modes."""

import contextlib
import re
from dataclasses import dataclass
from random import Random

from tests.random_queries.comparison import Judge, Outcome
from tests.random_queries.modes import ask_tql, has_tiny_chunks
from tests.random_queries.oracle import Answer, Oracle
from tests.random_queries.queries import random_query
from tests.random_queries.shrinking import shrink_query, shrink_tables
from tests.random_queries.tables import datasets_of, random_tables, script_of

_QUERIES_ON_THE_SAME_TABLES = 50


@dataclass
class Trial:
    number: int
    mode: str
    outcome: Outcome
    text: str
    found: Answer
    expected: Answer


def tables_of(seed, number):
    return random_tables(Random(f"tables {seed} {number // _QUERIES_ON_THE_SAME_TABLES}"))


def query_of(seed, number, tables):
    return random_query(Random(f"query {seed} {number}"), tables)


def trials(seed, numbers, modes):
    """A query depends only on the seed and its number, so that any one can be run again alone."""
    with contextlib.closing(Oracle()) as oracle:
        batch = None
        for number in numbers:
            if batch != (batch := number // _QUERIES_ON_THE_SAME_TABLES):
                tables = tables_of(seed, number)
                oracle.load(script_of(tables))
                datasets = {tiny: datasets_of(tables, tiny) for tiny in set(map(has_tiny_chunks, modes))}
            judge = Judge(query_of(seed, number, tables), oracle)
            for mode in modes:
                found = ask_tql(judge.text, datasets[has_tiny_chunks(mode)], mode)
                yield Trial(number, mode, judge.outcome(found), judge.text, found, judge.expected)


def shrunk(seed, trial):
    """A smaller trial with the same outcome, and the statements that make its tables."""
    tables = tables_of(seed, trial.number)
    query, smallest = query_of(seed, trial.number, tables), trial

    def still_fails(datasets):
        nonlocal smallest
        judge = Judge(query, oracle)
        if judge.expected.failure != trial.expected.failure:
            return False
        found = ask_tql(judge.text, datasets, trial.mode)
        if judge.outcome(found) != trial.outcome or found.message[:12] != trial.found.message[:12]:
            return False
        smallest = Trial(trial.number, trial.mode, trial.outcome, judge.text, found, judge.expected)
        return True

    def loaded(tables):
        oracle.load(script_of(tables))
        return datasets_of(tables, has_tiny_chunks(trial.mode))

    with contextlib.closing(Oracle()) as oracle:
        datasets = loaded(tables)
        shrink_query(query, lambda: still_fails(datasets))
        used = {name: rows for name, rows in tables.items() if re.search(rf"\b{name} AS t", smallest.text)}
        return smallest, script_of(shrink_tables(used, lambda tables: still_fails(loaded(tables))))


def describe(trial):
    def shown(answer):
        return answer.message[:700] if answer.failure else f"{len(answer.rows)} rows {str(answer.rows)[:400]}"

    heading = f"Query {trial.number}, {trial.mode}: {trial.outcome.value}"
    return f"{heading}\n{trial.text}\nTQL:    {shown(trial.found)}\nDuckDB: {shown(trial.expected)}"
