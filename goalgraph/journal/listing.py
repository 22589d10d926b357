"""Runs as a list shows them, and the filters of that list."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypedDict, get_args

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
    " events, steps, steps_done, model_calls, cost, source, rerun_of, follows, origin"
)
_TESTS = {
    "status": f"{_STATUS} IN (SELECT value FROM json_each(:status))",
    "search": "instr(casefold(goal), casefold(:search))",
    "origin": "origin = :origin",
    "since": "created >= :since",
    "until": "created < :until",
}


class Filters(TypedDict, total=False):
    status: Statuses
    search: str | None  # in the goal's text, whatever the case
    origin: str | None
    since: float | None  # Unix time
    until: float | None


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
    origin: str | None  # the label that its starter gave it

    def to_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


def status_names(status: Statuses) -> list[str]:
    names = [status] if isinstance(status, str) else list(status or ())
    known = get_args(RunStatus)
    for name in names:
        if name not in known:
            raise InputError(f"unknown status {name!r}{did_you_mean(name, known)}: use {', '.join(known)}")
    return names


def condition(filters: Filters) -> tuple[str, dict[str, Any]]:
    """A WHERE clause and its parameters. A run counts once its first events are committed."""
    if unknown := filters.keys() - _TESTS.keys():
        raise TypeError(f"runs can't be filtered by {min(unknown)!r}")
    parameters: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    if names := status_names(parameters.pop("status", None)):
        parameters["status"] = msgspec.json.encode(names).decode()
    for name in {"search", "origin"} & parameters.keys():
        parameters[name] = storable(parameters[name])
    return " AND ".join(["events > 0", *(_TESTS[name] for name in parameters)]), parameters
