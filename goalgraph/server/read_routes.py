"""The read-only routes. FastAPI runs the sync ones in threads, so they don't block the runs' event loop."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from goalgraph import events as ev
from goalgraph.journal.store import Store
from goalgraph.record import encode_event, history_json, result_json
from goalgraph.runs.handle import RunHandle
from goalgraph.server import schemas
from goalgraph.server.responses import JsonResponse
from goalgraph.server.service import ServiceDep, committed
from goalgraph.threads import in_thread
from goalgraph.views.details import StepDetails
from goalgraph.views.render import render_graph
from goalgraph.views.why import why_json

Format = Literal["text", "mermaid", "dot", "svg", "html"]
_MEDIA_TYPES = {"svg": "image/svg+xml", "html": "text/html", "dot": "text/vnd.graphviz"}
_MAX_INTEGER = 2**53

router = APIRouter(tags=["reading"])


@router.get("/runs", response_model=list[schemas.RunSummary])
def list_runs(
    service: ServiceDep,
    status: Annotated[list[ev.RunStatus] | None, Query()] = None,
    search: Annotated[str, Query(description="Words in the goal, in any order.")] = "",
    limit: Annotated[int, Query(ge=0, le=10_000)] = 50,
    offset: Annotated[int, Query(ge=0, le=_MAX_INTEGER)] = 0,
) -> JsonResponse:
    """The runs in the store, whoever started them, newest first."""
    runs = service.engine.store.runs(status=status, search=search or None, limit=limit, offset=offset)
    return JsonResponse([run.to_dict() for run in runs])


@router.get("/runs/{run}", response_model=schemas.Result)
def show_run(run: str, service: ServiceDep) -> JsonResponse:
    """A run's result so far. `run` is an id, a unique prefix, or `last`."""
    return JsonResponse(result_json(service.record(run)))


@router.get("/runs/{run}/history", response_model=list[schemas.Revision])
def history(run: str, service: ServiceDep) -> JsonResponse:
    """The revisions of the plan, the first one first."""
    return JsonResponse(history_json(service.record(run)))


@router.get("/runs/{run}/why")
def why(run: str, service: ServiceDep) -> JsonResponse:
    """Where the time went, and what would save most."""
    return JsonResponse(why_json(service.record(run)))


@router.get("/runs/{run}/steps/{step:path}", response_model=schemas.StepResult)
def show_step(run: str, step: str, service: ServiceDep) -> JsonResponse:
    """One step's inputs, transcript and output."""
    return JsonResponse(StepDetails(service.record(run)).of_step(step))


@router.get(
    "/runs/{run}/graph",
    response_class=Response,
    responses={200: {"content": {kind: {} for kind in ("text/plain", *_MEDIA_TYPES.values())}}},
)
def graph(run: str, service: ServiceDep, format: Format = "mermaid", revision: int | None = None) -> Response:
    """The task graph. `html` is the whole report."""
    drawing = render_graph(service.record(run), format, revision)
    return Response(drawing + "\n", media_type=_MEDIA_TYPES.get(format, "text/plain"))


@router.get(
    "/runs/{run}/events",
    response_class=Response,
    responses={
        200: {"content": {"text/event-stream": {}}},
        204: {"description": "The run has stopped, and there is nothing new."},
    },
)
async def events(
    run: str, service: ServiceDep, last_event_id: Annotated[int, Header(ge=0, le=_MAX_INTEGER)] = 0
) -> Response:
    """Server-sent events, numbered from 1, until the run stops."""
    handle = await service.engine.attach(run)
    if handle.record.status != "running" and last_event_id >= len(handle.record.events):
        return Response(status_code=204)  # tells an EventSource not to connect again
    return EventSourceResponse(_event_stream(service.engine.store, handle, last_event_id), sep="\n")


async def _event_stream(store: Store, handle: RunHandle, number: int) -> AsyncIterator[ServerSentEvent]:
    """Yield a run's events from `number` on, as server-sent events.

    The handle only signals that there is a new event. The event itself is read from the store, so that it
    has no secrets and survives a crash.
    """
    stored: deque[ev.Event] = deque()
    async for event in handle.events(after=number):
        await asyncio.sleep(0)  # during a long backlog, let runs go on and notice a client that has left
        if isinstance(event, ev.TextStreamed):
            yield ServerSentEvent(encode_event(event).decode(), event=event.type)
            continue
        if not stored:
            await committed(handle)
            stored += await in_thread(store.events, handle.run_id, number)
        if not stored:  # the store has failed, which has also stopped the run
            return
        number += 1
        yield ServerSentEvent(encode_event(stored.popleft()).decode(), event=event.type, id=str(number))
