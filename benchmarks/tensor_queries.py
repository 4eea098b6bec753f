"""Tensor queries beside Deep Lake, DuckDB and Polars: python -m benchmarks.tensor_queries

Times run from a query's text to its materialized result. A peer's time is that of its fastest spelling. TQL, Deep Lake
and DuckDB read their own storage, and Polars has a frame in memory. Deep Lake has no setting for its query threads.
benchmarks/requirements.txt lists the peers. One that does not import is named and left out.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import tql
from benchmarks.harness import chosen, import_peers, kept, option_parser, workspace
from benchmarks.results import add_output_option, publish, save_ratios
from benchmarks.tensor_data import CLASSES, QUERY, RADIUS, batches
from benchmarks.tensor_peers import PEERS, Spellings
from benchmarks.timing import interleaved_medians, markdown_table, seconds


@dataclass(frozen=True)
class Case:
    key: str
    title: str
    text: str
    has_threshold: bool = False
    """Whether rounding may put a few rows on the other side of its filter."""


CASES = [
    Case("shape", "Filter by shape", "SELECT id WHERE SHAPE(images)[0] >= 7 AND SHAPE(images)[1] > SHAPE(images)[0]"),
    Case(
        "resolutions", "Group by shape", "SELECT SHAPE(images)[0] AS h, SHAPE(images)[1] AS w, COUNT(*) GROUP BY h, w"
    ),
    Case("dark", "Dark images", "SELECT id WHERE AVG(images) < 110"),
    Case("large", "Any large box", "SELECT id WHERE ANY(boxes[:, 2] * boxes[:, 3] > 9000)", True),
    Case(
        "large person",
        "A large box of one class",
        "SELECT id WHERE ANY(labels = 'person' AND BOX_AREA(boxes) > 8000)",
        True,
    ),
    Case("covered", "Top 10 by box area", "SELECT id ORDER BY SUM(BOX_AREA(boxes)) DESC LIMIT 10"),
    Case("iou", "Low IOU with the predictions", "SELECT id WHERE IOU(boxes, predictions) < 0.4", True),
    Case("confident", "More detections than labels", "SELECT id WHERE COUNT_NONZERO(scores > 0.5) > LEN(labels)"),
    Case("contains", "Contains a class", "SELECT id WHERE CONTAINS(labels, 'dog')"),
    Case(
        "histogram", "Class histogram", "SELECT l, COUNT(*) FROM (SELECT UNNEST(labels) AS l FROM dataset) GROUP BY l"
    ),
    Case(
        "areas",
        "UNNEST, box area by class",
        "SELECT l, AVG(b[2] * b[3]), MAX(b[2] * b[3])"
        " FROM (SELECT UNNEST(labels) AS l, UNNEST(boxes) AS b FROM dataset) GROUP BY l",
    ),
    Case("accuracy", "Accuracy by class", "SELECT label, AVG((ARGMAX(logits) = label)::INT) GROUP BY label"),
    Case("cosine", "Cosine top 10", "SELECT id ORDER BY COSINE_SIMILARITY(e, ?) DESC LIMIT 10"),
    Case("radius", "L2 filter", f"SELECT id WHERE L2_NORM(e - ?) < {RADIUS}", True),
    Case("centroids", "Centroid of each class", "SELECT label, ELEMENTWISE_AVG(e) GROUP BY label"),
]


def write_tql(rows: int, folder: Path) -> None:
    labels = {"htype": "class_label", "class_names": CLASSES}
    tensors = {"images": "image", "boxes": "bbox", "predictions": "bbox", "labels": labels, "label": labels}
    tql.ingest(batches(rows), folder / "data", tensors=tensors, progress=False)


def as_matrix(result: Any) -> NDArray[np.float64]:
    """A row of numbers for each row of any engine's result."""
    columns = result.values() if isinstance(result, dict) else [each.to_pylist() for each in pa.table(result).columns]
    return np.column_stack([np.array(list(each), np.float64) for each in columns])


def agrees(case: Case, ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> bool:
    if case.has_threshold:
        slack = len(ours) // 5000
        return len(np.setxor1d(ours, theirs)) <= slack and abs(len(ours) - len(theirs)) <= slack
    if "ORDER BY" not in case.text:
        ours, theirs = (each[np.lexsort(each.T[::-1])] for each in (ours, theirs))
    if ours.shape != theirs.shape:
        return False
    is_whole = (ours == ours.round()).all(axis=0)  # ids and counts, which have to be exact
    return bool(np.where(is_whole, ours == theirs, np.isclose(ours, theirs, rtol=1e-4, atol=1e-5)).all())


def contenders(case: Case, title: str, spellings: Sequence[Callable[[], Any]]) -> list[int]:
    """The spellings that run, and are near enough to the fastest that noise could have decided between them."""
    times: dict[int, float] = {}
    for place, spelling in enumerate(spellings):
        try:
            times[place] = seconds(spelling)
        except Exception as error:  # each peer has errors of its own
            print(f"{case.title}: {title}'s spelling {place} fails: {str(error).splitlines()[0]}", file=sys.stderr)
    # A short run may have been mostly the reading of its columns from the disk.
    times |= {place: min(time, seconds(spellings[place])) for place, time in times.items() if time < 3}
    return [place for place, time in times.items() if time < 1.5 * min(times.values())]


def measure(
    case: Case, ds: tql.Dataset, peers: Mapping[str, Spellings], folder: Path, runs: int
) -> tuple[list[str], dict[str, float]]:
    """A row of the table, and the speed-up over each peer that can express the query."""

    def ours() -> pa.Table:
        return ds.query(case.text, [QUERY] if "?" in case.text else None).to_arrow()

    print(f"{case.title}...", file=sys.stderr)
    first = seconds(ours)
    answer = as_matrix(ours())
    rivals = []
    for name, spellings in peers.items():
        own, title = spellings[case.key], PEERS[name].title
        for place in kept(folder / name / case.key, lambda _, own=own, title=title: contenders(case, title, own)):
            if not agrees(case, answer, as_matrix(own[place]())):
                sys.exit(f"{case.title}: {title}'s spelling {place} has another answer than {case.text}")
            rivals.append((name, own[place]))
    mine, *others = interleaved_medians([ours, *(spelling for _, spelling in rivals)], runs)
    times: dict[str, float] = {}
    for (name, _), time in zip(rivals, others, strict=True):
        times[name] = min(time, times.get(name, time))
    cells = [f"{1000 * times[name]:,.1f} ({times[name] / mine:.2f}x)" if name in times else "cannot" for name in peers]
    row = [case.title, f"{len(answer):,}", f"{1000 * mine:,.1f}", *cells, f"{1000 * first:,.0f}"]
    return row, {name: time / mine for name, time in times.items()}


def main() -> None:
    titles = {name: peer.title for name, peer in PEERS.items()}
    parser = option_parser(__doc__, titles, runs=7)
    add_output_option(parser)
    options = parser.parse_args()
    wanted = chosen([case.title for case in CASES], options)
    names, rows = import_peers(titles, options), max(500, int(1_000_000 * options.scale))
    with workspace("tensors", options) as folder:
        kept(folder / "tql", partial(write_tql, rows), options.rebuild)
        for name in names:
            kept(folder / name, partial(PEERS[name].write, batches(rows)))
        ds, peers = tql.open(folder / "tql" / "data"), {name: PEERS[name].spellings(folder / name) for name in names}
        results = [measure(case, ds, peers, folder, options.runs) for case in CASES if case.title in wanted]
    checked = ", answers equal. In brackets, TQL's speed-up" if names else ""
    lines = [f"{rows:,} rows, medians of {options.runs} runs{checked}", ""]
    header = ["Query", "Result rows", "TQL, ms", *(f"{titles[name]}, ms" for name in names), "TQL's first run, ms"]
    lines += [markdown_table(header, [row for row, _ in results]), ""]
    for name in names:
        if ratios := [each[name] for _, each in results if name in each]:
            mean = statistics.geometric_mean(ratios)
            lines += [f"Geometric mean of the speed-up over {titles[name]}: {mean:.2f}x, on {len(ratios)} queries"]
    publish("tensor_queries", "\n".join(lines), options.output)
    to_duckdb = {row[0]: 1 / each["duckdb"] for row, each in results if "duckdb" in each}
    save_ratios("tensor_queries", "Tensor queries", to_duckdb, options.output)


if __name__ == "__main__":
    main()
