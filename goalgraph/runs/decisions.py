"""What people tell a run (approvals, answers, new information, a cancel) and how it gets there.

A live run gets these events from its backend or, if another process owns it, through the store's inbox. If
the run has no owner, the caller takes its lease and goes on with it.
"""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError, RunConflict, did_you_mean
from goalgraph.executor.questions import QuestionCallback
from goalgraph.journal import inbox, leases
from goalgraph.journal.leases import Lease
from goalgraph.journal.store import Store, stopping_events
from goalgraph.record import RunRecord
from goalgraph.record.effects import step_concerned
from goalgraph.record.summary import open_questions
from goalgraph.runs.backend import Backend, take_lease
from goalgraph.runs.goals import json_data
from goalgraph.runs.handle import POLL_SECONDS, RunHandle
from goalgraph.runs.result import Result
from goalgraph.runs.resume import Decider, UnknownOutcomes, launch_events, lineage_ids
from goalgraph.threads import in_thread
from goalgraph.tools.call.hooks import call_hook
from goalgraph.wording import capped

OnQuestion = Callable[[ev.Asked], Any]
BackendOf = Callable[[str], Awaitable[Backend]]  # finds the backend of a run id

_SETTLES: dict[ev.Decision, tuple[ev.QuestionKind, ...]] = {
    "approve": ("approval", "review", "unknown_outcome"),
    "reject": ("approval", "review", "unknown_outcome", "ask"),
    "skip": ("unknown_outcome",),
    "answer": ("ask", "review"),
}
_HOW: dict[ev.QuestionKind, str] = {
    "approval": "approve or reject it",
    "review": "approve or reject it, or answer with what to change",
    "ask": "answer it",
    "unknown_outcome": "resume with `retry` or `skip` for that step",
}
_MASKED_SECRET = re.compile(r"\[secret:(?::|[^\]]*\])")
_MOST_LISTED = 20
_OWNER_TIMEOUT_SECONDS = 60


def decide(
    decision: ev.Decision,
    step: str | None,
    every: bool,
    record: RunRecord,
    *,
    value: Any = None,
    reason: str = "",
) -> list[ev.Answered]:
    """The events for a decision. `step` is a step or question id, and is optional if one question is open."""
    waiting = open_questions(record)
    if not waiting:
        hint = ". Resume it to go on" if record.status == "interrupted" else ""
        raise RunConflict(f"run {record.run_id} has no open question; its status is {record.status}{hint}")
    if step is not None:
        named = [asked for asked in waiting if step in (step_concerned(asked), asked.question)]
        if not named:  # a fan-out or a group is shown as waiting for the questions within it
            named = [asked for asked in waiting if step in lineage_ids(record, step_concerned(asked))]
        if not named:
            hint = did_you_mean(step, set(filter(None, map(step_concerned, waiting))))
            raise RunConflict(f"nothing is waiting at {step!r}{hint}. Open questions", _listed(waiting))
        waiting = named
    # Repeating a call that may have taken effect is never part of a blanket yes.
    chosen = [
        asked
        for asked in waiting
        if asked.kind in _SETTLES[decision] and (asked.kind != "unknown_outcome" or step is not None)
    ]
    if not chosen:
        raise InputError(f"there is nothing to {decision}. Open questions", _listed(waiting))
    if len(chosen) > 1 and decision == "approve" and value is not None:
        raise InputError("an edit is for one question: name it by its step or its id", _listed(chosen))
    if len(chosen) > 1 and step is None and not every:
        raise InputError(f"{len(chosen)} questions are open: name a step, or say `all`", _listed(chosen))
    return [_answered(asked, decision, value, reason) for asked in chosen]


def settle_unknown(retry: Sequence[str], skip: Sequence[str], record: RunRecord) -> list[ev.Event]:
    """The events that retry or skip those calls of unknown outcome that a live run has asked about."""
    if events := UnknownOutcomes(record, retry, skip).already_asked():
        return events
    raise RunConflict(f"run {record.run_id} is running, and has not yet asked about that call")


def _answered(asked: ev.Asked, decision: ev.Decision, value: Any = None, reason: str = "") -> ev.Answered:
    if asked.kind not in _SETTLES.get(decision, ()):
        raise InputError(f"{decision!r} does not settle this question: {_HOW[asked.kind]}")
    value = json_data(value, "the answer" if decision == "answer" else "the edit")
    if decision == "answer" and asked.kind == "review" and not str("" if value is None else value).strip():
        raise InputError("say what to change, or approve or reject it as it is")
    if decision == "approve" and value is not None:
        if asked.kind == "unknown_outcome":
            raise InputError("a call whose outcome is unknown can be made again or skipped, but not edited")
        if asked.kind == "approval" and not isinstance(value, dict):
            raise InputError(f"the edited arguments of {asked.tool} must be an object")
    return ev.Answered(question=asked.question, decision=decision, value=value, reason=reason)


def _listed(questions: Sequence[ev.Asked]) -> list[str]:
    lines = [
        f"{f'step {step!r}' if (step := step_concerned(asked)) else 'the run'} ({asked.question}): "
        f"{asked.text[:200]} [{_HOW[asked.kind]}]"
        for asked in questions
    ]
    return capped(lines, _MOST_LISTED)


def information_events(record: RunRecord, text: str) -> list[ev.Informed]:
    if not text.strip():
        raise InputError("the information is empty")
    if record.is_final or record.undoing:
        raise RunConflict(f"run {record.run_id} has ended. A new goal can follow it up, with `after`")
    if record.goal.get("replan") == "never" or launch_events(record)[-1].models.get("replanner") == "none":
        raise InputError(f"run {record.run_id} has no replanner, so nothing could act on the information")
    return [ev.Informed(text=text)]


def is_open(record: RunRecord, question_id: str) -> bool:
    question = record.questions.get(question_id)
    return question is not None and question.answered is None


def asking(
    record: RunRecord, decided: Decider | None, on_question: OnQuestion | None
) -> QuestionCallback | None:
    """The function that answers a run's questions: from `decided`, else by `on_question`, one at a time."""
    turn = asyncio.Lock()

    async def ask(asked: ev.Asked) -> ev.Answered | None:
        answered = decided(asked) if decided else None
        if answered is not None or on_question is None:
            return answered
        async with turn:
            if not is_open(record, asked.question):
                return None
            return _read_reply(asked, await call_hook(on_question, asked))

    return ask if decided or on_question else None


def _read_reply(asked: ev.Asked, reply: Any) -> ev.Answered | None:
    if reply is None:
        return None
    if isinstance(reply, ev.Answered):
        return _answered(asked, reply.decision, reply.value, reply.reason)
    if asked.kind == "ask" or (asked.kind == "review" and isinstance(reply, str)):
        return _answered(asked, "answer", reply)
    if isinstance(reply, bool):
        return _answered(asked, "approve" if reply else "reject")
    if isinstance(reply, dict):
        return _answered(asked, "approve", reply)
    raise InputError(
        f"it returned {reply!r:.60}; expected True, False, None, an edit as a dict, or an Answered"
    )


# Delivery


async def take_over(store: Store, run_id: str) -> Lease:
    """Take a run's lease, waiting for an owner that has finished. Raises RunConflict if the run is live."""
    deadline = time.monotonic() + _OWNER_TIMEOUT_SECONDS
    while (lease := await take_lease(leases.claim, store, run_id)) is None:
        summary = await in_thread(store.summary, run_id)
        if summary.status == "running" or time.monotonic() > deadline:
            raise RunConflict(
                f"run {run_id} is already running. A run has one owner: wait for it, or cancel it"
            )
        await asyncio.sleep(POLL_SECONDS)
    return lease


async def deliver(
    store: Store,
    live: Mapping[str, RunHandle],
    backend_of: BackendOf,
    run_id: str,
    compose: Callable[[RunRecord], Sequence[ev.Event]],
) -> tuple[Sequence[ev.Event], Lease | None]:
    """Hand events to the run's owner. If it has none, the caller becomes it and gets the lease.

    The events are composed once, so a decision never passes to a question that came up meanwhile.
    """
    here = live.get(run_id)
    events = compose(here.record if here else await in_thread(store.record, run_id))
    posted: list[int] = []
    deadline = time.monotonic() + _OWNER_TIMEOUT_SECONDS
    while True:
        here = live.get(run_id)
        if not posted:
            if await (await backend_of(run_id)).send(run_id, events):
                return events, None
            if here is None and await in_thread(store.source, run_id) is not None:
                continue  # a remote run has stopped, and the store has yet to learn of it
        # A run that is closing here still has its lease, and may not have reached the store yet.
        if here is None and (lease := await take_lease(leases.claim, store, run_id)):
            try:
                if not posted or await in_thread(inbox.withdraw, store, posted):
                    require_open(lease.record, events)
                    return events, lease
            except BaseException:
                lease.release()
                raise
            lease.release()
        if posted and not await in_thread(inbox.is_unread, store, posted):
            require_accepted(await in_thread(store.record, run_id), events)
            return events, None
        if not posted and store.path is not None and here is None:
            posted = await in_thread(inbox.post, store, run_id, events)
        if time.monotonic() > deadline:
            kept = ". The request is stored, and takes effect when the run next moves" if posted else ""
            raise GoalgraphError(f"the process that has run {run_id} does not respond{kept}")
        await asyncio.sleep(POLL_SECONDS)


async def cancel_once(
    store: Store, live: Mapping[str, RunHandle], backend_of: BackendOf, run_id: str, reason: str
) -> Result | None:
    """Cancel a run that has no owner, and return its result. Otherwise tell the owner, and return None."""
    _, lease = await deliver(
        store, live, backend_of, run_id, lambda _: [ev.StopRequested(status="cancelled", reason=reason)]
    )
    if lease is None:
        return None
    try:
        record = lease.record
        if record.started and record.status in ("running", "waiting", "interrupted"):
            at = time.time() - record.started.created
            await in_thread(lease.append, stopping_events(record, "cancelled", reason, at=at))
        elif record.status != "cancelled":
            raise RunConflict(f"run {run_id} has already ended; its status is {record.status}")
        return Result(record)
    finally:
        lease.release()


def require_open(record: RunRecord, events: Sequence[ev.Event]) -> None:
    for event in events:
        if isinstance(event, ev.Answered) and not is_open(record, event.question):
            raise _too_late(record, event)


def require_accepted(record: RunRecord, events: Sequence[ev.Event]) -> None:
    """Raise RunConflict unless the record shows that the run took each of these answers."""
    for event in events:
        if isinstance(event, ev.Answered):
            answered = record.questions[event.question].answered
            if answered is None or not _is_stored_form(answered, event):
                raise _too_late(record, event)


def _is_stored_form(stored: ev.Answered, sent: ev.Answered) -> bool:
    """Whether both decide alike, with the same answer, edit and reason. A stored secret matches any text."""
    kept, given = (json.dumps([each.decision, each.value, each.reason]) for each in (stored, sent))
    return re.fullmatch(".+".join(map(re.escape, _MASKED_SECRET.split(kept))), given) is not None


def _too_late(record: RunRecord, event: ev.Answered) -> RunConflict:
    return RunConflict(f"question {event.question} of run {record.run_id} was settled or withdrawn meanwhile")
