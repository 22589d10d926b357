"""The open questions of all runs in a store. Pages ask often, so a run is read only when it has changed."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any, NamedTuple

from goalgraph import events as ev
from goalgraph.errors import StoreError, UnknownRun
from goalgraph.journal.store import RunSummary, Store
from goalgraph.views.questions import questions_data


class _Known(NamedTuple):
    run: RunSummary
    questions: list[dict[str, Any]]


class OpenQuestions:
    """Keeps track of what waits for a person. Its methods block, and any thread may call them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, _Known] = {}
        self._lock = threading.Lock()

    def by_run(self) -> list[tuple[RunSummary, list[dict[str, Any]]]]:
        """The runs that have open questions, oldest first."""
        with self._lock:
            known: dict[str, _Known] = {}
            for run in self._store.runs(may_ask=True, limit=None):
                with suppress(UnknownRun, StoreError):  # a deleted or damaged run must not hide the others
                    known[run.run_id] = _Known(run, self._questions(run))
            self._known = known
        return [each for each in reversed(known.values()) if each.questions]

    def _questions(self, run: RunSummary) -> list[dict[str, Any]]:
        before = self._known.get(run.run_id)
        if before and before.run.events == run.events:
            return before.questions
        if before and before.run.status == run.status:
            new = self._store.events(run.run_id, before.run.events)
            if not any(isinstance(event, ev.Asked | ev.Answered) for event in new):
                return before.questions
        return questions_data(self._store.record(run.run_id))
