"""Reading a `Goal` from what a caller passes: text, a dict, a file's path or a pattern."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel

from goalgraph.errors import InputError
from goalgraph.plan.fields import Form
from goalgraph.plan.goal import Goal
from goalgraph.plan.images import image_uri
from goalgraph.plan.output_type import TypedSchema, is_type
from goalgraph.plan.untrusted import combined

_GOAL_FILE_NAME = re.compile(r"[^\s:]{1,500}\.(?:json|ya?ml)")


@runtime_checkable
class GoalMaker(Protocol):
    """Something that stands for a goal with tools of its own, such as a pattern."""

    def to_goal(self) -> tuple[Mapping[str, Any] | Goal, Iterable[Any]]: ...


GoalLike = str | Mapping[str, Any] | Goal | os.PathLike[str] | GoalMaker


def read_goal(given: GoalLike) -> tuple[Goal, list[Any]]:
    """The goal, fixed to its folder, and the tools that came with it as Python objects."""
    if isinstance(given, Goal):
        fixed = given.located(given.workspace, given.source)
        if given.source is None:
            fixed.context = json_data(given.context)
        return fixed, []
    if isinstance(given, os.PathLike):
        from goalgraph.plan.loading import load_goal

        return read_goal(load_goal(given))
    if isinstance(given, str):
        # A string is never opened: a service's users write these strings, and a goal file can load code.
        if _GOAL_FILE_NAME.fullmatch(given):
            raise InputError(f"a string is the goal's own text. For the goal file, pass Path({given!r})")
        return read_goal({"goal": given})
    if isinstance(given, Mapping):
        data, objects = _without_objects(given)
        return _read(data).located(Path.cwd()), objects
    if isinstance(given, GoalMaker):
        made, tools = given.to_goal()
        goal, objects = read_goal(made)
        return goal, [*objects, *tools]
    raise InputError(
        f"a goal is text, a dict, a Goal, a goal file's Path or a pattern's .goal(input), "
        f"not {type(given).__name__}"
    )


def with_keys(goal: Goal, keys: Mapping[str, Any]) -> tuple[Goal, list[Any]]:
    """The goal with goal-file keys laid over it, and the tools among them that are Python objects.

    `workspace` and `output_type`, which no file can hold, are taken too.
    """
    if not keys:
        return goal, []
    data, objects = _without_objects(keys)
    if (workspace := data.pop("workspace", None)) is not None:
        goal = _in_folder(goal, workspace)
    if (output_type := data.pop("output_type", None)) is not None:
        if data.get("output_schema") is not None:
            raise InputError("give either `output_type` or `output_schema`, not both")
        data["output_schema"] = TypedSchema(output_type)
    given = _read({"goal": goal.goal, **data}, what="the goal with these options")
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    if "limits" in changes:
        limits = {name: getattr(given.limits, name) for name in given.limits.model_fields_set}
        changes["limits"] = goal.limits.model_copy(update=limits)
    for name in {"allow", "deny"} & changes.keys():
        changes[name] = list(dict.fromkeys([*getattr(goal, name), *changes[name]]))
    if "untrusted" in changes:
        changes["untrusted"] = combined(goal.untrusted, given.untrusted)
    return goal.model_copy(update=changes), objects


def _read(data: Mapping[str, Any], what: str = "") -> Goal:
    """The goal in Python data, in which an `output_schema` may be a type."""
    data = _with_schemas(data)
    goal = Goal.read(json_data(data), what=what)
    if isinstance(schema := data.get("output_schema"), TypedSchema):
        goal.output_schema = schema
    return goal


def _with_schemas(part: Any) -> Any:
    """A goal, plan or step, with each type that stands for a schema turned into one."""
    if type(part) is dict and not ("plan" in part or "steps" in part or "output_schema" in part):
        return part  # the usual step, of which there may be 100,000
    if isinstance(part, list | tuple):
        return [_with_schemas(item) for item in part]
    if not isinstance(part, Mapping):
        return part
    changes = {key: _with_schemas(part[key]) for key in ("plan", "steps") if key in part}
    if is_type(part.get("output_schema")):
        changes["output_schema"] = TypedSchema(part["output_schema"])
    return {**part, **changes} if changes else part


def _in_folder(goal: Goal, workspace: Any) -> Goal:
    if not isinstance(workspace, str | os.PathLike):
        raise InputError(f"`workspace` is a folder's path, not {type(workspace).__name__}")
    folder = Path(workspace).expanduser()
    if goal.source is not None and folder.resolve() != goal.workspace:
        raise InputError(f"`workspace` is for a goal without a file. {goal.source} works in its own folder")
    return goal.located(folder, goal.source)


def without_plan(goal: Goal) -> dict[str, Any]:
    """The goal as a file would hold it, without its plan."""
    return goal.model_copy(update={"plan": None}).to_dict()


def split_tools(tools: Any) -> tuple[list[str], list[Any]]:
    """Split tools into names that a goal file could hold, with paths made absolute, and Python objects."""
    listed = list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    names, objects = [], []
    for item in listed:
        if isinstance(item, os.PathLike) or (isinstance(item, str) and item.endswith(".py")):
            names.append(os.path.abspath(os.path.expanduser(item)))
        elif isinstance(item, str):
            names.append(item)
        else:
            objects.append(item)
    return names, objects


def _without_objects(data: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    tools = data.get("tools")
    if not isinstance(tools, list | tuple):
        return dict(data), []
    # Numbers and other wrong values stay in, so that validation can report where they are.
    plain = [isinstance(item, str | os.PathLike | int | float | dict | list | None) for item in tools]
    names = [item for item, is_plain in zip(tools, plain, strict=True) if is_plain]
    return {**data, "tools": names}, [
        item for item, is_plain in zip(tools, plain, strict=True) if not is_plain
    ]


def json_data(value: Any, what: str = "the goal") -> Any:
    """A copy as JSON data, so that a run sees the same values before and after a resume."""
    from goalgraph.plan.json_syntax import SyntaxFault, parse_json

    try:
        return parse_json(json.dumps(value, default=_as_data, allow_nan=False))
    except SyntaxFault as fault:
        raise InputError(f"{what} is not valid", [fault.cause]) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{what} must be JSON data: {error}") from None


def _as_data(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_defaults=isinstance(value, Form))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if uri := image_uri(value):
        return uri
    hint = (
        "A Model goes to `Engine(model=)`" if hasattr(value, "complete") else "Objects for tools go in `deps`"
    )
    raise TypeError(f"it holds a value of type {type(value).__name__}. {hint}")
