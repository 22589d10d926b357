"""The tools of one run: the registry's and the goal's, with the goal's settings, less what is withheld."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.tool_settings import is_pattern
from goalgraph.threads import in_thread
from goalgraph.tools.allow_lists import allow_list_faults
from goalgraph.tools.builtin import BUILTINS, DEFAULT_BUILTINS, load_builtin
from goalgraph.tools.definition import Tool, as_tool
from goalgraph.tools.loading import load_source
from goalgraph.tools.options import PERMISSIONS
from goalgraph.tools.registry import Builtin, Entries, Registry, is_same, preference

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal


async def goal_tools(goal: Goal, registry: Registry, load_code: bool) -> list[Tool]:
    """What the goal's `tools` adds to the registry's. Raises InputError with every fault."""
    registered = {label for key in registry._entries for label in (key[0], "@".join(key))}
    names = goal.tools if goal.tools is not None else () if registered else DEFAULT_BUILTINS
    tools, errors = [], []
    for name in dict.fromkeys(names):
        try:
            if name in registered or (not load_code and registry._has_loaded(name)):
                continue
            if name in BUILTINS:
                tools.append(load_builtin(name, goal))
            elif load_code:
                tools += await in_thread(load_source, name, goal.workspace, [*BUILTINS, *registry.names()])
            else:
                hint = did_you_mean(name, [*BUILTINS, *registry.names()])
                raise InputError(f"{name!r} is not one of the tools here, and a goal may not load code{hint}")
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[0] if len(errors) == 1 else _unusable(map(str, errors))
    return tools


def _unusable(faults: Iterable[str]) -> InputError:
    return InputError("the tools are not usable", list(faults))


class Catalog(Mapping[str, Tool]):
    """By name. `name@version` and the `private` parts of other tools can be looked up, but are not listed."""

    def __init__(self, goal: Goal, registry: Registry, own: list[Tool], role: str | None) -> None:
        self._goal, self._registry, self._own, self._role = goal, registry, own, role
        self._prepared: dict[int, tuple[object, Tool]] = {}
        self._builtin_parts: dict[str, Builtin] = {}
        self._unfit: list[str] = []
        self._rebuild()
        if faults := [*self._unfit, *self._faults()]:
            raise _unusable(faults)

    def get(self, name: str, default: Any = None) -> Any:
        if self._seen is not self._registry._entries:
            self._rebuild()
        return self._usable.get(name, default)

    def __getitem__(self, name: str) -> Tool:
        tool: Tool | None = self.get(name)
        if tool is None:
            raise KeyError(name)
        return tool

    def __iter__(self) -> Iterator[str]:
        return iter(self._current())

    def __len__(self) -> int:
        return len(self._current())

    def _current(self) -> dict[str, Tool]:
        if self._seen is not self._registry._entries:
            self._rebuild()
        return self._offered

    def withheld(self, tool: Tool) -> str | None:
        """Why this run may not call the tool, if so."""
        if tool.roles is not None and self._role not in tool.roles:
            caller = "a caller without a role" if self._role is None else f"the role {self._role!r}"
            return f"{tool.name} is not open to {caller}"
        return f"{tool.name} is denied in this run" if tool.is_among(self._goal.deny) else None

    def find(self, wanted: Any) -> Tool | None:
        """The tool of this name or function, even if it is withheld."""
        if isinstance(wanted, str):
            tool: Tool | None = self.get(wanted) or self._all.get(wanted)
            return tool
        function = as_tool(wanted).function
        listed = next((tool for tool in self._all.values() if tool.function == function), None)
        return listed or self._prepare(wanted)

    def _rebuild(self) -> None:
        self._seen: Entries = self._registry._entries
        entries = dict(self._seen)
        self._merge(entries, self._own)
        listed = self._prepare_all(entries.values())
        names = dict.fromkeys(tool.name for tool in listed)
        for name in (name for tool in listed for name in tool.builtin_parts if name not in names):
            self._builtin_parts.setdefault(name, Builtin(name, {}))
        own_parts = self._merge(entries, (part for tool in listed for part in tool.parts))
        parts = self._prepare_all([*own_parts, *self._builtin_parts.values()])
        # A part is no more open than the tools that it belongs to.
        owners = [tool for tool in listed if not self.withheld(tool)]
        in_reach = {name for tool in owners for name in (*tool.builtin_parts, *(p.name for p in tool.parts))}
        pinned = set(self._goal.tools or ())
        listed.sort(key=lambda tool: (tool.label in pinned, preference(tool)))
        usable = [*(part for part in parts if part.name in in_reach), *listed]
        usable = [tool for tool in usable if not self.withheld(tool)]
        self._usable = {label: tool for tool in usable for label in (tool.name, tool.label)}
        self._offered = {name: self._usable[name] for name in names if name in self._usable}
        self._all = {label: tool for tool in (*parts, *listed) for label in (tool.name, tool.label)}
        self.private = frozenset(part.name for part in parts if part.name not in names)

    def _merge(self, entries: Entries, tools: Iterable[Tool]) -> list[Tool]:
        """Those that were new."""
        added = []
        for tool in tools:
            if (tool.name, tool.version) not in entries:
                entries[tool.name, tool.version] = tool
                added.append(tool)
            elif not is_same(self._made(entries[tool.name, tool.version]), tool):
                self._unfit.append(f"two tools are named {tool.name!r}; rename one of them")
        return added

    def _made(self, entry: Tool | Builtin) -> Tool | Builtin:
        return self._prepared[id(entry)][1] if id(entry) in self._prepared else entry

    def _prepare_all(self, entries: Iterable[Tool | Builtin]) -> list[Tool]:
        tools = []
        for entry in entries:
            try:
                tools.append(self._prepare(entry))
            except InputError as error:  # a fault at the start; of a tool added later, no reason to stop
                self._unfit.append(str(error))
        return tools

    def _prepare(self, entry: Any) -> Tool:
        """Once for each entry, so that the goal's limits keep their count when the registry changes."""
        if id(entry) not in self._prepared:
            tool = entry.make(self._goal) if isinstance(entry, Builtin) else as_tool(entry)
            for pattern, settings in self._goal.tool_settings.items():
                if tool.is_among([pattern]):
                    options = settings.model_dump(exclude_none=True)
                    if is_pattern(pattern) and not tool.idempotent:
                        options.pop("cache", None)
                    asked = options.get("permission", "safe")
                    options["permission"] = max(asked, tool.permission, key=PERMISSIONS.index)
                    tool = tool.with_options(**options)
            self._prepared[id(entry)] = entry, tool
        return self._prepared[id(entry)][1]

    def _faults(self) -> Iterator[str]:
        goal, tools = self._goal, list(dict.fromkeys(self._all.values()))
        off = tuple(f"{name}." for name, server in goal.mcp_servers.items() if server.disabled)
        known = [*dict.fromkeys(tool.name for tool in tools), *BUILTINS]
        for key, entries in (
            ("allow", goal.allow),
            ("deny", goal.deny),
            ("tool_settings", goal.tool_settings),
        ):
            for entry in entries:
                if not (
                    entry in self._all or entry in BUILTINS or is_pattern(entry) or entry.startswith(off)
                ):
                    yield f"{key}: there is no tool {entry!r}{did_you_mean(entry, known)}"
        for tool in tools:
            try:
                _ = tool.parameters  # built on first use, which finds a signature that can't be a tool's
                yield from allow_list_faults(tool)
            except InputError as error:
                yield error.message
            if isinstance(tool.fallback, str) and tool.fallback not in self._all:
                hint = did_you_mean(tool.fallback, self._offered)
                yield f"the fallback of {tool.name}, {tool.fallback!r}, is not among this run's tools{hint}"
