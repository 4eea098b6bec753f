"""JSON Lines that go on as they begin, through Arrow's parser, which makes no Python object for a value.

Arrow is told every type: left to choose, it rounds large integers, and can crash where types change between blocks.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tql.federation.text_files import buffer_of, matches_whole, split_by_file
from tql.federation.text_types import inferred_times
from tql.storage.columns.arrow import from_arrow, type_of_arrow
from tql.storage.errors import SampleError

_ONE_OBJECT_A_LINE = r"(?:[ \t\r]*(?:\{[^\n]*\}[ \t\r]*)?\n)*"
_BLOCK_BYTES = 4 << 20
_EXACT_INTEGERS = 2**53


def read_regular(contents: Sequence[bytes], types: Mapping[str, pa.DataType]) -> list[pa.Table] | None:
    """A table for each file's bytes. None if some value is not of its key's type, which is the general reader's job."""
    if any(type_of_arrow(each).dtype.kind in ("json", "decimal") for each in types.values()):
        return None
    schema = pa.schema([(name, _with_plain_lists(each)) for name, each in types.items()])
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    reading, tables = pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES), []
    try:
        for body in map(buffer_of, contents):
            if not matches_whole(body, _ONE_OBJECT_A_LINE):
                return None
            tables.append(pyarrow.json.read_json(pa.BufferReader(body), reading, parsing))
        whole = pa.concat_tables(tables)
        whole.validate(full=True)
        if not all(map(_is_faithful, whole.columns)):
            return None
    except (pa.ArrowException, SampleError):
        return None
    columns = {name: inferred_times(whole[name]) if types[name] == pa.large_string() else whole[name] for name in types}
    return split_by_file(columns, list(map(len, tables)))


def _with_plain_lists(arrow_type: pa.DataType) -> pa.DataType:
    return pa.list_(_with_plain_lists(arrow_type.value_type)) if pa.types.is_large_list(arrow_type) else arrow_type


def _is_faithful(column: pa.ChunkedArray) -> bool:
    elements = column
    while pa.types.is_list(elements.type):
        if (elements := pc.list_flatten(elements)).null_count:
            return False
    if type_of_arrow(column.type).rank > 1:
        from_arrow(column)  # which refuses lists that are not rectangular
    return elements.type != pa.float64() or not pc.any(pc.greater_equal(pc.abs(elements), _EXACT_INTEGERS)).as_py()
