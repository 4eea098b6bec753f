"""Reads more ranges of an object with the request that boto3 signed for the first, at a fraction of its cost in CPU.

The Range header is added after signing, as for a presigned URL. S3 honours a signature for 15 minutes.
"""

from __future__ import annotations

import threading
import time
from typing import Any

from botocore.awsrequest import AWSPreparedRequest

from tql.storage.providers.faults import reply_fault

_REUSED_SECONDS = 240
_MOST_OBJECTS = 1 << 14


class RangeReader:
    def __init__(self, client: Any, bucket: str) -> None:
        self._client, self._bucket, self._thread = client, bucket, threading.local()
        self._signed: dict[str, tuple[float, str, dict[str, Any]]] = {}
        # The client's own connections, so that its proxies and certificates apply. botocore has no public way to them.
        self._send = getattr(getattr(getattr(client, "_endpoint", None), "http_session", None), "send", None)
        client.meta.events.register("before-send.s3.GetObject", self._before_sending)

    def get(self, name: str, start: int, stop: int | None) -> bytes:
        wanted = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}
        signed_at, url, headers = self._signed.get(name, (0.0, "", {}))
        if self._send and url and time.monotonic() - signed_at < _REUSED_SECONDS:
            reply = self._send(AWSPreparedRequest("GET", url, headers | wanted, None, False))
            if reply.status_code == 206 and len(reply.content) == int(reply.headers.get("Content-Length", -1)):
                return reply.content
            self._signed.pop(name, None)
            if reply.status_code >= 500 or reply.status_code == 429:
                raise reply_fault(reply.status_code)
        return self._through_client(name, start, stop, wanted)

    def _through_client(self, name: str, start: int, stop: int | None, wanted: dict[str, str]) -> bytes:
        self._thread.wanted = wanted
        try:
            reply = self._client.get_object(Bucket=self._bucket, Key=name)
        finally:
            self._thread.wanted = None
        data = reply["Body"].read()
        if "ContentRange" not in reply:  # HTTP lets a server ignore the range
            return data[start:stop]
        if len(self._signed) >= _MOST_OBJECTS:
            self._signed.clear()
        self._signed[name] = self._thread.sent
        return data

    def _before_sending(self, request: Any, **_: Any) -> None:
        if wanted := getattr(self._thread, "wanted", None):
            self._thread.sent = time.monotonic(), request.url, dict(request.headers)
            request.headers.update(wanted)
