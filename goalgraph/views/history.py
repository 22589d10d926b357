"""The plan's history: what each revision changed, and the tries at planning that changed nothing."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from msgspec import UNSET, Struct

from goalgraph import events as ev
from goalgraph.record import Replan, Revision, RunRecord
from goalgraph.views.code import check_lines, source_lines
from goalgraph.views.diff import FieldChange, field_changes, field_line
from goalgraph.views.formatting import SIGNS, duration, id_list, one_line, printable, step_label
from goalgraph.views.terminal import code_block, indented, omitted_line, paint
from goalgraph.wording import count

_MAX_STEPS = 60
_MAX_CODE_LINES = 40
_TITLES = {
    "plan": "first plan",
    "replan": "replan",
    "round": "after looking at the results",
    "check": "added after checking the answer",
}


class StepChange(Struct):
    step: str
    mark: str
    action: str
    needs: list[str]
    fields: list[FieldChange]
    code: list[str] = []  # its source, if that is new
    checks: list[str] = []  # in the first plan, whose steps have no `fields`


class PlanningRound(Struct):
    """One round of planning or replanning. If `revision` is None, it did not change the plan."""

    title: str
    at: float
    revision: int | None = None
    reason: str = ""
    failures: dict[str, str] = {}
    information: list[str] = []
    refusals: list[list[str]] = []  # for each reply that was refused, its faults
    changes: list[StepChange] = []
    answer: FieldChange | None = None
    kept: list[str] = []
    cause: str = ""  # of its patch
    more: bool = False  # the planner asked to see the results
    unmet: str = ""


def planning_rounds(record: RunRecord) -> list[PlanningRound]:
    """Every round of planning, in order of time."""
    found = [_revision_round(record, revision) for revision in record.revisions]
    if not record.revisions and record.refusals:
        found.append(
            PlanningRound("no plan was accepted", record.refusals[-1].at, refusals=_refusals(record, 0))
        )
    if last_word := _last_word(record):
        found.append(last_word)
    for replan in record.replans:
        if isinstance(replan.ended, ev.PlanPatched):
            continue
        if isinstance(replan.ended, ev.ReplanAbandoned):
            title, reason = "replan abandoned", replan.ended.reason
        elif isinstance(replan.ended, ev.ReplanClashed):
            title, reason = "replan asked again", f"{id_list(replan.ended.started)} had started meanwhile"
        else:
            title, reason = "replan under way" if record.status == "running" else "replan not finished", ""
        entry = PlanningRound(title, (replan.ended or replan.started).at, reason=reason)
        if isinstance(replan.ended, ev.ReplanAbandoned):
            entry.unmet = replan.ended.unmet
        found.append(_with_cause(entry, record, replan))
    return sorted(found, key=lambda entry: entry.at)


def _last_word(record: RunRecord) -> PlanningRound | None:
    """The planner's look at the results that added no steps, and so ended the run."""
    if not record.more:
        return None
    ends = (event for event in reversed(record.events) if isinstance(event, ev.AnswerWritten))
    written, since = next(ends, None), record.revisions[-1].patch.at
    if written is None or written.at < since:
        return None
    entry = PlanningRound("last look at the results", written.at, reason="the planner added no steps")
    entry.refusals = _refusals(record, 0, since)
    entry.unmet = (written.error or "") if written.unmet else ""
    return entry


def _refusals(record: RunRecord, replan: int, since: float = -inf, until: float = inf) -> list[list[str]]:
    """Plans, rounds and checks all count as replan 0, and are told apart by time."""
    own = (refusal for refusal in record.refusals if refusal.replan == replan and not refusal.step)
    return [refusal.faults for refusal in own if since < refusal.at <= until]


def _with_cause(entry: PlanningRound, record: RunRecord, replan: Replan) -> PlanningRound:
    entry.failures, entry.information = replan.errors, replan.started.information
    entry.refusals = _refusals(record, replan.started.number)
    return entry


def _revision_round(record: RunRecord, revision: Revision) -> PlanningRound:
    patch = revision.patch
    entry = PlanningRound(_TITLES[patch.cause], patch.at, revision.number, patch.reason, kept=revision.kept)
    entry.cause, entry.more, entry.unmet = patch.cause, patch.more, patch.unmet
    for mark, step_ids in (
        ("removed", revision.removed),
        ("added", revision.added),
        ("changed", revision.changed),
    ):
        for step_id in step_ids:
            node = revision.replaced[step_id] if mark == "removed" else revision.nodes[step_id]
            fields: list[FieldChange] = []
            if mark != "removed" and revision.number > 1:
                old = revision.replaced[step_id].spec if mark == "changed" else {}
                fields += field_changes(old, node.spec)
            change = StepChange(step_id, mark, step_label(node), node.needs, fields)
            if revision.number == 1:
                change.checks = check_lines(node.spec)
            if revision.number == 1 or any(field.field == "code" for field in fields):
                change.code = source_lines(node.spec, _MAX_CODE_LINES)
            if change.code and mark == "added":
                change.fields = [field for field in fields if field.field != "code"]
                change.action = change.action if node.spec.get("description") else ""
            entry.changes.append(change)
    before = record.revisions[revision.number - 2].answer if revision.number > 1 else None
    if revision.answer != before:
        entry.answer = FieldChange(
            "answer", *(UNSET if side is None else side for side in (before, revision.answer))
        )
    since = record.revisions[revision.number - 2].patch.at if revision.number > 1 else -inf
    entry.refusals = _refusals(record, 0, since, patch.at)
    return _with_cause(entry, record, revision.replan) if revision.replan else entry


def history_text(record: RunRecord) -> str:
    blocks = ["\n".join(_round_lines(entry)) for entry in planning_rounds(record)]
    return "\n\n".join(blocks) or "There is no plan."


def _round_lines(entry: PlanningRound) -> Iterator[str]:
    title = f"Revision {entry.revision}: {entry.title}" if entry.revision else entry.title.capitalize()
    yield paint(title, "bold") + paint(f"  at {duration(entry.at)}", "dim")
    for step_id, error in entry.failures.items():
        yield f"  {paint(f'✗ {one_line(step_id)} failed:', 'failed')} {_hanging(error)}"
    for text in entry.information:
        yield f"  New information: {_hanging(text)}"
    for faults in entry.refusals:
        yield paint(f"  A reply was refused for {count(len(faults), 'fault')}:", "waiting")
        yield from (f"    {_hanging(fault)}" for fault in faults)
    if entry.reason:
        yield f"  Reason: {_hanging(entry.reason)}"
    for change in entry.changes[:_MAX_STEPS]:
        line = "  " + paint(f"{SIGNS[change.mark]} {one_line(change.step, 200)}", change.mark)
        if change.mark == "changed" and not change.fields:
            line += "  to be tried again as it was"
        elif not change.fields:
            needs = paint(f"← {id_list(change.needs)}", "dim") if change.needs else ""
            line = "  ".join(filter(None, [line, change.action, needs]))
        yield line
        yield from (f"      {field_line(field)}" for field in change.fields)
        yield from (f"      {text}" for text in code_block(change.code, change.checks))
    yield from omitted_line(len(entry.changes) - _MAX_STEPS)
    if entry.answer:
        yield f"  {field_line(entry.answer)}"
    if entry.more:
        yield "  The planner is to see the results."
    if entry.unmet:
        yield f"  {paint('Not reached:', 'waiting')} {_hanging(entry.unmet)}"
    if entry.kept:
        yield paint(f"  kept: {id_list(entry.kept, 12)}", "dim")


def _hanging(text: str) -> str:
    return indented(printable(text), "      ").lstrip()
