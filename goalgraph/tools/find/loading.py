"""Finds tools in Python files, modules, objects and installed plug-ins."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from goalgraph.errors import InputError, did_you_mean
from goalgraph.tools.define.importing import explain_import_errors, import_file, put_on_path
from goalgraph.tools.define.tool import Tool, as_tool

ENTRY_POINT_GROUP = "goalgraph.tools"

_lock = threading.RLock()


def names_a_file(source: str) -> bool:
    return bool(re.search(r"[/\\]|\.py(:\w+)?$", source))


def load_source(source: str, folder: Path, known: Iterable[str] = ()) -> list[Tool]:
    """The tools of `./file.py`, `module`, either with `:name`, or a plug-in. Raises InputError."""
    where, attribute = match.groups() if (match := re.fullmatch(r"(.{2,}):(\w+)", source)) else (source, "")
    with _lock:
        found = (
            import_file(folder / Path(where).expanduser()) if names_a_file(where) else _find(where, folder)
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
    """A function as a tool, or the tools of a module, a list, or an object with @tool methods."""
    if isinstance(holder, ModuleType):
        return _module_tools(holder)
    if isinstance(holder, list | tuple):
        return [tool for item in holder for tool in tools_in(item)]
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
    if any(map(defined_here, marked)):
        return marked
    public = members.get("__all__") or [name for name in members if not name.startswith("_")]
    functions = {
        name: value
        for name, value in members.items()
        if name in public and callable(value) and inspect.isfunction(inspect.unwrap(value))
    }
    return marked + [Tool(value, name=name) for name, value in functions.items() if defined_here(value)]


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
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    return None


def _entry_points() -> Any:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def _plug_in(name: str) -> Any:
    for point in _entry_points():
        if point.name == name:
            with explain_import_errors(f"the plug-in {name}", None):
                return point.load()
    return None
