"""The tool `search_documents`, with its optional query rewriting and reranking."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from goalgraph.agent.prompting import as_data, paragraphs, prompt, section, to_json
from goalgraph.errors import InputError, StoreError, WorkError
from goalgraph.hashing import digest
from goalgraph.memory.briefs import Brief, ask_for_list, half_context
from goalgraph.memory.documents.citations import SEARCH_TOOL
from goalgraph.memory.documents.index import Index
from goalgraph.memory.documents.search import Passage, Searcher
from goalgraph.memory.retrieval.embeddings import Embedder, EmbeddingError
from goalgraph.memory.retrieval.onnx_models import RERANKING, TextModel, load_model
from goalgraph.memory.retrieval.words import storable
from goalgraph.models.calls import RunModels
from goalgraph.models.protocol import Progress
from goalgraph.plan.goal import Goal
from goalgraph.record.scope import Scope
from goalgraph.threads import in_thread
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError, tool
from goalgraph.tools.execute.context import in_run
from goalgraph.wording import clipped

_RERANKED = 20
_MAX_REWRITES = 3
_TITLES_SHOWN = 20


class Documents:
    """A run's documents: the search tool, and the brief that tells the planner about them."""

    def __init__(self, goal: Goal, files: Mapping[str, Path]) -> None:
        self.files = files
        self.is_untrusted = False  # then the planner is not shown their titles
        self._models: RunModels | None = None
        self.brief = Brief("documents", self._overview)
        self._goal, self._settings = goal, goal.search
        self._reranker: TextModel | None = None

    def use_models(self, models: RunModels) -> None:
        self._models = models if models.has("executor") else None

    def prepare(self, index: Index, embedder: Embedder | None, progress: Progress) -> list[str]:
        """Updates the index, which blocks. Returns a warning for each file that could not be read in full."""
        if self._settings.rerank and self._settings.rerank != "model":
            self._reranker = load_model(self._settings.rerank, RERANKING, self._goal.workspace, progress)
            self._reranker.relevance("a query", ["a passage"])  # refuses the wrong kind of model early
        with index.exclusively(progress):
            problems = index.update(self.files, self._settings.chunk_size, progress)
            if embedder:
                index.embed(embedder, progress)
            self._searcher = Searcher(index, embedder, progress)
        return problems

    async def _overview(self, scope: Scope, models: RunModels) -> tuple[str, dict[str, Any]]:
        titles = self._searcher.titles()
        shown = to_json([clipped(title, 80) for title in titles[:_TITLES_SHOWN]])
        more = f" and {len(titles) - _TITLES_SHOWN} more" * (len(titles) > _TITLES_SHOWN)
        how = "keywords and embeddings" if self._searcher.has_embeddings else "keywords alone"
        brief = f"{prompt('memory', 'documents')} It searches by {how}."
        brief += "" if self.is_untrusted else f"\n{as_data('titles', shown + more)}"
        return f"Searching {len(self._searcher)} passages by {how}", {"brief": brief}

    def tool(self) -> Tool:
        by_model = self._settings.rewrite or self._settings.rerank == "model"

        async def search_documents(
            context: Context, query: str, k: Annotated[int, Field(ge=1, le=100)] = 5
        ) -> list[dict[str, Any]]:
            """Search the user's documents. Returns the best passages as {source, title, text, score}.

            Cite a passage by its source in square brackets, such as [notes.md:12].

            Args:
                query: What to look for, in plain words.
                k: How many passages to return.
            """
            try:
                return [
                    dict(passage) for passage in await self._search(in_run(context).scope, storable(query), k)
                ]
            except (WorkError, InputError, StoreError) as error:
                raise ToolError(str(error)) from error

        # A model's work has the step's timeout, and not the much shorter one of a tool.
        timeout = math.inf if by_model else None
        return tool(name=SEARCH_TOOL, idempotent=True, timeout=timeout)(search_documents)

    async def _search(self, scope: Scope, query: str, k: int) -> list[Passage]:
        queries = [query]
        if self._settings.rewrite:
            rewritten = await self._ask(scope, "rewrite", section("Query", query), "queries", str)
            queries = list(dict.fromkeys([query, *rewritten[:_MAX_REWRITES]]))
        wanted = max(k, _RERANKED) if self._settings.rerank else k
        try:
            passages = await in_thread(self._searcher.search, queries, wanted)
        except EmbeddingError as error:
            scope.note(f"Searched by keywords alone: {error}", "warning", "documents")
            passages = await in_thread(partial(self._searcher.search, keywords_alone=True), queries, wanted)
        if self._reranker and passages:
            texts = [f"{passage['title']}\n{passage['text']}" for passage in passages]
            passages = _rescored(passages, await in_thread(self._reranker.relevance, query, texts))
        elif self._settings.rerank and len(passages) > 1:
            passages = await self._ordered_by_model(scope, query, passages)
        return passages[:k]

    async def _ordered_by_model(self, scope: Scope, query: str, passages: list[Passage]) -> list[Passage]:
        each = half_context(self._models, "executor") // len(passages) if self._models else 0
        listed = [
            as_data(f"passage {number}", clipped(f"{passage['title']}\n{passage['text']}", max(each, 100)))
            for number, passage in enumerate(passages)
        ]
        order = await self._ask(scope, "rerank", paragraphs(section("Query", query), *listed), "order", int)
        if not order:
            return passages
        # Passages that the model left out come last, in their old order.
        numbers = [n for n in dict.fromkeys([*order, *range(len(passages))]) if 0 <= n < len(passages)]
        return _rescored(passages, [1 - numbers.index(n) / len(numbers) for n in range(len(passages))])

    async def _ask(self, scope: Scope, task: str, text: str, field: str, item_type: type) -> list[Any]:
        """Asks the model to rewrite or rerank. Search works without that, so a failure is only a warning."""
        try:
            if self._models is None:
                raise WorkError("the run has no model")
            key = f"search:{task}:{digest(text, 12)}"
            return await ask_for_list(scope, self._models, "executor", key, task, text, field, item_type)
        except WorkError as error:
            scope.note(f"Searched without `{task}`: {error}", "warning", "documents")
            return []


def _rescored(passages: list[Passage], scores: list[float]) -> list[Passage]:
    ranked = sorted(zip(scores, passages, strict=True), key=lambda pair: -pair[0])
    return [{**passage, "score": float(f"{score:.4g}")} for score, passage in ranked]
