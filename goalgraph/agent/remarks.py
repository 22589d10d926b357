"""Shows a model what tools left out, converted or assumed in making the results that it is given."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from goalgraph.agent.prompting import bullets, section
from goalgraph.plan.scoping import names_read
from goalgraph.record.remarks import remarks_of
from goalgraph.wording import capped

if TYPE_CHECKING:
    from goalgraph import events as ev
    from goalgraph.agent.excerpts import Excerpts
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import RunRecord, StepRecord
    from goalgraph.tools.call.untrusted import UntrustedGuard

_TITLE = "What tools left out, converted or assumed. Allow for it, and mention what could change the answer"
_MOST_SHOWN = 30


def call_remarks(excerpts: Excerpts, scope: Scope, call: str) -> str:
    """The remarks on one call of this step, to append to its result. Those of its fallback count too."""
    notes = scope.record.remarks.get(scope.step or "", ())
    own = [n for n in notes if n.attempt == scope.attempt and str(n.data).partition("/fallback")[0] == call]
    return f"\n{_section(excerpts, own)}" if own else ""


def remarks_section(excerpts: Excerpts, record: RunRecord, step_ids: Iterable[str] | None = None) -> str:
    """The remarks of these steps and of the steps within them. By default, of the whole plan."""
    if not record.remarks:
        return ""
    return _section(excerpts, remarks_of(record, record.steps if step_ids is None else set(step_ids)))


def input_remarks(excerpts: Excerpts, scope: Scope, guard: UntrustedGuard | None) -> str:
    """The remarks of every step whose data went into this step, through however many others."""
    record = scope.record
    if not record.remarks or scope.step is None:
        return ""
    step = record.steps[scope.step]
    pending = [*_data_read_by(step)]
    while step.node.parent is not None:  # an item comes from the list that its parent has read
        step = record.steps[step.node.parent]
        pending += (
            names_read({"for_each": step.node.spec["for_each"]}) if "for_each" in step.node.spec else ()
        )
    sources: set[str] = set()
    while pending:
        source = record.steps.get(pending.pop())
        if source is None or source.id in sources:
            continue
        sources.add(source.id)
        pending += _data_read_by(source)
    notes: Iterable[ev.Noted] = remarks_of(record, sources)
    if guard:
        # A schema can make an output trusted again, while a remark behind it quotes a stranger's text.
        labels = guard.labels(record)
        given = labels.inputs(scope.step).keys()
        notes = (note for note in notes if labels.seen(note.step or "").keys() <= given)
    return _section(excerpts, notes)


def _data_read_by(step: StepRecord) -> set[str]:
    return names_read({key: value for key, value in step.node.spec.items() if key not in ("when", "expect")})


def _section(excerpts: Excerpts, notes: Iterable[ev.Noted]) -> str:
    warnings_first = sorted(notes, key=lambda note: note.level != "warning")
    texts = dict.fromkeys(note.text for note in warnings_first)
    return section(_TITLE, excerpts.show("remarks", bullets(capped(texts, _MOST_SHOWN))) if texts else "")
