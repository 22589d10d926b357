"""The calls of tools and models within a stretch of work: what each waited for, and the limits it met."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from goalgraph import events as ev
from goalgraph.plan.tool_settings import read_rate
from goalgraph.record import RunRecord
from goalgraph.views.simulate import Call, CallLimit, stage_end, stages

QUEUES = ("concurrency", "rate_limit")
_CLOSE = 0.005  # two events within so many seconds are taken to follow from each other


class Wait(Struct, gc=False):
    reason: str
    start: float
    end: float
    detail: str
    own: bool = False  # the run's other calls had filled the limit, so a simulation finds this wait itself


class TimedCall(Struct, gc=False):
    """One try of a call, from its first wait to its end. Without a `kind`, it is only a wait."""

    kind: str
    name: str
    start: float
    end: float
    waits: list[Wait]

    @property
    def limit(self) -> str:
        return f"{self.kind}:{self.name}"

    @property
    def begun(self) -> float:
        """When it began to work."""
        return min(self.end, max((wait.end for wait in self.waits), default=self.start))


class CallLog:
    """Collects the calls of one stretch of work. An event of a wait names no call, so times match them."""

    def __init__(self) -> None:
        self._calls: list[TimedCall] = []
        self._open: dict[tuple[str, str], TimedCall] = {}
        self._loose: list[Wait] = []

    def add(self, event: ev.WorkEvent) -> None:
        if isinstance(event, ev.ToolCalled):
            self._tool_called(event)
        elif isinstance(event, ev.ToolReturned):
            self._end(("tool", event.call), event.at)
        elif isinstance(event, ev.ModelCalled):
            self._begin(event.key, TimedCall("model", event.model, event.at, event.at, []))
        elif isinstance(event, ev.ModelReplied | ev.ModelFailed):
            self._end(("model", event.key), event.at)
        elif isinstance(event, ev.Waited):
            self._loose.append(Wait(event.reason, event.since, event.since + event.seconds, event.detail))

    def calls(self, end: float) -> list[TimedCall]:
        """All calls in order of their start, with those that are still open cut off at `end`."""
        for wait in self._loose:
            wait.end = max(wait.start, min(wait.end, end))
        for key in list(self._open):
            self._end(key, end)
        self._calls += (TimedCall("", "", wait.start, wait.end, [wait]) for wait in self._loose)
        return sorted(self._calls, key=lambda call: call.start)

    def _tool_called(self, event: ev.ToolCalled) -> None:
        if ("tool", event.call) in self._open:
            retry = self._ending_at(event.at, "retry")
            self._end(("tool", event.call), retry.start if retry else event.at)
        call = TimedCall("tool", event.tool, event.at, event.at, [])
        for reason in reversed(QUEUES) if self._loose else ():  # a first try is recorded after its queues
            if (wait := self._ending_at(call.start, reason)) and wait.detail == event.tool:
                self._loose.remove(wait)
                call.start = wait.start
                call.waits.insert(0, wait)
        self._begin(event.call, call)

    def _ending_at(self, at: float, reason: str) -> Wait | None:
        close = (wait for wait in self._loose if wait.reason == reason and abs(wait.end - at) <= _CLOSE)
        return min(close, key=lambda wait: abs(wait.end - at), default=None)

    def _begin(self, key: str, call: TimedCall) -> None:
        self._open[call.kind, key] = call
        self._calls.append(call)

    def _end(self, key: tuple[str, str], at: float) -> None:
        if call := self._open.pop(key, None):
            call.end = max(call.start, at)
            if self._loose and not call.waits:
                within = (wait for wait in self._loose if call.start <= wait.start and wait.end <= call.end)
                call.waits = [wait for wait in within if call.kind == "model" or wait.detail == call.name]
                self._loose = [wait for wait in self._loose if wait not in call.waits]


def without_waits(
    calls: list[TimedCall], start: float, end: float, reasons: Collection[str] = ()
) -> tuple[float, list[Call]]:
    """The seconds and the calls of a stretch of work, without its own queues and the waits for `reasons`."""
    if calls and calls[0].start - start < _CLOSE:
        # Calls queue in the order in which their steps start. The overhead before them must not change that.
        start, end = calls[0].start, end + calls[0].start - start
    if not any(call.waits for call in calls):
        return end - start, [Call(call.start - start, call.end - call.start, call.limit) for call in calls]
    found: list[Call] = []
    timed, saved = iter(calls), 0.0
    for stage in stages(Call(call.start - start, call.end - call.start) for call in calls):
        shorter = []
        for (at, seconds, _), call in zip(stage, timed, strict=False):
            waited = sum(wait.end - wait.start for wait in call.waits)
            gone = sum(wait.end - wait.start for wait in call.waits if wait.own or wait.reason in reasons)
            if waited > gone:  # a wait that stays takes no place under the call's limit
                shorter.append(Call(at - saved, waited - gone))
            shorter.append(Call(at - saved + waited - gone, max(0.0, seconds - waited), call.limit))
        saved = stage_end(stage) - stage_end(shorter)
        found += shorter
    return max(0.0, end - start - saved), sorted(found, key=lambda call: call.at)


def call_limits(record: RunRecord, calls: Iterable[TimedCall]) -> dict[str, CallLimit]:
    """The limits that these calls came under. It also marks the waits that the run caused itself."""
    by_limit: defaultdict[str, list[TimedCall]] = defaultdict(list)
    for call in calls:
        if call.kind:
            by_limit[call.limit].append(call)
    limits = {}
    for name, alike in by_limit.items():
        kind, callee = alike[0].kind, alike[0].name
        limit = tool_limit(record, callee) if kind == "tool" else _model_limit(record, callee)
        waits = [wait for call in alike for wait in call.waits if wait.detail == callee]
        if waits:
            limit = _mark_own_waits(limit, alike, waits)
        if limit != CallLimit():
            limits[name] = limit
    return limits


def _mark_own_waits(limit: CallLimit, calls: list[TimedCall], waits: list[Wait]) -> CallLimit:
    """Other runs may share a limit, and a provider has its own. Waits for those stay as they were."""
    begun, ended = sorted(call.begun for call in calls), sorted(call.end for call in calls)
    placed = sorted(next((w.end for w in c.waits if w.reason == "concurrency"), c.start) for c in calls)

    def places_taken(at: float) -> int:
        return bisect_right(placed, at) - bisect_right(ended, at)

    for wait in waits:
        if wait.reason == "concurrency":
            taken = places_taken((wait.start + wait.end) / 2)
            if limit.concurrency is None and taken:  # a local model's, or one that the journal lacks
                limit = limit._replace(concurrency=max(map(places_taken, placed)))
            wait.own = 0 < taken >= (limit.concurrency or 0)
        else:
            wait.own = any(
                bisect_left(begun, wait.end) - bisect_left(begun, wait.end - period - 10 * _CLOSE) >= starts
                for starts, period in limit.rates
            )
    return limit


def tool_limit(record: RunRecord, name: str) -> CallLimit:
    """A tool's limits as the journal has them, or else as the goal's `tool_settings` do."""
    stored = record.started.tools.get(name, {}) if record.started else {}
    caps = [int(stored["concurrency"])] if "concurrency" in stored else []
    rates: list[Any] = stored["rate_limit"].split(",") if "rate_limit" in stored else []
    for pattern, settings in (record.goal.get("tool_settings") or {}).items():
        if fnmatchcase(name, pattern):
            caps += filter(None, [settings.get("concurrency")])
            rates += filter(None, [settings.get("rate_limit")])
    return CallLimit(min(caps, default=None), tuple(dict.fromkeys(map(read_rate, rates))))


def _model_limit(record: RunRecord, name: str) -> CallLimit:
    models = (each for each in _objects(record.goal.get("model")) if each.get("name") == name)
    return CallLimit(min(filter(None, (each.get("max_concurrency") for each in models)), default=None))


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(item)
