"""Undoing a run by hand, and keeping a run and its reruns from undoing the same effect twice."""

from __future__ import annotations

from goalgraph import events as ev
from goalgraph.errors import UnknownRun
from goalgraph.journal.leases import Lease, amend
from goalgraph.journal.store import Store
from goalgraph.record import RunRecord, fold
from goalgraph.record.effects import UNDONE_TOPIC, effects_of
from goalgraph.wording import count

_FAMILY = """
WITH RECURSIVE
    links(one, other) AS (
        SELECT id, rerun_of FROM runs WHERE rerun_of IS NOT NULL
        UNION ALL SELECT rerun_of, id FROM runs WHERE rerun_of IS NOT NULL
    ),
    family(id) AS (SELECT ?1 UNION SELECT other FROM links JOIN family ON one = family.id)
SELECT id FROM family WHERE id != ?1
"""


def undo_events(record: RunRecord) -> list[ev.Event] | None:
    """The events with which a resume undoes the run. None if no effect is left to undo."""
    if record.is_undoing:
        return []
    if all(effect.state == "undone" for effect in effects_of(record)):
        return None
    if record.undoing:
        status, reason = record.undoing.status, record.undoing.reason
    elif record.status in ("running", "waiting", "interrupted"):
        status, reason = "cancelled", "undone on request"
    else:
        status, reason = record.status, record.stop_reason
    return [ev.UndoStarted(status=status, reason=reason, by_hand=True)]


def note_undone_elsewhere(lease: Lease) -> None:
    """Note the run's effects that its reruns, or the runs that it reuses, have undone since. This blocks."""
    if notes := _undone_by_relatives(lease.store, lease.record):
        lease.append(notes)


def with_undone_elsewhere(store: Store, record: RunRecord) -> RunRecord:
    """The same for a run whose lease is not held. This blocks."""
    if notes := _undone_by_relatives(store, record):
        amend(store, record.run_id, notes)
        return fold([*record.events, *notes])
    return record


def _undone_by_relatives(store: Store, record: RunRecord) -> list[ev.Event]:
    standing = {effect.id for effect in effects_of(record) if effect.state != "undone"}
    notes: list[ev.Event] = []
    for run_id in _family(store, record) if standing else ():
        try:
            effects = effects_of(store.record(run_id))
        except UnknownRun:  # it was deleted meanwhile
            continue
        if undone := [each.id for each in effects if each.state == "undone" and each.id in standing]:
            standing.difference_update(undone)
            text = f"run {run_id} has undone {count(len(undone), 'effect')} of this run"
            notes.append(ev.Noted(at=record.seconds, text=text, topic=UNDONE_TOPIC, data=undone))
    return notes


def _family(store: Store, record: RunRecord) -> list[str]:
    """The other stored runs that reruns connect with this one."""
    with store.database.reading() as connection:
        return [run_id for (run_id,) in connection.execute(_FAMILY, (record.run_id,))]
