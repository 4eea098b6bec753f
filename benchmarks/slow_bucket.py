"""A bucket on loopback, behind a slow link, that holds copies of the loaders' local data."""

from __future__ import annotations

import contextlib
import http.client
import json
import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from benchmarks.loader_parts import Job
from benchmarks.loader_rivals import FILES_AT_ONCE
from benchmarks.slow_link import Link, slow_link
from tests.servers import BUCKET, Server, start_s3

DELAY = 0.03
OVER_HTTP = ("webdataset", "files")


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


class SlowBucket:
    def __init__(self, server: Server, link: Link, scratch: Path) -> None:
        self.link, self.scratch = link, scratch
        self._server = server
        self._uploaded: set[str] = set()
        # Rivals that have no S3 client of their own read without signing, which spares them an SDK's CPU time.
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{BUCKET}/*"}
        server.client.put_bucket_policy(
            Bucket=BUCKET, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        )

    def remote(self, job: Job) -> Job:
        """The same job from the bucket. Its data is uploaded on first use, and not through the link."""
        if job.rival not in self._uploaded:
            self._uploaded.add(job.rival)
            self._upload(job)
        if job.rival in OVER_HTTP:
            return replace(job, place=f"{self.link.endpoint}/{BUCKET}/{job.rival}")
        options = self._server.options | {"endpoint_url": self.link.endpoint}
        return replace(job, place=f"s3://{BUCKET}/{job.rival}", storage_options=options)

    def download(self, job: Job, target: Path) -> None:
        """Copies a local job's uploaded data back through the link, many files at once."""
        own = threading.local()

        def fetch(name: str) -> None:
            if not hasattr(own, "connection"):
                own.connection = http.client.HTTPConnection(urlsplit(self.link.endpoint).netloc)
            own.connection.request("GET", quote(f"/{BUCKET}/{job.rival}/{name}"))
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            with (target / name).open("wb") as file:
                shutil.copyfileobj(own.connection.getresponse(), file, 1 << 20)

        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(fetch, _files_in(Path(job.place))))

    def _upload(self, job: Job) -> None:
        folder = Path(job.place)
        names = map(job.source.name, range(job.count)) if job.rival == "files" else _files_in(folder)

        def put(name: str) -> None:
            self._server.client.put_object(Bucket=BUCKET, Key=f"{job.rival}/{name}", Body=(folder / name).read_bytes())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, names))


@contextlib.contextmanager
def slow_bucket(parent: Path) -> Iterator[SlowBucket]:
    with (
        tempfile.TemporaryDirectory(dir=parent) as scratch,
        start_s3(Path(scratch, "server")) as server,
        slow_link(server.options["endpoint_url"], DELAY) as link,
    ):
        yield SlowBucket(server, link, Path(scratch))
