"""`Context`, which a tool receives by declaring a parameter of that type."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Generic

from typing_extensions import TypeVar

from goalgraph.tools.define.values import copied, json_form

Deps = TypeVar("Deps", default=Any)


class Context(Generic[Deps]):
    """What a tool call can see of its run. A tool gets it by a parameter of this type.

    Make one yourself only to test a tool outside a run.

    Args:
        deps: The value of `context.deps`.
        workspace: The value of `context.workspace`.

    Attributes:
        workspace: The goal's folder. Build paths from it: the process's own folder may be another.
        run_id: The run in which the call is made.
        step: The step in which the call is made.
        idempotency_key: Text that is unique to the call, and the same on each retry and after a resume.
        cancelled: True once the call has timed out or was cancelled, for a sync tool to poll.
    """

    run_id = ""
    step: str | None = None
    idempotency_key = ""  # unique to the call, and the same on each retry and after a resume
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
        """JSON values that the run's tools share, kept in the journal.

        `state[key] = value` writes. `state.change(key, function, default)` updates with no write in between.
        """
        return State(self)

    def progress(self, text: str = "", fraction: float | None = None) -> None:
        """Say how far the call has come, from any thread.

        Args:
            text: What it is doing.
            fraction: The share that is done, from 0 to 1.
        """

    def remark(self, text: str, *, warn: bool = False) -> None:
        """Say what the call left out, converted or assumed. Every model that sees its result is told.

        Args:
            text: The remark.
            warn: Tell the user too, in the run's warnings. Use it if an answer could depend on it.
        """

    def _read_state(self, key: str) -> Any:
        return self._values[key]

    def _change_state(self, key: str, change: Callable[[], Any]) -> Any:
        self._values[key] = value = json_form(change())
        return value


class State(Mapping[str, Any]):
    """JSON values that a run's tools share. Writes are journaled, and a read gives a copy."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getitem__(self, key: str) -> Any:
        return copied(self._context._read_state(key))

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._context._values))

    def __len__(self) -> int:
        return len(self._context._values)

    def __setitem__(self, key: str, value: Any) -> None:
        self._context._change_state(str(key), lambda: value)

    def change(self, key: str, function: Callable[[Any], Any], default: Any = None) -> Any:
        """Store and return `function(value)`, with no other write in between."""
        return copied(self._context._change_state(str(key), lambda: function(self.get(key, default))))
