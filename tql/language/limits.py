"""How large a query may be. Binding, optimizing and evaluating recurse, and leave a third of the stack to callers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tql.engine.plan.costs import out_of_stack
from tql.storage.errors import Span

MOST_CHARACTERS = 1 << 24
MOST_TOKENS = 1_000_000
MOST_NAME_PARTS = 64
MOST_NESTED_QUERIES = 100
"""Within each other, or reading each other as common tables and views do."""
MOST_QUERIES = 5_000
MOST_EXPRESSIONS = 2 * MOST_TOKENS
"""This and the last count the text of a view or a named window each time that it is used."""
MOST_PLAN_DEPTH = 200
MOST_PLAN_STEPS = 20_000
MOST_EVALUATIONS = 500_000
MOST_COLUMNS = 50_000
MOST_GROUPING_SETS = 4096
MOST_SERIES_ROWS = 1 << 40


@contextlib.contextmanager
def within_stack(span: Span | None = None) -> Iterator[None]:
    """For what is near several limits at once, or is called from deep in a program."""
    try:
        yield
    except RecursionError:
        raise out_of_stack(span) from None
