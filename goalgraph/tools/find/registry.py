"""Loads tools from files, modules and plug-ins into a host's `Registry` and a run's `Catalog`."""

from __future__ import annotations

import inspect
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.mcp_settings import tool_prefix
from goalgraph.plan.tool_settings import is_pattern
from goalgraph.plan.untrusted import MEMORY_SOURCES, tool_entries
from goalgraph.threads import in_thread
from goalgraph.tools.adapters import adapted, outermost
from goalgraph.tools.adapters.base import Toolset
from goalgraph.tools.builtin import BUILTINS, DEFAULT_BUILTINS, load_builtin
from goalgraph.tools.define.arguments import innermost
from goalgraph.tools.define.importing import explain_import_errors, import_file, import_if_exists
from goalgraph.tools.define.search_path import put_on_path
from goalgraph.tools.define.tool import PERMISSIONS, Options, Tool, allow_list_faults, as_tool, undo_faults
from goalgraph.tools.execute.cache import Cache

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal


ENTRY_POINT_GROUP = "goalgraph.tools"

_lock = threading.RLock()


class Builtin(NamedTuple):
    """A registered built-in. Its Tool is made anew for each run, from the goal's settings."""

    name: str
    options: Options

    def make(self, goal: Goal) -> Tool:
        return load_builtin(self.name, goal).with_options(**self.options)


Entries = dict[tuple[str, str], Tool | Builtin]  # by name and version


class Registry:
    """The tools that a host offers to all of its runs.

    Tools may be added and removed at any time, from any thread. A run sees the change at its next call.
    """

    def __init__(self, tools: Iterable[Any] = ()) -> None:
        self._entries: Entries = {}  # copied on write, so that a run detects a change by identity
        self._sources: set[str] = set()
        self._cache = Cache()
        self.substitute: Callable[[Tool], Tool] = lambda tool: tool  # how an evaluation puts in stand-ins
        self._lock = threading.Lock()
        for item in [tools] if isinstance(tools, str | PathLike) or callable(tools) else tools:
            self.add(item)

    def add(self, item: Any, /, *, replace: bool = False, **options: Unpack[Options]) -> None:
        """Add a tool, function, module or object with @tool methods, or the name of a built-in, a Python
        file, a module or a plug-in. The options apply to each tool in it.
        """
        item = fspath(item) if isinstance(item, PathLike) else item
        added: Entries = {}
        if isinstance(item, str) and item in BUILTINS:
            name = ".".join(filter(None, [options.get("namespace"), options.get("name", item)]))
            added[name, str(options.get("version", ""))] = Builtin(item, options)
        else:
            for found in load_source(item, Path.cwd(), BUILTINS) if isinstance(item, str) else tools_in(item):
                tool = found.with_options(**options) if options else found
                if faults := allow_list_faults(tool):
                    raise InputError(f"the tool {tool.name!r} is not valid", faults)
                _put(added, (tool.name, tool.version), tool)
        with self._lock:
            entries = dict(self._entries)
            for key, entry in added.items():
                if replace:
                    entries.pop(key, None)
                _put(entries, key, entry)
            self._entries = entries
            if isinstance(item, str):
                self._sources.add(_source_name(item))

    def remove(self, name: str) -> None:
        """Remove every version of a tool, or one with `name@version`. Calls in flight go on."""
        with self._lock:
            kept = {key: entry for key, entry in self._entries.items() if name not in (key[0], "@".join(key))}
            if len(kept) == len(self._entries):
                raise InputError(f"there is no tool {name!r} to remove{did_you_mean(name, self.names())}")
            self._entries = kept

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._entries))

    def toolsets(self) -> list[Tool]:
        """The entries that each run has to open for itself."""
        return [entry for entry in self._entries.values() if isinstance(entry, Toolset)]

    def _has_loaded(self, source: str) -> bool:
        return _source_name(source) in self._sources


def _source_name(source: str) -> str:
    """A file is known by its base name, since a worker or a server keeps its copy in another folder."""
    return PureWindowsPath(source).name if _names_a_file(source) else source


def _put(entries: Entries, key: tuple[str, str], entry: Tool | Builtin) -> None:
    present = entries.setdefault(key, entry)
    if present is not entry and not (_is_same(present, entry) and not _has_restrictions(entry)):
        raise InputError(
            f"two tools are named {key[0]!r}; give one of them another name, a namespace or a version"
        )


def _has_restrictions(entry: Tool | Builtin) -> bool:
    """Whether dropping the entry as a duplicate would lose an option that restricts access."""
    if isinstance(entry, Builtin):
        return bool(entry.options)
    return bool(entry.roles is not None or entry.allow_lists or entry.permission != "safe")


def _is_same(one: Tool | Builtin, other: Tool | Builtin) -> bool:
    if isinstance(one, Builtin) or isinstance(other, Builtin):
        return type(one) is type(other) and one.name == other.name
    return one.function == other.function


def _preference(tool: Tool) -> tuple[bool, list[int]]:
    """The sort key of versions: a bare name means the newest version that is not deprecated."""
    return not tool.deprecated, [int(number) for number in re.findall(r"\d+", tool.version)]


async def goal_tools(
    goal: Goal, registry: Registry, load_code: bool, extra: Sequence[Tool]
) -> tuple[list[Tool], dict[str, InputError]]:
    """Load the goal's tools that the registry and `extra` lack. Raises InputError if a file is at fault.

    Also returns why other names could not be loaded. They may yet prove to be tools that the run has.
    """
    registered = {label for key in registry._entries for label in (key[0], "@".join(key))}
    names = goal.tools if goal.tools is not None else () if registered else DEFAULT_BUILTINS
    given = {"search_tools", *(tool.name for tool in extra)}.difference(BUILTINS)
    tools, errors = [], {}
    for name in dict.fromkeys(names):
        try:
            if name in registered or name in given or (not load_code and registry._has_loaded(name)):
                continue
            if name in BUILTINS:
                tools.append(load_builtin(name, goal))
            elif load_code:
                tools += await in_thread(load_source, name, goal.workspace, [*BUILTINS, *registry.names()])
            else:
                hint = did_you_mean(name, [*BUILTINS, *registry.names()])
                raise InputError(f"{name!r} is not one of the tools here, and a goal may not load code{hint}")
        except InputError as error:
            errors[name] = error
    if any(name in BUILTINS or _names_a_file(name) for name in errors):
        check_named(errors, tools)
    return tools, errors


def check_named(errors: Mapping[str, InputError], tools: Iterable[Tool]) -> None:
    """Raise the errors of those names that belong to none of the tools."""
    known = {label for tool in tools for label in (tool.name, tool.label)}
    if faults := [error for name, error in errors.items() if name not in known]:
        raise faults[0] if len(faults) == 1 else _unusable(map(str, faults))


def _unusable(faults: Iterable[str]) -> InputError:
    return InputError("the tools are not usable", list(faults))


class Catalog(Mapping[str, Tool]):
    """One run's tools by name: the registry's and the goal's, with the goal's settings applied.

    Tools that the run may not call are left out. `name@version` and the `private` parts of other tools
    can be looked up, but are not listed.
    """

    def __init__(
        self,
        goal: Goal,
        registry: Registry,
        own: list[Tool],
        role: str | None,
        may_lack: Collection[str] = (),
    ) -> None:
        """Guards may name the tools in `may_lack` even if they are not there."""
        self._may_lack = may_lack
        self._goal, self._registry, self._own, self._role = goal, registry, own, role
        self._prepared: dict[int, tuple[object, Tool]] = {}
        self._builtin_parts: dict[str, Builtin] = {}
        self._load_faults: list[str] = []
        self._rebuild()
        if faults := [*self._load_faults, *self._faults()]:
            raise _unusable(faults)

    def get(self, name: str, default: Any = None) -> Any:
        if self._seen is not self._registry._entries:
            self._rebuild()
        return self._usable.get(name, default)

    def __getitem__(self, name: str) -> Tool:
        self._current()
        return self._usable[name]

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

    def undo_of(self, tool: Tool) -> Tool | None:
        return None if tool.undo is None else self.find(tool.undo)

    def undo_of_call(self, name: str, undo_label: str) -> tuple[Tool | None, Tool | None]:
        """The tool that made a recorded call, and its undo. It may be an older version, or a fallback."""
        if (tool := self.find(name)) and (not undo_label or self.undo_label(tool) == undo_label):
            return tool, self.undo_of(tool)
        tools = list(self._all.values())
        for each in tools:
            if each.fallback is not None and (other := self.find(each.fallback)) and other not in tools:
                tools.append(other)
        named = [each for each in tools if each.name == name]
        tool = next((each for each in named if self.undo_label(each) == undo_label), tool)
        tool = tool or next(iter(named), None)
        return tool, (self.undo_of(tool) if tool else None) or self.find(undo_label)

    def undo_label(self, tool: Tool) -> str:
        undo = self.undo_of(tool)
        return undo.label if undo else ""

    def _rebuild(self) -> None:
        self._seen: Entries = self._registry._entries
        entries: Entries = {key: entry for key, entry in self._seen.items() if not isinstance(entry, Toolset)}
        self._merge(entries, self._own)
        listed = self._prepare_all(entries.values())
        names = dict.fromkeys(tool.name for tool in listed)
        for name in (name for tool in listed for name in tool.builtin_parts if name not in names):
            self._builtin_parts.setdefault(name, Builtin(name, {}))
        own_parts = self._merge(entries, (part for tool in listed for part in tool.parts))
        parts = self._prepare_all([*own_parts, *self._builtin_parts.values()])
        # A part may be called only if a tool that it belongs to may be.
        owners = [tool for tool in listed if not self.withheld(tool)]
        in_reach = {name for tool in owners for name in (*tool.builtin_parts, *(p.name for p in tool.parts))}
        pinned = set(self._goal.tools or ())
        listed.sort(key=lambda tool: (tool.label in pinned, _preference(tool)))
        usable = [*(part for part in parts if part.name in in_reach), *listed]
        usable = [tool for tool in usable if not self.withheld(tool)]
        self._usable = {label: tool for tool in usable for label in (tool.name, tool.label)}
        self._offered = {name: self._usable[name] for name in names if name in self._usable}
        self._all = {label: tool for tool in (*parts, *listed) for label in (tool.name, tool.label)}
        self.private = frozenset(part.name for part in parts if part.name not in names)

    def _merge(self, entries: Entries, tools: Iterable[Tool]) -> list[Tool]:
        """Add the tools to `entries`, and return those that were not there yet."""
        added = []
        for tool in tools:
            if (tool.name, tool.version) not in entries:
                entries[tool.name, tool.version] = tool
                added.append(tool)
            elif not _is_same(self._prepared_form(entries[tool.name, tool.version]), tool):
                self._load_faults.append(f"two tools are named {tool.name!r}; rename one of them")
        return added

    def _prepared_form(self, entry: Tool | Builtin) -> Tool | Builtin:
        return self._prepared[id(entry)][1] if id(entry) in self._prepared else entry

    def _prepare_all(self, entries: Iterable[Tool | Builtin]) -> list[Tool]:
        tools = []
        for entry in entries:
            try:
                tools.append(self._prepare(entry))
            except InputError as error:  # this fails a run only at its start, not if the tool came later
                self._load_faults.append(str(error))
        return tools

    def _prepare(self, entry: Any) -> Tool:
        """Apply the goal's settings, once per entry so that limiters keep their counts across rebuilds."""
        if id(entry) not in self._prepared:
            tool = entry.make(self._goal) if isinstance(entry, Builtin) else as_tool(entry)
            tool = self._registry.substitute(tool)
            for pattern, settings in self._goal.tool_settings.items():
                if tool.is_among([pattern]):
                    options = settings.model_dump(exclude_none=True)
                    if is_pattern(pattern) and not tool.idempotent:
                        options.pop("cache", None)
                    if is_pattern(pattern) and settings.untrusted_args:
                        own = tool.parameters.get("properties", ())
                        options["untrusted_args"] = [name for name in settings.untrusted_args if name in own]
                    asked = options.get("permission", "safe")
                    options["permission"] = max(asked, tool.permission, key=PERMISSIONS.index)
                    tool = tool.with_options(**options)
            self._prepared[id(entry)] = entry, tool
        return self._prepared[id(entry)][1]

    def _faults(self) -> Iterator[str]:
        goal, tools = self._goal, list(dict.fromkeys(self._all.values()))
        off = tuple(tool_prefix(name) for name, server in goal.mcp_servers.items() if server.disabled)
        known = [*dict.fromkeys(tool.name for tool in tools), *BUILTINS]
        for key, entries in (
            ("allow", goal.allow),
            ("deny", goal.deny),
            ("untrusted", [name for name in tool_entries(goal.untrusted) if name not in MEMORY_SOURCES]),
            ("tool_settings", goal.tool_settings),
        ):
            for entry in entries:
                if entry not in self._may_lack and not (
                    entry in self._all or entry in BUILTINS or is_pattern(entry) or entry.startswith(off)
                ):
                    yield f"{key}: there is no tool {entry!r}{did_you_mean(entry, known)}"
        for tool in tools:
            try:
                _ = tool.parameters  # built on first use, which finds a signature that can't be a tool's
                yield from allow_list_faults(tool)
                if undo := self.undo_of(tool):
                    yield from undo_faults(tool, undo)
            except InputError as error:
                yield error.message
            for key, other in (("fallback", tool.fallback), ("undo", tool.undo)):
                if isinstance(other, str) and other not in self._all:
                    hint = did_you_mean(other, self._offered)
                    yield f"the {key} of {tool.name}, {other!r}, is not among this run's tools{hint}"


def _names_a_file(source: str) -> bool:
    return bool(re.search(r"[/\\]|\.py(:\w+)?$", source))


def load_source(source: str, folder: Path, known: Iterable[str] = ()) -> list[Tool]:
    """The tools of `./file.py`, `module`, either with `:name`, or a plug-in. Raises InputError."""
    where, attribute = match.groups() if (match := re.fullmatch(r"(.{2,}):(\w+)", source)) else (source, "")
    with _lock:
        found = (
            import_file(folder / Path(where).expanduser()) if _names_a_file(where) else _find(where, folder)
        )
    if found is None:
        hint = did_you_mean(where, [*known, *(point.name for point in _entry_points())], 3)
        raise InputError(f"there is no built-in tool, plug-in or module named {where!r}{hint}")
    if attribute:
        if not hasattr(found, attribute):
            raise InputError(f"{where} has no {attribute!r}{did_you_mean(attribute, dir(found))}")
        found = getattr(found, attribute)
    if not (tools := tools_in(found)):
        raise InputError(f"{source} offers no tools: it has no @tool functions and defines no public ones")
    return tools


def tools_in(holder: Any) -> list[Tool]:
    """A function as a tool, or the tools of a module, a list, an object with @tool methods, or a toolset."""
    if isinstance(holder, ModuleType):
        return _module_tools(holder)
    if isinstance(holder, list | tuple):
        return [tool for item in holder for tool in tools_in(item)]
    if not isinstance(holder, Tool) and (tools := adapted(holder)) is not None:
        return tools
    marked = [name for name, member in inspect.getmembers_static(type(holder)) if isinstance(member, Tool)]
    if marked:
        return [getattr(holder, name) for name in marked]
    if not callable(holder):
        raise InputError(
            f"{holder!r:.80} is not a tool, a function, a module or an object with @tool methods"
        )
    return [as_tool(holder)]


def _module_tools(module: ModuleType) -> list[Tool]:
    def defined_here(value: Callable[..., Any]) -> bool:
        return getattr(value, "__module__", None) == module.__name__

    members = vars(module)
    marked = list(dict.fromkeys(value for value in members.values() if isinstance(value, Tool)))
    names = members.get("__all__") or [name for name in members if not name.startswith("_")]
    public = {name: value for name, value in members.items() if name in names}
    # Another library's tool that one of ours calls is a part of it, and must not get round its guards.
    codes = (getattr(innermost(tool.function), "__code__", None) for tool in marked)
    called = {id(members.get(name)) for code in codes if code for name in code.co_names}
    foreign, wrapped = outermost(public.values())
    others = tools_in([item for item in foreign if id(item) not in called])
    if any(map(defined_here, marked)):
        return marked + others
    functions = [
        tools_in(value)[0].with_options(name=name)
        for name, value in public.items()
        if callable(value) and not isinstance(value, Tool) and id(value) not in wrapped
        if inspect.isfunction(inspect.unwrap(value)) and defined_here(value)
    ]
    return marked + others + functions


def _find(name: str, folder: Path) -> Any:
    if not all(part.isidentifier() for part in name.split(".")):
        return _plug_in(name)
    if (beside := folder / f"{name.replace('.', '/')}.py").is_file() and "." not in name:
        return import_file(beside)
    if (folder / name.partition(".")[0]).is_dir():
        put_on_path(folder)
    elif (plug_in := _plug_in(name)) is not None:
        return plug_in
    with explain_import_errors(f"the tools module {name}", beside):
        return import_if_exists(name)


def _entry_points() -> Any:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def _plug_in(name: str) -> Any:
    for point in _entry_points():
        if point.name == name:
            with explain_import_errors(f"the plug-in {name}", None):
                return point.load()
    return None
