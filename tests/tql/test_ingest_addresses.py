import collections
import contextlib
import os
import socket
import struct
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tql
from tests.tql.pictures import picture
from tql.importers.tables import fetching, web
from tql.storage.providers import provider_for

IMAGES = {"tensors": {"url": "image"}}


class Handler(BaseHTTPRequestHandler):
    """/N/a,b answers its first request with the fault a, its second with b, and then with picture N."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, (seed, _, faults) = self.server, self.path.partition("?")[0].rpartition("/p")[2].partition("/")
        turn = server.requests[self.path]
        server.requests[self.path] += 1
        server.headers, body = self.headers, picture(int(seed))
        with contextlib.suppress(OSError):
            self.answer([*faults.split(","), ""][min(turn, faults.count(",") + 1)], body)

    def answer(self, fault, body):
        if fault == "meet":
            self.server.meeting.wait(20)
        if fault == "stall":
            self.server.ended.wait()
        elif fault in ("reset", "cut", "drip", "endless"):
            self.misbehave(fault, body)
        elif fault in ("moved", "loop", "to-file"):
            target = {"moved": "/p9", "loop": "/p0/" + "loop," * 20, "to-file": "file:///x?sig=SECRET"}[fault]
            self.send(302, b"moved", {"Location": target})
        elif fault.startswith("wait"):
            self.send(429, b"", {"Retry-After": fault[4:]})
        else:
            self.send(int(fault) if fault.isdigit() else 200, b"<html>" if fault == "html" else body)

    def send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def misbehave(self, fault, body):
        self.close_connection = True
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        elif fault == "cut":
            self.send(200, body[:100], {"Content-Length": len(body)})
        else:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while not self.server.ended.wait(0.02 if fault == "drip" else 0):
                self.wfile.write(bytes(1 if fault == "drip" else 4096))

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(web, "_FIRST_PAUSE", 0.001)
    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.ended = collections.Counter(), threading.Event()
        server.meeting, server.host = threading.Barrier(16), f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()
    web._pool.cache_clear()


def stored(tensor):
    return [tensor.tobytes(row) for row in range(len(tensor))]


def test_nothing_is_fetched_unless_the_column_is_named(server, memory_url):
    assert list(tql.ingest({"url": [f"{server.url}/p1"]}, memory_url)["url"]) == [f"{server.url}/p1"]
    assert not server.requests


def test_failures_that_pass_are_retried(server, memory_url):
    faults = ["", "503,500", "reset", "cut,429", "stall", "wait0", "waitsoon"]
    urls = [f"{server.url}/p{n}/{fault}" for n, fault in enumerate(faults)] + [f"{server.url}/p0/moved"]
    ds = tql.ingest(pd.DataFrame({"url": urls, "n": range(8)}), memory_url, fetch_timeout=0.5, **IMAGES)
    assert stored(ds["url"]) == [*map(picture, range(7)), picture(9)]
    assert (ds.columns, list(ds["url_path"])) == (["url", "url_path", "n"], urls)
    assert server.requests["/p1/503,500"] == 3


def test_the_pause_is_what_the_server_asks_for(server):
    class Pauses(list):
        def wait(self, seconds):
            self.append(seconds)

        def is_set(self):
            return False

    assert web.WebClient(5, 3, 10_000).get(f"{server.url}/p1/wait7,503,503", pauses := Pauses()) == picture(1)
    assert pauses[0] == 7
    assert 0.001 <= pauses[1] <= 0.002 <= pauses[2] <= 0.004


REASONS = {
    "404": "the server answers 404",
    "503,503,503": "the server answers 503",
    "reset,reset,reset": "the connection broke",
    "stall,stall,stall": "silent for fetch_timeout=0.2",
    "drip,drip,drip": "too slow",
    "endless": "larger than max_file_size=20000",
    "wait3600": "asks for a pause",
    "loop": "redirects more than",
    "to-file": "not http or https",
    "html": "not an image",
}


def test_dead_addresses_are_named_and_skipped_alone_without_their_secrets(server, memory_url):
    urls = [f"http://me:SECRET@{server.host}/p{n}/{fault}?sig=SECRET" for n, fault in enumerate(REASONS)]
    urls += [f"http://me:SECRET/x@{server.host}/p1", "http://127.0.0.1:port/?sig=SECRET", "ftp://me:SECRET@127.0.0.1/"]
    table = pa.table({"url": [*urls, f"{server.url}/p1", None, ""], "n": range(16)})
    with pytest.warns(UserWarning, match="skipped 13 with errors"):
        limits = {"fetch_timeout": 0.2, "fetch_retries": 1, "max_file_size": 20_000}
        ds = tql.ingest(table, memory_url, on_error="skip", **limits, **IMAGES)
    assert (list(ds["n"]), ds["url"].tobytes(0), ds["url"][1], ds["url"][2]) == ([13, 14, 15], picture(1), None, None)
    report = ds.info["skipped"]["first"]
    for row, (fault, reason) in enumerate(REASONS.items()):
        (line,) = (each for each in report if each.startswith(f"the source, row {row}: "))
        assert f"{server.url}/p{row}/{fault}" in line and reason in line
    assert "SECRET" not in str(report)
    assert server.requests["/p0/404?sig=SECRET"] <= 2


def test_a_dead_address_stops_the_import(server, tmp_path):
    table = pa.table({"url": [f"{server.url}/p1", f"{server.url}/p1/{'reset,' * 9}?sig=" + "SECRET"]})
    with pytest.raises(tql.StorageError, match=r'row 1: cannot fetch .*\n.*fetch_retries=3.*on_error="skip"') as caught:
        tql.ingest(table, tmp_path / "ds", **IMAGES)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert not (tmp_path / "ds").exists()


def test_many_requests_are_in_flight_and_rows_keep_their_order(server, memory_url):
    rows = [{"url": f"{server.url}/p{n}/meet"} for n in range(16)]
    assert stored(tql.ingest(rows, memory_url, num_workers=1, **IMAGES)["url"]) == list(map(picture, range(16)))


def test_a_password_and_a_proxy_are_used(server, memory_url, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    ds = tql.ingest({"url": [f"http://me:a%40b@{server.host}/p4"]}, memory_url, **IMAGES)
    assert (ds["url"].tobytes(0), list(server.requests)) == (picture(4), [f"{server.url}/p4"])
    assert server.headers["Authorization"] == "Basic bWU6YUBi"


def test_paths_start_from_the_tables_folder(tmp_path, memory_url, monkeypatch):
    monkeypatch.setattr(fetching, "_MOST_WAITING_BYTES", 1)
    monkeypatch.setattr("tql.importers.tables.converting._FETCHED_BYTES", 2000)
    monkeypatch.setattr("tql.importers.tables.adding._ADDRESSES_AT_ONCE", 7)
    for n in range(20):
        (tmp_path / f"{n}?.jpg").write_bytes(picture(n))
    os.mkfifo(tmp_path / "pipe")
    names = [f"{n}?.jpg" for n in range(18)] + ["gone.jpg", "pipe", f"file://{tmp_path}/18?.jpg", f"{tmp_path}/19?.jpg"]
    pq.write_table(pa.table({"url": names, "more": [["0?.jpg", name] for name in names]}), tmp_path / "t.parquet")
    with pytest.warns(UserWarning, match=r"row 18: .*gone.jpg: No such file.*\n.*row 19: .*pipe is not a regular file"):
        ds = tql.ingest(tmp_path / "t.parquet", memory_url, on_error="skip", tensors={"url": "image", "more": "image"})
    assert stored(ds["url"]) == [ds["more"].tobytes(row, 1) for row in range(20)] == list(map(picture, range(20)))


def test_files_are_linked_but_not_those_on_the_web(server, tmp_path, memory_url):
    (tmp_path / "a.jpg").write_bytes(picture(1))
    pq.write_table(pa.table({"url": ["a.jpg"]}), tmp_path / "t.parquet")
    ds = tql.ingest(tmp_path / "t.parquet", memory_url, tensors={"url": "link[image]"})
    assert (ds["url"].sample_info(0)["url"], ds["url"][0].shape) == (f"{tmp_path}/a.jpg", (6, 8, 3))
    with pytest.raises(tql.Error, match=r'/p1 cannot be linked.*\n.*"url": "image"'):
        tql.ingest({"url": [f"{server.url}/p1?sig=1"]}, memory_url, overwrite=True, tensors={"url": "link[image]"})
    assert not server.requests


@pytest.mark.slow
@pytest.mark.parametrize("htype", ["image", "link[image]"])
def test_files_in_a_bucket(tmp_path, s3, htype):
    bucket = provider_for(s3.url, s3.options)
    table = pa.table(
        {"url": ["photos/0.jpg", "gone.jpg", f"{s3.url}/photos/1.jpg", f"{s3.url}/a?X-Amz-Signature=SECRET"]}
    )
    pq.write_table(table, tmp_path / "t.parquet")
    for name, data in {"photos/0.jpg": picture(0), "photos/1.jpg": picture(1)}.items():
        bucket.put(name, [data])
    bucket.put("t.parquet", [(tmp_path / "t.parquet").read_bytes()])
    options = {"storage_options": s3.options, "on_error": "skip", "scheduler": "processes"}
    with pytest.warns(UserWarning, match="gone.jpg does not exist"):
        ds = tql.ingest(f"{s3.url}/t.parquet", tmp_path / "ds", tensors={"url": htype}, **options)
    assert stored(ds["url"]) == [picture(0), picture(1)]
    assert (ds.info["skipped"]["count"], "SECRET" in str(ds.info["skipped"])) == (2, False)


@pytest.mark.slow
def test_an_import_goes_on_without_fetching_again(server, tmp_path):
    urls = [f"{server.url}/p{n % 7}/{'404' * (n == 1100)}?n={n}" for n in range(1200)]
    pq.write_table(pa.table({"url": urls}), tmp_path / "t.parquet")
    options = {"checkpoint_seconds": 0, "num_workers": 0, **IMAGES}
    with pytest.raises(tql.StorageError, match=r"t\.parquet, row 1100"):
        tql.ingest(tmp_path / "t.parquet", tmp_path / "ds", **options)
    ds = tql.ingest(tmp_path / "t.parquet", tmp_path / "ds", **options)
    assert (list(ds["url_path"]), ds["url"].tobytes(1199), server.requests["/p0/?n=0"]) == (urls, picture(1199 % 7), 1)
