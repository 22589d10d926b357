"""A worker's session with one launch of a run: its record of the run and, once a job needs it, its kit."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError, Suspended
from goalgraph.journal.shared_log import Segments
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord, decode_event
from goalgraph.runs.goals import without_plan
from goalgraph.runs.rerun import Provenance
from goalgraph.runs.resources import Resources, RunKit, masker_for
from goalgraph.runs.secrets import SecretMasker, SecretUnmasker, tagged_secrets, written_secrets
from goalgraph.temporal.shared import manifests
from goalgraph.temporal.worker.budget import SharedBudget
from goalgraph.temporal.worker.plans import OfferedPlans, WorkerDrafts
from goalgraph.temporal.worker.policy import WorkerPolicy
from goalgraph.temporal.worker.recorder import WorkerRecorder, current_claim
from goalgraph.threads import in_thread


@dataclass
class WorkerContext:
    """A worker's resources and settings, which all of its sessions share."""

    resources: Resources
    policy: WorkerPolicy
    task_queue: str
    takeover: float
    deps: Any = None
    role: str | None = None
    drafts: WorkerDrafts = field(default_factory=WorkerDrafts)
    last_try: asyncio.Lock = field(default_factory=asyncio.Lock)  # held by a job that is about to be parked


class Session:
    def __init__(self, context: WorkerContext, segments: Segments, manifest: manifests.Manifest) -> None:
        """This blocks while it reads the run's earlier events."""
        self.context, self.segments, self.manifest = context, segments, manifest
        self._unmasker = SecretUnmasker(cache(self._secrets))
        past = self.attached_record("past") or RunRecord()
        lacks_secrets = self._unmasker.missing and not manifest.force
        self._refusal = self._unmasker.refusal(manifest.run_id) if lacks_secrets else None
        self.recorder = WorkerRecorder(
            segments, past, manifest.created, self._read, self._mask, self._is_sensitive
        )
        self.shared_log = self.recorder.shared_log
        self.batch_lock = asyncio.Lock()
        self._kit: asyncio.Future[RunKit] | None = None
        self._kit_task: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        # Both are made on first use: the masker needs the kit, and the confirmer the launch's first events.
        self._masker = cache(lambda: masker_for(self._ready_kit()))
        self._confirmer = cache(lambda: Provenance.noted_in(self.recorder.record.notes).confirmer())

    def attached_record(self, name: str) -> RunRecord | None:
        is_attached = name in self.manifest.records
        return manifests.attached_record(self.segments, name, self._read) if is_attached else None

    def mask_without_kit(self, line: bytes) -> bytes:
        """Hide the worker's own secrets in a line. Unlike the recorder's mask, this needs no open kit."""
        goal = without_plan(self.context.policy.operator)
        return SecretMasker(goal, self._secrets().values(), has_file=True).mask_lines([line])[0]

    async def kit(self) -> RunKit:
        """The run's kit, opened on first use. Raises InputError if the worker lacks what the run needs."""
        if self._kit is None:
            self._kit = asyncio.get_running_loop().create_future()
            self._kit_task = asyncio.create_task(self._hold_kit(self._kit), name="goalgraph-kit")
        return await asyncio.shield(self._kit)

    async def close(self) -> None:
        self._closing.set()
        await self.shared_log.__aexit__()
        if self._kit_task and self._kit:
            if not self._kit.done():
                self._kit_task.cancel()
            await asyncio.wait([self._kit_task])

    async def _hold_kit(self, ready: asyncio.Future[RunKit]) -> None:
        """Hold the kit open until the session closes. A kit must be entered and left in the same task."""
        context, manifest = self.context, self.manifest
        try:
            if self._refusal:
                raise self._refusal
            if context.role is not None and manifest.role not in (None, context.role):
                raise InputError(f"the workers offer only the role {context.role!r}")
            goal = await in_thread(lambda: context.policy.confine(Goal.read(manifest.goal)))
            started, limits = self.recorder.record.started, goal.limits
            has_budget = limits.max_tokens or limits.max_cost
            is_rerun = "rerun" in manifest.records or (started and started.rerun_of)
            async with context.resources.open_kit(
                goal,
                deps=context.deps,
                role=context.role or manifest.role,
                follows=await in_thread(self.attached_record, "earlier"),
                estimates=manifest.estimates,
                shapes=manifest.shapes,
                plans=OfferedPlans(manifest.plans, context.drafts),
                needs_model=manifest.needs_model,
                confirm=self._confirm if is_rerun else None,
                require_queue=self._require_queue,
                budget=SharedBudget(limits, self.shared_log) if has_budget else None,
            ) as kit:
                ready.set_result(kit)
                await self._closing.wait()
        except Exception as error:
            with suppress(asyncio.InvalidStateError):
                ready.set_exception(error)

    def _ready_kit(self) -> RunKit:
        assert self._kit is not None, "no job runs before the kit is open"
        return self._kit.result()

    def _mask(self, line: bytes) -> bytes:
        return self._masker().mask_lines([line])[0]

    def _is_sensitive(self, name: str) -> bool:
        tools = self._ready_kit().toolbox.tools
        return name in tools and tools[name].permission == "sensitive"

    def _confirm(self, step: str | None, tool: str, args: dict[str, Any]) -> str | None:
        confirm = self._confirmer()
        return confirm(step, tool, args) if confirm else None

    def _require_queue(self, queue: str) -> None:
        if queue != self.context.task_queue:
            current_claim.get().moving_to = queue
            raise Suspended

    def _read(self, line: bytes) -> ev.Event:
        event = decode_event(line)
        return self._unmasker.events([event])[0] if b"[secret:" in line else event

    def _secrets(self) -> dict[str, str]:
        return tagged_secrets(self.context.deps) | written_secrets(without_plan(self.context.policy.operator))
