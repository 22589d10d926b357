"""A validated step, as the scheduler and the record hold it."""

from __future__ import annotations

from typing import Any

import msgspec


class Node(msgspec.Struct, omit_defaults=True, gc=False):
    """A step at its place in the graph."""

    id: str
    needs: list[str]  # every edge into it, stated or implied by a reference
    spec: dict[str, Any]  # the step as a plan writes it
    parent: str | None = None
    bindings: dict[str, Any] | None = None  # `item` and `index` inside a fan-out
    estimate: float | None = None  # stated, or learnt from earlier runs
