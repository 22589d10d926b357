"""The interface between the engine and the places where runs execute: this process, or Temporal."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError
from goalgraph.journal import leases
from goalgraph.journal.leases import Lease
from goalgraph.journal.store import Store
from goalgraph.record import RunRecord, fold_event
from goalgraph.runs.handle import RunHandle
from goalgraph.runs.rerun import Rerun, rerun_events
from goalgraph.runs.resources import RunKit
from goalgraph.runs.result import Result
from goalgraph.runs.resume import Resume, resume_events
from goalgraph.runs.secrets import SecretMasker
from goalgraph.runs.start import Start, start_events
from goalgraph.threads import in_thread
from goalgraph.tools.call.hooks import Hooks, call_hook

LaunchRequest = Start | Resume | Rerun
_MaybeLease = TypeVar("_MaybeLease", bound=Lease | None)


class Backend(Protocol):
    """Launches runs, and passes events to those that are live on it."""

    @property
    def live_runs(self) -> int:
        """How many runs this process is driving or following on the backend."""

    async def launch(self, request: LaunchRequest, lease: Lease | None = None) -> RunHandle:
        """Set a run going. A `Resume` comes with the run's lease, which is released whatever happens."""

    async def rejoin(self, run_id: str, *, only_check: bool) -> RunHandle | None:
        """A handle on a run that went on without its client. None if there is none, or with `only_check`.

        A run that the backend has lost is marked as interrupted, so that it can be resumed.
        """

    async def send(self, run_id: str, events: Sequence[ev.Event]) -> bool:
        """Pass events to a live run. False if it isn't live. Raises RunConflict if an answer is too late."""

    async def close(self) -> None:
        """Let go of every run. Local runs are interrupted, and remote ones go on."""


def check_backend(address: str | None, **local_only: object) -> None:
    """Refuse an unknown backend, and a remote one together with options that only work in this process."""
    if address is None or address == "local":
        return
    if address.partition("://")[0] != "temporal":
        raise InputError(f"unknown backend {address[:100]!r}: use `local` or temporal://HOST:PORT")
    if given := [f"`{name}`" for name, value in local_only.items() if value]:
        raise InputError(
            f"on Temporal, tools and models live on the workers: {' and '.join(given)} can't reach them"
        )


def opening_events(request: LaunchRequest, kit: RunKit, masker: SecretMasker) -> list[ev.Event]:
    """The first events of a launch, made wherever its kit was opened. Raises InputError."""
    match request:
        case Start():
            return start_events(request, kit, masker)
        case Resume():
            return resume_events(request, kit, masker)
        case Rerun():
            return rerun_events(request, kit, masker)


async def create_run(store: Store, started: ev.Event, request: LaunchRequest) -> Lease:
    """Add a new run to the store, and take its lease."""
    key = request.key if isinstance(request, Start) else None
    origin = None if isinstance(request, Resume) else request.origin
    return await take_lease(leases.create, store, started, key, origin)


async def take_lease(take: Callable[..., _MaybeLease], *args: Any) -> _MaybeLease:
    """Call `take` in a thread. If the caller is cancelled, the lease is released as soon as it arrives."""

    def release(done: asyncio.Future[Any]) -> None:
        if not done.cancelled() and not done.exception() and (lease := done.result()):
            lease.release()

    taking = asyncio.ensure_future(in_thread(take, *args))
    try:
        return await asyncio.shield(taking)
    except asyncio.CancelledError:
        taking.add_done_callback(release)
        raise


async def call_on_waiting(hooks: Hooks, store: Store, record: RunRecord) -> None:
    """Call the `on_waiting` hook. The run has no owner by now, so the hook may decide and resume it."""
    if hook := hooks.on_waiting:
        try:
            await call_hook(hook, Result(record))
        except Exception as error:
            text = f"on_waiting failed, so nobody may know of this wait: {type(error).__name__}: {error}"
            note = ev.Noted(text=text, level="warning", topic="people")
            fold_event(record, note)
            with suppress(GoalgraphError):
                await in_thread(leases.amend, store, record.run_id, [note])
