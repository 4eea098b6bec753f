"""The server's own process. It has one thread, so that it can safely fork workers at any time."""

from __future__ import annotations

import asyncio
import os
import signal
import socket

import uvicorn
from starlette.applications import Starlette

from tql.storage.errors import Error
from tql.viewer.guards import LONGEST_REQUEST, Guard
from tql.viewer.routes import Routes, refusal
from tql.viewer.served import Served
from tql.viewer.workers import Limits, Workers

_MOST_CONNECTIONS = 512
_TIDY_SECONDS = 0.25


def run(
    served: Served, limits: Limits, listener: socket.socket, host: str, is_loopback: bool, token: str | None, owner: int
) -> None:
    """Serves until it is killed, or the process `owner` has ended."""
    os.setsid()  # a notebook's interrupt goes to its whole group
    workers = Workers(served, limits)
    app = Starlette(routes=Routes(workers).all(), exception_handlers={Error: refusal})
    config = uvicorn.Config(
        Guard(app, host, is_loopback, token),
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        h11_max_incomplete_event_size=2 * LONGEST_REQUEST,
    )

    async def serve() -> None:
        serving = asyncio.create_task(uvicorn.Server(config).serve([listener]))
        while os.getppid() == owner and not serving.done():
            workers.tidy()
            await asyncio.sleep(_TIDY_SECONDS)
        if serving.done():
            serving.result()
        os.killpg(0, signal.SIGKILL)

    asyncio.SelectorEventLoop().run_until_complete(serve())
