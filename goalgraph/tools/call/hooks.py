"""Hooks: the host application's own checks on a run's goal, calls and answer."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from goalgraph.threads import in_thread

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

Verdict = str | None | Awaitable[str | None]


@dataclass(frozen=True)
class ProposedCall:
    """A call that has passed validation and is about to be approved or made."""

    tool: str
    args: dict[str, Any]  # coerced, with the defaults filled in
    run_id: str
    step: str | None
    role: str | None
    deps: Any


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Your own checks on a run, as functions that are sync or async.

    The first three return a reason to refuse, or None to let it pass. One that raises refuses.

    Args:
        on_goal: Gets the `Goal`, before anything runs.
        on_call: Gets each call, as an object with `tool`, `args`, `run_id`, `step`, `role` and `deps`.
        on_answer: Gets the answer.
        on_waiting: Gets the `Result` of a run that waits for a person.
    """

    on_goal: Callable[[Goal], Verdict] | None = None
    on_call: Callable[[ProposedCall], Verdict] | None = None
    on_answer: Callable[[Any], Verdict] | None = None
    on_waiting: Callable[[Any], object] | None = None  # gets the Result of a run that waits for a person


async def call_hook(hook: Callable[[Any], Any], subject: Any) -> Any:
    """Call a hook and return its result. A sync hook runs in a thread, so it may block."""
    result = hook(subject) if inspect.iscoroutinefunction(hook) else await in_thread(hook, subject)
    return await result if inspect.isawaitable(result) else result


async def refusal(hook: Callable[[Any], Verdict] | None, subject: Any) -> str | None:
    """The hook's reason to refuse. A hook that raises, or returns anything but text or None, refuses."""
    if hook is None:
        return None
    try:
        verdict = await call_hook(hook, subject)
    except (Exception, SystemExit) as error:
        return f"the hook raised {type(error).__name__}: {error}"
    if verdict is None or isinstance(verdict, str):
        return verdict or None
    return f"the hook returned {verdict!r:.60}; it should return None to allow, or a reason to refuse"
