"""The live display for a terminal: finished steps scroll up, and running ones are redrawn below them.

Events only update a little state. A separate thread draws it, so that drawing never delays the run.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from time import monotonic
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from goalgraph import events as ev
from goalgraph.cli.display.progress import PlainDisplay
from goalgraph.cli.process import streams
from goalgraph.record import RunRecord
from goalgraph.views.formatting import (
    call_phrase,
    duration,
    one_line,
    printable,
    status_counts,
    step_label,
    usage_phrase,
)

_FRAME_SECONDS = 0.1
_MAX_HELD_LINES = 2000
_MAX_ANSWER_CHARACTERS = 6000
_RUN_PHASES = {ev.PlanningStarted: "planning", ev.ReplanStarted: "replanning", ev.AnswerStarted: "answering"}


@dataclass
class _Activity:
    name: str
    doing: str = ""
    fraction: float | None = None
    since: float = field(default_factory=monotonic)


class LiveDisplay(PlainDisplay):
    shows_starts = False

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(file=streams.real_stderr(), highlight=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._spinner = "|/-\\" if self._console.options.ascii_only else "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
        self._lines: deque[str] = deque(maxlen=_MAX_HELD_LINES)
        self._work: dict[str | None, _Activity] = {}  # by step id, or None for the run itself
        self._answer: list[str] = []
        self._record: RunRecord | None = None
        self._drawing = threading.RLock()
        self._closed = threading.Event()
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(streams.relay_lines_to(self.show))
        self._live.start()
        threading.Thread(target=self._keep_drawing, name="goalgraph-progress", daemon=True).start()
        return self

    def close(self) -> None:
        self._closed.set()
        self._exits.close()
        with self._drawing:
            self._stop()
            self._print_lines()

    def show(self, line: str) -> None:
        self._lines.append(line)
        if self._closed.is_set():
            self._print_lines()

    def preparing(self, text: str, fraction: float | None = None) -> None:
        work = self._work.get(None) or _Activity("preparing")
        self._work[None] = _Activity(work.name, one_line(text), fraction, work.since)

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._drawing:
            self._stop()
            self._print_lines()
        try:
            yield
        finally:
            with self._drawing:
                if not self._closed.is_set():
                    self._live.start()

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        super().__call__(record, event)
        self._record = record
        match event:
            case ev.StepStarted():
                self._work[event.step] = _Activity(event.step)
            case ev.StepEvent():
                self._work.pop(event.step, None)
            case ev.PlanningStarted() | ev.ReplanStarted() | ev.AnswerStarted():
                looks = record.more and type(event) is ev.AnswerStarted
                self._work[None] = _Activity("looking at the results" if looks else _RUN_PHASES[type(event)])
                self._answer = []
            case ev.UndoStarted():
                self._work[None], self._answer = _Activity("undoing"), []
            case ev.ModelCalled(step=None, role="synthesizer") if record.more:
                self._work[None] = _Activity("answering")
            case ev.PlanPatched(cause="stream" | "children"):
                pass
            case (
                ev.RunStarted()
                | ev.RunResumed()
                | ev.PlanPatched()
                | ev.ReplanAbandoned()
                | ev.AnswerWritten()
            ):
                self._work.pop(None, None)
            case ev.TextStreamed(step=None):
                if event.restart:
                    self._answer = []
                self._answer.append(event.text)
            case ev.WorkEvent() if event.step in self._work:
                _note_activity(self._work[event.step], event)

    def _keep_drawing(self) -> None:
        while not self._closed.wait(_FRAME_SECONDS):
            with self._drawing:
                if self._live.is_started:
                    self._live.update(self._frame())
                    self._print_lines()
                    self._live.refresh()

    def _stop(self) -> None:
        self._live.update(Group())
        self._live.stop()

    def _print_lines(self) -> None:
        if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
            self._console.print(Text.from_ansi("\n".join(lines)), soft_wrap=True)

    def _frame(self) -> RenderableType:
        room = max(min(self._console.height - 4, 12), 1)
        active = self._work.copy()
        parts: list[RenderableType] = [self._row(*entry) for entry in islice(active.items(), room)]
        if len(active) > room:
            parts.append(Text(f"  and {len(active) - room:,} more", "dim"))
        if self._answer:
            written = Text(printable("".join(self._answer)[-_MAX_ANSWER_CHARACTERS:]))
            lines = written.wrap(self._console, self._console.width)
            parts += lines[-max(self._console.height - len(parts) - 3, 1) :]
        if (record := self._record) and record.steps:
            figures = [status_counts(step.status for step in list(record.steps.values()) if step.in_plan)]
            figures += [usage_phrase(record.usage)] if record.usage.model_calls else []
            parts.append(Text("; ".join(figures), "dim", no_wrap=True, overflow="ellipsis"))
        return Group(*parts)

    def _row(self, step: str | None, work: _Activity) -> RenderableType:
        now = monotonic()
        doing = work.doing
        if not doing and step is not None and self._record:
            doing = step_label(self._record.steps[step].node)
        mark = self._spinner[int(now / _FRAME_SECONDS) % len(self._spinner)]
        label = Text.assemble(
            (f"  {mark} ", "cyan"),
            one_line(work.name, 40),
            (f" {duration(now - work.since)}  ", "dim"),
            doing,
        )
        label.no_wrap, label.overflow = True, "ellipsis"
        if work.fraction is None:
            return label
        row = Table.grid(padding=(0, 1))
        row.add_row(label, ProgressBar(1, work.fraction, width=20), f"{work.fraction:.0%}")
        return row


def _note_activity(work: _Activity, event: ev.WorkEvent) -> None:
    match event:
        case ev.ModelCalled() if event.step is not None:
            work.doing, work.fraction = "thinking", None
        case ev.ToolCalled():
            work.doing, work.fraction = call_phrase(event.tool, event.args), None
        case ev.ToolProgressed():
            work.doing, work.fraction = one_line(event.text) or work.doing, event.fraction
        case ev.Waited(reason="retry" | "rate_limit"):
            work.doing = f"waiting {duration(event.seconds)} ({event.reason.replace('_', ' ')})"
