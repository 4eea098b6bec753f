"""A relay on loopback that delays each HTTP request, and counts requests and bytes. Its bandwidth has no limit.

It shares the cores with what it measures, so it parses nothing: a request begins when a client speaks after the
server has. It runs in a process of its own, and answers each line of its input with its counts.
"""

from __future__ import annotations

import contextlib
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

HOST = "127.0.0.1"
BUFFER_BYTES = 1 << 18


class Traffic(NamedTuple):
    requests: int
    bytes: int
    """From the server, with headers."""
    cpu_seconds: float

    def since(self, earlier: Traffic) -> Traffic:
        return Traffic(
            self.requests - earlier.requests, self.bytes - earlier.bytes, self.cpu_seconds - earlier.cpu_seconds
        )


@dataclass(frozen=True)
class Link:
    endpoint: str
    process: subprocess.Popen[str]

    def traffic(self) -> Traffic:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        requests, size, cpu_seconds = self.process.stdout.readline().split()
        return Traffic(int(requests), int(size), float(cpu_seconds))


@contextlib.contextmanager
def slow_link(endpoint: str, delay: float) -> Iterator[Link]:
    command = [sys.executable, __file__, str(urlsplit(endpoint).port), str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        yield Link(f"http://{HOST}:{int(process.stdout.readline())}", process)


@dataclass
class Connection:
    client: socket.socket
    requests: int = 0
    bytes: int = 0
    is_answered: bool = True

    def relay(self, port: int, delay: float) -> None:
        with self.client, contextlib.suppress(OSError), socket.create_connection((HOST, port)) as server:
            for end in (self.client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pass_replies, args=(server,), daemon=True)
            replies.start()
            try:
                self._pass_requests(server, delay)
            finally:
                server.shutdown(socket.SHUT_RDWR)
                replies.join()

    def _pass_requests(self, server: socket.socket, delay: float) -> None:
        while data := self.client.recv(1 << 16):
            if self.is_answered:
                self.is_answered = False
                self.requests += 1
                time.sleep(delay)
            server.sendall(data)

    def _pass_replies(self, server: socket.socket) -> None:
        buffer = memoryview(bytearray(BUFFER_BYTES))
        with contextlib.suppress(OSError):
            while size := server.recv_into(buffer):
                self.is_answered = True
                self.bytes += size
                self.client.sendall(buffer[:size])
        with contextlib.suppress(OSError):
            self.client.shutdown(socket.SHUT_RDWR)


def serve(port: int, delay: float) -> None:
    listener, connections = socket.create_server((HOST, 0), backlog=1024), []

    def accept() -> None:
        while True:
            connections.append(connection := Connection(listener.accept()[0]))
            threading.Thread(target=connection.relay, args=(port, delay), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    print(listener.getsockname()[1], flush=True)
    for _ in sys.stdin:
        requests, size = sum(each.requests for each in connections), sum(each.bytes for each in connections)
        print(requests, size, time.process_time(), flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]), float(sys.argv[2]))
