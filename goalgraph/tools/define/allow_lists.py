"""Allow-lists: the only values that a tool's arguments may have."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

from goalgraph.errors import did_you_mean
from goalgraph.tools.define.arguments import excerpt
from goalgraph.tools.define.tool import AllowedValues, Tool

# One `*` stays within a path segment, a host name or a single mail address.
_WILDCARDS = {"**": r".*", "*": r"[^/\\?#@,;:\s]*"}
_LONGEST_MATCHED = 2000


def allow_list_faults(tool: Tool) -> list[str]:
    """Report names in `allow_args` that are not arguments: a misspelt one would guard nothing."""
    if not tool.allow_lists or tool.parameters.get("additionalProperties"):  # a schema takes time to build
        return []
    known = tool.parameters["properties"]
    return [
        f"allow_args names {name!r}, which is no argument of {tool.name}{did_you_mean(name, known)}"
        for name, _ in tool.allow_lists
        if name not in known
    ]


def forbidden_argument(tool: Tool, args: dict[str, Any]) -> str | None:
    """Why an allow-list refuses these arguments, if one does."""
    for name, allowed in tool.allow_lists:
        value = args.get(name)
        if value is None and tool.arguments.defaults.get(name) is None:
            continue
        if not _is_allowed(value, allowed):
            choices = "" if callable(allowed) else f"; allowed are {excerpt(allowed, 300)}"
            return f"{tool.name} may not be called with {name}={excerpt(value)}{choices}"
    return None


def _is_allowed(value: Any, allowed: AllowedValues) -> bool:
    if callable(allowed):
        try:
            return bool(allowed(value))
        except Exception:
            return False
    if any(_fits(value, entry) for entry in allowed):
        return True
    return isinstance(value, list) and all(_is_allowed(item, allowed) for item in value)


def _fits(value: Any, entry: Any) -> bool:
    if not (isinstance(entry, str) and "*" in entry and isinstance(value, str)):
        return bool(value == entry) and isinstance(value, bool) == isinstance(entry, bool)
    if len(value) > _LONGEST_MATCHED or ".." in re.split(r"[/\\]", unquote(value)):
        return False
    pattern = "".join(_WILDCARDS.get(part) or re.escape(part) for part in re.split(r"(\*\*?)", entry))
    return re.fullmatch(pattern, value) is not None
