"""Logs a run's events as structured lines. No global logger is configured or used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import structlog

from goalgraph import events as ev
from goalgraph.record import RunRecord

# The fields that hold long content from users, models and tools. They are logged only with `with_data`.
_DATA_FIELDS = frozenset(
    {"goal", "tools", "nodes", "answer", "reused", "reply", "messages", "message"}
    | {"args", "value", "output", "data", "proposal"}
)
_LEVELS: dict[type[ev.Event], str] = {
    ev.StepFailed: "error",
    ev.ModelFailed: "warning",
    ev.PlanRefused: "warning",
    ev.ReplanAbandoned: "warning",
    ev.StopRequested: "warning",
}


class EventLogger:
    """A listener that calls `write` with one line for each event, which includes the run and step ids."""

    wants_redacted = True

    def __init__(self, write: Callable[[str], None], *, as_json: bool, with_data: bool = False) -> None:
        self._left_out = frozenset() if with_data else _DATA_FIELDS
        renderer: Any = (
            structlog.processors.JSONRenderer()
            if as_json
            else structlog.dev.ConsoleRenderer(colors=False, sort_keys=False, pad_event_to=16)
        )
        stamp = structlog.processors.TimeStamper(fmt="iso" if as_json else "%H:%M:%S.%f", utc=as_json)
        self._log = structlog.BoundLogger(
            _LineWriter(write), [structlog.processors.add_log_level, stamp, renderer], {}
        )

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        if isinstance(event, ev.TextStreamed):
            return
        fields = {name: value for name, value in event.to_dict().items() if name not in self._left_out}
        log = self._log.bind(run_id=record.run_id, **({"step": fields["step"]} if "step" in fields else {}))
        fields["at"] = round(event.at, 6)
        if isinstance(event, ev.PlanPatched):
            fields["steps"] = len(event.nodes)
        elif isinstance(event, ev.ToolReturned):
            fields["tool"] = record.attempt(event.step, event.attempt).tool_calls[event.call].called.tool
            fields["outcome"] = event.outcome
        getattr(log, _level(event))(fields.pop("type"), **fields)

    def info(self, kind: str, text: str) -> None:
        """Log a line that is not an event of any run."""
        self._log.info(kind, text=text)


class _LineWriter:
    """The output end of structlog, which calls one method for each level."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self.info = self.warning = self.error = write


def _level(event: ev.Event) -> str:
    if isinstance(event, ev.Noted):
        return event.level
    if isinstance(event, ev.ToolReturned) and event.outcome != "ok":
        return "warning"
    if isinstance(event, ev.RunFinished) and event.status != "succeeded":
        return "error" if event.status in ("failed", "timed_out") else "warning"
    return _LEVELS.get(type(event), "info")
