"""The FastAPI application, and the web server that serves it on a socket."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from goalgraph.errors import GoalgraphError, InputError, StoreError
from goalgraph.server import control_routes, page_routes, read_routes, schemas
from goalgraph.server.access import AccessMiddleware, AccessRules
from goalgraph.server.responses import JsonResponse, error_response
from goalgraph.server.service import RunService
from goalgraph.threads import in_thread
from goalgraph.views.page import live_html


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the request bodies and the token, which FastAPI can't see because we check them ourselves."""
        if self.openapi_schema is None:
            document = super().openapi()
            forms = [(form, "validation") for form in control_routes.REQUEST_BODIES]
            _, described = models_json_schema(forms, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
            document["components"]["schemas"] |= described["$defs"]
            document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}]
        return super().openapi()


def create_app(service: RunService, access: AccessRules) -> FastAPI:
    app = _App(
        title="goalgraph",
        version=version("goalgraph"),
        docs_url=None,  # these pages would load scripts from other hosts
        redoc_url=None,
        default_response_class=JsonResponse,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.add_middleware(AccessMiddleware, access=access)
    for kind in (GoalgraphError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, lambda request, error: error_response(error))
    for router in (control_routes.router, read_routes.router, page_routes.router):
        app.include_router(router, responses={"4XX": {"model": schemas.Error}})

    @app.get("/", include_in_schema=False)
    def page() -> HTMLResponse:
        return HTMLResponse(live_html())

    @app.get("/health", openapi_extra={"security": []})
    async def health() -> JsonResponse:
        """For a supervisor's probe. It needs no token. The status is 503 if the store is lost or damaged."""
        try:
            await in_thread(service.engine.store.check)
        except StoreError:  # its message names a path, which is only for those with a token
            return JsonResponse({"status": "the store can't be used"}, 503)
        return JsonResponse({"status": "ok"})

    return app


def listen_on(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(f"can't listen on {host} port {port}: {cause}. See --host and --port") from None
    # Connections inherit this. Otherwise each reply on a kept-alive connection would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class WebServer(uvicorn.Server):
    """A uvicorn server. `await server.serve([socket])` returns once `server.should_exit` is set."""

    def __init__(self, app: FastAPI) -> None:
        # There is no access log, since a URL may hold a token. At shutdown, event streams get a second.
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
        """Leave signals to the caller. uvicorn would raise them again before the engine has closed."""
        yield
