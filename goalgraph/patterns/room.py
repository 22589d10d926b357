"""Where a team meets: who is there, what was said, and who waits for whom. It lives in the run's state."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import did_you_mean
from goalgraph.executor.inputs import lineage
from goalgraph.record.shapes import StepRecord
from goalgraph.tools.context import Context, in_run
from goalgraph.tools.definition import ToolError, tool

_AT_WORK = ("pending", "running", "waiting")


class Room:
    """As seen from one call."""

    def __init__(self, context: Context) -> None:
        self._context = in_run(context)
        self._record = self._context.scope.log.record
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

    def is_at_work(self, name: str) -> bool:
        return self.step(name).status in _AT_WORK

    def entries(self, kind: str) -> list[Any]:
        """What was written of this kind, in order."""
        prefix = f"{self._prefix}/{kind}/"
        return [value for key, value in self._record.state.items() if key.startswith(prefix)]

    def written(self, kind: str) -> Any:
        """What this very call wrote, if it is being entered again."""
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
                self._context.scope.log.emit(ev.Answered(question=asked.question, decision="answer"))

    def wait_for(self, senders: list[str]) -> None:
        """Raises Suspended until there is news, or ToolError if none can come."""
        waits = {name: (asked.args or {})["senders"] for name, asked in self._waits()} | {self.me: senders}
        able = {name for name in self.seats if name not in waits and self.is_at_work(name)}
        while freed := {name for name, awaited in waits.items() if name not in able and able & set(awaited)}:
            able |= freed
        scope = self._context.scope
        if self.me in able:
            woken = sum(
                q.asked.step == scope.step and bool(q.answered) for q in self._record.questions.values()
            )
            text = f"{self.me} waits for a message from {' or '.join(senders)}"
            scope.ask("message", f"{self._context.call}:{woken}", text, args={"senders": senders})
        stuck = [name for name in senders if self.is_at_work(name)]
        if not stuck:
            raise ToolError(f"no message can come: {' and '.join(senders) or 'everyone else'} has finished")
        deadlock = f"{' and '.join([self.me, *stuck])} were waiting on each other"
        scope.note(deadlock, "warning", "messages")
        raise ToolError(f"no message can come: {deadlock}. Send one, or finish with what you have")


def _key(team: StepRecord) -> str:
    return f"team:{team.id}#{team.attempt}"


@tool(name="team.open", idempotent=True)
async def open_room(seats: dict[str, Any], hub: str | None, context: Context) -> None:
    """Begin a team's meeting."""
    _, team, *_ = lineage(in_run(context).scope.log.record, context.step)
    context.state[_key(team)] = {"seats": seats, "hub": hub}


@tool(name="team.leave", idempotent=True)
async def leave_room(context: Context) -> None:
    """Let those who wait see that a member has finished."""
    room = Room(context)
    room.wake(list(room.seats))


@tool(name="team.close", idempotent=True)
async def close_room(context: Context) -> dict[str, Any]:
    """The members' outputs by name."""
    room = Room(context)
    if errors := [
        f"{name}: {room.step(name).error}" for name in room.seats if room.step(name).status != "done"
    ]:
        raise ToolError("; ".join(errors))
    return {name: room.step(name).output for name in room.seats}
