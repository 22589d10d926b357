"""A worker's part in one launch of a run: its replica of the record and, once work needs it, its kit."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError, Suspended
from goalgraph.journal.segments import Segments
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord, decode_event
from goalgraph.runs.goals import without_plan
from goalgraph.runs.heritage import Heritage
from goalgraph.runs.openings import veil_for
from goalgraph.runs.secrets import Unveiling, Veil, tagged_secrets, written_secrets
from goalgraph.temporal import tickets
from goalgraph.temporal.budget import SharedBudget
from goalgraph.temporal.offer import Offer
from goalgraph.temporal.replica import Replica, current_stay
from goalgraph.threads import in_thread
from goalgraph.wiring import Equipment, WiredKit


@dataclass
class Site:
    """What a worker brings to every run."""

    equipment: Equipment
    offer: Offer
    task_queue: str
    takeover: float
    deps: Any = None
    role: str | None = None


class Visit:
    def __init__(self, site: Site, segments: Segments, ticket: tickets.Ticket) -> None:
        """It blocks, to read the run's past."""
        self.site, self.segments, self.ticket = site, segments, ticket
        self._unveiling = Unveiling(cache(self._secrets))
        past = self.record_beside("past") or RunRecord()
        self.replica = Replica(segments, past, ticket.created, self._read)
        self.ledger = self.replica.ledger
        self.recording = asyncio.Lock()
        self._kit: asyncio.Future[WiredKit] | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._leaving = asyncio.Event()

    def record_beside(self, name: str) -> RunRecord | None:
        return tickets.record_beside(self.segments, name, self._read) if name in self.ticket.records else None

    def cover(self, line: bytes) -> bytes:
        """For a line that is written without a kit."""
        veil = Veil(without_plan(self.site.offer.operator), self._secrets().values(), has_file=True)
        return veil.cover_lines([line])[0]

    async def kit(self) -> WiredKit:
        """Raises InputError if this worker doesn't offer what the run needs."""
        if self._kit is None:
            self._kit = asyncio.get_running_loop().create_future()
            self._keeper = asyncio.create_task(self._keep_kit(self._kit), name="goalgraph-kit")
        return await asyncio.shield(self._kit)

    async def close(self) -> None:
        self._leaving.set()
        await self.ledger.__aexit__()
        if self._keeper and self._kit:
            if not self._kit.done():
                self._keeper.cancel()
            await asyncio.wait([self._keeper])

    async def _keep_kit(self, ready: asyncio.Future[WiredKit]) -> None:
        """A kit is entered and left in one task."""
        site, ticket = self.site, self.ticket
        try:
            if site.role is not None and ticket.role not in (None, site.role):
                raise InputError(f"the workers offer only the role {site.role!r}")
            async with site.equipment.open_kit(
                await in_thread(lambda: site.offer.confine(Goal.read(ticket.goal))),
                deps=site.deps,
                role=site.role or ticket.role,
                earlier=await in_thread(self.record_beside, "earlier"),
                estimates=ticket.estimates,
                needs_model=ticket.needs_model,
            ) as kit:
                self._join(kit)
                ready.set_result(kit)
                await self._leaving.wait()
        except Exception as error:
            with suppress(asyncio.InvalidStateError):
                ready.set_exception(error)

    def _join(self, kit: WiredKit) -> None:
        """Have the kit reckon with the other workers."""
        replica, toolbox, limits, veil = self.replica, kit.toolbox, kit.goal.limits, veil_for(kit)
        replica.cover = lambda line: veil.cover_lines([line])[0]
        replica.once_a_run = lambda name: (
            name in toolbox.tools and toolbox.tools[name].permission == "sensitive"
        )
        toolbox.in_flight(replica).update(replica.in_flight)
        replica.in_flight = toolbox.in_flight(replica)
        toolbox.require_queue = self._require_queue
        confirmer = cache(lambda: Heritage.noted_in(replica.record.notes).confirmer())  # after the opening
        if "rerun" in self.ticket.records or (replica.record.started and replica.record.started.rerun_of):
            toolbox.confirm = lambda *call: confirm(*call) if (confirm := confirmer()) else None
        if limits.max_tokens or limits.max_cost:
            kit.models.budget = SharedBudget(limits, self.ledger)

    def _require_queue(self, queue: str) -> None:
        if queue != self.site.task_queue:
            current_stay.get().moving_to = queue
            raise Suspended

    def _read(self, line: bytes) -> ev.Event:
        event = decode_event(line)
        return self._unveiling.events([event])[0] if b"[secret:" in line else event

    def _secrets(self) -> dict[str, str]:
        return tagged_secrets(self.site.deps) | written_secrets(without_plan(self.site.offer.operator))
