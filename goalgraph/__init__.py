"""A plan-and-execute DAG orchestrator: goal in, task graph, parallel steps, answer out."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from goalgraph.engine import Engine, arun, run
    from goalgraph.errors import GoalgraphError, InputError
    from goalgraph.models.protocol import Model, ModelError, Reply, Request
    from goalgraph.plan.goal import Goal
    from goalgraph.plan.steps import Plan, Step
    from goalgraph.runs.handle import RunHandle
    from goalgraph.runs.result import Result
    from goalgraph.tools.context import Context
    from goalgraph.tools.definition import ConnectionLost, Retry, Tool, ToolError, tool
    from goalgraph.tools.hooks import Hooks

__all__ = [
    "ConnectionLost",
    "Context",
    "Engine",
    "Goal",
    "GoalgraphError",
    "Hooks",
    "InputError",
    "Model",
    "ModelError",
    "Plan",
    "Reply",
    "Request",
    "Result",
    "Retry",
    "RunHandle",
    "Step",
    "Tool",
    "ToolError",
    "arun",
    "run",
    "tool",
]

# Names are imported on first use, so that `goalgraph --help` doesn't pay for the engine.
_HOMES = {
    "ConnectionLost": "tools.definition",
    "Context": "tools.context",
    "Engine": "engine",
    "Goal": "plan.goal",
    "GoalgraphError": "errors",
    "Hooks": "tools.hooks",
    "InputError": "errors",
    "Model": "models.protocol",
    "ModelError": "models.protocol",
    "Plan": "plan.steps",
    "Reply": "models.protocol",
    "Request": "models.protocol",
    "Result": "runs.result",
    "Retry": "tools.definition",
    "RunHandle": "runs.handle",
    "Step": "plan.steps",
    "Tool": "tools.definition",
    "ToolError": "tools.definition",
    "arun": "engine",
    "run": "engine",
    "tool": "tools.definition",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'goalgraph' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"goalgraph.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
