"""Narrows rows to those that may be among the nearest to a query, for a sort above to rank."""

from __future__ import annotations

import numpy as np

from tql.engine.plan import searches
from tql.engine.search.kinds import opened_index
from tql.engine.search.vectors import VectorIndex
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import stored_tensor
from tql.engine.vectorized.evaluator import Evaluator
from tql.storage.columns.column import row_array


def nearest(rows: Batch, node: searches.Nearest) -> Batch:
    index, stored = opened_index(rows, node.vectors, VectorIndex), stored_tensor(rows, node.vectors)
    if index is None or stored is None or len(rows) <= node.count:
        return rows
    (reader, own), query = stored, Evaluator(rows.take(range(1))).evaluate(node.query)
    is_whole = isinstance(own, range) and len(own) == reader.tensor.index.rows - reader.deletions.count
    among = None if is_whole else own
    found = index.candidates(query.row(0), node.metric, node.count, node.recall, among) if query.validity()[0] else None
    if found is None:
        return rows
    if len(others := index.coverage.uncovered):
        found = np.concatenate([found, row_array(others.rows())])
    return rows.take(np.sort(found) if is_whole else np.flatnonzero(np.isin(row_array(own), found)))
