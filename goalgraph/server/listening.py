"""The application on a socket."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from goalgraph.errors import InputError


def listen_on(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(f"can't listen on {host} port {port}: {cause}. See --host and --port") from None
    # Connections inherit this. Without it, each reply on a kept connection would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class WebServer(uvicorn.Server):
    """`await server.serve([socket])` returns after `server.should_exit = True`."""

    def __init__(self, app: FastAPI) -> None:
        # No access log: an address may hold a token. Event streams get a moment to end.
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                log_level="critical",
                access_log=False,
                lifespan="off",
                ws="none",
                timeout_graceful_shutdown=1,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Left to the caller. uvicorn would raise the signal again before the runs are put away."""
        yield
