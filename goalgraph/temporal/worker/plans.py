"""How runs share plans on a worker. Kept plans live in the client's store, and come with each launch."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from goalgraph.record import RunRecord, Scope
from goalgraph.record.shared_plan import SharedPlan, is_misfit

_DRAFT_SECONDS = 60  # a worker may never see how the author's run ends
_SETTLING_SECONDS = 0.25  # for the client to see that the author has succeeded, and to keep the plan


@dataclass
class _Draft:
    shared: SharedPlan
    author: RunRecord
    written: float  # Unix time

    def is_offered(self, launched: float) -> bool:
        author = self.author
        if author.status in ("running", "waiting") or is_misfit(author) or launched <= self.written:
            return True
        ended = author.started.created + author.seconds if author.started else 0.0
        return author.status == "succeeded" and launched <= ended + _SETTLING_SECONDS


class WorkerDrafts:
    """The plans that this worker has just written, for the runs that began before they could be kept."""

    def __init__(self) -> None:
        self._drafts: dict[str, _Draft] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def obtain(
        self,
        scope: Scope,
        plan_id: str,
        is_valid: Callable[[SharedPlan], bool],
        write: Callable[[], Awaitable[SharedPlan | None]],
    ) -> SharedPlan | None:
        record = scope.record
        async with self._turns.setdefault(plan_id, asyncio.Lock()):
            oldest = time.time() - _DRAFT_SECONDS
            self._drafts = {key: draft for key, draft in self._drafts.items() if draft.written > oldest}
            draft = self._drafts.get(plan_id)
            if (
                draft
                and record.started
                and draft.is_offered(record.started.created)
                and is_valid(draft.shared)
            ):
                return draft.shared
            if shared := await write():
                self._drafts[plan_id] = _Draft(shared, record, time.time())
            return shared


@dataclass
class OfferedPlans:
    """The `PlanSource` of one launch."""

    kept: Sequence[SharedPlan]
    drafts: WorkerDrafts

    async def obtain(
        self,
        scope: Scope,
        plan_id: str,
        is_valid: Callable[[SharedPlan], bool],
        write: Callable[[], Awaitable[SharedPlan | None]],
    ) -> SharedPlan | None:
        found = next((shared for shared in self.kept if shared.id == plan_id and is_valid(shared)), None)
        return found or await self.drafts.obtain(scope, plan_id, is_valid, write)
