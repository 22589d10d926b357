"""What a tool gets by taking a parameter of type `Context`."""

from __future__ import annotations

import asyncio
import json
import math
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError
from goalgraph.hashing import digest
from goalgraph.threads import post
from goalgraph.tools.values import clean_text, copied, json_form

if TYPE_CHECKING:
    from goalgraph.record.log import Scope
    from goalgraph.tools.toolbox import Toolbox

Deps = TypeVar("Deps", default=Any)

# A tool that reports from a tight loop must not flood the journal.
_FREE_REPORTS = 100
_REPORT_INTERVAL = 0.1
_LONGEST_REPORT = 2000


class Context(Generic[Deps]):
    """One call's view of its run. `Context(deps)` makes one outside a run, to test a tool with."""

    run_id = ""
    step: str | None = None
    idempotency_key = ""  # the same on each retry of the call and after a resume; other calls have others
    cancelled = False  # the call has timed out or was cancelled: a sync tool can poll this and stop

    def __init__(self, deps: Deps | None = None, *, workspace: Path | str = ".") -> None:
        self._deps: Any = deps
        self.workspace = Path(workspace).resolve()
        self._values: dict[str, Any] = {}

    @property
    def deps(self) -> Deps:
        """What the caller gave to this run. No model sees it and it is never stored."""
        deps: Deps = self._deps
        return deps

    @property
    def state(self) -> State:
        return State(self)

    def progress(self, text: str = "", fraction: float | None = None) -> None:
        """Say how far the call has come, from any thread. `fraction` runs from 0 to 1."""

    def _change_state(self, key: str, change: Callable[[], Any]) -> Any:
        self._values[key] = value = json_form(change())
        return value


class State(Mapping[str, Any]):
    """JSON values that a run's tools share. Writes are journaled, and a read gives a copy."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getitem__(self, key: str) -> Any:
        return copied(self._context._values[key])

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._context._values))

    def __len__(self) -> int:
        return len(self._context._values)

    def __setitem__(self, key: str, value: Any) -> None:
        self._context._change_state(str(key), lambda: value)

    def change(self, key: str, function: Callable[[Any], Any], default: Any = None) -> Any:
        """Store and return `function(value)`, with no other write in between."""
        return copied(self._context._change_state(str(key), lambda: function(self.get(key, default))))


class CallContext(Context):
    """The context of a call in a run. Once the call has ended it can no longer write to the run.

    What it adds is for goalgraph's own tools. `only` holds the tools to which the caller is limited.
    """

    ended = False
    _reports = 0
    _last_report = 0.0

    def __init__(self, toolbox: Toolbox, scope: Scope, call: str, only: Collection[str] | None) -> None:
        self.toolbox, self.scope, self.call, self.only = toolbox, scope, call, only
        self._deps, self.workspace = toolbox.deps, toolbox.workspace
        self.run_id, self.step = scope.log.record.run_id, scope.step
        self._values = scope.log.record.state
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    @property
    def idempotency_key(self) -> str:  # type: ignore[override]
        return f"{self.run_id}-{digest(json.dumps([self.step, self.scope.attempt, self.call]))}"

    def progress(self, text: str = "", fraction: float | None = None) -> None:
        now = monotonic()
        self._reports += 1
        if self._reports > _FREE_REPORTS and now - self._last_report < _REPORT_INTERVAL:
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

    def _report(self, event: ev.ToolProgressed) -> None:
        if not self.ended:
            self.scope.emit(event)

    def _change_state(self, key: str, change: Callable[[], Any]) -> Any:
        def write() -> Any:
            if self.ended:
                raise _too_late()
            value = self.toolbox.redact(json_form(change()))
            self.scope.emit(ev.StateWritten(key=key, value=value))
            return value

        return write() if threading.get_ident() == self._thread else self._on_loop(write)

    def _on_loop(self, work: Callable[[], Any]) -> Any:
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
    """The run behind a context, for goalgraph's own tools."""
    if not isinstance(context, CallContext):
        raise GoalgraphError("this tool works only in a run, and not in a process of its own")
    return context


def warn_once(scope: Scope, topic: str, tool: str, text: str) -> None:
    """Once in the run for each tool, however many steps call it."""
    if not any(note.topic == topic and note.data == tool for note in scope.log.record.notes):
        scope.note(text, "warning", topic, tool)


def _too_late() -> GoalgraphError:
    return GoalgraphError("this call has ended, so it can no longer write to the run's state")
