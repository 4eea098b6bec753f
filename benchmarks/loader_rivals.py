"""How TQL and each peer store photos and load them, shuffled. All store the same JPEG bytes.

Every import of a rival is inside a function, so that a run holds one library only.
"""

from __future__ import annotations

import http.client
import multiprocessing
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import simplejpeg

from benchmarks.loader_parts import (
    CROP,
    Batch,
    Decoded,
    Epoch,
    Job,
    Rival,
    Sample,
    augmented_with_pillow,
    decoded_on_threads,
    fetched_ahead,
    in_batches,
)
from benchmarks.photos import Photos

SHARD_BYTES = 32 << 20
SHUFFLE_BUFFER = 1000
FILES_AT_ONCE = 64
BUCKET_BATCHES_AT_ONCE = 8


def _finished(samples: Iterable[Sample], job: Job) -> Iterator[Batch]:
    return decoded_on_threads(in_batches(samples, job.batch_size), job)


def _shard_rows(photos: Photos) -> int:
    return max(1, int(SHARD_BYTES / photos.sizes().mean()))


def write_tql(photos: Photos, folder: Path) -> None:
    import tql

    with tql.create(folder) as ds:
        ds.create_tensor("images", htype="image", sample_compression="jpeg")
        ds.create_tensor("ids", dtype="int64")
        for row in range(len(photos)):
            ds.append({"images": tql.read(photos.path(row)), "ids": row})


def open_tql(job: Job) -> Epoch:
    import tql

    view: Any = tql.open(job.place, read_only=True, storage_options=job.storage_options, cache=job.cache)
    if job.view_rows:
        view = view[np.sort(job.order()[: job.view_rows])]
    if job.augment:
        view = view.query(f"SELECT RANDOM_FLIP(RANDOM_RESIZED_CROP(images, {CROP}, {CROP})) AS images, ids")
    loaders = []

    def epoch() -> Iterator[Batch]:
        if not loaders:
            loaders.append(view.pytorch(job.batch_size, shuffle=True, seed=job.seed, **job.loader_options))
        return ((batch["images"], batch["ids"]) for batch in loaders[0])

    return epoch


def open_dataloader(job: Job) -> Epoch:
    from torch.utils.data import DataLoader

    files: Any = Decoded(job.source, augmented_with_pillow if job.augment else simplejpeg.decode_jpeg)
    # Spawned workers would import torch again while the clock runs.
    return lambda: DataLoader(
        files, job.batch_size, shuffle=True, num_workers=job.threads, multiprocessing_context="fork"
    )


def open_dataloader_on_threads(job: Job) -> Epoch:
    from torch.utils.data import DataLoader

    files: Any = job.source
    return lambda: decoded_on_threads(DataLoader(files, job.batch_size, shuffle=True, collate_fn=list), job)


def open_file_by_file(job: Job) -> Epoch:
    """Unsigned requests on connections that stay open, which cost far less CPU than an SDK's."""
    url, own, photos = urlsplit(job.place), threading.local(), job.source

    def fetch(row: int) -> Sample:
        if not hasattr(own, "connection"):
            own.connection = http.client.HTTPConnection(url.netloc)
        own.connection.request("GET", f"{url.path}/{photos.name(row)}")
        return own.connection.getresponse().read(), row

    return lambda: _finished(fetched_ahead(fetch, job.order(), FILES_AT_ONCE, 4 * FILES_AT_ONCE), job)


def write_webdataset(photos: Photos, folder: Path) -> None:
    import webdataset

    for number, samples in enumerate(in_batches(photos, _shard_rows(photos))):
        with (folder / f"{number}.tar").open("wb") as file, webdataset.TarWriter(file, encoder=False, mtime=0) as tar:
            for data, row in samples:
                # The id is the key, since a second member would double the cost of reading the archive.
                tar.write({"__key__": str(row), "jpg": data})


def open_webdataset(job: Job) -> Epoch:
    import webdataset

    count = -(-job.count // _shard_rows(job.source))
    shards = [f"{job.place}/{number}.tar" for number in range(count)]

    def epoch() -> Iterator[Batch]:
        samples = webdataset.WebDataset(shards, shardshuffle=count, seed=job.seed).shuffle(SHUFFLE_BUFFER)
        return _finished(((sample["jpg"], int(sample["__key__"])) for sample in samples), job)

    return epoch


def write_litdata(photos: Photos, folder: Path) -> None:
    from litdata.streaming import Cache

    cache = Cache(str(folder), chunk_bytes=SHARD_BYTES)
    for data, row in photos:
        cache[row] = (data, row)
    cache.done()
    cache.merge()


def open_litdata(job: Job) -> Epoch:
    from litdata import StreamingDataset

    samples = StreamingDataset(job.place, shuffle=True, seed=job.seed)
    return lambda: _finished(samples, job)


def write_lance(photos: Photos, folder: Path) -> None:
    import lance
    import pyarrow as pa

    schema = pa.schema([pa.field("images", pa.large_binary(), False, {"lance-encoding:compression": "none"})])
    parts = in_batches((data for data, _ in photos), _shard_rows(photos))
    lance.write_dataset((pa.record_batch([part], schema=schema) for part in parts), folder, schema)


def open_lance(job: Job) -> Epoch:
    import lance

    ds = lance.dataset(job.place)

    def take(rows: list[int]) -> list[Sample]:
        return list(zip(ds.take(rows)["images"].to_pylist(), rows, strict=True))

    return lambda: decoded_on_threads(map(take, in_batches(job.order(), job.batch_size)), job)


def write_deeplake(photos: Photos, folder: Path) -> None:
    import deeplake

    ds = deeplake.create(str(folder))
    ds.add_column("images", deeplake.types.Bytes())
    ds.add_column("ids", deeplake.types.Int64())
    for samples in in_batches(photos, _shard_rows(photos)):
        ds.append({"images": [data for data, _ in samples], "ids": [row for _, row in samples]})
    ds.commit()


def open_deeplake(job: Job) -> Epoch:
    import deeplake

    keys = job.storage_options and {
        name.replace("region", "aws_region"): value for name, value in job.storage_options.items()
    }
    ds = deeplake.open_read_only(job.place, creds=keys)

    def take(rows: list[int]) -> list[Sample]:
        return list(zip(ds["images"][rows], rows, strict=True))

    # Several at once beat the batches of a query ordered at random, most of all from a bucket.
    at_once = BUCKET_BATCHES_AT_ONCE if keys else job.threads
    batches = in_batches(job.order(), job.batch_size)
    return lambda: decoded_on_threads(fetched_ahead(take, batches, at_once, 2 * at_once), job)


def _store_as_it_is(destination: Any, data: bytes, allocate: Any) -> None:
    """In place of the method of FFCV's image field, which would compress the pixels again."""
    from ffcv.fields.rgb_image import IMAGE_MODES

    destination["mode"] = IMAGE_MODES["jpg"]
    destination["height"], destination["width"], *_ = simplejpeg.decode_jpeg_header(data)
    destination["data_ptr"], room = allocate(len(data))
    room[:] = np.frombuffer(data, np.uint8)


def write_ffcv(photos: Photos, folder: Path) -> None:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    multiprocessing.set_start_method("fork", force=True)
    images = RGBImageField("jpg")
    images.encode = _store_as_it_is
    DatasetWriter(str(folder / "photos.beton"), {"images": images, "ids": IntField()}).from_indexed_dataset(photos)


def open_ffcv(job: Job) -> Epoch:
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import RandomHorizontalFlip, ToTensor

    augmenting = [RandomResizedCropRGBImageDecoder((CROP, CROP)), RandomHorizontalFlip()]
    images = augmenting if job.augment else [SimpleRGBImageDecoder()]
    pipelines = {"images": [*images, ToTensor()], "ids": [IntDecoder(), ToTensor()]}
    options = {"order": OrderOption.RANDOM, "seed": job.seed, "drop_last": False, "pipelines": pipelines}
    return lambda: Loader(f"{job.place}/photos.beton", job.batch_size, job.threads, **options)


def write_squirrel(photos: Photos, folder: Path) -> None:
    from squirrel.serialization import MessagepackSerializer
    from squirrel.store import SquirrelStore

    store = SquirrelStore(str(folder), MessagepackSerializer())
    for number, samples in enumerate(in_batches(photos, _shard_rows(photos))):
        store.set([{"image": data, "id": row} for data, row in samples], str(number), compression=None)


def open_squirrel(job: Job) -> Epoch:
    from squirrel.driver import MessagepackDriver

    driver = MessagepackDriver(job.place)

    def epoch() -> Iterator[Batch]:
        buffers = {"shuffle_key_buffer": SHUFFLE_BUFFER, "shuffle_item_buffer": SHUFFLE_BUFFER}
        samples = driver.get_iter(**buffers, prefetch_buffer=2, get_kwargs={"compression": None})
        return _finished(((sample["image"], sample["id"]) for sample in samples), job)

    return epoch


def write_mosaicml(photos: Photos, folder: Path) -> None:
    from streaming import MDSWriter

    with MDSWriter(out=str(folder), columns={"image": "bytes", "id": "int"}, size_limit=SHARD_BYTES) as writer:
        for data, row in photos:
            writer.write({"image": data, "id": row})


def open_mosaicml(job: Job) -> Epoch:
    from streaming import StreamingDataset

    samples = StreamingDataset(local=job.place, shuffle=True, shuffle_seed=job.seed, batch_size=job.batch_size)
    return lambda: _finished(((sample["image"], sample["id"]) for sample in samples), job)


RIVALS = {
    "tql": Rival("TQL", "tql", write_tql, open_tql),
    "dataloader": Rival("torch DataLoader, worker processes", "torch", None, open_dataloader),
    "threads": Rival("torch DataLoader, threads", "torch", None, open_dataloader_on_threads),
    "files": Rival("File by file", "simplejpeg", None, open_file_by_file),
    "webdataset": Rival("WebDataset", "webdataset", write_webdataset, open_webdataset),
    "litdata": Rival("LitData", "litdata", write_litdata, open_litdata),
    "lance": Rival("Lance", "lance", write_lance, open_lance),
    "deeplake": Rival("Deep Lake", "deeplake", write_deeplake, open_deeplake),
    "ffcv": Rival("FFCV", "ffcv", write_ffcv, open_ffcv),
    "squirrel": Rival("Squirrel", "squirrel", write_squirrel, open_squirrel),
    "mosaicml": Rival("MosaicML", "streaming", write_mosaicml, open_mosaicml),
}
