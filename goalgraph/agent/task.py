"""What a sub-agent is asked to do."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from goalgraph.plan.steps import Step
    from goalgraph.record.types import ToolCall


@dataclass(frozen=True)
class Task:
    step: Step
    description: str  # with its references filled in
    inputs: dict[str, Any] = field(default_factory=dict)  # the outputs of the steps that it needs
    bindings: dict[str, Any] | None = None  # `item` and `index` inside a fan-out
    failed_call: ToolCall | None = None  # the step's own call, from whose error the sub-agent takes over
    lesson: str = ""  # why the last try was not accepted; another lesson begins another conversation
