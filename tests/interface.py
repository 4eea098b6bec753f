"""The public interface, a fact to a line. `python -m tests.interface` adds what is new to interface.txt."""

import dataclasses
import inspect
import re
import uuid
from pathlib import Path

import click

import tql
from tql.cli.main import main
from tql.engine.functions.registry import all_functions
from tql.exporters.export import FORMATS as EXPORTERS
from tql.federation.formats import _BY_FUNCTION, _SHARED_OPTIONS
from tql.importers.formats import FORMATS as IMPORTERS
from tql.loader.options import LoaderOptions
from tql.storage.htypes import HTYPES, htype_named
from tql.storage.providers.caching import CacheSettings
from tql.storage.providers.options import Options
from tql.storage.providers.registry import OBJECT_STORES

SNAPSHOT = Path(__file__).with_suffix(".txt")
_LAYERS = ("tql", "loader", "engine", "storage")


def facts():
    return {*_module(), *_objects(), *_options(), *_functions(), *_commands(), *_variables()}


def _parameters(name, function):
    """A line for each, so that one more can be added."""
    yield f"{name}()"
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(given):
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.kind is each.KEYWORD_ONLY:
            yield f"{name}(*, {each.name}{default})"
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"
        else:
            yield f"{name}({place}: {'_' if each.kind is each.POSITIONAL_ONLY else each.name}{default})"


def _module():
    for name in (*tql.__all__, "__version__"):
        value = getattr(tql, name)
        if inspect.isfunction(value):
            yield from _parameters(f"tql.{name}", value)
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield from (f"tql.{name} is a {base.__name__}" for base in value.__mro__[1:-2])
        else:
            yield f"tql.{name}"


def _held_objects():
    ds = tql.create(f"mem://{uuid.uuid4().hex}")
    ds.create_tensor("group/x")
    ds.append({"group/x": 1})
    ds.commit()
    ds.save("all")
    list(loader := ds.batches())
    connection, computation = tql.connect(), tql.compute(lambda row: row)
    yield from (ds, ds[:], ds["group"], ds["group/x"], ds.info, ds.io_stats(), connection, connection.cursor())
    yield from (ds.log()[0], ds.views["all"], ds.diff(), ds.verify(), ds.gc(dry_run=True))
    yield from (loader, loader.stats(), ds.torch_dataset())
    yield from (computation, computation(), tql.link("a"), tql.read(__file__))


def _members(kind, names):
    for name in names:
        member = inspect.getattr_static(kind, name, None)
        is_protocol = name.startswith("__") and name in _PROTOCOLS
        if is_protocol or (not name.startswith("_") and not _is_ours(member)):
            yield f"{kind.__name__}.{name}"
        elif not name.startswith("_"):
            yield from _parameters(f"{kind.__name__}.{name}", member)


_PROTOCOLS = {
    f"__{name}__"
    for name in (
        "len",
        "iter",
        "next",
        "getitem",
        "contains",
        "enter",
        "array",
        "arrow_c_stream",
        "setitem",
        "call",
        "bool",
    )
}


def _is_ours(member):
    return inspect.isfunction(member) and member.__module__.startswith("tql")


def _objects():
    from tql.transforms.rows import Row
    from tql.viewer.server import Viewer

    for held in _held_objects():
        yield from _members(type(held), dir(held))
    for kind in (Row, Viewer):
        yield from _members(kind, dir(kind))


def _options():
    for kind, formats in (("ingest", IMPORTERS), ("export", EXPORTERS)):
        for name, format in formats.items():
            yield f"{kind} {name}"
            yield from (f"{kind} {name}: {key}={option.default!r}" for key, option in format.options.items())
    for name, format in _BY_FUNCTION.items():
        yield from (f"SQL {name}: {option}" for option in (*format.options, *_SHARED_OPTIONS))
    for name in (*HTYPES, "sequence[image]", "link[image]"):
        yield f"htype {name}"
        yield from (f"htype {name}: {option}={default!r}" for option, default in htype_named(name).options.items())
    for kind, record in (("loader", LoaderOptions), ("storage_options", Options)):
        for each in (each for each in dataclasses.fields(record) if each.name[0] != "_" and each.name != "own"):
            yield f"{kind}: {each.name}" + ("" if each.default is dataclasses.MISSING else f"={each.default!r}")
    yield from (f"storage_options: {key}" for store in OBJECT_STORES.values() for key in store.options + store.secrets)
    yield "loader: drop_last"
    yield from (f"cache: {name}" for name in CacheSettings._fields)


def _functions():
    return (f"SQL {name}" for name in all_functions())


def _commands():
    for name, command in main.commands.items():
        for place, each in enumerate(command.get_params(click.Context(command))):
            if isinstance(each, click.Argument):
                yield f"$ tql {name} {place}: {each.name}" + " (optional)" * (not each.required)
            elif each.name != "help":
                has_default = each.default and isinstance(each.default, str | int | float)
                default = f" (by default {each.default!r})" if has_default else ""
                yield from (f"$ tql {name} {flag}{default}" for flag in each.opts + each.secondary_opts)


def _variables():
    sources = (path.read_text() for layer in _LAYERS for path in (SNAPSHOT.parents[1] / layer).rglob("*.py"))
    return (f"${name}" for text in sources for name in re.findall(r'"(TQL_[A-Z_]+)"', text))


def recorded():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(recorded() | facts())))
