"""One file from a web server. No message has more of an address than `shown` leaves, nor any text of the server's."""

from __future__ import annotations

import functools
import http
import os
import random
import re
import socket
import threading
import time
import urllib.request
from dataclasses import dataclass
from urllib.parse import unquote, urljoin

import urllib3
from urllib3 import exceptions

from tql.storage.errors import StorageError

_RETRIED = {408, 425, 429, 500, 502, 503, 504}
_MOST_REDIRECTS = 10
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 60.0
_SLOWEST_BYTES_PER_SECOND = 4096
"""A server that sends a byte now and then is never silent, and would never finish."""


def is_on_web(address: str) -> bool:
    return address[:8].lower().startswith(("http://", "https://"))


def shown(address: str) -> str:
    """Without the user, password and query string, which may hold a signature."""
    scheme, is_url, rest = address.partition("://")
    if not is_url:
        return address
    place = re.sub(r"^[^/]*@|^[^/@]*:(?!\d*/)[^@]*@", "", rest)
    return f"{scheme}://{re.split('[?#]', place)[0]}"


class _FailureError(Exception):
    def __init__(self, reason: str, may_pass: bool = False, pause: float = 0) -> None:
        self.reason, self.may_pass, self.pause = reason, may_pass, pause


@dataclass(frozen=True)
class WebClient:
    timeout: float
    retries: int
    most_bytes: int

    def get(self, url: str, cancelled: threading.Event) -> bytes:
        attempts = 0
        while True:
            attempts += 1
            try:
                return self._followed(url, cancelled)
            except _FailureError as failure:
                reason, may_pass, asked = failure.reason, failure.may_pass, failure.pause
            # At random, so that the requests which failed together do not come back together.
            pause = max(asked, min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(attempts - 1, 10) * random.uniform(0.5, 1)))
            if not may_pass or attempts > self.retries or cancelled.wait(pause):
                hint = f"It was tried {attempts} times; see fetch_retries={self.retries}." if attempts > 1 else None
                raise StorageError(f"cannot fetch {shown(url)}: {reason}", hint=hint)

    def check_size(self, address: str, size: int) -> None:
        if size > self.most_bytes:
            raise StorageError(f"{shown(address)} is larger than max_file_size={self.most_bytes}")

    def _followed(self, first: str, cancelled: threading.Event) -> bytes:
        url = first
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                response = self._request(url)
                try:
                    if not (location := response.get_redirect_location()):
                        return self._body(first, response, cancelled)
                finally:
                    if not response.isclosed():  # the rest of its body is in the way of the next request
                        response.close()
                    response.release_conn()
                if not is_on_web(url := urljoin(url, location)):
                    raise _FailureError("it redirects to an address that is not http or https")
        except (exceptions.HTTPError, OSError, ValueError) as error:
            raise self._failure_of(error) from None
        raise _FailureError(f"it redirects more than {_MOST_REDIRECTS} times")

    def _request(self, url: str) -> urllib3.HTTPResponse:
        parts = urllib3.util.parse_url(url)
        headers = urllib3.make_headers(user_agent="tql", basic_auth=parts.auth and unquote(parts.auth))
        proxy = (
            None if urllib.request.proxy_bypass(parts.netloc or "") else urllib.request.getproxies().get(parts.scheme)
        )
        return _pool(os.getpid(), proxy).request(
            "GET",
            parts._replace(auth=None).url,
            headers=headers,
            timeout=self.timeout,
            retries=False,
            redirect=False,
            preload_content=False,
        )

    def _body(self, url: str, response: urllib3.HTTPResponse, cancelled: threading.Event) -> bytes:
        if response.status != http.HTTPStatus.OK:
            reason, pause = f"the server answers {response.status}", _asked_pause(response)
            if pause > _LONGEST_PAUSE:
                raise _FailureError(f"{reason}, and asks for a pause of more than {_LONGEST_PAUSE:.0f} s")
            raise _FailureError(reason, response.status in _RETRIED, pause)
        self.check_size(url, response.length_remaining or 0)
        pieces, size, start = [], 0, time.monotonic()
        while piece := response.read1(1 << 18):
            pieces.append(piece)
            self.check_size(url, size := size + len(piece))
            if time.monotonic() - start > self.timeout + size / _SLOWEST_BYTES_PER_SECOND or cancelled.is_set():
                raise _FailureError(f"the server is too slow for fetch_timeout={self.timeout}", may_pass=True)
        return b"".join(pieces)

    def _failure_of(self, error: Exception) -> _FailureError:
        """In our words, since urllib3's quote the whole address."""
        if isinstance(error, exceptions.NameResolutionError):
            is_temporary = getattr(error.__cause__, "errno", None) == socket.EAI_AGAIN
            return _FailureError("the host's name is not known", is_temporary)
        if isinstance(error, exceptions.ProxyError):
            return _FailureError("the proxy cannot be reached, or refuses", may_pass=True)
        if isinstance(error, exceptions.NewConnectionError):
            return _FailureError("the host cannot be reached", may_pass=True)
        if isinstance(error, exceptions.TimeoutError | TimeoutError):
            return _FailureError(f"the server was silent for fetch_timeout={self.timeout} seconds", may_pass=True)
        if isinstance(error, exceptions.SSLError):
            if problem := getattr(error.args[0], "verify_message", None):
                return _FailureError(f"the server's certificate is not trusted ({problem})")
            return _FailureError("no secure connection could be kept up", may_pass=True)
        if isinstance(error, ValueError):
            return _FailureError("it is not a valid address")
        return _FailureError("the connection broke", may_pass=True)


def _asked_pause(response: urllib3.HTTPResponse) -> float:
    try:
        return urllib3.Retry().get_retry_after(response) or 0 if response.status in _RETRIED else 0
    except exceptions.InvalidHeader:
        return 0


@functools.cache
def _pool(process: int, proxy: str | None) -> urllib3.PoolManager:
    """One for each process, since a forked one must not share its parent's sockets."""
    sizes = {"num_pools": 16, "maxsize": 32}
    if proxy is None:
        return urllib3.PoolManager(**sizes)
    parts = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    headers = urllib3.make_headers(proxy_basic_auth=parts.auth and unquote(parts.auth))
    return urllib3.ProxyManager(parts._replace(auth=None).url, proxy_headers=headers, **sizes)
