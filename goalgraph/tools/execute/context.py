"""The `Context` that a tool receives when a run calls it."""

from __future__ import annotations

import asyncio
import json
import math
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, wait
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError
from goalgraph.hashing import digest
from goalgraph.threads import post
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool
from goalgraph.tools.define.values import clean_text, json_form
from goalgraph.wording import clipped, count

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal
    from goalgraph.record.scope import Scope

# A tool that reports from a tight loop must not flood the journal.
_UNTHROTTLED_REPORTS = 100
_REPORT_INTERVAL = 0.1
_LONGEST_REPORT = 2000
_MOST_REMARKS = 20


class ToolboxView(Protocol):
    """The part of the run's toolbox that a running call may use."""

    goal: Goal
    workspace: Path
    hidden: tuple[Path, ...]
    deps: Any

    @property
    def secrets(self) -> frozenset[str]: ...
    def add_secrets(self, secrets: Collection[str]) -> None: ...
    def redact(self, data: Any) -> Any: ...
    def state_to_record(self, scope: Scope, key: str, value: Any) -> Any: ...
    def state_to_read(self, scope: Scope, key: str, recorded: Any) -> Any: ...
    def matching(self, only: Collection[str] | None) -> list[Tool]: ...


class CallContext(Context):
    """The context of a call in a run. Once the call has ended it can no longer write to the run.

    Its extra attributes are for goalgraph's own tools. `only` lists the tools that the caller may use.
    """

    ended = False
    output_so_far = ""  # what a command had printed when it was stopped, for the error
    _remarks: dict[str, bool] | None = None
    _reports = 0
    _last_report = 0.0

    def __init__(self, toolbox: ToolboxView, scope: Scope, call: str, only: Collection[str] | None) -> None:
        self.toolbox, self.scope, self.call, self.only = toolbox, scope, call, only
        self._deps, self.workspace = toolbox.deps, toolbox.workspace
        self.run_id, self.step = scope.record.run_id, scope.step
        self._values = scope.record.state
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    @property
    def idempotency_key(self) -> str:  # type: ignore[override]
        return f"{self.run_id}-{digest(json.dumps([self.step, self.scope.attempt, self.call]))}"

    def progress(self, text: str = "", fraction: float | None = None) -> None:
        now = monotonic()
        self._reports += 1
        if self._reports > _UNTHROTTLED_REPORTS and now - self._last_report < _REPORT_INTERVAL:
            return
        self._last_report = now
        if fraction is not None:
            fraction = None if math.isnan(fraction) else min(max(float(fraction), 0.0), 1.0)
        text = self.toolbox.redact(clean_text(str(text)))[:_LONGEST_REPORT]
        event = ev.ToolProgressed(call=self.call, text=text, fraction=fraction)
        if threading.get_ident() == self._thread:
            self._report(event)
        else:
            post(self._loop, self._report, event)

    def remark(self, text: str, *, warn: bool = False) -> None:
        text = clipped(self.toolbox.redact(clean_text(str(text))), _LONGEST_REPORT)
        remarks = vars(self).setdefault("_remarks", {})  # atomic, since any thread may call this
        remarks[text] = remarks.get(text, False) or bool(warn)

    @property
    def remarks(self) -> tuple[tuple[str, bool], ...]:
        """Each remark, and whether it is a warning. Of too many, the warnings are kept first."""
        if not self._remarks:
            return ()
        remarks = sorted(self._remarks.copy().items(), key=lambda remark: not remark[1])
        if rest := remarks[_MOST_REMARKS:]:
            remarks[_MOST_REMARKS:] = [(f"the call made {count(len(rest), 'more remark')}", rest[0][1])]
        return tuple(remarks)

    @property
    def untrusted(self) -> dict[str, list[str]]:
        """The label of all that the call has been given or has read. Use it on the event loop's thread."""
        return {}

    def reads(
        self,
        *,
        steps: Iterable[str] = (),
        keys: Iterable[str] = (),
        label: dict[str, list[str]] | None = None,
    ) -> None:
        """Say that the result may quote these steps, these keys of the state, or text with this label."""

    def _report(self, event: ev.ToolProgressed) -> None:
        if not self.ended:
            self.scope.emit(event)

    def _read_state(self, key: str) -> Any:
        return self.toolbox.state_to_read(self.scope, key, self._values[key])

    def _change_state(self, key: str, change: Callable[[], Any]) -> Any:
        def write() -> Any:
            if self.ended:
                raise _too_late()
            value = json_form(change())
            recorded = self.toolbox.state_to_record(self.scope, key, value)
            self.scope.emit(ev.StateWritten(key=key, value=recorded, untrusted=self.untrusted or None))
            return value

        return self.on_loop(write)

    def on_loop(self, work: Callable[[], Any]) -> Any:
        """Do the work on the run's thread, which alone may write to the record, and wait for it."""
        if threading.get_ident() == self._thread:
            return work()
        result: Future[Any] = Future()

        def run() -> None:
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

        post(self._loop, run)
        while not wait([result], timeout=1).done:
            if self._loop.is_closed():
                raise _too_late()
        return result.result()


def in_run(context: Context) -> CallContext:
    """Narrow a context to a CallContext, for goalgraph's own tools. Raises outside a run."""
    if not isinstance(context, CallContext):
        raise GoalgraphError("this tool works only in a run, and not in a process of its own")
    return context


def warn_once(scope: Scope, topic: str, tool: str, text: str) -> None:
    """Record a warning, at most once per run for each topic and tool."""
    if not any(note.topic == topic and note.data == tool for note in scope.record.notes):
        scope.note(text, "warning", topic, tool)


def _too_late() -> GoalgraphError:
    return GoalgraphError("this call has ended, so it can no longer write to the run's state")
