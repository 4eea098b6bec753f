"""Delimited text and JSON Lines, through the reader that FROM uses."""

from __future__ import annotations

import pyarrow as pa

from tql.federation.files import File, split_name
from tql.federation.options import ReadOptions
from tql.importers.format import Format
from tql.importers.places import Place
from tql.storage.providers.memory import PrivateProvider

FORMATS: tuple[Format, ...] = ()


def read_table(place: Place) -> pa.Table:
    """A small CSV, TSV or JSON Lines file, whole, with the types that FROM would give its columns."""
    from tql.federation.csv_files import read_csv_files
    from tql.federation.json_files import read_json_files
    from tql.federation.stamps import stamp_of

    read = read_json_files if split_name(place.path)[1] in (".jsonl", ".ndjson", ".json") else read_csv_files
    (copy := PrivateProvider({})).put(place.name, [place.read()])
    return read([File(place.path, copy, place.name, stamp_of(copy, place.name))], ReadOptions())[0]
