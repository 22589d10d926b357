"""The tools that a host offers to all of its runs."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable
from os import PathLike, fspath
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from goalgraph.errors import InputError, did_you_mean
from goalgraph.tools.allow_lists import allow_list_faults
from goalgraph.tools.builtin import BUILTINS, load_builtin
from goalgraph.tools.caching import Cache
from goalgraph.tools.definition import Tool
from goalgraph.tools.loading import load_source, names_a_file, tools_in
from goalgraph.tools.options import Options

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal


class Builtin(NamedTuple):
    """A built-in is made for each run, from the goal's settings."""

    name: str
    options: Options

    def make(self, goal: Goal) -> Tool:
        return load_builtin(self.name, goal).with_options(**self.options)


Entries = dict[tuple[str, str], Tool | Builtin]  # by name and version


class Registry:
    """Tools may be added and removed at any time, from any thread. Runs see that at their next call."""

    def __init__(self, tools: Iterable[Any] = ()) -> None:
        self._entries: Entries = {}  # replaced and never changed, so that runs can tell when it has been
        self._sources: set[str] = set()
        self._cache = Cache()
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

    def _has_loaded(self, source: str) -> bool:
        return _source_name(source) in self._sources


def _source_name(source: str) -> str:
    """A worker or a server has its own copy of a file, in another folder."""
    return PureWindowsPath(source).name if names_a_file(source) else source


def _put(entries: Entries, key: tuple[str, str], entry: Tool | Builtin) -> None:
    present = entries.setdefault(key, entry)
    if present is not entry and not (is_same(present, entry) and not _guards(entry)):
        raise InputError(
            f"two tools are named {key[0]!r}; give one of them another name, a namespace or a version"
        )


def _guards(entry: Tool | Builtin) -> bool:
    """Whether taking it for a repeat would lose an option that protects something."""
    if isinstance(entry, Builtin):
        return bool(entry.options)
    return bool(entry.roles is not None or entry.allow_lists or entry.permission != "safe")


def is_same(one: Tool | Builtin, other: Tool | Builtin) -> bool:
    if isinstance(one, Builtin) or isinstance(other, Builtin):
        return type(one) is type(other) and one.name == other.name
    return one.function == other.function


def preference(tool: Tool) -> tuple[bool, list[int]]:
    """A bare name means the newest version that is not deprecated."""
    return not tool.deprecated, [int(number) for number in re.findall(r"\d+", tool.version)]
