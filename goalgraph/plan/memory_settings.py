"""The keys of a goal file that concern documents and memory."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from goalgraph.plan.fields import Count, Form, PositiveCount, PositiveSeconds
from goalgraph.plan.steps import Names

FOLLOW_UP_TOKENS = 2000


def _reranker(value: Any) -> Any:
    if isinstance(value, bool):
        return "model" if value else None
    if isinstance(value, str) and value not in ("model", "local") and not value.startswith("local/"):
        raise ValueError(f"expected 'model', 'local' or 'local/<hub repo or folder>', not {value[:60]!r}")
    return value


def _space_name(name: str) -> str:
    if not name.strip() or len(name) > 200 or not name.isprintable():
        raise ValueError("the name of a memory space is 1 to 200 printable characters")
    return name


def _space_alone(value: Any) -> Any:
    if value is True:
        raise ValueError('name a space, such as "memory": "my-project"')
    return {"space": value} if isinstance(value, str) else None if value is False else value


class SearchSettings(Form):
    """How `search_documents` cuts and ranks."""

    chunk_size: PositiveCount = Field(800, ge=100, le=20_000, description="Characters in a passage at most.")
    rewrite: bool = Field(False, description="The executor's model rewords each query. One call a search.")
    rerank: Annotated[str | None, BeforeValidator(_reranker)] = Field(
        None,
        description="`model` (the executor's) or a cross-encoder: `local`, `local/<hub repo or folder>`.",
    )


class MemorySettings(Form):
    """A space of long-term memory, and how runs use it."""

    space: Annotated[str, AfterValidator(_space_name)] = Field(
        description="Its name. Nothing is shared between spaces."
    )
    expire: PositiveSeconds | None = Field(
        None, description='How long what this goal writes is kept, such as "30d". Default: for good.'
    )
    episodes: Count = Field(3, le=20, description="Earlier runs that the planner is shown at most.")
    facts: Count = Field(
        5, le=100, description="Facts that the planner is shown at most, beside pinned ones."
    )
    learn: bool = Field(False, description="A model draws facts from the run when it has ended.")
    reconcile: bool = Field(
        True, description="After a run that wrote facts, a model finds the older ones that they replace."
    )


class MemoryKeys(Form):
    documents: Names = Field(default_factory=list, description="Files and folders for `search_documents`.")
    search: SearchSettings = Field(default_factory=SearchSettings, description="How documents are searched.")
    embeddings: str | None = Field(
        None,
        min_length=1,
        description="For documents and memory: `local`, `local/<hub repo or folder>`, a litellm name or "
        "`none`. Default: GOALGRAPH_EMBEDDINGS, else `local` if it is installed.",
    )
    memory: Annotated[MemorySettings | None, BeforeValidator(_space_alone)] = Field(
        None, description="A space of long-term memory: its name, or its settings. Default: none."
    )
    follow_up_tokens: PositiveCount = Field(
        FOLLOW_UP_TOKENS,
        ge=300,
        description="With `--after`: the budget for what is told of the earlier run.",
    )
