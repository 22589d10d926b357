"""The tools by which the members of a team talk. Each message is in the journal, and is sent once."""

from __future__ import annotations

import math
from typing import Any

from goalgraph.patterns.drafting import Cast
from goalgraph.patterns.room import Room
from goalgraph.patterns.stage import Stage
from goalgraph.plan.references import literal
from goalgraph.tools.context import Context, in_run
from goalgraph.tools.definition import ToolError, tool


def _post(room: Room, to: list[str], text: str, kind: str, topic: str | None = None) -> None:
    room.write("message", {"from": room.me, "to": to, "kind": kind, "topic": topic, "text": text})
    room.wake(to)


def _direct(context: Context, to: str, text: str, kind: str) -> str:
    room = Room(context)
    _post(room, [room.reachable(to)], text, kind)
    return "sent" if room.is_at_work(to) else f"{to} has finished and won't read it; consult it instead"


@tool(name="team.send", idempotent=True)
async def send(to: str, text: str, context: Context) -> str:
    """Send a member a message that calls for a reply. Use receive to get the reply."""
    return _direct(context, to, text, "message")


@tool(name="team.notify", idempotent=True)
async def notify(to: str, text: str, context: Context) -> str:
    """Tell a member something that needs no reply."""
    return _direct(context, to, text, "notice")


@tool(name="team.broadcast", idempotent=True)
async def broadcast(text: str, context: Context, topic: str | None = None) -> str:
    """Tell all whom you may talk to or, with a topic, those of them who subscribe to it."""
    room = Room(context)
    _post(room, room.seats[room.me]["reach"], text, "broadcast", topic)
    return "sent"


@tool(name="team.subscribe", idempotent=True)
async def subscribe(topic: str, context: Context) -> str:
    """Receive the broadcasts on a topic, the earlier ones too."""
    room = Room(context)
    room.write("subscription", {"by": room.me, "topic": topic})
    return "subscribed"


@tool(name="team.receive", idempotent=True)
async def receive(
    context: Context, after: int = 0, sender: str | None = None, wait: bool = True
) -> list[Any]:
    """Your messages numbered above `after`, from one sender or all. It waits for one by default."""
    room = Room(context)
    senders = room.seats[room.me]["reach"] if sender is None else [room.reachable(sender)]
    topics = [None, *(entry["topic"] for entry in room.entries("subscription") if entry["by"] == room.me)]
    messages = [
        {
            "number": number,
            **{key: value for key, value in message.items() if key != "to" and value is not None},
        }
        for number, message in enumerate(room.entries("message"), 1)
        if number > after
        and room.me in message["to"]
        and message["from"] in senders
        and message["topic"] in topics
    ]
    if wait and not messages:
        room.wait_for(senders)
    return messages


def _hand_over(context: Context, to: str, duty: str, text: str) -> Any:
    """The member stands in with a fresh context, so it needn't be free, and it can't call back."""
    room = Room(context)
    specialist = room.seats[room.reachable(to)][duty]
    stage = Stage(context, Cast())
    return stage.play(
        lambda draft, given: draft.add(to, agent=specialist, description=given), literal(text)
    ).value


@tool(name="team.consult", idempotent=True, timeout=math.inf)
async def consult(to: str, question: str, context: Context) -> Any:
    """Get a member's opinion at once. It sees only your question, and uses no tools."""
    return _hand_over(context, to, "consult", question)


@tool(name="team.delegate", idempotent=True, timeout=math.inf)
async def delegate(to: str, task: str, context: Context) -> Any:
    """Have a member do a task with its own tools, and get the result. It sees only the task."""
    return _hand_over(context, to, "delegate", task)


@tool(name="team.escalate", idempotent=True, timeout=math.inf)
async def escalate(problem: str, context: Context) -> Any:
    """Get a decision that is not yours to make, from the team's hub or else from a person."""
    room = Room(context)
    if room.hub not in (None, room.me):
        return _hand_over(context, str(room.hub), "consult", f"{room.me} needs your decision: {problem}")
    caller = in_run(context)
    answered = caller.scope.ask("ask", caller.call, f"{room.me} needs a decision: {problem}")
    if answered.decision != "answer":
        raise ToolError(f"the person declined to decide: {answered.reason or 'no reason was given'}")
    return answered.value


TOOLS = (send, notify, broadcast, subscribe, receive, consult, delegate, escalate)
