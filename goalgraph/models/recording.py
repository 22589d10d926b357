"""Records a run's model calls in a file of JSON lines, and replays them.

A reply is looked up by role, step, attempt and key, so parallel steps may finish in any order. Each run's
part of the file starts with a line that has `models`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import msgspec

from goalgraph import events as ev
from goalgraph.errors import InputError, RunStopped
from goalgraph.models.protocol import ErrorKind, ModelError, Reply, Request, Traits
from goalgraph.models.route import Route, Routes
from goalgraph.plan.model_settings import ROLES
from goalgraph.plan.text import decode_text
from goalgraph.record.types import RunRecord

_FORMAT = 1


class _ModelInfo(msgspec.Struct):
    name: str
    traits: Traits


class _Line(msgspec.Struct, omit_defaults=True):
    run: int
    format: int = 0
    goal: str = ""
    models: dict[str, _ModelInfo | None] | None = None
    agents: dict[str, _ModelInfo | None] = {}
    role: str = ""
    step: str | None = None
    attempt: int = 0
    key: str = ""
    asked: list[dict[str, Any]] = []  # for people to read: the messages that the call added
    reply: Reply | None = None
    error: str = ""
    kind: str = ""


class RecordingWriter:
    """Writes a recording. The first run replaces the file. Lines are written at once, to survive a crash."""

    def __init__(self, path: Path) -> None:
        self._path, self._runs = path, 0

    def begin(self, goal: str, roles: Mapping[str, Routes], agents: Mapping[str, Routes]) -> Recording:
        def describe(routes: Mapping[str, Routes]) -> dict[str, _ModelInfo | None]:
            return {who: _ModelInfo(r[0].model.name, r[0].traits) if r else None for who, r in routes.items()}

        try:
            if not self._runs:
                self._check_replaceable()
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.write_bytes(b"")
            self._runs += 1
            self.write(_Line(self._runs, _FORMAT, goal, describe(roles), describe(agents)))
        except OSError as error:
            raise InputError(f"can't write the recording {self._path}: {error.strerror}") from None
        return Recording(self, self._runs)

    def _check_replaceable(self) -> None:
        if self._path.is_file() and self._path.stat().st_size:
            try:
                Replay(self._path)
            except InputError:
                raise InputError(
                    f"{self._path} exists and is not a recording, so it is left as it is"
                ) from None

    def write(self, line: _Line) -> None:
        with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(json.dumps(msgspec.to_builtins(line), ensure_ascii=False) + "\n")


@dataclass
class Recording:
    """One run's part of the file."""

    writer: RecordingWriter
    run: int
    begun: bool = False

    def add(self, record: RunRecord, outcome: ev.ModelReplied | ev.ModelFailed) -> None:
        # A resumed run has earlier calls, without which the file could not be replayed.
        outcomes: Sequence[ev.Event] = [outcome] if self.begun else record.events
        self.begun = True
        for event in outcomes:
            if isinstance(event, ev.ModelReplied | ev.ModelFailed):
                try:
                    self.writer.write(self._line(record, event))
                except OSError as error:
                    raise RunStopped(f"can't write the recording: {error}") from None

    def _line(self, record: RunRecord, event: ev.ModelReplied | ev.ModelFailed) -> _Line:
        called = record.attempt(event.step, event.attempt).model_calls[event.key].called
        line = _Line(
            self.run,
            role=called.role,
            step=event.step,
            attempt=event.attempt,
            key=event.key,
            asked=called.messages,
        )
        if isinstance(event, ev.ModelFailed):
            line.error, line.kind = event.error, event.kind
        else:
            line.reply = Reply.recorded(event)
        return line


@dataclass
class _RecordedRun:
    header: _Line
    calls: dict[tuple[str, str | None, int, str], _Line] = field(default_factory=dict)


class Replay:
    """A recording that has been read, and gives routes that replay it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"can't read the recording {path}: {error.strerror}") from None
        runs: dict[int, _RecordedRun] = {}
        for number, text in enumerate(decode_text(data).split("\n"), 1):
            try:
                if text.strip():
                    _add_line(runs, msgspec.convert(json.loads(text), _Line))
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path} is not a recording: line {number}: {error}") from None
        if not runs:
            raise InputError(f"the recording {path} is empty")
        self._by_goal: dict[str, _RecordedRun] = {}
        for recorded in runs.values():  # a run that was resumed has several parts
            self._by_goal.setdefault(recorded.header.goal, recorded).calls.update(recorded.calls)

    def routes(self, goal: str, agents: Sequence[str]) -> tuple[dict[str, Routes], dict[str, Routes]]:
        """Routes by role and by specialist. If the file has only one goal, the goal's wording may differ."""
        if goal not in self._by_goal and len(self._by_goal) > 1:
            raise InputError(f"the recording {self._path} has no run of this goal")
        recorded = self._by_goal.get(goal) or next(iter(self._by_goal.values()))
        roles = recorded.header.models or {}

        def routes(who: _ModelInfo | None) -> Routes:
            return [Route(_ReplayModel(who.name, recorded, self._path), who.traits)] if who else ()

        specialists = {
            name: routes(recorded.header.agents.get(name, roles.get("executor"))) for name in agents
        }
        return {role: routes(roles.get(role)) for role in ROLES}, specialists


def _add_line(runs: dict[int, _RecordedRun], line: _Line) -> None:
    if line.models is not None:
        if line.format != _FORMAT:
            raise ValueError(f"its format is {line.format}, and this version reads {_FORMAT}")
        runs[line.run] = _RecordedRun(line)
    elif line.run in runs:
        runs[line.run].calls[line.role, line.step, line.attempt, line.key] = line
    else:
        raise ValueError(f"no line before it opens run {line.run}")


@dataclass(frozen=True)
class _ReplayModel:
    name: str
    recorded: _RecordedRun
    path: Path

    async def complete(self, request: Request) -> Reply:
        line = self.recorded.calls.get((request.role, request.step, request.attempt, request.key))
        if line is None:
            place = f" in step {request.step!r}" if request.step else ""
            raise RunStopped(
                f"{self.path} has no reply for the {request.role}{place} (call {request.key!r}). "
                "The run has left the recorded path: record it again"
            )
        if line.reply:
            return line.reply
        error = ModelError(cast(ErrorKind, line.kind), line.error)
        raise ModelError("bad_request", line.error) if error.transient else error  # it must not be retried
