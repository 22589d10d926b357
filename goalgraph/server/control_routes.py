"""The routes that start, steer or cancel a run. Each responds with the run's result so far."""

from __future__ import annotations

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request

from goalgraph.plan.goal import Goal
from goalgraph.record import result_json
from goalgraph.record.effects import step_concerned
from goalgraph.record.summary import open_questions
from goalgraph.runs.decisions import settle_unknown
from goalgraph.runs.handle import RunHandle
from goalgraph.server import schemas
from goalgraph.server.responses import JsonResponse
from goalgraph.server.schemas import describe_body, read_body
from goalgraph.server.service import RunService, ServiceDep, committed
from goalgraph.threads import in_thread

REQUEST_BODIES = (
    Goal,
    schemas.Approval,
    schemas.Rejection,
    schemas.Answer,
    schemas.Information,
    schemas.Resumption,
    schemas.Repetition,
    schemas.Cancellation,
)

Wait = Annotated[bool, Query(description="Reply only when the run has stopped.")]
router = APIRouter(prefix="/runs", tags=["steering"], responses={200: {"model": schemas.Result}})


async def _result(service: RunService, handle: RunHandle, wait: bool, status: int = 200) -> JsonResponse:
    if wait:
        await handle.result()
    else:
        await committed(handle)
    result = await in_thread(lambda: result_json(service.record(handle.run_id)))
    return JsonResponse(result, status, {"Location": f"/runs/{handle.run_id}"})


async def _concerns_the_plan(service: RunService, run: str, decision: schemas.Decision) -> bool:
    waiting = open_questions(await in_thread(service.record, run))
    return any(step_concerned(asked) is None and decision.step in (None, asked.question) for asked in waiting)


@router.post(
    "", status_code=202, responses={202: {"model": schemas.Result}}, openapi_extra=describe_body(Goal)
)
async def start_run(
    request: Request,
    service: ServiceDep,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=200)] = None,
    wait: Wait = False,
    after: Annotated[str | None, Query(description="A run that this goal follows up.")] = None,
    review: Annotated[bool, Query(include_in_schema=False)] = False,  # the page sends a goal as it was typed
) -> JsonResponse:
    """Start a goal. The same `Idempotency-Key` again gives the first run, with status 200."""
    goal = await read_body(request, Goal)
    handle = await service.start(
        goal.model_copy(update={"review": True}) if review else goal, idempotency_key, after
    )
    return await _result(service, handle, wait, 202 if handle.started_here and not wait else 200)


@router.post("/{run}/approve", openapi_extra=describe_body(schemas.Approval))
async def approve(run: str, request: Request, service: ServiceDep, wait: Wait = False) -> JsonResponse:
    """Allow a waiting call or plan."""
    body = await read_body(request, schemas.Approval)
    async with service.continuing(run, adds_work=body.edit is not None) as run_id:
        if body.edit is not None and await _concerns_the_plan(service, run_id, body):
            service.policy.check_edit(body.edit)
        handle = await service.engine.approve(run_id, body.step, all=body.all, edit=body.edit)
    return await _result(service, handle, wait)


@router.post("/{run}/reject", openapi_extra=describe_body(schemas.Rejection))
async def reject(run: str, request: Request, service: ServiceDep, wait: Wait = False) -> JsonResponse:
    """Refuse a waiting call, plan or question."""
    body = await read_body(request, schemas.Rejection)
    async with service.continuing(run) as run_id:
        handle = await service.engine.reject(run_id, body.step, all=body.all, reason=body.reason)
    return await _result(service, handle, wait)


@router.post("/{run}/answer", openapi_extra=describe_body(schemas.Answer))
async def answer(run: str, request: Request, service: ServiceDep, wait: Wait = False) -> JsonResponse:
    """Answer an `ask` step, or say what to change in a plan under review."""
    body = await read_body(request, schemas.Answer)
    async with service.continuing(run, adds_work=await _concerns_the_plan(service, run, body)) as run_id:
        handle = await service.engine.answer(run_id, body.text, body.step, all=body.all)
    return await _result(service, handle, wait)


@router.post("/{run}/inform", openapi_extra=describe_body(schemas.Information))
async def inform(run: str, request: Request, service: ServiceDep, wait: Wait = False) -> JsonResponse:
    """Give the replanner new information."""
    body = await read_body(request, schemas.Information)
    async with service.continuing(run, adds_work=True) as run_id:
        handle = await service.engine.inform(run_id, body.text)
    return await _result(service, handle, wait)


@router.post("/{run}/resume", openapi_extra=describe_body(schemas.Resumption))
async def resume(run: str, request: Request, service: ServiceDep, wait: Wait = False) -> JsonResponse:
    """Go on after an interrupt or a timeout."""
    body = await read_body(request, schemas.Resumption)
    async with service.continuing(run) as run_id:
        if (body.retry or body.skip) and (await in_thread(service.record, run_id)).status == "running":
            handle = await service.engine.deliver(run_id, partial(settle_unknown, body.retry, body.skip))
        else:
            handle = await service.engine.resume(run_id, retry=body.retry, skip=body.skip)
    return await _result(service, handle, wait)


@router.post(
    "/{run}/rerun",
    status_code=202,
    responses={202: {"model": schemas.Result}},
    openapi_extra=describe_body(schemas.Repetition),
)
async def rerun(run: str, request: Request, service: ServiceDep, wait: Wait = False) -> JsonResponse:
    """Start a new run that reuses all that is unchanged."""
    body = await read_body(request, schemas.Repetition)
    run_id, goal = await service.offered_again(run, body.context)
    if body.dry_run:
        return JsonResponse(await service.engine.preview_rerun(run_id, body.from_steps, goal=goal))
    handle = await service.rerun(run_id, body.from_steps, goal, repeat=body.repeat)
    return await _result(service, handle, wait, 200 if wait else 202)


@router.post("/{run}/undo", openapi_extra=describe_body(schemas.Resumption))
async def undo(run: str, request: Request, service: ServiceDep, wait: Wait = False) -> JsonResponse:
    """Take back the effects of a run that has stopped."""
    body = await read_body(request, schemas.Resumption)
    has_begun = (await in_thread(service.record, run)).undoing is not None
    async with service.continuing(run, adds_work=not has_begun, undoes=True) as run_id:
        handle = await service.engine.undo(run_id, retry=body.retry, skip=body.skip)
    return await _result(service, handle, wait)


@router.post("/{run}/cancel", openapi_extra=describe_body(schemas.Cancellation))
async def cancel(run: str, request: Request, service: ServiceDep) -> JsonResponse:
    """Stop a run for good."""
    body = await read_body(request, schemas.Cancellation)
    result = await service.engine.cancel(run, body.reason)
    return JsonResponse(await in_thread(lambda: result_json(service.record(result.run_id))))
