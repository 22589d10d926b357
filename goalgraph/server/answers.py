"""The answers that are being written, for a page that opens after the first pieces have been streamed."""

from __future__ import annotations

from goalgraph import events as ev
from goalgraph.record import RunRecord

_MOST_KEPT = 200  # an answer stays after its run's end, which the store may learn of a moment later


class StreamedAnswers:
    """A listener that joins the pieces of each run's answer."""

    wants_redacted = True

    def __init__(self) -> None:
        self._pieces: dict[str, list[str]] = {}

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        if type(event) is ev.TextStreamed and event.step is None:
            if event.restart or record.run_id not in self._pieces:
                self._pieces[record.run_id] = []
            self._pieces[record.run_id].append(event.text)
            if len(self._pieces) > _MOST_KEPT:
                del self._pieces[next(iter(self._pieces))]
        elif type(event) is ev.RunResumed:
            self._pieces.pop(record.run_id, None)

    def so_far(self, run_id: str) -> str:
        return "".join(self._pieces.get(run_id, ()))
