"""The application: its routes behind the guard, and its OpenAPI description."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from goalgraph.errors import GoalgraphError
from goalgraph.server import bodies, reading, steering
from goalgraph.server.guard import Access, Guard
from goalgraph.server.replies import Json, refusal
from goalgraph.server.service import Service
from goalgraph.views.report import live_html


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Bodies are read, and tokens checked, outside FastAPI's sight, so they are described here."""
        if self.openapi_schema is None:
            document = super().openapi()
            forms = [(form, "validation") for form in steering.FORMS]
            _, schemas = models_json_schema(forms, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
            document["components"]["schemas"] |= schemas["$defs"]
            document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}]
        return super().openapi()


def create_app(service: Service, access: Access) -> FastAPI:
    app = _App(
        title="goalgraph",
        version=version("goalgraph"),
        docs_url=None,  # these pages would load scripts from other hosts
        redoc_url=None,
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.add_middleware(Guard, access=access)
    for kind in (GoalgraphError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, lambda request, error: refusal(error))
    for router in (steering.router, reading.router):
        app.include_router(router, responses={"4XX": {"model": bodies.Error}})

    @app.get("/", include_in_schema=False)
    def page() -> HTMLResponse:
        return HTMLResponse(live_html())

    @app.get("/health", openapi_extra={"security": []})
    async def health() -> Json:
        """For a supervisor's probe. It needs no token."""
        return Json({"status": "ok"})

    return app
