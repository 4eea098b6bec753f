"""How each peer writes and reads back in the ingest benchmark.

Every import of a peer is inside a function, so that a run's memory holds one library only.
"""

from __future__ import annotations

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

Image = NDArray[np.uint8]
Row = dict[str, Any]

SHAPE = (1024, 1024, 3)
IMAGE_BYTES = int(np.prod(SHAPE))

QUIET = {
    # The opt-out that Deep Lake has documented, and the general one. Version 4 names none of its own, and still
    # tries a DNS lookup in any process that imports it: only running without a network is sure to silence it.
    "BUGGER_OFF": "true",
    "DO_NOT_TRACK": "1",
    # Nothing here is in a bucket, so no bundled cloud SDK need look for credentials.
    "AWS_EC2_METADATA_DISABLED": "true",
    # FFCV's progress bar has no switch of its own.
    "TQDM_DISABLE": "1",
}


@dataclass(frozen=True)
class Rival:
    title: str
    module: str
    """What has to import for it to run."""
    write: Callable[[Path, Sequence[Any]], None]
    read: Callable[[Path], Iterable[Any]]
    syncs: bool = False
    """Whether what it wrote is on the disk by the time it returns."""
    arrange: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    """Puts the rows in the form that it takes fastest, before the clock starts."""


def as_image(raw: Any) -> Image:
    return np.frombuffer(raw, np.uint8).reshape(SHAPE)


def _batches(images: Sequence[Image], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """One row each, without a copy. As a list of numbers, an image would be encoded element by element."""
    import pyarrow as pa

    offsets = pa.py_buffer(np.array([0, IMAGE_BYTES], np.int64))
    for image in images:
        column = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(image)])
        yield pa.record_batch([column], schema=schema)


def write_deeplake(folder: Path, images: Sequence[Image]) -> None:
    import deeplake

    ds = deeplake.create(str(folder))
    # Its image type would compress to PNG.
    ds.add_column("images", deeplake.types.Array("uint8", dimensions=len(SHAPE)))
    for image in images:
        ds.append({"images": image[np.newaxis]})
    ds.commit()


def read_deeplake(folder: Path) -> Iterator[Image]:
    import deeplake

    ds = deeplake.open_read_only(str(folder))
    for row in range(len(ds)):
        yield ds["images"][row]


def write_lance(folder: Path, images: Sequence[Image]) -> None:
    import lance
    import pyarrow as pa

    # A blob column was faster than a binary or a list column. This kind of blob belongs to file format 2.1.
    schema = pa.schema([pa.field("images", pa.large_binary(), False, {"lance-encoding:blob": "true"})])
    # One stream, since a call for each row would also be a commit for each row.
    lance.write_dataset(_batches(images, schema), folder, schema, data_storage_version="2.1")


def read_lance(folder: Path) -> Iterator[Image]:
    import lance

    ds = lance.dataset(folder)
    for blob in ds.take_blobs("images", indices=list(range(ds.count_rows()))):
        with blob:
            yield as_image(blob.readall())


def write_zarr(folder: Path, images: Sequence[Image]) -> None:
    import zarr

    array = zarr.create_array(
        folder,
        shape=(len(images), *SHAPE),
        chunks=(1, *SHAPE),
        dtype="uint8",
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},  # a slash would make three folders for each row
        config={"write_empty_chunks": True},  # spares comparing each chunk with the fill value
    )
    for row, image in enumerate(images):
        array[row : row + 1] = image[np.newaxis]


def read_zarr(folder: Path) -> Iterator[Image]:
    import zarr

    array = zarr.open_array(folder, mode="r")
    for row in range(array.shape[0]):
        yield array[row]


def _open_tensorstore(driver: str, folder: Path, **spec: Any) -> Any:
    import tensorstore

    array = tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": str(folder)}, **spec}).result()
    # N5 lists its fastest axis first. Declared in reverse and viewed transposed, it stores the bytes as they come.
    return array.T if driver == "n5" else array


def write_tensorstore(driver: str, folder: Path, images: Sequence[Image]) -> None:
    shape, chunk = [len(images), *SHAPE], [1, *SHAPE]
    metadata = {
        "zarr3": {
            "shape": shape,
            "data_type": "uint8",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "codecs": [{"name": "bytes"}],
        },
        "n5": {
            "dimensions": shape[::-1],
            "dataType": "uint8",
            "blockSize": chunk[::-1],
            "compression": {"type": "raw"},
        },
    }
    array = _open_tensorstore(
        driver, folder, metadata=metadata[driver], create=True, store_data_equal_to_fill_value=True
    )
    # It syncs every chunk. With several writes in flight those waits overlap, which beat syncing at the end.
    pending: deque[Any] = deque()
    for row, image in enumerate(images):
        pending.append(array[row].write(image, can_reference_source_data_indefinitely=True))
        if len(pending) > 8:
            pending.popleft().result()
    for write in pending:
        write.result()


def read_tensorstore(driver: str, folder: Path) -> Iterator[Image]:
    array = _open_tensorstore(driver, folder)
    for row in range(array.shape[0]):
        yield array[row].read().result()


def write_webdataset(folder: Path, images: Sequence[Image]) -> None:
    import webdataset

    with (folder / "images.tar").open("wb") as file, webdataset.TarWriter(file, encoder=False) as tar:
        for row, image in enumerate(images):
            tar.write({"__key__": f"{row:09}", "raw": image.data.cast("B")})


def read_webdataset(folder: Path) -> Iterator[Image]:
    from webdataset import tariterators

    # The stages of its dataset class, given a file: that class would take a path for a pattern of URLs.
    with (folder / "images.tar").open("rb") as file:
        for sample in tariterators.group_by_keys(tariterators.tar_file_expander([{"url": file.name, "stream": file}])):
            yield as_image(sample["raw"])


def write_parquet(folder: Path, images: Sequence[Image]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema([pa.field("images", pa.large_binary(), False)])
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(folder / "images.parquet", schema, **options) as writer:
        for batch in _batches(images, schema):
            writer.write_batch(batch)


def read_parquet(folder: Path) -> Iterator[Image]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(folder / "images.parquet") as file:
        for group in range(file.num_row_groups):
            for value in file.read_row_group(group)["images"]:
                yield as_image(value.as_buffer())


@dataclass(frozen=True)
class _Samples:
    """FFCV is not handed rows. Its worker processes take them, as tuples, from something indexable."""

    images: Sequence[Image]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: int) -> tuple[Image]:
        return (self.images[row],)


def write_ffcv(folder: Path, images: Sequence[Image]) -> None:
    from ffcv.fields import NDArrayField
    from ffcv.writer import DatasetWriter

    # Spawned workers would import torch again while the clock runs.
    multiprocessing.set_start_method("fork", force=True)
    # A row never spans pages. This size is 6% padding, and the default would be 25%.
    page_bytes = 16 << 20
    fields = {"images": NDArrayField(np.dtype("uint8"), SHAPE)}
    writer = DatasetWriter(str(folder / "images.beton"), fields, page_size=page_bytes)
    writer.from_indexed_dataset(_Samples(images), chunksize=page_bytes // IMAGE_BYTES)


def read_ffcv(folder: Path) -> Iterator[Image]:
    from ffcv.fields.decoders import NDArrayDecoder
    from ffcv.loader import Loader

    for (batch,) in Loader(str(folder / "images.beton"), 1, num_workers=1, pipelines={"images": [NDArrayDecoder()]}):
        yield batch[0]


def as_columns(rows: Sequence[Row]) -> list[Row]:
    return [{name: [value] for name, value in row.items()} for row in rows]


def write_deeplake_rows(folder: Path, rows: Sequence[Row]) -> None:
    import deeplake
    from deeplake import types

    ds = deeplake.create(str(folder))
    # Upkeep that the task does not ask for, and that slows its appends.
    ds.auto_commit_enabled = False
    ds.compaction_mode = deeplake.CompactionMode.Off
    ds.indexing_mode = deeplake.IndexingMode.Off
    columns = {
        "label": types.Int64(),
        "score": types.Float64(),
        "caption": types.Text(chunk_compression=None),
        "boxes": types.Array("float32", dimensions=2),
    }
    for name in rows[0]:
        ds.add_column(name, columns[name])
    for row in rows:
        ds.append(row)
    ds.commit()


def read_deeplake_rows(folder: Path) -> Iterator[Row]:
    import deeplake

    ds = deeplake.open_read_only(str(folder))
    columns = {column.name: ds[column.name][:] for column in ds.schema.columns}
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, values, strict=True))


def _through_tensorstore(title: str, driver: str) -> Rival:
    write, read = partial(write_tensorstore, driver), partial(read_tensorstore, driver)
    return Rival(f"{title} through TensorStore", "tensorstore", write, read, syncs=True)


IMAGE_PEERS = {
    "deeplake": Rival("Deep Lake", "deeplake", write_deeplake, read_deeplake),
    "lance": Rival("Lance", "lance", write_lance, read_lance),
    "zarr": _through_tensorstore("Zarr", "zarr3"),
    "n5": _through_tensorstore("N5", "n5"),
    "zarr-python": Rival("Zarr through zarr-python", "zarr", write_zarr, read_zarr),
    "webdataset": Rival("WebDataset", "webdataset", write_webdataset, read_webdataset),
    "parquet": Rival("Parquet", "pyarrow", write_parquet, read_parquet),
    "ffcv": Rival("FFCV", "ffcv", write_ffcv, read_ffcv),
}
ROW_PEERS = {"deeplake": Rival("Deep Lake", "deeplake", write_deeplake_rows, read_deeplake_rows, arrange=as_columns)}
