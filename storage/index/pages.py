"""The bytes of an index page."""

from __future__ import annotations

import json
import zlib
from itertools import islice

from tql.storage.errors import LimitError, check_limit
from tql.storage.index.encoding import each_entry, entries_to_json
from tql.storage.index.entries import Node

MOST_PAGE_BYTES = 16 << 20
"""Of JSON. A page usually has under 200 KB, and one with a sample of the most tiles under 14 MB."""
_MOST_ENTRIES = 1 << 14  # a writer puts 2,048 in a page


def page_bytes(node: Node) -> bytes:
    text = json.dumps(entries_to_json(node.entries), separators=(",", ":")).encode()
    check_limit(len(text), MOST_PAGE_BYTES, "an index page would have {} bytes")
    return zlib.compress(text, 9)


def parse_page(data: bytes, height: int, location: str) -> Node:
    """Malformed bytes raise one of the errors that `well_formed` expects."""
    text = (stream := zlib.decompressobj()).decompress(data, MOST_PAGE_BYTES + 1)
    if len(text) > MOST_PAGE_BYTES:
        raise LimitError(f"the index page {location} expands to over {MOST_PAGE_BYTES:,} bytes, which is the limit")
    entries = tuple(islice(each_entry(json.loads(text)), _MOST_ENTRIES + 1))
    if not stream.eof or len(entries) > _MOST_ENTRIES:
        raise ValueError("the page is cut short, or has too many entries")
    # Heights that fall at each step leave no way around in a circle.
    if any(getattr(child, "height", 0) != height - 1 for child in entries):
        raise ValueError("the page does not fit its height")
    return Node(entries, height)
