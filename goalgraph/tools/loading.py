"""Finds tools in Python files, modules, objects and installed plug-ins."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from goalgraph.errors import InputError, did_you_mean
from goalgraph.hashing import digest
from goalgraph.tools.definition import Tool, as_tool

ENTRY_POINT_GROUP = "goalgraph.tools"

_lock = threading.RLock()
# A file is run again only when it has changed, so its tools keep their limits from one run to the next.
_files: dict[Path, tuple[bytes, ModuleType]] = {}


def names_a_file(source: str) -> bool:
    return bool(re.search(r"[/\\]|\.py(:\w+)?$", source))


def load_source(source: str, folder: Path, known: Iterable[str] = ()) -> list[Tool]:
    """The tools of `./file.py`, `module`, either with `:name`, or a plug-in. Raises InputError."""
    where, attribute = match.groups() if (match := re.fullmatch(r"(.{2,}):(\w+)", source)) else (source, "")
    with _lock:
        found = (
            _import_file(folder / Path(where).expanduser()) if names_a_file(where) else _find(where, folder)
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
        return _import_file(beside)
    if (folder / name.partition(".")[0]).is_dir():
        _put_on_path(folder)
    elif (plug_in := _plug_in(name)) is not None:
        return plug_in
    with _explained(f"the tools module {name}", beside):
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
            with _explained(f"the plug-in {name}", None):
                return point.load()
    return None


def _import_file(path: Path) -> ModuleType:
    path = path.resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        others = [other.name for other in path.parent.glob("*.py")] if path.parent.is_dir() else []
        reason = f"{error.strerror}{did_you_mean(path.name, others)}"
        raise InputError(f"the tools file {path} can't be read: {reason}") from None
    if path in _files and _files[path][0] == source:
        return _files[path][1]
    name = _module_name(path)
    if path not in _files and name in sys.modules:  # the host has imported it
        module = sys.modules[name]
    else:
        with _explained(f"the tools file {path}", path):
            module = _execute(name, path, source)
    _files[path] = source, module
    return module


def _module_name(path: Path) -> str:
    """The name that `import` would give it, so that it is not run twice; failing that, one of its own."""
    parts, root = [] if path.stem == "__init__" else [path.stem], path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts.insert(0, root.name)
        root = root.parent
    _put_on_path(path.parent)
    _put_on_path(root)
    if parts and all(part.isidentifier() for part in parts):
        top = root / parts[0] / "__init__.py" if root != path.parent else path
        try:
            spec = importlib.util.find_spec(parts[0])
        except ValueError:
            spec = None
        if spec and spec.origin and Path(spec.origin).resolve() == top:
            return ".".join(parts)
    return f"_goalgraph_tools_{digest(str(path))}"


def _put_on_path(folder: Path) -> None:
    # Last, so that a user's `email.py` can't shadow what goalgraph imports later.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    if finder := sys.path_importer_cache.get(str(folder)):
        finder.invalidate_caches()  # type: ignore[attr-defined]


def import_as(name: str, path: Path) -> ModuleType:
    """The module that another process knows by this name and file."""
    if not name.startswith("_goalgraph_tools_"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    return _execute(name, path, path.read_bytes())


def _execute(name: str, path: Path, source: bytes) -> ModuleType:
    # Compiled here because a cached .pyc can miss an edit made within the second.
    code = compile(_readable(source), str(path), "exec", dont_inherit=True)
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec) if spec else ModuleType(name)
    sys.modules[name] = module
    try:
        exec(code, vars(module))
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def _readable(source: bytes) -> str:
    """Python's own reading of the file or, if it was saved as UTF-16 or in a Windows encoding, ours."""
    if b"\0" not in source:
        try:
            return importlib.util.decode_source(source)
        except (SyntaxError, UnicodeError):
            pass
    from goalgraph.plan.text import decode_text

    return decode_text(source)


@contextmanager
def _explained(what: str, path: Path | None) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        place = f"{Path(error.filename or '').name}, line {error.lineno}"
        raise InputError(f"{what} can't be imported: {place}: {type(error).__name__}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        # The user's own line, rather than one deep in a library that it imports.
        own = [frame for frame in frames if path and Path(frame.filename).is_relative_to(path.parent)]
        own = [frame for frame in own if "site-packages" not in frame.filename] or frames[:1]
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}: " if own else ""
        if isinstance(error, InputError):
            raise InputError(f"{what} can't be imported: {place}{error.message}", error.faults) from None
        raise InputError(f"{what} can't be imported: {place}{type(error).__name__}: {error}") from None
