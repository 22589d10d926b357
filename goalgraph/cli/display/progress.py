"""The displays that show progress as plain lines on stderr. Each adds to what its base class shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from goalgraph import events as ev
from goalgraph.cli.display.output import echo_err
from goalgraph.record import RunRecord
from goalgraph.record.effects import undone_step
from goalgraph.record.shared_plan import shared_plan
from goalgraph.views.code import call_line, is_item, source_lines
from goalgraph.views.formatting import (
    GLYPHS,
    duration,
    id_list,
    one_line,
    printable,
    status_counts,
    step_label,
)
from goalgraph.views.terminal import code_block, outcome, paint
from goalgraph.wording import count

# After this many lines, a periodic count replaces the lines for single steps.
_MAX_STEP_LINES = 300
_MAX_FAILURE_LINES = 30
_MAX_CODE_LINES = 6
_MAX_CALL_LINES = 10  # of one code step
_SECONDS_BETWEEN_COUNTS = 2.0


class Display:
    """A listener that shows progress while the engine is open. This base class shows none."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        pass

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        pass

    def preparing(self, text: str, fraction: float | None = None) -> None:
        """Show work that comes before a run's clock starts, such as a download. Any thread may call this."""

    def show(self, line: str) -> None:
        """Print a line, which the caller has made safe for the terminal."""
        echo_err(line, styled=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Free the terminal for a prompt."""
        yield


class QuietDisplay(Display):
    """Shows only warnings, each one once."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        if type(event) is ev.Noted and event.level == "warning" and event.text not in self._warned:
            self._warned.add(event.text)
            self.show(f"{paint('Warning:', 'waiting')} {printable(event.text)}")


class BriefDisplay(QuietDisplay):
    """Also shows downloads and the choice of model. Batches and `goalgraph plan` use it."""

    def __init__(self) -> None:
        super().__init__()
        self._prepared: tuple[str, int] | None = None
        self._models = ""

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        super().__call__(record, event)
        if type(event) in (ev.RunStarted, ev.RunResumed):
            line = models_line(event.models)  # type: ignore[attr-defined]
            if line != self._models:
                self._models = line
                self.show(paint(line, "dim"))

    def preparing(self, text: str, fraction: float | None = None) -> None:
        stage = (text, int((fraction or 0) * 10))
        if stage != self._prepared:
            self._prepared = stage
            self.show(one_line(text, 300) + ("" if fraction is None else f": {fraction:.0%}"))


class PlainDisplay(BriefDisplay):
    """Also shows a line for each step and for each change to the plan."""

    shows_starts = True

    def __init__(self) -> None:
        super().__init__()
        self._step_lines = self._failure_lines = 0
        self._counted_at = 0.0
        self._call_lines: Counter[str] = Counter()  # by code step

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        if isinstance(event, ev.StepEvent):
            self._on_step(record, event)
            return
        if type(event) is ev.ToolReturned and event.step is not None:
            self._on_call(record, event.step, event)
            return
        if type(event) in (ev.RunStarted, ev.RunResumed):
            verb = "Run" if type(event) is ev.RunStarted else "Resuming"
            self.show(f"{paint(f'{verb} {record.run_id}', 'bold')}: {one_line(record.goal.get('goal', ''))}")
        super().__call__(record, event)
        if line := _run_line(record, event):
            self.show(line)

    def _on_step(self, record: RunRecord, event: ev.StepEvent) -> None:
        if type(event) is ev.StepFailed and self._failure_lines < _MAX_FAILURE_LINES:
            self._failure_lines += 1
            self.show(_step_line(record, event))
        elif self._step_lines < _MAX_STEP_LINES:
            # Code is over too soon to be read while it runs, so its start is always shown.
            is_shown = self.shows_starts or type(event) is not ev.StepStarted or _source(record, event.step)
            if is_shown and (line := _step_line(record, event)):
                self._step_lines += 1
                self.show(line)
        elif self.shows_starts and event.at - self._counted_at >= _SECONDS_BETWEEN_COUNTS:
            self._counted_at = event.at
            self.show(f"  … {status_counts(step.status for step in record.plan_steps())}")

    def _on_call(self, record: RunRecord, step_id: str, event: ev.ToolReturned) -> None:
        """Show a call that code has made. Steps run side by side, so the line names its step."""
        if "code" not in record.steps[step_id].node.spec or self._step_lines >= _MAX_STEP_LINES:
            return
        self._call_lines[step_id] += 1
        if (number := self._call_lines[step_id]) <= _MAX_CALL_LINES + 1:
            call = record.attempt(step_id, event.attempt).tool_calls[event.call]
            text = call_line(call) if number <= _MAX_CALL_LINES else "… more calls"
            self._step_lines += 1
            self.show(paint(f"      {one_line(step_id, 60)}: {text}", "dim"))


def _source(record: RunRecord, step_id: str) -> list[str]:
    step = record.steps[step_id]
    return [] if is_item(record, step) else source_lines(step.node.spec, _MAX_CODE_LINES)


def models_line(models: Mapping[str, str]) -> str:
    if len(set(models.values())) > 1:
        return "Models: " + ", ".join(f"{role} {one_line(name)}" for role, name in models.items())
    return f"Model: {one_line(next(iter(models.values()), 'none'))}"


def _step_line(record: RunRecord, event: ev.StepEvent) -> str:
    step = record.steps[event.step]
    name = one_line(step.id, 60)
    match event:
        case ev.StepStarted() if len(step.attempts[event.attempt].spans) == 1:
            source = _source(record, step.id)
            is_code = "code" in step.node.spec and not step.node.spec.get("description")
            label = "" if is_code else step_label(step.node, 80)
            line = f"  {paint(GLYPHS['running'], 'running')} {name} started  {label}".rstrip()
            return "\n".join([line, *(f"      {text}" for text in code_block(source))])
        case ev.StepSuspended() if event.questions:
            kinds = {record.questions[key].asked.kind for key in event.questions if key in record.questions}
            awaited = "a message" if kinds == {"message"} else "a person"
            return f"  {paint(GLYPHS['waiting'], 'waiting')} {name} waits for {awaited}"
        case ev.StepDone() | ev.StepFailed() | ev.StepSkipped() | ev.StepCancelled():
            status: str = step.status
            if step.started is not None:
                status += f" {'in' if status == 'done' else 'after'} {duration(event.at - step.started)}"
            if step.stop_reason:
                status += f" ({one_line(step.stop_reason, 60)})"
            glyph = paint(GLYPHS[step.status], step.status)
            return f"  {glyph} {name} {paint(status, 'dim')}  {outcome(step, 80)}".rstrip()
    return ""


def _unmet(event: ev.PlanPatched | ev.ReplanAbandoned) -> str:
    return f"\n{paint('Not reached:', 'waiting')} {one_line(event.unmet, 200)}" if event.unmet else ""


def _run_line(record: RunRecord, event: Any) -> str:
    match event:
        case ev.PlanningStarted():
            return paint("Planning", "dim")
        case ev.PlanRefused():
            more = f" (and {len(event.faults) - 1} more)" if len(event.faults) > 1 else ""
            return f"  The {'patch' if event.replan else 'plan'} went back: {one_line(event.faults[0])}{more}"
        case ev.PlanPatched(cause="plan"):
            size = count(len(record.revisions[-1].nodes), "step")
            reused = f", {len(event.reused):,} reused" if event.reused else ""
            origin = f": {one_line(event.reason)}" if shared_plan(record) else ""
            return paint(f"Plan of {size}{reused}{origin}", "dim") + _unmet(event)
        case ev.AnswerStarted() if record.more:
            return paint("The planner looks at the results", "dim")
        case ev.PlanPatched(cause="replan" | "check" | "round"):
            revision = record.revisions[-1]
            changes = {"added": revision.added, "changed": revision.changed, "removed": revision.removed}
            listed = "; ".join(f"{change} {id_list(ids)}" for change, ids in changes.items() if ids)
            reason = f"  {one_line(event.reason, 200)}" if event.reason else ""
            title = paint(f"Revision {revision.number}", "changed")
            return f"{title} ({listed or 'a new answer'}){reason}" + _unmet(event)
        case ev.UndoStarted() if record.undoing:
            return paint("Undoing the run's effects", "changed")
        case ev.ToolReturned() if undone := undone_step(event.step, event.call):
            is_done = event.outcome == "ok" and not event.unknown
            call = call_line(record.own.tool_calls[event.call])
            label = paint("undone", "dim") if is_done else paint("not undone", "failed")
            return f"  {paint('↶', 'changed')} {one_line(undone, 60)} {label}  {call}"
        case ev.ReplanStarted():
            cause = f"{id_list(event.failures)} failed" if event.failures else "new information came"
            return f"{paint('Replanning', 'changed')} because {cause}"
        case ev.ReplanAbandoned():
            return f"{paint('No replan:', 'changed')} {one_line(event.reason, 200)}" + _unmet(event)
        case ev.AnswerWritten(unmet=True) if event.error != record.unmet:
            return f"{paint('Not reached:', 'waiting')} {one_line(event.error or '', 200)}"
        case ev.Waited(reason="retry") if event.seconds >= 1:
            who = one_line(event.step or "the run", 60)
            return paint(f"  {who} tries again in {duration(event.seconds)}: {one_line(event.detail)}", "dim")
    return ""
