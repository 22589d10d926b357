"""The settings that a follow-up goal keeps from the run before it: all that it does not name itself."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from goalgraph import events as ev
from goalgraph.plan.goal import Goal
from goalgraph.plan.untrusted import combined, tool_entries
from goalgraph.record import RunRecord
from goalgraph.runs.secrets import SecretUnmasker

# These describe one goal and its answer, not the setting in which it is pursued.
_NEVER_KEPT = ("goal", "plan", "output_schema", "expect", "reuse_plan")
_LOAD_CODE = ("tools", "mcpServers")
_HOLD_PATHS = ("mcpServers", "documents", "skills")  # which start at the earlier run's folder


def with_earlier_settings(
    goal: Goal,
    earlier: RunRecord,
    keys: Collection[str],
    secrets: Callable[[], Mapping[str, str]],
    *,
    load_code: bool,
) -> Goal:
    """The goal with the earlier run's settings and folder. `keys` are about to be laid over it.

    Raises InputError if a setting needs a secret that can't be found.
    """
    started = earlier.started
    assert started is not None
    folder, source = Path(started.workspace), Path(started.source) if started.source else None
    has_folder = goal.source is not None or goal.workspace != Path.cwd().resolve() or "workspace" in keys
    if not has_folder and folder.is_dir():
        goal = goal.located(folder, source)
    has_moved = goal.workspace != folder or "workspace" in keys

    own = {
        Goal.model_fields[name].alias or name
        for name in goal.model_fields_set
        if getattr(goal, name) is not None
    }
    left = {*_NEVER_KEPT, *(own | set(keys)) - {"limits", "deny", "allow", "untrusted"}}
    left |= {*(_HOLD_PATHS if has_moved else ()), *(() if load_code else _LOAD_CODE)}
    if has_moved or "allow" in own or left.intersection(_LOAD_CODE):
        left.add("allow")  # a waiver was for those tools, in that place
    if earlier.goal.get("tools") == [] and started.tools and not earlier.goal.get("mcpServers"):
        left.add("tools")  # they were Python objects
    if started.models.get("planner") == "none":
        left.add("model")

    unmasker = SecretUnmasker(secrets)
    data: dict[str, Any] = unmasker.data(
        {key: value for key, value in earlier.goal.items() if key not in left}
    )
    if unmasker.missing:
        raise unmasker.refusal(earlier.run_id, source)
    if has_moved and "tools" in data:
        data["tools"] = [_anchored(entry, folder) for entry in data["tools"]]
    kept = Goal.read({"goal": goal.goal, **data}, what=f"the goal of run {earlier.run_id}")
    changes = {name: getattr(kept, name) for name in kept.model_fields_set}
    limits = {name: getattr(goal.limits, name) for name in goal.limits.model_fields_set}
    changes["limits"] = kept.limits.model_copy(update=limits)
    changes["deny"] = list(dict.fromkeys([*kept.deny, *goal.deny]))
    if kept.untrusted:
        changes["untrusted"] = combined(kept.untrusted, goal.untrusted)
    return goal.model_copy(update=changes)


def _anchored(entry: str, folder: Path) -> str:
    """A `tools` entry that still names the same file from another folder."""
    name, colon, attribute = entry.rpartition(":")
    for path, rest in ((entry, ""), (name, colon + attribute)):
        for suffix in ("", ".py"):
            if path and (path + suffix).endswith(".py") and (folder / (path + suffix)).is_file():
                return os.path.normpath(folder / (path + suffix)) + rest
    return entry


def guarded_names(earlier: RunRecord | None) -> set[str]:
    """The tools that the earlier run's guards name. A follow-up keeps a guard even if it lacks the tool."""
    goal = earlier.goal if earlier else {}
    named = {name for key in ("allow", "deny", "tool_settings") for name in goal.get(key, ())}
    return named | set(tool_entries(goal.get("untrusted")))


def lost_tools_notes(earlier: RunRecord, tools: Collection[str], goal: Goal) -> list[ev.Event]:
    """A warning if tools could not be kept, as Python objects can't. One that chose other tools gets none."""
    if earlier.started is None or set(goal.tools or ()) - set(earlier.goal.get("tools", ())):
        return []
    if len(goal.tools or ()) < len(earlier.goal.get("tools", ())):
        return []
    lost = [name for name in earlier.started.tools if name not in tools and name not in goal.deny]
    text = f"run {earlier.run_id} had tools that this one lacks: {', '.join(lost[:10])}. Give them again"
    return [ev.Noted(text=text, level="warning", topic="tools")] if lost else []
