"""The store's shared plans: those that are kept, the drafts of running runs, and claims to write one."""

from __future__ import annotations

import json
import time
from typing import Any

import msgspec

from goalgraph.errors import InputError, UnknownRun
from goalgraph.hashing import digest
from goalgraph.journal.database import storable
from goalgraph.journal.store import Store
from goalgraph.record import RunRecord
from goalgraph.record.shared_plan import SharedPlan, Verdict, shared_plan, verdict

_CLAIM_SECONDS = 300  # a run that plans for longer no longer holds up the others
_MOST_OFFERED = 50
# A plan is dropped after 3 failures in a row. A well-tried one gets up to 10, since bad inputs cluster.
_WORN_OUT = "successes = 0 OR failures >= min(10, 3 + successes / 20)"
_COLUMNS = "plan, created, used, successes, failures"


class KeptPlan(msgspec.Struct):
    """A kept plan, with how it has fared."""

    shared: SharedPlan
    created: float  # Unix time
    used: float
    successes: int
    failures: int  # in a row

    def to_dict(self) -> dict[str, Any]:
        data = msgspec.structs.asdict(self.shared) | msgspec.structs.asdict(self)
        return {name: value for name, value in data.items() if name not in ("shared", "kept")}


def find_kept(store: Store, plan_id: str) -> SharedPlan | None:
    return next((kept.shared for kept in _select(store, "id = ?", plan_id)), None)


def kept_for(store: Store, goal: str) -> list[SharedPlan]:
    """The kept plans that a run of this goal's text might use."""
    return [kept.shared for kept in _select(store, "goal = ?", digest(goal))[:_MOST_OFFERED]]


def all_kept(store: Store) -> list[KeptPlan]:
    """The most recently used first."""
    return _select(store, "1")


def named(store: Store, prefix: str) -> KeptPlan:
    """The kept plan whose id begins so. Raises InputError."""
    found = _select(store, "id >= ?1 AND id < ?1 || '~'", storable(prefix.strip().lower()))
    if not found or not prefix.strip():
        raise InputError(f"the store has no kept plan {prefix[:60]!r}. `goalgraph plans` lists them")
    if len(found) > 1:
        raise InputError(f"{prefix!r} is the start of several plan ids")
    return found[0]


def forget(store: Store, plan_id: str, author: str) -> None:
    with store.database.writing(sync=False) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("DELETE FROM plans WHERE id = ? AND author = ?", (plan_id, author))


def take_or_claim(store: Store, plan_id: str, run_id: str) -> SharedPlan | bool:
    """The plan, if it is kept or its author is running. Else whether this run is the one to write it."""
    query = "SELECT author, plan, successes, created FROM plans WHERE id = ?"
    with store.database.reading() as connection:
        seen = connection.execute(query, (plan_id,)).fetchone()
    if seen:
        author, plan, successes, created = seen
        if successes or (author != run_id and _is_running(store, author)):
            if plan is not None:
                return _decoded(plan, kept=successes > 0)
            if time.time() - created < _CLAIM_SECONDS:
                return False
    with store.database.writing(sync=False) as connection:
        if connection.execute(query, (plan_id,)).fetchone() != seen:
            return False
        connection.execute(
            "REPLACE INTO plans (id, author, created, used) VALUES (?1, ?2, ?3, ?3)",
            (plan_id, run_id, time.time()),
        )
    return True


def share(store: Store, draft: SharedPlan) -> None:
    """Fill in a claim."""
    with store.database.writing(sync=False) as connection:
        connection.execute(
            "UPDATE plans SET goal = ?, plan = ? WHERE id = ? AND author = ?",
            (digest(draft.goal), _encoded(draft), draft.id, draft.author),
        )


def settle(store: Store, record: RunRecord) -> Verdict:
    """Count a run that has stopped for or against its shared plan, and keep or drop the plan accordingly."""
    shared = shared_plan(record)
    outcome = verdict(record) if shared else "none"
    if shared is None or outcome in ("open", "none"):
        return outcome
    this, now = (shared.id, shared.author), time.time()
    with store.database.writing(sync=False) as connection:
        if outcome == "failed":
            connection.execute("UPDATE plans SET failures = failures + 1 WHERE id = ? AND author = ?", this)
            connection.execute(f"DELETE FROM plans WHERE id = ? AND author = ? AND ({_WORN_OUT})", this)
            return outcome
        if not shared.kept:  # one that was kept, and has been forgotten since, stays forgotten
            connection.execute("DELETE FROM plans WHERE id = ? AND successes = 0", (shared.id,))
            connection.execute(
                "INSERT OR IGNORE INTO plans (id, author, goal, plan, created, used)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                (*this, digest(shared.goal), _encoded(shared), now, now),
            )
        connection.execute(
            "UPDATE plans SET successes = successes + 1, failures = 0, used = ? WHERE id = ? AND author = ?",
            (now, *this),
        )
    return outcome


def _select(store: Store, where: str, *parameters: str) -> list[KeptPlan]:
    query = f"SELECT {_COLUMNS} FROM plans WHERE successes > 0 AND {where} ORDER BY used DESC"
    with store.database.reading() as connection:
        rows = connection.execute(query, parameters).fetchall()
    return [KeptPlan(_decoded(plan, kept=True), *rest) for plan, *rest in rows]


def _is_running(store: Store, run_id: str) -> bool:
    """Whether the run has an owner. It keeps one past its last event, until its plan is kept or dropped."""
    try:
        return store.owners.is_owned(store.locate(run_id)[0])
    except UnknownRun:
        return False


def _encoded(shared: SharedPlan) -> str:
    return json.dumps(msgspec.to_builtins(shared))  # msgspec's own encoder refuses a lone surrogate


def _decoded(text: str, *, kept: bool) -> SharedPlan:
    return msgspec.convert({**json.loads(text), "kept": kept}, SharedPlan)
