"""The routes that serve the live page. They change with it, so they are not part of the API."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from msgspec import structs
from pydantic import Field

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError, RunConflict
from goalgraph.journal.store import Filters
from goalgraph.plan.fields import Form
from goalgraph.plan.loading import parse_data
from goalgraph.record import RunRecord
from goalgraph.record.effects import can_be_undone, step_concerned
from goalgraph.record.summary import open_questions
from goalgraph.runs.decisions import decide
from goalgraph.server.responses import JsonResponse
from goalgraph.server.schemas import read_body
from goalgraph.server.service import ORIGIN, RunService, ServiceDep, committed
from goalgraph.threads import in_thread
from goalgraph.views.details import StepDetails
from goalgraph.views.page import MAX_PER_VALUE, answer_data, page_data, shortened_details
from goalgraph.views.questions import outcomes

_MOST_QUESTIONS = 1000
_RUNS_AT_ONCE = 4

router = APIRouter(include_in_schema=False)


@router.get("/offer")
def offer(service: ServiceDep) -> JsonResponse:
    tools = [{"name": tool.name, "description": tool.description} for tool in service.tools]
    return JsonResponse({"models": list(service.policy.models), "tools": tools})


@router.get("/view/runs")
def run_list(
    service: ServiceDep,
    words: str = "",
    status: ev.RunStatus | None = None,
    since: float | None = None,
    until: float | None = None,
    batch: str | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 50,
) -> JsonResponse:
    """The runs that match, with one row for each batch. With `batch`, the runs of that one."""
    store = service.engine.store
    filters = Filters(words=words, status=status, since=since, until=until, batch=batch)
    if batch is not None:
        runs = store.runs(limit=limit, **filters)
        return JsonResponse([run.to_dict() | {"input": service.input_of(run.run_id)} for run in runs])
    return JsonResponse(
        [
            group.newest.to_dict() | ({"batch": group.batch, "counts": group.counts} if group.batch else {})
            for group in store.groups(limit=limit, **filters)
        ]
    )


@router.get("/view/waiting")
def waiting(service: ServiceDep, only_count: bool = False) -> JsonResponse:
    """The open questions of all runs, oldest first."""
    questions = [
        question | {"goal": run.goal, "own": run.origin == ORIGIN}
        for run, questions in service.open_questions.by_run()
        for question in questions
    ]
    return JsonResponse(
        {"count": len(questions), "questions": [] if only_count else questions[:_MOST_QUESTIONS]}
    )


@router.get("/runs/{run}/view")
def view(run: str, service: ServiceDep, known: str = "") -> Response:
    """The page's data, or status 204 if the run has stopped and is still at the version that is `known`."""
    summary = service.engine.store.summary(run)
    if summary.status != "running" and known == f"{summary.events}-{summary.status}":
        return Response(status_code=204)
    record = service.record(summary.run_id)
    if record.status == "running" and record.started:  # so the page's bars grow between events
        record = structs.replace(record, seconds=max(record.seconds, time.time() - record.started.created))
    data = page_data(record)
    if record.status == "running" and (text := service.answers.so_far(record.run_id)):
        data |= answer_data(text)
    data |= {
        "rerunOf": summary.rerun_of,
        "after": summary.after,
        "own": summary.origin == ORIGIN,
        "atomic": bool(record.goal.get("atomic")),
        "undoable": (summary.origin == ORIGIN or record.undoing is not None)
        and can_be_undone(record)
        and not (record.is_undoing and record.awaits_people),
        "resumable": record.status in ("interrupted", "timed_out")
        and not (record.is_final or record.awaits_people),
    }
    return JsonResponse(data)


@router.get("/runs/{run}/view/details")
def view_details(run: str, service: ServiceDep, step: str | None = None) -> JsonResponse:
    details = StepDetails(service.record(run))
    return JsonResponse(
        shortened_details(details.of_planning() if step is None else details.over_time(step), MAX_PER_VALUE)
    )


@router.get("/runs/{run}/view/outcomes")
def view_outcomes(run: str, service: ServiceDep) -> JsonResponse:
    return JsonResponse(outcomes(service.record(run)))


class _Decisions(Form):
    """One decision on questions that are each named, so it can't reach one that the person has not seen."""

    decision: Literal["approve", "reject", "skip", "answer"]
    questions: list[tuple[str, str]] = Field(min_length=1, max_length=_MOST_QUESTIONS)  # a run and an id
    text: str = ""  # the answer, or the reason for a rejection
    edit: str | None = None  # JSON, as it was typed

    def value(self) -> Any:
        if self.decision == "answer":
            if not self.text.strip():
                raise InputError("the answer is empty")
            return self.text
        if self.edit is None:
            return None
        edited = parse_data(self.edit, name="edit.json")
        if not isinstance(edited, dict | list):
            raise InputError("the edit must be a JSON object, as the original is")
        if len(self.questions) > 1:
            raise InputError("an edit is for one question")
        return edited


@router.post("/view/decisions")
async def decide_questions(request: Request, service: ServiceDep) -> JsonResponse:
    """Replies with the questions that could not be decided, each with the cause."""
    body = await read_body(request, _Decisions)
    value = await in_thread(body.value)
    by_run: defaultdict[str, list[str]] = defaultdict(list)
    for run, question in dict.fromkeys(body.questions):
        by_run[run].append(question)
    refused: list[dict[str, Any]] = []
    turns = asyncio.Semaphore(_RUNS_AT_ONCE)

    async def decide_in(run: str, questions: list[str]) -> None:
        try:
            async with turns:
                settled = await in_thread(lambda: outcomes(service.record(run)))
                for name in filter(settled.__contains__, questions):
                    cause = f"it had already been {settled[name]}"
                    refused.append({"run": run, "id": name, "error": cause, "late": True})
                if questions := [name for name in questions if name not in settled]:
                    await _decide(service, run, questions, body, value)
        except HTTPException as error:
            refused.extend({"run": run, "id": name, "error": error.detail} for name in questions)
        except GoalgraphError as error:
            if isinstance(error, InputError) and not isinstance(error, RunConflict) and len(by_run) == 1:
                raise  # such as an edit that does not fit, which is shown beside its field
            refused.extend({"run": run, "id": name, "error": str(error)} for name in questions)

    await asyncio.gather(*(decide_in(run, questions) for run, questions in by_run.items()))
    return JsonResponse({"refused": refused})


async def _decide(service: RunService, run: str, names: list[str], body: _Decisions, value: Any) -> None:
    """Decide all of these questions of one run, or none."""
    reason = body.text if body.decision == "reject" else ""

    def compose(record: RunRecord) -> Sequence[ev.Event]:
        return [
            e
            for name in names
            for e in decide(body.decision, name, False, record, value=value, reason=reason)
        ]

    record = await in_thread(service.record, run)
    of_plan = any(
        step_concerned(asked) is None and asked.question in names for asked in open_questions(record)
    )
    is_edit = body.decision == "approve" and value is not None
    adds_work = is_edit or (of_plan and value is not None)
    async with service.continuing(run, adds_work=adds_work, undoes=record.is_undoing) as run_id:
        if is_edit and of_plan:
            service.policy.check_edit(value)
        await committed(await service.engine.deliver(run_id, compose))
