"""A plan as text: one line for each node, with the stored tensors that it reads."""

from __future__ import annotations

from collections.abc import Iterable

from tql.engine.plan import nodes
from tql.engine.plan.expressions import Accumulate, ColumnRef, Columnwise, Constant, Expr, Map, columns_of


def explain(plan: nodes.Plan) -> str:
    chain = [plan]
    while not isinstance(last := chain[-1], nodes.Scan):
        chain.append(last.child)
    lines = []
    for depth, node in enumerate(chain):
        stored = sorted(c.name for c in columns_of(nodes.expressions_of(node)) if last.table.has(c.id))
        verb = "reads on demand" if isinstance(node, nodes.Output) else "reads"
        reads = f"  [{verb} {', '.join(stored)}]" if stored else ""
        lines.append("  " * depth + _describe_node(node) + reads)
    return "\n".join(lines)


def _describe_node(node: nodes.Plan) -> str:
    match node:
        case nodes.Scan():
            skipping = f", skipping blocks by {_conjunction(node.skip_by)}" if node.skip_by else ""
            return f"Scan {node.name} ({len(node.table)} rows){skipping}"
        case nodes.Filter():
            return f"Filter {_conjunction(node.conditions)}"
        case nodes.Fetch():
            return f"Fetch {', '.join(column.name for column in node.columns)} for the remaining rows"
        case nodes.Project():
            return f"Project {_listed(expr for _, expr in node.columns)}"
        case nodes.Aggregate():
            by = f" by {_listed(expr for _, expr in node.keys)}" if node.keys else ""
            return f"Aggregate {', '.join(dict.fromkeys(ref.name for ref, _ in node.states))}".rstrip() + by
        case nodes.Sort():
            keys = [f"{k.column.name}{' DESC' * k.descending}{' NULLS FIRST' * k.nulls_first}" for k in node.keys]
            return f"{'Sort' if node.keep is None else f'Top {node.keep}'} by {', '.join(keys)}"
        case nodes.Limit():
            return f"Limit {'ALL' if node.count is None else node.count}{f' OFFSET {node.offset}' * bool(node.offset)}"
        case nodes.Output():
            return f"View {', '.join(name for name, _ in node.columns)}"


def describe(expr: Expr) -> str:
    """The expression as it was written, or else as it was built."""
    if expr.span is not None:
        return " ".join(expr.span.text.split())
    match expr:
        case ColumnRef():
            return expr.name
        case Constant():
            return "NULL" if expr.value is None else str(expr.type) if expr.rank else repr(expr.value)
        case Map(name="cast"):
            return describe(expr.args[0])
        case Map(args=(left, right)) if not expr.name.isidentifier():
            return f"{describe(left)} {expr.name} {describe(right)}"
        case Map() | Columnwise():
            return f"{expr.name}({_listed(expr.args)})"
        case Accumulate():
            return f"{expr.accumulator.name}({_listed(expr.args)})"
    return f"{type(expr).__name__}({_listed(expr.args)})"


def _listed(exprs: Iterable[Expr]) -> str:
    return ", ".join(map(describe, exprs))


def _conjunction(conditions: tuple[Expr, ...]) -> str:
    texts = list(dict.fromkeys(map(describe, conditions)))
    return " AND ".join(f"({text})" if len(texts) > 1 and " or " in text.lower() else text for text in texts)
