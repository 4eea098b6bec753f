"""Checks that each folder imports only from itself and from those below it.

Usage: python .ci/check_imports.py [CHECKOUT]
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ("storage", "engine", "loader", "tql")  # from the bottom up
_IMPORTING_FUNCTIONS = ("import_module", "__import__")


def violations(root: Path) -> Iterator[str]:
    for height, layer in enumerate(LAYERS):
        for path in sorted((root / layer).rglob("*.py")):
            place = path.relative_to(root)
            package = place.parent.parts if layer == "tql" else ("tql", *place.parent.parts)
            for line, name in _imports(ast.parse(path.read_bytes(), str(place)), package):
                top, second, *_ = (*name.split("."), "")
                if top == "tql":
                    imported = second if second in LAYERS else "tql"
                    if LAYERS.index(imported) > height:
                        yield f"{place}:{line}: {layer} imports {name}, but {imported} lies above it"
                elif top in LAYERS:
                    yield f"{place}:{line}: {name} exists only in a checkout; import tql.{name}"


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    """Every imported name in full, also from inside functions, as it resolves once installed."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from ((node.lineno, alias.name) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                base = package[: max(1, len(package) - level + 1)] if level else ()
                yield from ((node.lineno, ".".join(filter(None, [*base, module, alias.name]))) for alias in names)
            case ast.Call(
                func=ast.Name(id=function) | ast.Attribute(attr=function), args=[ast.Constant(value=str(name)), *_]
            ) if function in _IMPORTING_FUNCTIONS:
                yield node.lineno, name


if __name__ == "__main__":
    checkout = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    sys.exit("\n".join(violations(checkout)) or None)
