"""Opens a run's documents and long-term memory, and offers them as tools and briefs."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

from goalgraph.agent.prompting import paragraphs, prompt
from goalgraph.errors import GoalgraphError, InputError
from goalgraph.memory.documents.citations import SEARCH_TOOL, check_citations
from goalgraph.memory.documents.index import Index, index_path
from goalgraph.memory.documents.sources import Sources
from goalgraph.memory.documents.tools import Documents
from goalgraph.memory.long_term.database import MEMORY_FILE, MemoryDatabase, Space
from goalgraph.memory.long_term.tools import LongTermMemory
from goalgraph.memory.retrieval.embeddings import open_embedder
from goalgraph.models.calls import RunModels
from goalgraph.models.protocol import Progress
from goalgraph.plan.goal import Goal
from goalgraph.record.scope import Scope
from goalgraph.record.types import RunRecord
from goalgraph.threads import in_thread
from goalgraph.tools.call.untrusted import UntrustedGuard

_MAX_WARNINGS = 50
_QUIET_SECONDS = 1.0  # work that is over sooner shows no progress


class RunMemory:
    """The adviser for a run's documents and long-term memory.

    `warnings` are shown when the run starts: that files were skipped, or that search uses keywords alone.
    """

    def __init__(
        self, documents: Documents | None, long_term: LongTermMemory | None, warnings: list[str]
    ) -> None:
        self._documents, self._long_term = documents, long_term
        self.warnings = warnings
        self.tools = ([documents.tool()] if documents else []) + (long_term.tools() if long_term else [])

    def use_models(self, models: RunModels) -> None:
        if self._documents:
            self._documents.use_models(models)

    def use_guard(self, guard: UntrustedGuard) -> None:
        """Keep untrusted text out of the briefs, and label what is stored."""
        if self._documents:
            self._documents.is_untrusted = guard.names_source(SEARCH_TOOL)
        if self._long_term:
            self._long_term.guard = guard

    @property
    def answer_rules(self) -> str:
        return prompt("memory", "citing") if self._documents else ""

    async def brief(self, scope: Scope, models: RunModels) -> str:
        return paragraphs(
            await self._documents.brief.text(scope, models) if self._documents else "",
            await self._long_term.brief.text(scope, models) if self._long_term else "",
        )

    def answer_faults(self, record: RunRecord, answer: Any) -> list[str]:
        return check_citations(record, answer, self._documents.files) if self._documents else []

    async def after_run(self, scope: Scope, models: RunModels, redact: Callable[[str], str] = str) -> None:
        """Saves the run to long-term memory. The run has ended, so a failure here is only a warning."""
        if self._long_term and scope.record.status not in ("waiting", "interrupted", "cancelled"):
            try:
                await self._long_term.write_back(scope, models, redact)
            except GoalgraphError as error:
                scope.note(f"Not all of this run was remembered: {error}", "warning", "memory")


@asynccontextmanager
async def open_memory(
    goal: Goal,
    folder: Path | None,
    *,
    progress: Progress | None = None,
    prepare: bool = True,
    confined: bool = False,
    hidden: Sequence[Path] = (),
) -> AsyncIterator[RunMemory]:
    """Indexes the goal's documents and opens its memory space. `folder` is the store's folder.

    Without `prepare`, nothing is read or written, and no tool may be called. A `confined` goal, one that does
    not come from the machine's owner, may name only documents inside its workspace.
    """
    if goal.memory and folder is None and prepare:
        raise InputError("`memory` is kept beside the store, and this engine has none: give it a `store`")
    warnings: list[str] = []
    documents = None
    if goal.documents:
        own = [folder, folder / "documents", folder / MEMORY_FILE] if folder else []
        sources = Sources(goal, [*hidden, *own], confined=confined)
        documents = Documents(goal, await in_thread(sources.find, warnings.append))
    long_term = LongTermMemory(goal.memory) if goal.memory else None

    def load(opened: ExitStack, report: _ProgressRelay) -> None:
        home = folder or Path(opened.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        memory = opened.enter_context(closing(MemoryDatabase(home))) if goal.memory else None
        embedder = open_embedder(goal.embeddings, goal.workspace, report, warnings.append)
        if memory and long_term and goal.memory:
            long_term.space = Space(memory, goal.memory.space, embedder)
        if documents:
            index = opened.enter_context(closing(Index(index_path(home, goal.workspace, goal.documents))))
            problems = documents.prepare(index, embedder, report)
            warnings.extend(problems[:_MAX_WARNINGS])
            if len(problems) > _MAX_WARNINGS:
                warnings.append(f"{len(problems) - _MAX_WARNINGS} more files could not be read in full")

    report, opened = _ProgressRelay(progress), ExitStack()
    try:
        if prepare:
            await in_thread(load, opened, report)
        yield RunMemory(documents, long_term, warnings)
    finally:
        report.abandoned = True
        await in_thread(opened.close)


class _ProgressRelay:
    """Passes progress from the indexing thread to the loop, and stops that thread once the run ends."""

    def __init__(self, progress: Progress | None) -> None:
        self.abandoned = False
        self._progress = progress
        self._quiet_until = monotonic() + _QUIET_SECONDS
        self._shown: set[str] = set()
        self._loop = asyncio.get_running_loop()

    def __call__(self, text: str, fraction: float | None) -> None:
        if self.abandoned:
            raise GoalgraphError("the run was stopped")
        if self._progress and (text in self._shown or (fraction != 1 and monotonic() >= self._quiet_until)):
            self._shown.add(text)
            self._loop.call_soon_threadsafe(self._progress, text, fraction)
