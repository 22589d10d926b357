"""JSON responses. An error has the same body as on the command line with `--json`."""

from __future__ import annotations

import json
import logging
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from goalgraph.errors import GoalgraphError, InputError, RunConflict, UnknownRun
from goalgraph.runs.policy import Forbidden

_STATUSES = ((Forbidden, 403), (UnknownRun, 404), (RunConflict, 409), (InputError, 400))


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()  # ASCII, so a lone surrogate encodes


def error_response(error: Exception) -> JsonResponse:
    if isinstance(error, HTTPException):
        return JsonResponse({"error": error.detail, "faults": []}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        faults = [f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()]
        error = InputError("the request is not valid", faults)
    if isinstance(error, InputError):
        status = next(status for kind, status in _STATUSES if isinstance(error, kind))
        return JsonResponse({"error": error.message, "faults": error.faults}, status)
    if not isinstance(error, GoalgraphError):
        logging.getLogger(__name__).error("a request failed", exc_info=error)
        error = GoalgraphError("this is a fault in goalgraph; the server's log has the details")
    return JsonResponse({"error": str(error), "faults": []}, 500)
