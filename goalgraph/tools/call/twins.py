"""Finds a call's twin: an earlier call of the same tool and arguments whose outcome nobody knows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from goalgraph import events as ev
from goalgraph.record.scope import Recorder, Scope
from goalgraph.record.types import RunRecord, ToolCall
from goalgraph.tools.call.approvals import CallKey, ask_about_unknown, normalized
from goalgraph.tools.define.tool import Tool


class TwinFinder:
    """An index of a record's unsettled calls. It reads each event once, so a search takes constant time."""

    def __init__(self) -> None:
        self._record: RunRecord | None = None
        self._read = 0  # how many of the record's events
        self._last_resume = -1
        # Each call is listed by the position of its ToolCalled among the events.
        self._unindexed: dict[str, list[int]] = defaultdict(list)
        self._by_arguments: dict[tuple[str, Hashable], dict[int, None]] = defaultdict(dict)

    def find(self, recorder: Recorder, own: CallKey, tool: Tool, args: dict[str, Any]) -> ToolCall | None:
        """The twin of the call `own`, if it has one.

        Raises Suspended while that call waits for a person's decision, which holds for this one too.
        """
        record = recorder.record
        self._catch_up(record)
        for position in self._unindexed.pop(tool.name, ()):
            if call := _unsettled_at(record, position):
                self._by_arguments[tool.name, _frozen(normalized(tool, call.called.args))][position] = None
        alike = self._by_arguments.get((tool.name, _frozen(normalized(tool, args))), {})
        settled = []
        try:
            for position in alike:
                if (call := _unsettled_at(record, position)) is None:
                    settled.append(position)
                elif (key := _key(call.called)) != own and key not in recorder.in_flight:
                    if not _will_be_entered_again(record, call, position < self._last_resume):
                        return call
                    # Ask in the other step's scope, so that both share one question whichever comes first.
                    if ask_about_unknown(Scope(recorder, *key[:2]), call).decision != "approve":
                        return call
            return None
        finally:
            for position in settled:
                del alike[position]

    def _catch_up(self, record: RunRecord) -> None:
        if record is not self._record:
            self._record, self._read, self._last_resume = record, 0, -1
            self._unindexed.clear()
            self._by_arguments.clear()
        for position, event in enumerate(record.events[self._read :], self._read):
            if type(event) is ev.ToolCalled and not event.idempotent:
                self._unindexed[event.tool].append(position)
            elif type(event) is ev.RunResumed:
                self._last_resume = position
        self._read = len(record.events)


def _key(called: ev.ToolCalled) -> CallKey:
    return called.step, called.attempt, called.call


def _unsettled_at(record: RunRecord, position: int) -> ToolCall | None:
    called = record.events[position]
    assert isinstance(called, ev.ToolCalled)
    call = record.unsettled.get(_key(called))
    return call if call and call.called is called else None


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _will_be_entered_again(record: RunRecord, call: ToolCall, was_resumed_since: bool) -> bool:
    """Whether a crash or an interrupt cut the call off, and its step has yet to go on."""
    called = call.called
    if called.step is None or (call.returned and call.returned.outcome != "cancelled"):
        return False
    step = record.steps[called.step]
    if not step.in_plan or step.attempt != called.attempt or step.status in ("done", "failed", "skipped"):
        return False
    # With no end recorded, its process died, and it is resumed or taken over by another worker.
    return call.returned is None or was_resumed_since
