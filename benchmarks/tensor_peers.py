"""How each peer stores the rows of the tensor benchmark, and the ways in which it can spell each query."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.tensor_data import CLASSES, DIMENSION, DOG, PERSON, QUERY, RADIUS
from tql.engine.execution.settings import thread_count

Spellings = dict[str, list[Callable[[], Any]]]
"""For each query, calls that give its answer, as something that Arrow can make a table of."""

VECTOR = f"ARRAY[{', '.join(map(str, QUERY))}]"


@dataclass(frozen=True)
class Peer:
    title: str
    write: Callable[[Iterable[pa.Table], Path], None]
    spellings: Callable[[Path], Spellings]


def tabular(batch: pa.Table) -> pa.Table:
    """For engines without tensors: flat pixels beside a height and a width, and boxes in two layouts."""
    columns = {name: batch[name].chunk(0) for name in batch.column_names}
    lines = columns["images"].flatten()
    heights = columns["images"].value_lengths().to_numpy()
    widths = lines.value_lengths().to_numpy()[np.cumsum(heights) - 1]
    offsets = np.concatenate([[0], np.cumsum(3 * heights * widths)])
    columns |= {"images": pa.ListArray.from_arrays(offsets, lines.flatten().flatten()), "height": heights}
    columns["width"] = widths
    for name in ["boxes", "predictions"]:
        offsets, sides = columns[name].offsets, columns[name].flatten().flatten().to_numpy().reshape(-1, 4).T.copy()
        columns[name] = pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(list(sides), list("xywh")))
        for side, values in zip("xywh", sides, strict=True):
            columns[f"{name}_{side}"] = pa.ListArray.from_arrays(offsets, values)
    return pa.table(columns)


def list_sql(side: Callable[[str, str], str], height: str, width: str, pixels: str) -> dict[str, list[str]]:
    """DuckDB's SQL, which is also Deep Lake's second dialect. `side` spells one number of a box."""
    ax, ay, aw, ah, bx, by, bw, bh = (side(box, name) for box in "ab" for name in "xywh")
    area = f"{bw} * {bh}"
    shared = " * ".join(
        f"greatest(0, least({a} + {a_size}, {b} + {b_size}) - greatest({a}, {b}))"
        for a, a_size, b, b_size in [(ax, aw, bx, bw), (ay, ah, by, bh)]
    )
    iou = f"1 / (({aw} * {ah} + {area}) / ({shared}) - 1)"  # arranged to need the intersection only once
    best = f"list_max(list_transform(predictions, lambda b: {iou}))"
    areas = f"list_transform(boxes, lambda b: {area})"
    each_box = "(SELECT id, unnest(labels) AS l, unnest(boxes) AS b FROM t)"
    pairs = (
        "(SELECT id, i, a, unnest(predictions) AS b FROM"
        " (SELECT id, unnest(range(len(boxes))) AS i, unnest(boxes) AS a, predictions FROM t))"
    )
    means = ", ".join(f"avg(e[{place + 1}])" for place in range(DIMENSION))
    return {
        "shape": [f"SELECT id FROM t WHERE {height} >= 7 AND {width} > {height}"],
        "resolutions": [f"SELECT {height} AS h, {width} AS w, count(*) AS n FROM t GROUP BY h, w"],
        "dark": [f"SELECT id FROM t WHERE list_avg({pixels}) < 110"],
        "large": [
            f"SELECT id FROM t WHERE list_max({areas}) > 9000",
            f"SELECT id FROM t WHERE len(list_filter(boxes, lambda b: {area} > 9000)) > 0",
            f"SELECT DISTINCT id FROM {each_box} WHERE {area} > 9000",
        ],
        "large person": [
            f"SELECT id FROM t WHERE len(list_filter(boxes, lambda b, i: labels[i] = {PERSON} AND {area} > 8000)) > 0",
            f"SELECT DISTINCT id FROM {each_box} WHERE l = {PERSON} AND {area} > 8000",
        ],
        "covered": [f"SELECT id FROM t ORDER BY list_sum({areas}) DESC LIMIT 10"],
        "iou": [
            f"SELECT id FROM t WHERE list_avg(list_transform(boxes, lambda a: {best})) < 0.4",
            f"SELECT id FROM (SELECT id, unnest(boxes) AS a, predictions FROM t) GROUP BY id HAVING avg({best}) < 0.4",
            f"SELECT id FROM (SELECT id, max({iou}) AS m FROM {pairs} GROUP BY id, i) GROUP BY id HAVING avg(m) < 0.4",
        ],
        "confident": ["SELECT id FROM t WHERE len(list_filter(scores, lambda s: s > 0.5)) > len(labels)"],
        "contains": [f"SELECT id FROM t WHERE list_contains(labels, {DOG})"],
        "histogram": ["SELECT l, count(*) AS n FROM (SELECT unnest(labels) AS l FROM t) GROUP BY l"],
        "areas": [f"SELECT l, avg({area}) AS mean, max({area}) AS most FROM {each_box} GROUP BY l"],
        "accuracy": [
            "SELECT label, avg((list_position(logits, list_max(logits)) - 1 = label)::INT) AS a FROM t GROUP BY label"
        ],
        "cosine": [f"SELECT id FROM t ORDER BY list_cosine_similarity(e, {VECTOR}::FLOAT[]) DESC LIMIT 10"],
        "radius": [f"SELECT id FROM t WHERE list_distance(e, {VECTOR}::FLOAT[]) < {RADIUS}"],
        "centroids": [f"SELECT label, [{means}] AS centroid FROM t GROUP BY label"],
    }


def write_duckdb(batches: Iterable[pa.Table], folder: Path) -> None:
    import duckdb

    table = pa.concat_tables(map(tabular, batches))
    # Its compression speeds some scans up and slows others down, so it has a file of each kind.
    for compression in ["auto", "uncompressed"]:
        with duckdb.connect(folder / f"{compression}.duckdb", config={"force_compression": compression}) as database:
            database.from_arrow(table).create("t")


def duckdb_spellings(folder: Path) -> Spellings:
    import duckdb

    texts = list_sql(lambda box, name: f"{box}.{name}", "height", "width", "images")
    vector = f"{VECTOR}::FLOAT[{DIMENSION}]"
    each_box = "(SELECT id, unnest(labels) AS l, unnest(boxes_w) * unnest(boxes_h) AS area FROM t)"
    texts["large"].append(f"SELECT DISTINCT id FROM {each_box} WHERE area > 9000")
    texts["large person"].append(f"SELECT DISTINCT id FROM {each_box} WHERE l = {PERSON} AND area > 8000")
    texts["covered"].append("SELECT id FROM t ORDER BY list_dot_product(boxes_w, boxes_h) DESC LIMIT 10")
    texts["areas"].append(f"SELECT l, avg(area), max(area) FROM {each_box} GROUP BY l")
    texts["cosine"] = [f"SELECT id FROM t ORDER BY array_cosine_similarity(e, {vector}) DESC LIMIT 10"]
    texts["radius"] = [f"SELECT id FROM t WHERE array_distance(e, {vector}) < {RADIUS}"]
    config = {"threads": thread_count()}
    databases = [duckdb.connect(path, read_only=True, config=config) for path in sorted(folder.glob("*.duckdb"))]

    def run(database: Any, text: str) -> pa.Table:
        return database.sql(text).to_arrow_table()

    return {name: [partial(run, each, text) for text in own for each in databases] for name, own in texts.items()}


def write_polars(batches: Iterable[pa.Table], folder: Path) -> None:
    import polars as pl

    pl.DataFrame(pa.concat_tables(map(tabular, batches))).write_ipc(folder / "t.arrow")


def polars_spellings(folder: Path) -> Spellings:
    import polars as pl
    from polars import col

    # A frame in memory, which spares it the reading that the others do.
    t = pl.read_ipc(folder / "t.arrow").rechunk().lazy()
    side = pl.element().struct.field
    areas = [col("boxes_w") * col("boxes_h"), col("boxes").list.eval(side("w") * side("h"))]
    each_box = t.select("id", "labels", "boxes_w", "boxes_h").explode("labels", "boxes_w", "boxes_h")
    area = areas[0]
    vector = pl.lit(pl.Series(QUERY[np.newaxis])).first()
    elements = [col("e").arr.get(place) for place in range(DIMENSION)]

    def ids(*conditions: Any) -> list[Any]:
        return [t.filter(each).select("id") for each in conditions]

    def top(*scores: Any) -> list[Any]:
        return [t.select("id", s=each).top_k(10, by="s").sort("s", descending=True).select("id") for each in scores]

    def iou() -> list[Any]:
        a, b = ([f"{name}_{each}" for each in "xywh"] for name in ["boxes", "predictions"])
        ax, ay, aw, ah, bx, by, bw, bh = map(col, a + b)
        width = pl.min_horizontal(ax + aw, bx + bw) - pl.max_horizontal(ax, bx)
        height = pl.min_horizontal(ay + ah, by + bh) - pl.max_horizontal(ay, by)
        shared = width.clip(0) * height.clip(0)
        exploded = t.select("id", *a, *b).explode(a).with_row_index("box").explode(b)
        joined = t.select("id", *a).explode(a).with_row_index("box").join(t.select("id", *b).explode(b), on="id")
        overlap = (shared / (aw * ah + bw * bh - shared)).alias("iou")
        best = [
            pairs.select("id", "box", overlap).group_by("box").agg(col("id").first(), col("iou").max())
            for pairs in [exploded, joined]
        ]
        return [each.group_by("id").agg(col("iou").mean()).filter(col("iou") < 0.4).select("id") for each in best]

    e, gap = col("e"), col("e") - vector
    frames = {
        "shape": ids((col("height") >= 7) & (col("width") > col("height"))),
        "resolutions": [t.group_by("height", "width").len()],
        "dark": ids(col("images").list.mean() < 110, col("images").list.sum() < 110 * col("images").list.len()),
        "large": [*ids(*(a.list.max() > 9000 for a in areas)), each_box.filter(area > 9000).select("id").unique()],
        "large person": [each_box.filter(col("labels") == PERSON, area > 8000).select("id").unique()],
        "covered": top(*(each.list.sum() for each in areas)),
        "iou": iou(),
        "confident": ids(col("scores").list.eval(pl.element() > 0.5).list.sum() > col("labels").list.len()),
        "contains": ids(col("labels").list.contains(DOG), col("labels").list.eval(pl.element() == DOG).list.any()),
        "histogram": [t.select(col("labels").explode()).group_by("labels").len()],
        "areas": [each_box.group_by("labels").agg(mean=area.mean(), most=area.max())],
        "accuracy": [
            t.select("label", a=col("logits").arr.arg_max() == col("label")).group_by("label").agg(col("a").mean())
        ],
        # The query's own length changes no order.
        "cosine": top(e.arr.dot(vector) / e.arr.dot(e).sqrt(), (e * vector).arr.sum() / (e * e).arr.sum().sqrt()),
        "radius": ids(
            gap.arr.dot(gap) < RADIUS**2, e.arr.dot(e) - 2 * e.arr.dot(vector) < RADIUS**2 - float(QUERY @ QUERY)
        ),
        "centroids": [
            t.group_by("label").agg(centroid=pl.concat_arr([each.mean() for each in elements])),
            t.select("label", e.arr.to_struct().struct.unnest())
            .group_by("label")
            .mean()
            .select("label", centroid=pl.concat_arr(pl.exclude("label"))),
        ],
    }
    engines = ["in-memory", "streaming"]
    return {name: [partial(f.collect, engine=each) for f in own for each in engines] for name, own in frames.items()}


def _samples(column: pa.Array) -> Any:
    """One array if every row has the same shape, and otherwise a list of them."""
    if pa.types.is_fixed_size_list(column.type):
        return column.flatten().to_numpy().reshape(len(column), -1)
    if not pa.types.is_list(column.type):
        return column.to_numpy()
    if pa.types.is_list(column.type.value_type):
        lines = column.flatten()
        starts = lines.offsets.to_numpy()[column.offsets.to_numpy()]
        images = np.split(_samples(lines.flatten()), starts[1:-1])
        return [each.reshape(n, -1, 3) for each, n in zip(images, column.value_lengths().to_pylist(), strict=True)]
    return np.split(_samples(column.flatten()), column.offsets.to_numpy()[1:-1])


def write_deeplake(batches: Iterable[pa.Table], folder: Path) -> None:
    import deeplake
    from deeplake import types

    ds = deeplake.create(str(folder / "data"))
    # Its image type would compress to PNG, and its SQL dialect cannot read its box type.
    ragged = {"images": ("uint8", 3), "boxes": ("float32", 2), "predictions": ("float32", 2), "scores": ("float32", 1)}
    columns = {name: types.Array(dtype, dimensions=rank) for name, (dtype, rank) in ragged.items()} | {
        "id": types.Int64(),
        "labels": types.ClassLabel(types.Array("int32", dimensions=1)),
        "label": types.ClassLabel("int32"),
        "logits": types.Array("float32", shape=[len(CLASSES)]),
        "e": types.Embedding(DIMENSION),
    }
    for name, kind in columns.items():
        ds.add_column(name, kind)
    ds.indexing_mode = deeplake.IndexingMode.Off  # an index would make the search approximate
    for batch in batches:
        ds.append({name: _samples(batch[name].chunk(0)) for name in columns})
    ds.commit()


def deeplake_spellings(folder: Path) -> Spellings:
    import deeplake

    ds = deeplake.open_read_only(str(folder / "data"))
    area = "boxes[:, 2] * boxes[:, 3]"
    shapes = "SELECT id, SHAPE(images)[0] AS h, SHAPE(images)[1] AS w"
    native = {
        "shape": ["SELECT id WHERE SHAPE(images)[0] >= 7 AND SHAPE(images)[1] > SHAPE(images)[0]"],
        # It has no COUNT, but a group's ids have a shape.
        "resolutions": [
            f"SELECT h[0] AS a, w[0] AS b, SHAPE(id)[0] AS n FROM (SELECT * FROM ({shapes}) GROUP BY h, w)"
        ],
        "dark": ["SELECT id WHERE AVG(images) < 110"],
        "large": [f"SELECT id WHERE ANY({area} > 9000)"],
        "large person": [f"SELECT id WHERE ANY(labels == {PERSON} AND {area} > 8000)"],
        "covered": [f"SELECT id ORDER BY SUM({area}) DESC LIMIT 10"],
        "contains": [f"SELECT id WHERE CONTAINS(labels, {DOG})", f"SELECT id WHERE ANY(labels == {DOG})"],
        "cosine": [f"SELECT id ORDER BY COSINE_SIMILARITY(e, {VECTOR}) DESC LIMIT 10"],
        "radius": [f"SELECT id WHERE L2_NORM(e - {VECTOR}) < {RADIUS}"],
    }
    sql = list_sql(
        lambda box, name: f"{box}[{1 + 'xywh'.index(name)}]",
        "len(images)",
        "len(images[1])",
        "flatten(flatten(images))",
    )
    del sql["iou"][0]  # it cannot bind one lambda inside another

    def run(text: str, dialect: str) -> dict[str, Any]:
        view = ds.query(text.replace("FROM t", "FROM deeplake"), dialect=dialect)
        return {column.name: view[column.name][:] for column in view.schema.columns}

    return {
        name: [partial(run, text, "tql") for text in native.get(name, [])]
        + [partial(run, text, "postgres") for text in texts]
        for name, texts in sql.items()
    }


PEERS = {
    "deeplake": Peer("Deep Lake", write_deeplake, deeplake_spellings),
    "duckdb": Peer("DuckDB", write_duckdb, duckdb_spellings),
    "polars": Peer("Polars", write_polars, polars_spellings),
}
