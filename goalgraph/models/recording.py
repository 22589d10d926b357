"""Records runs' model calls in a file of JSON lines, and replays them.

Each run's part of the file starts with a line that has `models`. A replayed run takes a part with its own
goal and context. In that part a reply is looked up by role, step, attempt and key, so parallel steps may
finish in any order.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, cast

import msgspec

from goalgraph import events as ev
from goalgraph.errors import InputError, RunStopped
from goalgraph.hashing import digest
from goalgraph.models.protocol import ErrorKind, ModelError, Reply, Request, Traits, text_of
from goalgraph.models.route import Route, Routes
from goalgraph.plan.goal import Goal
from goalgraph.plan.model_settings import ROLES
from goalgraph.plan.text import decode_text
from goalgraph.record.types import RunRecord
from goalgraph.wording import clipped

_FORMAT = 2
# Format 1 has no digest of the context, but its prompts show the context like this.
_SHOWN_CONTEXT = re.compile(r'Context:\n<(data[-\w]*) source="context">\n(.*?)\n</\1>', re.DOTALL)
_LEFT_OUT = re.compile(r"\n\[shortened: \d+ of (\d+) characters left out[^\n]*\]\n")

Outcome = ev.ModelReplied | ev.ModelFailed
_CallKey = tuple[str, str | None, int, str]  # role, step, attempt, key


class RunRecording(Protocol):
    """One run's side of a recording that is being written or replayed.

    A run that takes a plan from another run, or from the store, never asks the planner. Its part holds that
    plan instead, so it replays alone, in any order and with any store.
    """

    replays: bool
    redact: Callable[[Any], Any] | None  # for the prompts

    def prepare(self, record: RunRecord, request: Request) -> None:
        """Called before each model call."""

    def add(self, record: RunRecord, outcome: Outcome | None = None) -> None:
        """Called after each model call, and without an outcome when the run stops."""

    def add_shared_plan(self, record: RunRecord, plan: Any) -> None:
        """Called when the run takes a plan, as JSON data, that it did not ask the planner for."""

    def shared_plan(self, record: RunRecord) -> Any:
        """The plan that the recorded run took. None if it made its own, or if nothing is replayed."""


@dataclass(frozen=True)
class RunInput:
    """What a run was asked. Replies belong to one goal and context.

    `settings` are digests of all else. They may change between recording and replay, as prompts may, and
    count only where they tell recorded runs apart.
    """

    goal: str
    context: Any
    settings: dict[str, str]

    @classmethod
    def of(cls, goal: Goal, others: Mapping[str, Any]) -> Self:
        data = {**goal.to_dict(), **others}
        del data["goal"]
        context = data.pop("context", None)
        return cls(goal.goal, context, {key: _digest(value, 8) for key, value in data.items() if value})


def _digest(value: Any, length: int = 32) -> str:
    return digest(json.dumps(value, sort_keys=True), length)


class _ModelInfo(msgspec.Struct):
    name: str
    traits: Traits


class _Line(msgspec.Struct, omit_defaults=True):
    run: int
    format: int = 0
    goal: str = ""
    context: str = ""  # a digest
    settings: dict[str, str] = {}
    models: dict[str, _ModelInfo | None] | None = None
    agents: dict[str, _ModelInfo | None] = {}
    resumes: int = 0  # this part's run is that of an earlier part, which gets its calls
    plan: Any = None  # a shared plan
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
        self.parts: dict[str, int] = {}  # by run id

    def begin(self, asked: RunInput, roles: Mapping[str, Routes], agents: Mapping[str, Routes]) -> Recording:
        def describe(routes: Mapping[str, Routes]) -> dict[str, _ModelInfo | None]:
            return {who: _ModelInfo(r[0].model.name, r[0].traits) if r else None for who, r in routes.items()}

        try:
            if not self._runs:
                self._check_replaceable()
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.write_bytes(b"")
            self._runs += 1
            header = _Line(self._runs, _FORMAT, asked.goal, _digest(asked.context), asked.settings)
            header.models, header.agents = describe(roles), describe(agents)
            self.write(header)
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
    """The `RunRecording` that writes."""

    writer: RecordingWriter
    run: int
    begun: bool = False
    replays: bool = False
    redact: Callable[[Any], Any] | None = None

    def prepare(self, record: RunRecord, request: Request) -> None:
        pass

    def add(self, record: RunRecord, outcome: Outcome | None = None) -> None:
        outcomes: Sequence[ev.Event] = [outcome] if outcome else []
        if not self.begun:
            self.begun = True
            first = self.writer.parts.setdefault(record.run_id, self.run) if record.started else self.run
            if first == self.run:
                outcomes = record.events  # a resumed run has earlier calls, which a replay needs too
            else:
                self._write(_Line(self.run, resumes=first))
                self.run = first
        for event in outcomes:
            if isinstance(event, Outcome):
                self._write(self._line(record, event))

    def add_shared_plan(self, record: RunRecord, plan: Any) -> None:
        self.add(record)
        self._write(_Line(self.run, plan=plan))

    def shared_plan(self, record: RunRecord) -> Any:
        return None

    def _write(self, line: _Line) -> None:
        try:
            self.writer.write(line)
        except OSError as error:
            raise RunStopped(f"can't write the recording: {error}") from None

    def _line(self, record: RunRecord, event: Outcome) -> _Line:
        called = record.attempt(event.step, event.attempt).model_calls[event.key].called
        line = _Line(
            self.run,
            role=called.role,
            step=event.step,
            attempt=event.attempt,
            key=event.key,
            asked=self.redact(called.messages) if self.redact else called.messages,
        )
        if isinstance(event, ev.ModelFailed):
            line.error, line.kind = event.error, event.kind
        else:
            line.reply = Reply.recorded(event)
        return line


@dataclass
class _Part:
    """One recorded run."""

    header: _Line
    calls: dict[_CallKey, _Line] = field(default_factory=dict)
    plan: Any = None
    uses: int = 0

    def agrees_with(self, record: RunRecord) -> bool:
        """Whether this part gave the replies that a resumed run has had so far."""
        for event in record.events:
            if isinstance(event, ev.ModelReplied):
                role = record.attempt(event.step, event.attempt).model_calls[event.key].called.role
                line = self.calls.get((role, event.step, event.attempt, event.key))
                if line and line.reply and line.reply.message != event.message:
                    return False
        return True


class Replay:
    """A recording that has been read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.chosen: dict[str, _Part] = {}  # by run id, so that a resumed run keeps its part
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"can't read the recording {path}: {error.strerror}") from None
        parts: dict[int, _Part] = {}
        for number, text in enumerate(decode_text(data).split("\n"), 1):
            try:
                if text.strip():
                    _add_line(parts, msgspec.convert(json.loads(text), _Line))
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path} is not a recording: line {number}: {error}") from None
        if not parts:
            raise InputError(f"the recording {path} is empty")
        self._by_goal: dict[str, dict[str, list[_Part]]] = defaultdict(lambda: defaultdict(list))
        for part in parts.values():
            self._by_goal[part.header.goal][part.header.context].append(part)

    def begin(self, asked: RunInput) -> Replaying:
        """Raises InputError if no run of this goal and context was recorded."""
        by_context = self._by_goal.get(asked.goal)
        if by_context is None:
            # Format 1 let the wording of a recording's only goal change.
            by_context = next(iter(self._by_goal.values()))
            if len(self._by_goal) > 1 or "" not in by_context:
                raise InputError(f"the recording {self.path} has no run of this goal. Record it again")
        parts = by_context.get(_digest(asked.context)) or self._in_format_1(by_context.get("", []), asked)
        if not parts:
            context = clipped(json.dumps(asked.context, ensure_ascii=False), 80)
            raise InputError(
                f"the recording {self.path} has no run of this goal with the context {context}. "
                "Record it again"
            )
        return Replaying(self, asked, parts)

    def _in_format_1(self, parts: list[_Part], asked: RunInput) -> list[_Part]:
        """The run whose prompts show this context. A resumed run has several parts, which are joined."""
        shown = [(part, _shown_context(part)) for part in parts]
        if any(text is not None for _, text in shown):
            shown = [(part, text) for part, text in shown if _shows(text, asked.context)]
        if not shown:
            return []
        joined = _Part(shown[0][0].header)
        for part, text in shown:
            if text and _LEFT_OUT.search(text) and not _same_replies(joined, part):
                raise InputError(
                    f"the recording {self.path} can't tell its long contexts apart. Record it again"
                )
            joined.calls.update(part.calls)
        return [joined]


def _add_line(parts: dict[int, _Part], line: _Line) -> None:
    if line.models is not None:
        if not 1 <= line.format <= _FORMAT:
            raise ValueError(f"its format is {line.format}, and this version reads up to {_FORMAT}")
        parts[line.run] = _Part(line)
    elif line.run not in parts:
        raise ValueError(f"no line before it opens run {line.run}")
    elif line.resumes:
        del parts[line.run]
    elif line.plan is not None:
        parts[line.run].plan = line.plan
    else:
        parts[line.run].calls[line.role, line.step, line.attempt, line.key] = line


def _shown_context(part: _Part) -> str | None:
    texts = (text_of(message.get("content")) for line in part.calls.values() for message in line.asked)
    return next((match[2] for text in texts if (match := _SHOWN_CONTEXT.search(text))), None)


def _shows(shown: str | None, context: Any) -> bool:
    if shown is None or context is None:
        return shown is None and context is None
    text = context if isinstance(context, str) else json.dumps(context, ensure_ascii=False)
    if cut := _LEFT_OUT.search(shown):
        ends_match = text.startswith(shown[: cut.start()]) and text.endswith(shown[cut.end() :])
        return ends_match and len(text) == int(cut[1])
    try:
        return shown == text or json.loads(shown) == context
    except ValueError:
        return False


def _same_replies(one: _Part, other: _Part) -> bool:
    return all(one.calls.get(key, line).reply == line.reply for key, line in other.calls.items())


class Replaying:
    """The `RunRecording` that replays. `parts` all have the run's goal and context."""

    replays = True
    redact: Callable[[Any], Any] | None = None

    def __init__(self, replay: Replay, asked: RunInput, parts: list[_Part]) -> None:
        self._replay, self._asked, self._parts = replay, asked, parts
        self._part: _Part | None = None

    def routes(self, agents: Sequence[str]) -> tuple[dict[str, Routes], dict[str, Routes]]:
        """Routes by role and by specialist."""
        header = (self._with_same_settings(self._parts) or self._parts)[0].header
        roles = header.models or {}

        def routes(who: _ModelInfo | None) -> Routes:
            return [Route(_ReplayModel(who.name, self), who.traits)] if who else ()

        specialists = {name: routes(header.agents.get(name, roles.get("executor"))) for name in agents}
        return {role: routes(roles.get(role)) for role in ROLES}, specialists

    def prepare(self, record: RunRecord, request: Request) -> None:
        self._choose(record, _key_of(request))

    def add(self, record: RunRecord, outcome: Outcome | None = None) -> None:
        pass

    def add_shared_plan(self, record: RunRecord, plan: Any) -> None:
        pass

    def shared_plan(self, record: RunRecord) -> Any:
        return self._choose(record, None).plan

    def _choose(self, record: RunRecord, wanted: _CallKey | None) -> _Part:
        """Settle on a part. Runs of the very same input take theirs in turn."""
        self._part = self._part or self._replay.chosen.get(record.run_id)
        if self._part is None:
            parts = self._parts
            if len(parts) > 1:
                parts = self._with_same_settings([p for p in parts if p.agrees_with(record)] or parts)
            if not parts:
                raise RunStopped(
                    f"the runs of this goal and context in {self._replay.path} differ in "
                    f"{', '.join(_varying(self._parts))}, and none is like this one. Record it again"
                )
            self._part = min(parts, key=lambda part: (bool(wanted) and wanted not in part.calls, part.uses))
            self._part.uses += 1
            if record.started:
                self._replay.chosen[record.run_id] = self._part
        return self._part

    def _with_same_settings(self, parts: list[_Part]) -> list[_Part]:
        keys, own = _varying(parts), self._asked.settings
        return [part for part in parts if all(part.header.settings.get(key) == own.get(key) for key in keys)]

    def reply_to(self, request: Request) -> Reply:
        line = self._part.calls.get(_key_of(request)) if self._part else None
        if line is None:
            place = f" in step {request.step!r}" if request.step else ""
            raise RunStopped(
                f"{self._replay.path} has no reply for the {request.role}{place} (call {request.key!r}). "
                "The run has left the recorded path: record it again"
            )
        if line.reply:
            return line.reply
        error = ModelError(cast(ErrorKind, line.kind), line.error)
        raise ModelError("bad_request", line.error) if error.transient else error  # it must not be retried


def _key_of(request: Request) -> _CallKey:
    return request.role, request.step, request.attempt, request.key


def _varying(parts: list[_Part]) -> list[str]:
    """The settings that tell these parts apart."""
    keys = {key for part in parts for key in part.header.settings}
    return sorted(key for key in keys if len({part.header.settings.get(key) for part in parts}) > 1)


@dataclass(frozen=True)
class _ReplayModel:
    name: str
    replaying: Replaying

    async def complete(self, request: Request) -> Reply:
        return self.replaying.reply_to(request)
