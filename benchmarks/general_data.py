"""The general suite's tables. Values are random and in no order, so that no engine can skip a block."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

SALES = 10_000_000
_BATCH = 1_000_000
_WORDS = pa.array(
    [first + last for first in ("re", "un", "de", "pre", "out", "over", "mis", "") for last in
     ("paid", "sent", "packed", "ordered", "turned", "counted", "marked", "loaded", "signed", "stocked", "sold")]
)  # fmt: skip


def _sparse(numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """Distinct numbers stay distinct, and are scattered over all 64 bits."""
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(31))).view(np.int64)


def _joined(*parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*(pc.cast(part, pa.string()) for part in parts), "")


def _emails(numbers: NDArray[np.int64]) -> pa.Array:
    return _joined(_WORDS.take(numbers % len(_WORDS)), ".", numbers, "@example.org")


def _sales(rows: int, rng: np.random.Generator) -> Iterator[pa.Table]:
    def below(limit: int) -> NDArray[np.int64]:
        return rng.integers(0, limit, count)

    def with_nulls(values: Any) -> pa.Array:
        return pc.if_else(rng.random(count) < 0.05, None, values)

    def word() -> pa.Array:
        return _WORDS.take(below(len(_WORDS)))

    for start in range(0, rows, _BATCH):
        count = min(_BATCH, rows - start)
        yield pa.table(
            {
                "id": np.arange(start, start + count),
                "quantity": below(50) + 1,
                "price": rng.uniform(1, 1000, count),
                "discount": with_nulls(rng.uniform(0, 0.1, count)),
                "weight": with_nulls(below(rows // 100) / 100),
                "shop": below(100),
                "product": with_nulls(below(rows // 100)),
                "basket": below(rows // 4),
                "customer": _sparse(below(rows // 100)),
                "visitor": with_nulls(_sparse(below(rows // 4))),
                "city": with_nulls(_joined("city ", below(200))),
                "email": with_nulls(_emails(below(rows // 10))),
                "note": with_nulls(_joined(word(), " ", word(), " ", below(1_000_000), " ", word())),
            }
        )


def write_tables(scale: float, folder: Path) -> None:
    rows, rng = max(1000, int(SALES * scale)), np.random.default_rng(0)
    batches = _sales(rows, rng)
    first = next(batches)
    with pq.ParquetWriter(folder / "sales.parquet", first.schema) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)
    # A fifth of the visitors and of the emails in the sales have no match. Each product has about four offers.
    customers, visitors, accounts = (rng.permutation(rows // share) for share in (100, 5, 12))
    offers = rng.integers(0, rows // 100, rows // 25)
    tables = {
        "customers": {"customer": _sparse(customers), "segment": rng.integers(0, 20, len(customers))},
        "visitors": {"visitor": _sparse(visitors), "score": rng.random(len(visitors))},
        "accounts": {"email": _emails(accounts), "credit": rng.integers(0, 1000, len(accounts))},
        "offers": {"product": offers, "cost": rng.uniform(1, 1000, len(offers))},
    }
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
