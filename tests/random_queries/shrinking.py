"""Making a query and its tables smaller for as long as they show the same mismatch."""

from tests.random_queries.nodes import QUERY, Node


def _smaller(node):
    """What may stand in a node's place: nothing, or a part of it that has its type and no larger values."""
    if node.is_optional:
        yield []
    if node.type is not None and not node.may_fail:
        parts = [each for each in node.walk() if each is not node and each.type == node.type]
        for part in sorted(dict.fromkeys(parts), key=lambda part: len(part.text()))[:8]:
            if node.type == QUERY or part.bound <= max(node.bound, 100):
                yield [part]
    if node.type not in (None, QUERY) and any(isinstance(part, Node) for part in node.parts):
        yield ["TRUE" if node.type == "BOOLEAN" else "1" if node.type == "BIGINT" else f"NULL::{node.type}"]


def shrink_query(query, still_fails):
    """Changes the query in place. A node that stands in two places, such as a group key, changes in both."""
    length = None
    while length != (length := len(query.node.text())):
        pending = [query.node]
        while pending:
            node = pending.pop()
            before, size = (node.parts, node.separator), len(node.text())
            for parts in list(_smaller(node)):
                node.parts = parts
                if len(node.text()) < size and still_fails():
                    break
                node.parts, node.separator = before
            pending += [part for part in node.parts if isinstance(part, Node)]


def shrink_tables(tables, still_fails):
    for name in tables:
        for place in reversed(range(len(tables[name]))):
            fewer = tables | {name: tables[name][:place] + tables[name][place + 1 :]}
            if still_fails(fewer):
                tables = fewer
    return tables
