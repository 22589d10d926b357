"""The tools of a team: opening and closing it, messages between its members, and its blackboard.

Everything is kept in the run's state, so each message is in the journal and is sent only once. A write to the
blackboard names the version that it replaces, so no write is lost unseen.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import did_you_mean
from goalgraph.executor.inputs import lineage
from goalgraph.patterns.builder import BatchRunner, Namespace
from goalgraph.plan.references import as_text, literal
from goalgraph.record.types import StepRecord
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ToolError, tool
from goalgraph.tools.execute.context import in_run

_ACTIVE = ("pending", "running", "waiting")


class TeamState:
    """A team's members, messages and blackboard, as seen from one tool call by the member `me`.

    `seats` has an entry for each member: its `step`, the members that it may `reach`, and the specialists
    that act for it when another member wants to `consult` it or `delegate` to it.
    """

    def __init__(self, context: Context) -> None:
        self._context = in_run(context)
        self._record = self._context.scope.record
        self._team = next(
            (step for step in lineage(self._record, context.step) if _key(step) in context.state), None
        )
        if self._team is None:
            raise ToolError("this tool only works within a team")
        self._prefix = _key(self._team)
        opening = context.state[self._prefix]
        self.seats: dict[str, dict[str, Any]] = opening["seats"]
        self.hub: str | None = opening["hub"]
        self._steps = {name: f"{self._team.id}/{seat['step']}" for name, seat in self.seats.items()}
        self._names = {step: name for name, step in self._steps.items()}
        self.me = self._names.get(context.step or "", "")

    def reachable(self, name: str) -> str:
        reach = self.seats[self.me]["reach"]
        if name not in reach:
            why = f"you may not talk to {name}" if name in self.seats else f"{name!r} is not in the team"
            raise ToolError(
                f"{why}{did_you_mean(name, reach)}; you may talk to {', '.join(reach) or 'nobody'}"
            )
        return name

    def step(self, name: str) -> StepRecord:
        return self._record.steps[self._steps[name]]

    def is_active(self, name: str) -> bool:
        return self.step(name).status in _ACTIVE

    def entries(self, kind: str) -> list[Any]:
        """The entries of this kind, in the order in which they were written."""
        prefix = f"{self._prefix}/{kind}/"
        return [value for key, value in self._record.state.items() if key.startswith(prefix)]

    def written(self, kind: str) -> Any:
        """The entry that this same call wrote before it was suspended or interrupted, or None."""
        return self._record.state.get(f"{self._prefix}/{kind}/{self._context.idempotency_key}")

    def write(self, kind: str, entry: dict[str, Any]) -> None:
        if self.written(kind) is None:
            self._context.state[f"{self._prefix}/{kind}/{self._context.idempotency_key}"] = entry

    def _waits(self) -> Iterator[tuple[str, ev.Asked]]:
        for asked in self._record.unanswered():
            if asked.kind == "message" and asked.step in self._names:
                yield self._names[asked.step], asked

    def wake(self, names: list[str]) -> None:
        for name, asked in list(self._waits()):
            if name in names:
                self._context.scope.recorder.emit(ev.Answered(question=asked.question, decision="answer"))

    def wait_for(self, senders: list[str]) -> None:
        """Raise Suspended until one of `senders` sends a message, or ToolError if none can come."""
        waits = {name: (asked.args or {})["senders"] for name, asked in self._waits()} | {self.me: senders}
        able = {name for name in self.seats if name not in waits and self.is_active(name)}
        while freed := {name for name, awaited in waits.items() if name not in able and able & set(awaited)}:
            able |= freed
        scope = self._context.scope
        if self.me in able:
            woken = sum(
                q.asked.step == scope.step and bool(q.answered) for q in self._record.questions.values()
            )
            text = f"{self.me} waits for a message from {' or '.join(senders)}"
            scope.ask("message", f"{self._context.call}:{woken}", text, args={"senders": senders})
        stuck = [name for name in senders if self.is_active(name)]
        if not stuck:
            raise ToolError(f"no message can come: {' and '.join(senders) or 'everyone else'} has finished")
        deadlock = f"{' and '.join([self.me, *stuck])} were waiting on each other"
        scope.note(deadlock, "warning", "messages")
        raise ToolError(f"no message can come: {deadlock}. Send one, or finish with what you have")


def _key(team: StepRecord) -> str:
    return f"team:{team.id}#{team.attempt}"


@tool(name="team.open", idempotent=True)
async def open_team(seats: dict[str, Any], hub: str | None, context: Context) -> None:
    """Begin a team's meeting."""
    _, team, *_ = lineage(in_run(context).scope.record, context.step)
    context.state[_key(team)] = {"seats": seats, "hub": hub}


@tool(name="team.leave", idempotent=True)
async def leave_team(context: Context) -> None:
    """Let those who wait see that a member has finished."""
    team = TeamState(context)
    team.wake(list(team.seats))


@tool(name="team.close", idempotent=True)
async def close_team(context: Context) -> dict[str, Any]:
    """The members' outputs by name."""
    team = TeamState(context)
    if errors := [
        f"{name}: {team.step(name).error}" for name in team.seats if team.step(name).status != "done"
    ]:
        raise ToolError("; ".join(errors))
    return {name: team.step(name).output for name in team.seats}


def _post(team: TeamState, to: list[str], text: str, kind: str, topic: str | None = None) -> None:
    team.write("message", {"from": team.me, "to": to, "kind": kind, "topic": topic, "text": text})
    team.wake(to)


def _post_direct(context: Context, to: str, text: str, kind: str) -> str:
    team = TeamState(context)
    _post(team, [team.reachable(to)], text, kind)
    return "sent" if team.is_active(to) else f"{to} has finished and won't read it; consult it instead"


@tool(name="team.send", idempotent=True)
async def send(to: str, text: str, context: Context) -> str:
    """Send a member a message that calls for a reply. Use receive to get the reply."""
    return _post_direct(context, to, text, "message")


@tool(name="team.notify", idempotent=True)
async def notify(to: str, text: str, context: Context) -> str:
    """Tell a member something that needs no reply."""
    return _post_direct(context, to, text, "notice")


@tool(name="team.broadcast", idempotent=True)
async def broadcast(text: str, context: Context, topic: str | None = None) -> str:
    """Tell all whom you may talk to or, with a topic, those of them who subscribe to it."""
    team = TeamState(context)
    _post(team, team.seats[team.me]["reach"], text, "broadcast", topic)
    return "sent"


@tool(name="team.subscribe", idempotent=True)
async def subscribe(topic: str, context: Context) -> str:
    """Receive the broadcasts on a topic, the earlier ones too."""
    team = TeamState(context)
    team.write("subscription", {"by": team.me, "topic": topic})
    return "subscribed"


@tool(name="team.receive", idempotent=True)
async def receive(
    context: Context, after: int = 0, sender: str | None = None, wait: bool = True
) -> list[Any]:
    """Your messages numbered above `after`, from one sender or all. It waits for one by default."""
    team = TeamState(context)
    senders = team.seats[team.me]["reach"] if sender is None else [team.reachable(sender)]
    topics = [None, *(entry["topic"] for entry in team.entries("subscription") if entry["by"] == team.me)]
    messages = [
        {
            "number": number,
            **{key: value for key, value in message.items() if key != "to" and value is not None},
        }
        for number, message in enumerate(team.entries("message"), 1)
        if number > after
        and team.me in message["to"]
        and message["from"] in senders
        and message["topic"] in topics
    ]
    if wait and not messages:
        team.wait_for(senders)
    return messages


def _run_member(context: Context, to: str, role: str, text: str) -> Any:
    """Run a copy of a member with a fresh context, so the member may be busy, and can't call back."""
    team = TeamState(context)
    specialist = team.seats[team.reachable(to)][role]
    runner = BatchRunner(context, Namespace())
    return runner.run(
        lambda builder, given: builder.add(to, agent=specialist, description=given), literal(text)
    ).value


@tool(name="team.consult", idempotent=True, timeout=math.inf)
async def consult(to: str, question: str, context: Context) -> Any:
    """Get a member's opinion at once. It sees only your question, and uses no tools."""
    return _run_member(context, to, "consult", question)


@tool(name="team.delegate", idempotent=True, timeout=math.inf)
async def delegate(to: str, task: str, context: Context) -> Any:
    """Have a member do a task with its own tools, and get the result. It sees only the task."""
    return _run_member(context, to, "delegate", task)


@tool(name="team.escalate", idempotent=True, timeout=math.inf)
async def escalate(problem: str, context: Context) -> Any:
    """Get a decision that is not yours to make, from the team's hub or else from a person."""
    team = TeamState(context)
    if team.hub not in (None, team.me):
        return _run_member(context, str(team.hub), "consult", f"{team.me} needs your decision: {problem}")
    caller = in_run(context)
    answered = caller.scope.ask("ask", caller.call, f"{team.me} needs a decision: {problem}")
    if answered.decision != "answer":
        raise ToolError(f"the person declined to decide: {answered.reason or 'no reason was given'}")
    return answered.value


def _board(team: TeamState) -> dict[str, dict[str, Any]]:
    return {
        entry["key"]: {k: entry[k] for k in ("value", "version", "by")} for entry in team.entries("board")
    }


@tool(name="team.read_board", idempotent=True)
async def read_board(context: Context, key: str | None = None) -> dict[str, Any]:
    """Read the team's blackboard, or one key of it. Each entry has its value, version and writer."""
    return {name: entry for name, entry in _board(TeamState(context)).items() if key in (None, name)}


@tool(name="team.write_board", idempotent=True)
async def write_board(key: str, value: Any, context: Context, version: int = 0) -> dict[str, int]:
    """Write to the team's blackboard. To change an entry, give the version of it that you last read."""
    team = TeamState(context)
    if team.written("board") is None:
        present = _board(team).get(key, {"version": 0})
        if present["version"] != version:
            raise ToolError(
                f"{key!r} is not at version {version}, so nothing was written: {as_text(present)}"
            )
        team.write("board", {"key": key, "value": value, "version": version + 1, "by": team.me})
    return {"version": version + 1}


MEMBER_TOOLS = (
    send, notify, broadcast, subscribe, receive, consult, delegate, escalate, read_board, write_board,
)  # fmt: skip
