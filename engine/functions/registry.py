"""One record for each function: its names, its rule for types and shapes, and its documentation."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from tql.engine.plan.expressions import Expr
from tql.storage.errors import ArgumentError, BindError

Builder = TypeVar("Builder", bound=Callable[..., Expr])

_FAMILIES = (
    "aggregates",
    "statistics",
    "quantiles",
    "picking",
    "window_functions",
    "reductions",
    "shapes",
    "reshaping",
    "items",
    "searching",
    "logic",
    "membership",
    "vectors",
    "matrices",
    "boxes",
    "images",
    "augmentations",
    "json_access",
    "relevance",
    "randomness",
    "numeric",
    "rounding",
    "trigonometry",
    "bits",
    "intervals",
    "conditionals",
    "text",
    "substrings",
    "editing",
    "formatting",
    "patterns",
    "encodings",
    "hashes",
    "date_parts",
    "date_steps",
    "making_times",
    "time_formats",
    "time_zones",
    "labels",
)
_functions: dict[str, Function] = {}
_user_functions: dict[str, Function] = {}


@dataclass(frozen=True)
class Function:
    """`build` checks its arguments and composes the result from the nodes that both tiers run.

    Its parameters are the function's signature, and its docstring is the description.
    """

    names: tuple[str, ...]
    build: Callable[..., Expr]
    example: str

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.build)

    @functools.cached_property
    def _counts(self) -> range:
        """How many arguments it takes."""
        parameters = self._signature.parameters.values()
        named = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        has_rest = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        return range(sum(each.default is each.empty for each in named), sys.maxsize if has_rest else len(named) + 1)

    @property
    def description(self) -> str:
        return " ".join((self.build.__doc__ or "").split())

    def usage(self, name: str) -> str:
        parts = []
        for parameter in self._signature.parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                parts.append("...")
            else:
                parts.append(parameter.name if parameter.default is parameter.empty else f"[{parameter.name}]")
        return f"{name}({', '.join(parts)})"

    def call(self, name: str, args: list[Expr]) -> Expr:
        if len(args) not in self._counts:
            count = f"{len(args)} argument{'s' * (len(args) != 1)}"
            raise BindError(f"{name} cannot take {count}", hint=f"It is called as {self.usage(name)}.")
        return self.build(*args)


def function(*names: str, example: str) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        _functions.update(dict.fromkeys(names, Function(names, build, example)))
        return build

    return register


@functools.cache
def all_functions() -> Mapping[str, Function]:
    """Every built-in function by each of its names, in upper case."""
    for family in _FAMILIES:
        importlib.import_module(f"{__package__}.{family}")
    return _functions


def register_user_function(record: Function) -> None:
    """It replaces an earlier one of its name, as when a notebook's cell is run again."""
    if (name := record.names[0]) in all_functions() or name in ("GROUPING", "GROUPING_ID", "ROLLUP", "CUBE"):
        raise ArgumentError(f"{name} is built in", hint='Give yours another name, as with name="...".')
    _user_functions[name] = record


def callable_functions() -> Mapping[str, Function]:
    """The built-in ones and the user's."""
    return {**all_functions(), **_user_functions} if _user_functions else all_functions()
