"""Knowing a transform's source again, so that a checkpoint is never taken up for other rows."""

from __future__ import annotations

import pickle

import pyarrow as pa
from xxhash import xxh3_64, xxh3_64_hexdigest

from tql.engine.tables.carried import without_padding
from tql.engine.tables.fields import ArrowField, Field
from tql.federation.fields import FileField
from tql.handles.materializing import lineage_of
from tql.handles.origins import Traced, versions_of
from tql.storage.columns.column import Rows
from tql.storage.index.entries import Entry, HeldEntry, Node
from tql.storage.reading.tensor_reader import TensorReader

_ROWS_AT_ONCE = 4096


def identity_of(source: Traced) -> object:
    """Its lineage tells nothing of what a table holds, or of uncommitted changes."""
    relation, has_changes = source.relation, any(each.has_changes for each in versions_of(source.origin))
    positions = [_digest_of_rows(each.rows) for each in relation.rows.tables()]
    contents = [
        _contents(without_padding(field), each.rows, has_changes)
        for each in relation.rows.sources
        for field in each.fields.values()
    ]
    return lineage_of(source.origin), list(relation.columns), len(relation), positions, contents


def _contents(field: Field, rows: Rows, has_changes: bool) -> object:
    if isinstance(field, TensorReader) and has_changes:
        return _digest_of_entry(field.tensor.index), _digest_of_rows(field.deletions.positions_of(rows))
    if isinstance(field, FileField):
        return [(file.key, repr(file.stamp)) for file in field.table.files]
    if isinstance(field, ArrowField):
        digest = xxh3_64()
        for batch in pa.table({"values": field.array}).to_batches(_ROWS_AT_ONCE):
            digest.update(batch.serialize())
            if pa.types.is_dictionary(field.array.type):
                digest.update(pa.record_batch({"values": batch[0].dictionary_decode()}).serialize())
        return digest.hexdigest()
    return None


def _digest_of_entry(entry: Entry) -> object:
    if isinstance(entry, Node):
        return list(map(_digest_of_entry, entry.entries))
    return xxh3_64_hexdigest(pickle.dumps(entry) if isinstance(entry, HeldEntry) else repr(entry).encode())


def _digest_of_rows(rows: Rows) -> str:
    return repr(rows) if isinstance(rows, range) else xxh3_64_hexdigest(rows.tobytes())
