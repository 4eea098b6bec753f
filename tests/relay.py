"""An HTTP relay on loopback that stands in front of a test server, logs requests and injects faults.

relay.inject(reply(503, "SlowDown"), method="GET", path="/chunks/", times=2)
"""

import contextlib
import http.client
import random
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict  # names in lower case
    size: int  # of the request's body
    client_port: int
    status: int | None = None  # of the reply, if one was sent
    reply_size: int = 0
    is_faulted: bool = False

    @property
    def is_listing(self):
        return self.method == "GET" and "prefix" in self.query

    @property
    def is_conditional(self):
        return self.headers.get("if-none-match") == "*" or self.query.get("ifGenerationMatch") == "0"


def reply(status, code="InternalError", message="injected"):
    """Answer with an error, in the forms of S3 and Azure at once. The server never sees the request."""
    body = f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
    return lambda exchange: exchange.send(
        status, [("Content-Type", "application/xml"), ("x-ms-error-code", code)], body
    )


def drop_request(exchange):
    """Reset the connection. The server never sees the request."""
    exchange.reset()


def drop_reply(exchange):
    """Let the server apply the request, then reset the connection."""
    exchange.forward()
    exchange.reset()


def reset_in_body(exchange):
    exchange.send(*exchange.forward(), share=0.5)
    exchange.reset()


def short_body(exchange):
    """Send half of the body, and close in good order."""
    exchange.send(*exchange.forward(), share=0.5)
    exchange.close_connection = True


def stall(exchange):
    """Send half of the body, then nothing until the client gives up. Set `timeout` in the storage options."""
    exchange.send(*exchange.forward(), share=0.5)
    exchange.connection.recv(1)
    exchange.close_connection = True


def ignore_precondition(exchange):
    """Act as an S3 server that overwrites despite If-None-Match. The header is signed, so the object goes instead."""
    if exchange.entry.is_conditional:
        exchange.server.relay.remove(exchange.entry.path)
    exchange.send(*exchange.forward())


@dataclass
class Rule:
    fault: Callable
    matches: Callable
    times: int | None
    hits: int = 0


class Relay:
    """`url` and `options` lead to the bucket through the relay. `log` lists the requests in order of arrival."""

    def __init__(self, bucket):
        self.log, self._rules, self._lock = [], [], threading.Lock()
        self._bucket, self._connections = bucket, set()
        self.upstream = urlsplit(bucket.options["endpoint_url"])
        self._server = _Server(("127.0.0.1", 0), _Exchange)
        self._server.relay = self
        self.url = bucket.url
        endpoint = f"http://127.0.0.1:{self._server.server_port}{self.upstream.path}"
        self.options = bucket.options | {"endpoint_url": endpoint}
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def inject(self, fault, *, method=None, path="", when=None, times=1, share=1.0):
        """Apply `fault` to the next `times` requests (None: all) that match, or to a random `share` of them.

        `path` is a part of the request's path and `when` a test of the Request. The first rule that matches wins.
        """
        chance = random.Random(len(self._rules))

        def matches(request):
            is_wanted = method in (None, request.method) and path in request.path and (not when or when(request))
            return is_wanted and chance.random() < share

        rule = Rule(fault, matches, times)
        self._rules.append(rule)
        return rule

    def clear(self):
        """Forget the rules and the log."""
        with self._lock:
            self._rules.clear()
            self.log.clear()

    def remove(self, path):
        bucket, _, key = path.lstrip("/").partition("/")
        self._bucket.server.client.delete_object(Bucket=bucket, Key=key)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def fault_for(self, request):
        with self._lock:
            self.log.append(request)
            for rule in self._rules:
                if rule.hits != rule.times and rule.matches(request):
                    rule.hits += 1
                    request.is_faulted = True
                    return rule.fault
        return None


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.relay._connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # clients give up, and are killed
            super().handle()
        self.server.relay._connections.discard(self.connection)

    def relay_request(self):
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size)
        if len(self.body) < size:
            raise ConnectionAbortedError
        target = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        query = dict(parse_qsl(target.query, keep_blank_values=True))
        self.entry = Request(self.command, unquote(target.path), query, headers, size, self.client_address[1])
        if fault := self.server.relay.fault_for(self.entry):
            fault(self)
        else:
            self.send(*self.forward())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay_request

    def forward(self):
        # The Host header goes on unchanged, because it is signed.
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        with contextlib.closing(http.client.HTTPConnection(self.server.relay.upstream.netloc, timeout=60)) as server:
            server.request(self.command, self.path, self.body or None, headers)
            answer = server.getresponse()
            return answer.status, answer.getheaders(), answer.read()

    def send(self, status, headers, body, share=1.0):
        self.entry.status, self.entry.reply_size = status, len(body)
        length = {name.lower(): value for name, value in headers}.get("content-length", 0)
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(length if self.command == "HEAD" else len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: int(len(body) * share)])

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
        self.close_connection = True

    def log_message(self, *arguments):
        """Requests go to the relay's log, not to stderr."""
