"""Runs as a list shows them, and the filters of that list."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, get_args

import msgspec

from goalgraph.errors import InputError, did_you_mean
from goalgraph.events import RunStatus
from goalgraph.journal.database import storable

OWNER_DIED = "its process ended before the run did"
Statuses = str | Iterable[str] | None

# `:dead` is the list of runs whose owner has died, each as "number:events".
_DIED = "(status = 'running' AND number || ':' || events IN (SELECT value FROM json_each(:dead)))"
_STATUS = f"CASE WHEN {_DIED} THEN 'interrupted' ELSE status END"
_REASON = f"CASE WHEN {_DIED} THEN '{OWNER_DIED}' ELSE stop_reason END"
COLUMNS = (
    f"id, {_STATUS}, goal, created, updated, seconds, {_REASON},"
    " events, steps, steps_done, model_calls, cost, source, rerun_of, follows"
)


class RunSummary(msgspec.Struct, frozen=True):
    run_id: str
    status: RunStatus
    goal: str  # its first 500 characters
    created: float  # Unix time
    updated: float
    seconds: float
    stop_reason: str
    events: int
    steps: int
    steps_done: int
    model_calls: int
    cost: float | None
    source: str | None
    rerun_of: str | None
    after: str | None

    def to_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


def status_names(status: Statuses) -> list[str]:
    names = [status] if isinstance(status, str) else list(status or ())
    known = get_args(RunStatus)
    for name in names:
        if name not in known:
            raise InputError(f"unknown status {name!r}{did_you_mean(name, known)}: use {', '.join(known)}")
    return names


def condition(
    status: Statuses, search: str | None, since: float | None, until: float | None
) -> tuple[str, dict[str, Any]]:
    """A WHERE clause and its parameters. A run counts once its first events are committed."""
    clauses = ["events > 0"]
    parameters: dict[str, Any] = {"since": since, "until": until}
    if names := status_names(status):
        clauses.append(f"{_STATUS} IN (SELECT value FROM json_each(:statuses))")
        parameters["statuses"] = msgspec.json.encode(names).decode()
    if search:
        clauses.append("instr(casefold(goal), :search)")
        parameters["search"] = storable(search).casefold()
    if since is not None:
        clauses.append("created >= :since")
    if until is not None:
        clauses.append("created < :until")
    return " AND ".join(clauses), parameters
