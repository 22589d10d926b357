"""The plan's history: each revision as a difference, and the tries that came to nothing."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import UNSET, Struct

from goalgraph import events as ev
from goalgraph.record import Replan, Revision, RunRecord
from goalgraph.views.changes import FieldChange, field_changes, field_line
from goalgraph.views.phrases import SIGNS, action, duration, names, one_line, safe
from goalgraph.views.terminal import indented, left_out, paint
from goalgraph.wording import count

_MOST_STEPS = 60
_TITLES = {"plan": "first plan", "replan": "replan", "check": "added after checking the answer"}


class StepChange(Struct):
    step: str
    mark: str
    action: str
    needs: list[str]
    fields: list[FieldChange]


class Chapter(Struct):
    """One round of planning. Without a `revision` it changed nothing."""

    title: str
    at: float
    revision: int | None = None
    reason: str = ""
    failures: dict[str, str] = {}
    information: list[str] = []
    refusals: list[list[str]] = []  # the faults of each reply that went back to the model
    changes: list[StepChange] = []
    answer: FieldChange | None = None
    kept: list[str] = []


def chapters(record: RunRecord) -> list[Chapter]:
    found = [_revision_chapter(record, revision) for revision in record.revisions]
    if not record.revisions and record.refusals:
        found.append(Chapter("no plan was accepted", record.refusals[-1].at, refusals=_refusals(record, 0)))
    for replan in record.replans:
        if isinstance(replan.ended, ev.PlanPatched):
            continue
        if isinstance(replan.ended, ev.ReplanAbandoned):
            title, reason = "replan abandoned", replan.ended.reason
        elif isinstance(replan.ended, ev.ReplanClashed):
            title, reason = "replan asked again", f"{names(replan.ended.started)} had started meanwhile"
        else:
            title, reason = "replan under way" if record.status == "running" else "replan not finished", ""
        chapter = Chapter(title, (replan.ended or replan.started).at, reason=reason)
        found.append(_with_cause(chapter, record, replan))
    return sorted(found, key=lambda chapter: chapter.at)


def _refusals(record: RunRecord, replan: int) -> list[list[str]]:
    return [refusal.faults for refusal in record.refusals if refusal.replan == replan and not refusal.step]


def _with_cause(chapter: Chapter, record: RunRecord, replan: Replan) -> Chapter:
    chapter.failures, chapter.information = replan.errors, replan.started.information
    chapter.refusals = _refusals(record, replan.started.number)
    return chapter


def _revision_chapter(record: RunRecord, revision: Revision) -> Chapter:
    patch = revision.patch
    chapter = Chapter(_TITLES[patch.cause], patch.at, revision.number, patch.reason, kept=revision.kept)
    for mark, step_ids in (
        ("removed", revision.removed),
        ("added", revision.added),
        ("changed", revision.changed),
    ):
        for step_id in step_ids:
            node = revision.replaced[step_id] if mark == "removed" else revision.nodes[step_id]
            fields: list[FieldChange] = []
            if mark != "removed" and revision.number > 1:
                fields += field_changes(
                    revision.replaced[step_id].spec if mark == "changed" else {}, node.spec
                )
            chapter.changes.append(StepChange(step_id, mark, action(node), node.needs, fields))
    before = record.revisions[revision.number - 2].answer if revision.number > 1 else None
    if revision.answer != before:
        chapter.answer = FieldChange("answer", UNSET if before is None else before, revision.answer)
    if revision.number == 1:
        chapter.refusals = _refusals(record, 0)
    return _with_cause(chapter, record, revision.replan) if revision.replan else chapter


def history_text(record: RunRecord) -> str:
    return (
        "\n\n".join("\n".join(_chapter_lines(chapter)) for chapter in chapters(record)) or "There is no plan."
    )


def _chapter_lines(chapter: Chapter) -> Iterator[str]:
    title = (
        f"Revision {chapter.revision}: {chapter.title}" if chapter.revision else chapter.title.capitalize()
    )
    yield paint(title, "bold") + paint(f"  at {duration(chapter.at)}", "dim")
    for step_id, error in chapter.failures.items():
        yield f"  {paint(f'✗ {one_line(step_id)} failed:', 'failed')} {_hanging(error)}"
    for text in chapter.information:
        yield f"  New information: {_hanging(text)}"
    for faults in chapter.refusals:
        yield paint(f"  A reply was refused for {count(len(faults), 'fault')}:", "waiting")
        yield from (f"    {_hanging(fault)}" for fault in faults)
    if chapter.reason:
        yield f"  Reason: {_hanging(chapter.reason)}"
    for change in chapter.changes[:_MOST_STEPS]:
        line = "  " + paint(f"{SIGNS[change.mark]} {one_line(change.step, 200)}", change.mark)
        if change.mark == "changed" and not change.fields:
            line += "  to be tried again as it was"
        elif not change.fields:
            needs = paint(f"← {names(change.needs)}", "dim") if change.needs else ""
            line = "  ".join(filter(None, [line, change.action, needs]))
        yield line
        yield from (f"      {field_line(field)}" for field in change.fields)
    yield from left_out(len(chapter.changes) - _MOST_STEPS)
    if chapter.answer:
        yield f"  {field_line(chapter.answer)}"
    if chapter.kept:
        yield paint(f"  kept: {names(chapter.kept, 12)}", "dim")


def _hanging(text: str) -> str:
    return indented(safe(text), "      ").lstrip()
