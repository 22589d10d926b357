"""Imports the Python files in which users define tools."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from goalgraph.errors import InputError, did_you_mean
from goalgraph.hashing import digest
from goalgraph.tools.define.search_path import put_on_path, want_modules_named_in, wanted_modules

# A file is run again only when it has changed, so its tools keep their limits from one run to the next.
_files: dict[Path, tuple[bytes, ModuleType]] = {}


def import_file(path: Path) -> ModuleType:
    """Import a tools file, or run it again if it has changed. Raises InputError."""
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
    want_modules_named_in(source)
    if path not in _files and name in sys.modules:  # the host has imported it
        module = sys.modules[name]
    else:
        with explain_import_errors(f"the tools file {path}", path):
            module = _execute(name, path, source)
    _files[path] = source, module
    return module


def tool_files() -> list[Path]:
    return list(_files)


def _module_name(path: Path) -> str:
    """The name that `import` would give the file, so that it does not run twice, or else a unique name."""
    parts, root = [] if path.stem == "__init__" else [path.stem], path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts.insert(0, root.name)
        root = root.parent
    put_on_path(path.parent)
    put_on_path(root)
    if parts and all(part.isidentifier() for part in parts):
        wanted_modules.add(parts[0])
        top = root / parts[0] / "__init__.py" if root != path.parent else path
        try:
            spec = importlib.util.find_spec(parts[0])
        except ValueError:
            spec = None
        if spec and spec.origin and Path(spec.origin).resolve() == top:
            return ".".join(parts)
    return f"_goalgraph_tools_{digest(str(path))}"


def import_if_exists(name: str) -> ModuleType | None:
    wanted_modules.add(name.partition(".")[0])
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # the module exists, but imports a missing one
            raise
    return None


def import_as(name: str, path: Path) -> ModuleType:
    """In an isolated child, import the module that the parent process knows by this name and file."""
    if not name.startswith("_goalgraph_tools_") and (module := import_if_exists(name)) is not None:
        return module
    return _execute(name, path, path.read_bytes())


def _execute(name: str, path: Path, source: bytes) -> ModuleType:
    # Compiled here because a cached .pyc can miss an edit made within the second.
    code = compile(decode_source(source), str(path), "exec", dont_inherit=True)
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec) if spec else ModuleType(name)
    sys.modules[name] = module
    try:
        exec(code, vars(module))
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def decode_source(source: bytes) -> str:
    """Decode source code as Python does, but also accept UTF-16 and Windows encodings."""
    if b"\0" not in source:
        try:
            return importlib.util.decode_source(source)
        except (SyntaxError, UnicodeError):
            pass
    from goalgraph.plan.text import decode_text

    return decode_text(source)


@contextmanager
def explain_import_errors(what: str, path: Path | None) -> Iterator[None]:
    """Turn any error of an import into an InputError that names the file and the line."""
    try:
        yield
    except SyntaxError as error:
        place = f"{Path(error.filename or '').name}, line {error.lineno}"
        raise InputError(f"{what} can't be imported: {place}: {type(error).__name__}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        # Report the user's own line, rather than one deep in a library that it imports.
        own = [frame for frame in frames if path and Path(frame.filename).is_relative_to(path.parent)]
        own = [frame for frame in own if "site-packages" not in frame.filename] or frames[:1]
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}: " if own else ""
        if isinstance(error, InputError):
            raise InputError(f"{what} can't be imported: {place}{error.message}", error.faults) from None
        raise InputError(f"{what} can't be imported: {place}{type(error).__name__}: {error}") from None
