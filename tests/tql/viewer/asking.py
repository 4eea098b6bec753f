"""Asks a viewer on loopback as its page does."""

import contextlib
import http.client
import io
import json
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import numpy as np
from PIL import Image

from tql.viewer.server import start

ENDLESS = "SELECT COUNT(*) FROM range(100000000000) a, range(1000000) b WHERE HASH(a.range + b.range) = 5"


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.body, parse_constant=refuse)

    @property
    def error(self):
        assert self.status >= 400, self.body
        return self.json["error"]

    @property
    def image(self):
        assert self.status == 200, self.body
        return Image.open(io.BytesIO(self.body))

    @property
    def pixels(self):
        return np.asarray(self.image)


class Client:
    def __init__(self, url):
        self.url, parts = url, urlsplit(url)
        self.port, self.root = parts.port, parts.path

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def send(self, path, headers=None, method="GET", body=None):
        with self.connect() as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, route, headers=None, **parameters):
        return self.send(f"{self.root}api/{route}?{urlencode(parameters, doseq=True)}", headers)

    def ask(self, route, **parameters):
        answer = self.get(route, **parameters)
        assert answer.status == 200, answer.body
        return answer.json

    def result(self, q="", **parameters):
        return self.ask("query", q=q, **parameters)["result"]

    def cells(self, q="", start=0, stop=100, **parameters):
        return self.ask("rows", result=self.result(q, **parameters), start=start, stop=stop)["rows"]

    def values(self, q="", **parameters):
        return [[cell and cell["value"] for cell in row] for row in self.cells(q, **parameters)]

    def bytes_read(self):
        return self.ask("stats")["bytes_read"]


@contextlib.contextmanager
def serving(rows, **options):
    with start(rows, **options) as viewer:
        yield Client(viewer.url)


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never came true")


def processes_in(session):
    """Those that are running, and not only waiting to be reaped."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, own = path.read_text().rpartition(")")[2].split()[:4]
            found += [int(path.parent.name)] * (int(own) == session and state != "Z")
    return found
