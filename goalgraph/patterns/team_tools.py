"""The tools of a team: opening and closing it, messages between its members, and its blackboard.

Everything is kept in the run's state, so each message is in the journal and is sent only once. A write to the
blackboard names the version that it replaces, so no write is lost unseen.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from goalgraph import events as ev
from goalgraph.agent.controls import HANDOVER_TOPIC, TEAM_TAG
from goalgraph.agent.prompting import as_data, paragraphs, section
from goalgraph.errors import did_you_mean
from goalgraph.executor.inputs import inputs_of, lineage, lookup_for
from goalgraph.patterns.builder import BatchRunner, Namespace
from goalgraph.plan.references import as_text, fill, literal
from goalgraph.record.types import StepRecord
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ToolError, tool
from goalgraph.tools.execute.context import CallContext, in_run
from goalgraph.wording import clipped

_ACTIVE = ("pending", "running", "waiting")


class TeamState:
    """A team's members, messages and blackboard, as seen from one tool call by the member `me`.

    `seats` has an entry for each member: its `step`, the members that it may `reach`, the specialists
    that act for it when another member wants to `consult` it or `delegate` to it, its instructions as `part`,
    and its `timeout`.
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
        keys = [key for key in self._record.state if key.startswith(prefix)]
        self._context.reads(keys=keys)
        return [self._record.state[key] for key in keys]

    def written(self, kind: str) -> Any:
        """The entry that this same call wrote before it was suspended or interrupted, or None."""
        return self._record.state.get(f"{self._prefix}/{kind}/{self._context.idempotency_key}")

    def write(self, kind: str, entry: dict[str, Any]) -> None:
        if self.written(kind) is None:
            self._context.state[f"{self._prefix}/{kind}/{self._context.idempotency_key}"] = entry

    def position(self, kind: str) -> int:
        """The number of the entry that this call wrote, among those of its kind."""
        prefix = f"{self._prefix}/{kind}/"
        keys = [key for key in self._record.state if key.startswith(prefix)]
        return keys.index(prefix + self._context.idempotency_key) + 1

    def _waits(self) -> Iterator[tuple[str, ev.Asked]]:
        for asked in self._record.unanswered():
            if asked.kind == "message" and asked.step in self._names:
                yield self._names[asked.step], asked

    def wake(self, names: list[str]) -> None:
        for name, asked in list(self._waits()):
            if name in names:
                self._context.scope.recorder.emit(ev.Answered(question=asked.question, decision="answer"))

    def wait_for(self, senders: list[str]) -> str:
        """Raise Suspended until one of `senders` sends a message, or else say why none can come."""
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
            return f"{' and '.join(senders) or 'everyone else'} has finished. Finish with what you have"
        deadlock = f"{' and '.join([self.me, *stuck])} were waiting on each other"
        scope.note(deadlock, "warning", "messages")
        return f"{deadlock}. Send one, or finish with what you have"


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
    in_run(context).reads(steps=[team.step(name).id for name in team.seats])
    _warn_of_unread(team, context)
    if errors := [
        f"{name}: {team.step(name).error}" for name in team.seats if team.step(name).status != "done"
    ]:
        raise ToolError("; ".join(errors))
    return {name: team.step(name).output for name in team.seats}


def _warn_of_unread(team: TeamState, context: Context) -> None:
    read = {number for entry in team.entries("read") for number in entry["numbers"]}
    for number, message in enumerate(team.entries("message"), 1):
        if number not in read:
            about = f"message {number}, from {message['from']} to {', '.join(message['to']) or 'nobody'}"
            text = f"nobody read {about}: {clipped(message['text'], 100)}"
            in_run(context).scope.note(text, "warning", "messages")


def _post(team: TeamState, to: list[str], kind: str, **content: Any) -> str:
    messages, answered = team.entries("message"), content.get("reply_to")
    received = [number for number, message in enumerate(messages, 1) if team.me in message["to"]]
    if answered is not None and answered not in received:
        yours = ", ".join(map(str, received[-20:])) or "none"
        raise ToolError(f"reply_to is the number of a message to you ({yours}), so nothing was sent")
    team.write("message", {"from": team.me, "to": to, "kind": kind, "topic": None, **content})
    team.wake(to)
    return f"sent as message {team.position('message')}"


def _post_direct(context: Context, to: str, kind: str, **content: Any) -> str:
    team = TeamState(context)
    sent = _post(team, [team.reachable(to)], kind, **content)
    return sent if team.is_active(to) else f"{to} has finished and won't read it; consult it instead"


@tool(name="team.send", idempotent=True)
async def send(to: str, text: str, context: Context, data: Any = None, reply_to: int | None = None) -> str:
    """Send a member a message that calls for a reply. Use receive to get the reply.

    Args:
        data: Any JSON value, which arrives as it is.
        reply_to: The number of the message that this one answers.
    """
    return _post_direct(context, to, "message", text=text, data=data, reply_to=reply_to)


@tool(name="team.notify", idempotent=True)
async def notify(to: str, text: str, context: Context, data: Any = None, reply_to: int | None = None) -> str:
    """Tell a member something that needs no reply. `data` and `reply_to` are as for send."""
    return _post_direct(context, to, "notice", text=text, data=data, reply_to=reply_to)


@tool(name="team.broadcast", idempotent=True)
async def broadcast(
    text: str, context: Context, topic: str | None = None, data: Any = None, reply_to: int | None = None
) -> str:
    """Tell all whom you may talk to or, with a topic, only those of them who subscribe to it."""
    team = TeamState(context)
    reach = team.seats[team.me]["reach"]
    return _post(team, reach, "broadcast", topic=topic or None, text=text, data=data, reply_to=reply_to)


@tool(name="team.subscribe", idempotent=True)
async def subscribe(topic: str, context: Context) -> str:
    """Receive the broadcasts on a topic, the earlier ones too."""
    team = TeamState(context)
    team.write("subscription", {"by": team.me, "topic": topic})
    return "subscribed"


@tool(name="team.receive", idempotent=True, tags=[TEAM_TAG])
async def receive(
    context: Context, after: int = 0, sender: str | None = None, wait: bool = True
) -> list[Any]:
    """Your unread messages, from one sender or all. It waits for one by default.

    Args:
        after: Pass over the messages up to this number.
    """
    team = TeamState(context)
    senders = team.seats[team.me]["reach"] if sender is None else [team.reachable(sender)]
    topics = [None, *(entry["topic"] for entry in team.entries("subscription") if entry["by"] == team.me)]
    messages = dict(enumerate(team.entries("message"), 1))
    read = {number for entry in team.entries("read") if entry["by"] == team.me for number in entry["numbers"]}
    unread = {
        number: message["topic"]
        for number, message in messages.items()
        if number > after and number not in read and team.me in message["to"] and message["from"] in senders
    }
    # A call that is made again after a crash returns what it had already marked as read.
    earlier = team.written("read")
    numbers = earlier["numbers"] if earlier else [number for number in unread if unread[number] in topics]
    if numbers:
        team.write("read", {"by": team.me, "numbers": numbers})
    elif wait:
        context.remark(f"no message can come: {team.wait_for(senders)}")
        if missed := sorted(set(unread.values())):
            context.remark(f"there are broadcasts on topics that you don't subscribe to: {', '.join(missed)}")
    return [
        {"number": number, **{k: v for k, v in messages[number].items() if k != "to" and v is not None}}
        for number in numbers
    ]


def _run_member(context: Context, to: str, role: str, text: str, schema: Any = None) -> Any:
    """Run a copy of a member with a fresh context, so the member may be busy, and can't call back."""
    team = TeamState(context)
    seat = team.seats[team.reachable(to)]
    fields = {"agent": seat[role], "timeout": seat.get("timeout"), "output_schema": schema}
    runner = BatchRunner(context, Namespace())
    return runner.run(
        lambda builder, given: builder.add(to, description=given, **fields), literal(text)
    ).value


@tool(name="team.consult", idempotent=True, timeout=math.inf)
async def consult(to: str, question: str, context: Context) -> Any:
    """Get a member's opinion at once. It sees only your question, and uses no tools."""
    return _run_member(context, to, "consult", question)


@tool(name="team.delegate", idempotent=True, timeout=math.inf)
async def delegate(to: str, task: str, context: Context) -> Any:
    """Have a member do a task with its own tools, and get the result. It sees only the task."""
    return _run_member(context, to, "delegate", task)


def _handover(team: TeamState, caller: CallContext, problem: str) -> str:
    """All that the hub needs to finish the member's task in its place."""
    record, node = caller.scope.record, team.step(team.me).node
    lookup = lookup_for(record, caller.toolbox.goal.context, node)
    inputs = [as_data(name, as_text(value)) for name, value in inputs_of(record, node, lookup).items()]
    return paragraphs(
        f"{team.me} hands its task over to you. Do it in its place: your output becomes that of {team.me}.",
        section("The team's task", as_text(fill(node.spec.get("description", ""), lookup))),
        section("Its inputs", inputs),
        section(f"What {team.me} was to do", team.seats[team.me].get("part", "")),
        section("Why it hands over", problem),
    )


@tool(name="team.escalate", idempotent=True, timeout=math.inf, tags=[TEAM_TAG])
async def escalate(problem: str, context: Context, data: Any = None) -> Any:
    """Hand your task over to the team's hub, whose result becomes your output. For advice, use consult.

    If there is no hub, or you are the hub, a person decides and you go on.

    Args:
        problem: What is beyond you, and what you have found or done so far.
        data: Any JSON value that goes with it.
    """
    team, caller = TeamState(context), in_run(context)
    problem = paragraphs(problem, "" if data is None else as_text(data))
    if team.hub not in (None, team.me):
        schema = team.step(team.me).node.spec.get("output_schema")
        output = _run_member(context, str(team.hub), "delegate", _handover(team, caller, problem), schema)
        caller.scope.note(
            f"{team.me} handed its task over to {team.hub}", topic=HANDOVER_TOPIC, data=caller.call
        )
        return output
    answered = caller.scope.ask("ask", caller.call, f"{team.me} needs a decision: {problem}")
    if answered.decision != "answer":
        raise ToolError(f"the person declined to decide: {answered.reason or 'no reason was given'}")
    return answered.value


def _board(team: TeamState) -> dict[str, dict[str, Any]]:
    return {
        entry["key"]: {k: entry[k] for k in ("value", "version", "by")} for entry in team.entries("board")
    }


@tool(name="team.read_board", idempotent=True, tags=[TEAM_TAG])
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
