"""The keys of a goal file that concern documents and memory."""

from __future__ import annotations

from pydantic import Field

from goalgraph.plan.fields import Form
from goalgraph.plan.steps import Names


class MemoryKeys(Form):
    documents: Names = Field(default_factory=list, description="Files and folders for `search_documents`.")
    memory: str | None = Field(None, description="The space of long-term memory to use. Default: none.")
