"""Help with queries: the words to complete, and the Python that gives the same rows."""

from __future__ import annotations

from tql.engine.functions.registry import callable_functions
from tql.language.parsing.lexer import RESERVED
from tql.storage.commits.refs import MAIN
from tql.viewer.parameters import Selection
from tql.viewer.replies import Json
from tql.viewer.served import Served

_OF_COMMANDS = {"CREATE", "FOR", "INTO", "RETURNING", "GROUP", "ORDER"}
_BY_CHANCE = "# The query draws without a seed or reads the clock, so this may differ from what was shown.\n"
_UNRESERVED = (
    *(f"{word} BY" for word in ("GROUP", "ORDER", "ARRANGE", "SAMPLE", "EXPAND", "UNGROUP", "PARTITION")),
    *("EXCLUDE", "EXISTS", "EXPLAIN", "FILTER", "NULLS FIRST", "NULLS LAST", "OVER", "OVERLAP", "PERCENT"),
    *("RECURSIVE", "REPLACE", "SEED", "SPLIT", "VALUES", "VERSION"),
)


def words() -> Json:
    functions = [
        {"name": name, "usage": each.usage(name), "description": each.description}
        for name, each in sorted(callable_functions().items())
    ]
    return {"keywords": sorted({*(RESERVED - _OF_COMMANDS), *_UNRESERVED}), "functions": functions}


def as_python(served: Served, version: str, selection: Selection, is_by_chance: bool) -> str:
    """It never has `storage_options`, which may hold credentials."""
    return _code(served, version, selection) + _BY_CHANCE * is_by_chance


def _code(served: Served, version: str, selection: Selection) -> str:
    query = f".query({_literal(selection.query)})" if selection.query else ""
    if (history := served.history) is None:
        return f"view = view{query}  # of the view that is shown\n"
    if not selection.commit:
        return f"view = ds{query or '[:]'}  # of the handle that has the uncommitted changes\n"
    arguments = [_literal(history.store.url)]
    if not selection.view and (version := version or history.version or MAIN) != MAIN:
        arguments.append(f"version={_literal(version)}")
    note = "  # add your storage_options" if history.store.storage_options else ""
    view = f".load_view({_literal(selection.view)})" if selection.view else ""
    opening = f"ds = tql.open({', '.join(arguments)}, read_only=True){note}"
    return f"import tql\n\n{opening}\nview = ds{view + query or '[:]'}\n"


def _literal(text: str) -> str:
    """As people write it, where that needs no escapes."""
    if "\\" in text or '"""' in text or not text.replace("\n", "").isprintable():
        return repr(text)
    if "\n" not in text and '"' not in text:
        return f'"{text}"'
    return repr(text) if text.endswith('"') else f'"""{text}"""'
