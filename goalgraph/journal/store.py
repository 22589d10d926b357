"""Finds, lists, reads and deletes the runs in a store. Any thread or process may do so."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack, get_args

import msgspec

from goalgraph import events as ev
from goalgraph.errors import InputError, RunConflict, StoreError, UnknownRun, did_you_mean
from goalgraph.events import RunStatus
from goalgraph.host import default_folder
from goalgraph.journal import batches, mirror
from goalgraph.journal.database import Database, storable
from goalgraph.journal.migrations import SCHEMA
from goalgraph.journal.owners import Owners
from goalgraph.record import RunRecord, fold, fold_event
from goalgraph.record.effects import undoes_itself

OWNER_DIED = "its process ended before the run did"
Statuses = str | Iterable[str] | None

# `:dead` is the list of runs whose owner has died, each as "number:events".
_DIED = "(status = 'running' AND number || ':' || events IN (SELECT value FROM json_each(:dead)))"
_STATUS = f"CASE WHEN {_DIED} THEN 'interrupted' ELSE status END"
_REASON = f"CASE WHEN {_DIED} THEN '{OWNER_DIED}' ELSE stop_reason END"
_COLUMNS = (
    f"id, {_STATUS}, goal, created, updated, seconds, {_REASON},"
    " events, steps, steps_done, model_calls, cost, source, rerun_of, follows, origin"
)
_BATCH = "CASE WHEN key GLOB 'batch/*/*/*' AND origin IS NULL THEN rtrim(key, replace(key, '/', '')) END"
_ABOUT = f"goal || ' ' || runs.id || ' ' || {_STATUS} || ' ' || date(created, 'unixepoch', 'localtime')"
_HAS_ALL = (
    "NOT EXISTS (SELECT 1 FROM json_each(:{}) AS word WHERE NOT instr(casefold({}), casefold(word.value)))"
)
_CONDITIONS = {
    "status": f"{_STATUS} IN (SELECT value FROM json_each(:status))",
    "search": _HAS_ALL.format("search", "goal"),
    "words": _HAS_ALL.format("words", _ABOUT),
    "batch": f"{_BATCH} = :batch",
    # A run that is being undone keeps its status, and only the end of its reason, which may be cut, tells.
    "may_ask": "(status IN ('running', 'waiting', 'interrupted', 'timed_out')"
    " OR instr(stop_reason, 'waits for a person') OR length(stop_reason) >= 500) = :may_ask",
    "origin": "origin = :origin",
    "since": "created >= :since",
    "until": "created < :until",
}


class Filters(TypedDict, total=False):
    status: Statuses
    search: str | None  # words to find in the goal, in any order and ignoring case
    words: str | None  # likewise, but each may also be in the run's id, status or date
    batch: str | None
    may_ask: bool  # whether the run may have an open question
    origin: str | None
    since: float | None  # Unix time
    until: float | None


class RunSummary(msgspec.Struct, frozen=True):
    """One row of the list of runs."""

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
    origin: str | None  # a label from the caller that started the run

    def to_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class RunGroup(msgspec.Struct, frozen=True):
    """The runs of a batch, or a run that stands alone."""

    batch: str | None
    newest: RunSummary
    counts: dict[str, int]  # by status


def _status_names(status: Statuses) -> list[str]:
    names = [status] if isinstance(status, str) else list(status or ())
    known = get_args(RunStatus)
    for name in names:
        if name not in known:
            raise InputError(f"unknown status {name!r}{did_you_mean(name, known)}: use {', '.join(known)}")
    return names


def _where(filters: Filters) -> tuple[str, dict[str, Any]]:
    """The filters as a WHERE clause and its parameters. Runs with no committed events are left out."""
    if unknown := filters.keys() - _CONDITIONS.keys():
        raise TypeError(f"runs can't be filtered by {min(unknown)!r}")
    parameters: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    if names := _status_names(parameters.pop("status", None)):
        parameters["status"] = msgspec.json.encode(names).decode()
    for name in {"search", "words", "origin", "batch"} & parameters.keys():
        parameters[name] = storable(parameters[name])
    for name in {"search", "words"} & parameters.keys():
        parameters[name] = json.dumps(parameters[name].split(), ensure_ascii=False)
    return " AND ".join(["events > 0", *(_CONDITIONS[name] for name in parameters)]), parameters


_FILE_NAME = "journal.db"
_FILE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_ENDED = ("succeeded", "partial", "failed", "timed_out", "cancelled")
_MAX_ROWS = 2**62


class Store:
    """The runs stored in a folder or a `.db` file. A `run` is a run id, a unique prefix of one, or `last`."""

    def __init__(self, path: str | os.PathLike[str] | None = None, *, in_memory: bool = False) -> None:
        self.path: Path | None = None
        if not in_memory:
            place = Path(default_folder() if path is None else path).expanduser().resolve()
            is_file = os.path.isfile(place) or (place.suffix in _FILE_SUFFIXES and not os.path.isdir(place))
            self.path = place if is_file else place / _FILE_NAME
        self.owners = Owners(self.path and self.path.with_name(f"{self.path.name}-owners"))
        self.database = Database(self.path, SCHEMA, witness=self.owners.path)

    @property
    def folder(self) -> Path | None:
        return self.path and self.path.parent

    def files(self) -> list[Path]:
        """The paths to hide from tools: the store's files, and its folder unless it was given as a file."""
        if self.path is None:
            return []
        own = [Path(f"{self.path}{ending}") for ending in ("", "-wal", "-shm", "-owners", "-rewrite")]
        return [*own, self.path.parent] if self.path.name == _FILE_NAME else own

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def check(self) -> None:
        """Raise StoreError if the store can't be read, or has been deleted while in use."""
        with self.database.reading() as connection:
            connection.execute("SELECT max(number) FROM runs").fetchone()

    def resolve(self, run: str) -> str:
        """The run's full id."""
        return self.locate(run)[1]

    def locate(self, run: str) -> tuple[int, str]:
        """The run's number in this store, and its id."""
        name = storable(run.strip().lower())
        with self.database.reading() as connection:
            if name == "last":
                found = connection.execute(
                    "SELECT number, id FROM runs WHERE events > 0 ORDER BY number DESC LIMIT 1"
                ).fetchall()
            else:
                found = connection.execute(
                    "SELECT number, id FROM runs WHERE id >= ?1 AND id < ?1 || '~' AND events > 0 LIMIT 6",
                    (name,),
                ).fetchall()
        if not found or not name:
            missing = "no runs yet" if name == "last" else f"no run {run[:60]!r}"
            raise UnknownRun(f"the store {self.path or 'in memory'} has {missing}")
        if len(found) > 1:
            ids = ", ".join(run_id for _, run_id in found[:5]) + (", …" if len(found) > 5 else "")
            raise InputError(f"{run!r} is the start of several run ids: {ids}")
        return found[0][0], found[0][1]

    def events(self, run: str, after: int = 0) -> list[ev.Event]:
        """The run's events as they are stored, leaving out the first `after`."""
        number, run_id = self.locate(run)
        try:
            return self._read(number, run_id, after).events()
        except ValueError as error:
            raise self._damaged(run_id, error) from error

    def export(self, run: str) -> Iterator[bytes]:
        """The run's events as JSON lines."""
        return (line + b"\n" for line in self._read(*self.locate(run), 0).lines())

    def record(self, run: str) -> RunRecord:
        """The run's record. If its owner has died, its status is `interrupted`."""
        run_id = self.resolve(run)
        record = fold(self.events(run_id))
        if record.status == "running":
            summary = self.summary(run_id)
            for event in self.events(run_id, len(record.events)):
                fold_event(record, event)
            if summary.status == "interrupted" and summary.events == len(record.events):
                mark_abandoned(record)
        return record

    def source(self, run: str) -> mirror.Source | None:
        """The run's shared log while it is running on Temporal, and otherwise None."""
        number = self.locate(run)[0]
        mirror.update(self.database, number)
        return next(iter(mirror.sources(self.database, number)), None)

    def summary(self, run: str) -> RunSummary:
        number, run_id = self.locate(run)
        found = self._summaries("number = :number", {"number": number})
        if not found:
            raise UnknownRun(f"run {run_id} has been deleted")
        return found[0]

    def runs(
        self, *, limit: int | None = 50, offset: int = 0, **filters: Unpack[Filters]
    ) -> list[RunSummary]:
        """A page of the runs that match the filters, newest first."""
        if offset < 0 or (limit is not None and limit < 0):
            raise InputError("the limit and the offset of a list of runs can't be negative")
        where, parameters = _where(filters)
        page = {"limit": -1 if limit is None else min(limit, _MAX_ROWS), "offset": min(offset, _MAX_ROWS)}
        return self._summaries(f"{where} ORDER BY number DESC LIMIT :limit OFFSET :offset", parameters | page)

    def groups(self, *, limit: int, **filters: Unpack[Filters]) -> list[RunGroup]:
        """Like `runs`, but the matching runs of a batch make one entry."""
        where, parameters = _where(filters)
        rows = self._select(
            "SELECT max(last), batch, json_group_object(state, runs) FROM ("
            f" SELECT max(number) AS last, {_BATCH} AS batch, {_STATUS} AS state, count(*) AS runs"
            f" FROM runs WHERE {where} GROUP BY coalesce(batch, number), state"
            ") GROUP BY coalesce(batch, last) ORDER BY 1 DESC LIMIT :limit",
            parameters | {"limit": limit},
        )
        query = f"SELECT number, {_COLUMNS} FROM runs WHERE number IN (SELECT value FROM json_each(:numbers))"
        found = self._select(query, {"numbers": json.dumps([row[0] for row in rows])})
        newest = {number: RunSummary(*columns) for number, *columns in found}
        return [
            RunGroup(batch, newest[last], json.loads(counts))
            for last, batch, counts in rows
            if last in newest
        ]

    def count(self, **filters: Unpack[Filters]) -> int:
        where, parameters = _where(filters)
        return int(self._select(f"SELECT count(*) FROM runs WHERE {where}", parameters)[0][0])

    def run_for_key(self, key: str) -> str | None:
        """The run that was started with this idempotency key."""
        with self.database.reading() as connection:
            query = "SELECT id FROM runs WHERE key = ? AND events > 0"
            found = connection.execute(query, (storable(key),)).fetchone()
        return found[0] if found else None

    def estimates(self) -> dict[str, float]:
        """How many seconds a call of each tool has taken in earlier runs."""
        with self.database.reading() as connection:
            return dict(connection.execute("SELECT tool, seconds FROM tool_times"))

    def delete(self, run: str) -> str:
        run_id = self.resolve(run)
        if not self.database.erase(self._delete, [self.summary(run_id)]):
            raise RunConflict(f"run {run_id} is running. Cancel it first")
        return run_id

    def prune(
        self,
        *,
        older_than: float | None = None,
        keep: int | None = None,
        status: Statuses = None,
        dry_run: bool = False,
    ) -> list[str]:
        """Delete runs that have ended, or those of the given statuses, and return their ids.

        This keeps live runs, the newest `keep` that match, and runs active in the last `older_than` seconds.
        """
        statuses = _status_names(status)
        if older_than is None and keep is None and not statuses:
            raise InputError("say which runs to prune: by age, by status, or by how many to keep")
        selected = [
            run
            for run in self.runs(status=statuses or _ENDED, limit=None, offset=keep or 0)
            if run.status != "running" and (older_than is None or run.updated < time.time() - older_than)
        ]
        if dry_run or not selected:
            return [run.run_id for run in selected]
        return self.database.erase(self._delete, selected)

    def _delete(self, connection: sqlite3.Connection, runs: Sequence[RunSummary]) -> list[str]:
        """Delete the runs that have no owner and no new events since they were listed. Returns their ids."""
        deleted = []
        for run in runs:
            found = connection.execute(
                "SELECT number FROM runs WHERE id = ? AND events = ?", (run.run_id, run.events)
            ).fetchone()
            if found and run.status != "running" and not self.owners.is_owned(found[0]):
                mirror.forget(connection, found[0], run.run_id)
                connection.execute("DELETE FROM batches WHERE run = ?", found)
                connection.execute("DELETE FROM large_values WHERE run = ?", found)
                connection.execute("DELETE FROM inbox WHERE run = ?", found)
                connection.execute("DELETE FROM runs WHERE number = ?", found)
                deleted.append(run.run_id)
        return deleted

    def _read(self, number: int, run_id: str, after: int) -> batches.Stored:
        mirror.update(self.database, number)
        with self.database.reading() as connection:
            found = connection.execute("SELECT events FROM runs WHERE number = ?", (number,)).fetchone()
            if found is None:
                raise UnknownRun(f"run {run_id} has been deleted")
            try:
                return batches.read(connection, number, max(after, 0), found[0])
            except ValueError as error:
                raise self._damaged(run_id, error) from error

    def _damaged(self, run_id: str, error: ValueError) -> StoreError:
        return StoreError(f"run {run_id} in the store {self.path} is damaged: {error}")

    def _summaries(self, where: str, parameters: dict[str, Any]) -> list[RunSummary]:
        rows = self._select(f"SELECT {_COLUMNS} FROM runs WHERE {where}", parameters)
        return [RunSummary(*row) for row in rows]

    def _select(self, query: str, parameters: dict[str, Any]) -> list[Any]:
        mirror.update(self.database, parameters.get("number"))
        # An owner commits its last events before it releases the run. So a run without an owner is dead
        # only if a second reading shows no new events.
        with self.database.reading() as connection:
            unfinished = connection.execute(
                "SELECT number, events FROM runs"
                " WHERE status = 'running' AND number NOT IN (SELECT run FROM mirrors WHERE live)"
            )
            unfinished_runs = unfinished.fetchall()
        dead = [f"{number}:{count}" for number, count in unfinished_runs if not self.owners.is_owned(number)]
        with self.database.reading() as connection:
            return connection.execute(query, {**parameters, "dead": json.dumps(dead)}).fetchall()


def mark_abandoned(record: RunRecord) -> None:
    """Make the record of a run whose owner died read as interrupted, without adding to its events."""
    stored = len(record.events)
    for event in stopping_events(record, "interrupted", OWNER_DIED, at=record.seconds):
        fold_event(record, event)
    del record.events[stored:]


def stopping_events(record: RunRecord, status: ev.RunStatus, reason: str, *, at: float) -> list[ev.Event]:
    """The events that stop a run, for when no driver is there to emit them."""
    stopped = ("running", "waiting") if status == "cancelled" else ("running",)
    events: list[ev.Event] = [
        ev.StepCancelled(at=at, step=step.id, attempt=step.attempt, reason=reason)
        for step in record.steps.values()
        if step.status in stopped
    ]
    if record.undoing is not None and status != "interrupted":
        status, reason = record.undoing.status, record.undoing.reason
    elif undoes_itself(record, status):  # a resume then does the undoing
        events.append(ev.UndoStarted(at=at, status=status, reason=reason))
    return [*events, ev.RunFinished(at=at, status=status, reason=reason)]
