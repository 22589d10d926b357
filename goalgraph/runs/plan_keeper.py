"""How local runs share plans under `reuse_plan`: through the store, so across engines and processes too."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from goalgraph.errors import StoreError
from goalgraph.journal import plans
from goalgraph.journal.store import Store
from goalgraph.record import Scope
from goalgraph.record.shared_plan import SharedPlan, shared_plan
from goalgraph.runs.handle import POLL_SECONDS
from goalgraph.threads import in_thread

_MOST_DRAFTS = 1000


class PlanKeeper:
    """The `PlanSource` of an engine."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # The store offers a draft only while its author runs. These stay on offer while their runs wait for
        # people, or each row of a batch that needs an approval would be planned anew.
        self._drafts: dict[str, SharedPlan] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def obtain(
        self,
        scope: Scope,
        plan_id: str,
        is_valid: Callable[[SharedPlan], bool],
        write: Callable[[], Awaitable[SharedPlan | None]],
    ) -> SharedPlan | None:
        store, run_id = self._store, scope.record.run_id
        if (kept := await in_thread(plans.find_kept, store, plan_id)) and is_valid(kept):
            return kept
        await scope.recorder.flush(False)  # other processes must see that this run is running
        async with self._turns.setdefault(plan_id, asyncio.Lock()):
            while True:
                if (draft := self._drafts.get(plan_id)) is not None:
                    found: SharedPlan | bool = draft
                else:
                    found = await in_thread(plans.take_or_claim, store, plan_id, run_id)
                if found is True:
                    return await self._write(plan_id, run_id, write)
                if found is False:
                    await asyncio.sleep(POLL_SECONDS)
                elif is_valid(found):
                    return found
                else:
                    self._drafts.pop(plan_id, None)
                    await in_thread(plans.forget, store, plan_id, found.author)

    async def settle(self, scope: Scope) -> None:
        """Keep or drop the plan of a run that has stopped."""
        if (shared := shared_plan(scope.record)) is None:
            return
        try:
            outcome = await in_thread(plans.settle, self._store, scope.record)
        except StoreError as error:
            scope.note(f"the plan could not be kept: {error}", "warning", "plan")
            return
        if outcome != "open" and (draft := self._drafts.get(shared.id)) and draft.author == shared.author:
            del self._drafts[shared.id]

    async def _write(
        self, plan_id: str, run_id: str, write: Callable[[], Awaitable[SharedPlan | None]]
    ) -> SharedPlan | None:
        # If this raises, the run stops, and with that its claim lapses.
        draft = await write()
        if draft is None:
            await in_thread(plans.forget, self._store, plan_id, run_id)
            return None
        await in_thread(plans.share, self._store, draft)
        self._drafts[plan_id] = draft
        if len(self._drafts) > _MOST_DRAFTS:
            del self._drafts[next(iter(self._drafts))]
        return draft
