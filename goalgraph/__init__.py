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
    from goalgraph.tools.call.hooks import Hooks
    from goalgraph.tools.define.context import Context
    from goalgraph.tools.define.tool import ConnectionLost, Retry, Tool, ToolError, tool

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
_EXPORTS = {
    "engine": ("Engine", "arun", "run"),
    "errors": ("GoalgraphError", "InputError"),
    "models.protocol": ("Model", "ModelError", "Reply", "Request"),
    "plan.goal": ("Goal",),
    "plan.steps": ("Plan", "Step"),
    "runs.handle": ("RunHandle",),
    "runs.result": ("Result",),
    "tools.define.context": ("Context",),
    "tools.define.tool": ("ConnectionLost", "Retry", "Tool", "ToolError", "tool"),
    "tools.call.hooks": ("Hooks",),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"goalgraph.{module}"), name))
    raise AttributeError(f"module 'goalgraph' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
