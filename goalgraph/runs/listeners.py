"""Those who watch a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from goalgraph import events as ev
from goalgraph.record import RunRecord

Listener = Callable[[RunRecord, ev.Event], None]


class Audience:
    """One run's listeners. Watching must not break a run, so one that raises is dropped, with a warning."""

    def __init__(
        self, listeners: Iterable[Listener], record: RunRecord, warn: Callable[[str], object]
    ) -> None:
        self._listeners, self._record, self._warn = list(listeners), record, warn

    def tell(self, event: ev.Event) -> None:
        for listener in self._listeners:
            try:
                listener(self._record, event)
            except Exception as error:
                self._listeners = [other for other in self._listeners if other is not listener]
                self._warn(f"a listener failed and was removed: {type(error).__name__}: {error}")
