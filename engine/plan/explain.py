"""A plan as text: one line for each node, with the stored tensors that it reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from tql.engine.plan import clauses, nodes, searches
from tql.engine.plan.expressions import (
    Accumulate,
    ColumnRef,
    Columnwise,
    Constant,
    Expr,
    Logical,
    Map,
    Windowed,
    columns_of,
)


def explain(plan: nodes.Plan, note: Callable[[nodes.Plan], str] = lambda _: "") -> str:
    """Inputs are indented below their node, the left one first. A shared table is spelled out at its first use."""
    lines = list(_outline(plan, 0, set()))
    stored = set[int]().union(*(node.column_ids for _, node in lines if isinstance(node, nodes.Scan)))
    return "\n".join("  " * depth + _describe_node(node) + _reads(node, stored) + note(node) for depth, node in lines)


def _outline(node: nodes.Plan, depth: int, shown: set[nodes.Slot]) -> Iterator[tuple[int, nodes.Plan]]:
    yield depth, node
    children = node.children
    if isinstance(node, nodes.Reference) and node.slot.definition and node.slot not in shown:
        shown.add(node.slot)
        children = node.slot.definition.children
    for child in children:
        yield from _outline(child, depth + 1, shown)


def _reads(node: nodes.Plan, stored: set[int]) -> str:
    names = sorted({column.name for column in columns_of(node.expressions) if column.id in stored})
    is_lazy = isinstance(node, nodes.Output | nodes.Union | clauses.Collect | clauses.Unnest)
    verb = "reads on demand" if is_lazy else "reads"
    return f"  [{verb} {', '.join(names)}]" if names else ""


def _describe_node(node: nodes.Plan) -> str:
    match node:
        case nodes.Scan():
            skipping = f", skipping blocks by {_conjunction(node.skip_by)}" if node.skip_by else ""
            return f"Scan {node.name} ({len(node.table)} rows){skipping}"
        case nodes.Reference():
            return f"Read {node.slot.name}"
        case nodes.Filter():
            return f"Filter {_conjunction(node.conditions)}"
        case nodes.Fetch():
            return f"Fetch {', '.join(column.name for column in node.columns)} for the remaining rows"
        case nodes.Computing():
            return f"{type(node).__name__} {_listed(expr for _, expr in node.columns)}"
        case nodes.Aggregate():
            by = f" by {_listed(expr for _, expr in node.keys)}" if node.keys else ""
            sets = f", in {len(node.sets)} grouping sets" * bool(node.sets)
            return f"Aggregate {', '.join(dict.fromkeys(ref.name for ref, _ in node.states))}".rstrip() + by + sets
        case nodes.Distinct():
            return f"Distinct by {_listed(node.keys)}"
        case nodes.Sort():
            keys = [f"{k.column.name}{' DESC' * k.descending}{' NULLS FIRST' * k.nulls_first}" for k in node.keys]
            return f"{'Sort' if node.keep is None else f'Top {node.keep}'} by {', '.join(keys)}"
        case nodes.Limit():
            rest = f" OFFSET {node.offset}" * bool(node.offset) + " for each call" * bool(node.within)
            return f"Limit {'ALL' if node.count is None else node.count}{rest}"
        case nodes.Join():
            kind = "cross" if node.kind == "inner" and not node.conditions else node.kind
            return f"{kind.capitalize()} join" + f" on {_conjunction(node.expressions)}" * bool(node.expressions)
        case nodes.Arguments():
            return f"Collect {node.slot.name}"
        case nodes.Lookup():
            return f"Look up {node.source.slot.name}"
        case nodes.Numbered():
            return f"Note the {node.number.name}"
        case nodes.OneRow():
            return "One row"
        case nodes.SetOperation():
            return node.operator.capitalize() + " all" * node.keeps_all
        case nodes.Recursion():
            return f"Repeat with {node.slot.name}"
        case nodes.Output():
            return f"View {', '.join(name for name, _ in node.columns)}"
    return _describe_clause(node)


def _describe_clause(node: nodes.Plan) -> str:
    match node:
        case clauses.Arrange():
            return f"Arrange by {_listed(node.keys)}"
        case clauses.Sample():
            size = f"{node.percent:g}%" if node.count is None else node.count
            return f"Sample {size} by {describe(node.weight)}, with{'out' * (not node.replaces)} replacement"
        case clauses.Expand():
            return f"Expand by {node.before} {node.after}" + ", with overlap" * node.overlaps
        case clauses.Counted():
            return "Count the rows for a draw"
        case searches.KeyLookup():
            return f"Look up {_conjunction(node.conditions)} in the key index of {node.column.name}"
        case searches.Nearest():
            aim = f"the nearest {node.count}, at a recall of {node.recall:g}"
            return f"Search the vector index of {node.vectors.name} for {aim}"
        case searches.Relevance():
            return f"Score {node.score.name}" + f" from the text index of {describe(node.text)}" * node.uses_index
        case clauses.Drawn():
            return "Draw for each row, anew in each epoch"
        case clauses.Kept():
            return f"Keep {node.slot.name}"
    return type(node).__name__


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
        case Logical(operator="and"):
            return _conjunction(expr.args)
        case Logical():
            return " OR ".join(map(describe, expr.args))
        case Accumulate():
            return f"{expr.accumulator.name}({_listed(expr.args)})"
        case Windowed():
            return str(expr.call)
    return f"{type(expr).__name__}({_listed(expr.args)})"


def _listed(exprs: Iterable[Expr]) -> str:
    return ", ".join(map(describe, exprs))


def _conjunction(conditions: Iterable[Expr]) -> str:
    texts = list(dict.fromkeys(map(describe, conditions)))
    return " AND ".join(f"({text})" if len(texts) > 1 and " or " in text.lower() else text for text in texts)
