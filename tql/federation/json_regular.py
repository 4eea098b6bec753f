"""JSON Lines that go on as they begin, through Arrow's parser, which makes no Python object for a value.

Arrow is told every type: left to choose, it rounds large integers, and can crash where types change between blocks.
"""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tql.federation.text_files import as_one_value, buffer_of
from tql.federation.text_numbers import EXACT_INTEGERS
from tql.storage.columns.arrow import from_arrow, type_of_arrow
from tql.storage.errors import SampleError

_ONE_OBJECT_A_LINE = r"^(?:[ \t\r]*(?:\{[^\n]*\}[ \t\r]*)?\n)*$"


def read_regular(data: bytes, types: Mapping[str, pa.DataType]) -> pa.Table | None:
    """None if some value is not of its key's type, or anything else is amiss, which is the general reader's job."""
    if any(type_of_arrow(each).dtype.kind in ("json", "decimal") for each in types.values()):
        return None
    schema = pa.schema([(name, _with_plain_lists(each)) for name, each in types.items()])
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    body = buffer_of(data)
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=body.size + 1)
    if not pc.match_substring_regex(as_one_value(body, pa.large_binary()), _ONE_OBJECT_A_LINE)[0].as_py():
        return None
    try:
        table = pyarrow.json.read_json(pa.BufferReader(body), reading, parsing)
        table.validate(full=True)
        return table.cast(pa.schema(types.items())) if all(map(_is_faithful, table.columns)) else None
    except (pa.ArrowException, SampleError):
        return None


def _with_plain_lists(arrow_type: pa.DataType) -> pa.DataType:
    return pa.list_(_with_plain_lists(arrow_type.value_type)) if pa.types.is_large_list(arrow_type) else arrow_type


def _is_faithful(column: pa.ChunkedArray) -> bool:
    elements = column
    while pa.types.is_list(elements.type):
        if (elements := pc.list_flatten(elements)).null_count:
            return False
    if type_of_arrow(column.type).rank > 1:
        from_arrow(column)  # which refuses lists that are not rectangular
    return elements.type != pa.float64() or not pc.any(pc.greater_equal(pc.abs(elements), EXACT_INTEGERS)).as_py()
