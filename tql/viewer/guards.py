"""Who may ask the server, and what a browser may do with its answers."""

from __future__ import annotations

import hmac
import ipaddress
import re
import socket
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tql.storage.errors import Error
from tql.viewer.replies import failure

LONGEST_REQUEST = 64 << 10
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; media-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)
_HEADERS = {
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",  # for a browser that does not send Sec-Fetch-Site
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}


class RefusedError(Error):
    """The request is not one that the server answers."""


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    host: str
    """As the user named it."""
    is_loopback: bool
    token: str | None
    """The first part of every path. Unlike a cookie, that reaches no other port, and works in a notebook's frame."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # A page that knows the token is the user's notebook, whose origin we cannot know.
                headers["content-security-policy"] = _POLICY + "; frame-ancestors 'none'" * (self.token is None)
                for name, value in _HEADERS.items():
                    if name != "cross-origin-opener-policy" or self.is_loopback:  # which plain HTTP cannot have
                        headers.setdefault(name, value)
            await send(message)

        path = self._without_token(scope["path"])
        answer = self.app
        if refusal := self._refusal(scope, Headers(scope=scope), path):
            reply = failure(RefusedError(refusal[1]), refusal[0])
            answer = Response(reply.body, reply.status, media_type=reply.media_type)
        elif not path:  # or the page's relative addresses would lose the token
            answer = Response(status_code=307, headers={"location": f"/{self.token}/"})
        await answer({**scope, "path": path}, receive, send_guarded)

    def _without_token(self, path: str) -> str | None:
        if self.token is None:
            return path
        given, slash, rest = path[1:].partition("/")
        return slash + rest if hmac.compare_digest(given.encode(errors="replace"), self.token.encode()) else None

    def _refusal(self, scope: Scope, headers: Headers, path: str | None) -> tuple[int, str] | None:
        host = ",".join(headers.getlist("host")).lower()
        if not self._is_own(host):
            return 403, "the request is addressed to another host: use the address that the server printed"
        is_foreign = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        # A link or a notebook may lead to the page. What the page then shows is hidden from them.
        is_visit = headers.get("sec-fetch-mode") == "navigate" and path in ("/", "")
        if any(each.lower() != f"http://{host}" for each in headers.getlist("origin")) or (is_foreign and not is_visit):
            return 403, "the request comes from another site"
        if path is None:
            return 403, "the address lacks the right token: use the whole address that the server printed"
        if scope["method"] not in ("GET", "HEAD"):
            return 405, "the viewer is read-only, and takes only GET"
        if headers.get("content-length", "0") != "0" or "transfer-encoding" in headers:
            return 413, "a request has no body"
        if len(scope["path"]) + len(scope["query_string"]) > LONGEST_REQUEST:
            return 414, "the address is too long"
        return None

    def _is_own(self, host: str) -> bool:
        """Any site can point a name of its own at this machine. The port may be that of a tunnel."""
        if not (match := _HOST.fullmatch(host)):
            return False
        name = match[1] or match[2]
        try:
            return ipaddress.ip_address(name).is_loopback or not self.is_loopback
        except ValueError:
            own = () if self.is_loopback else (socket.gethostname().lower(),)
            return name in ("localhost", self.host.lower(), *own)
