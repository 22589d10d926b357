"""The files that no built-in tool may write: the goal file, and the code that runs with the user's rights.

The guards are defined in those files, so a run that could change them could lift its own guards. A new file
is protected too if an import could load it in place of such code. All other code stays writable.
"""

from __future__ import annotations

import ast
import os
import sys
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar
from weakref import WeakSet

from goalgraph.errors import InputError
from goalgraph.plan.mcp_settings import expand_variables
from goalgraph.tools.builtin import BUILTINS
from goalgraph.tools.define.importing import decode_source, tool_files
from goalgraph.tools.define.search_path import is_library, library_folders, tool_folders

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

_MODULE_SUFFIXES = (".py", ".pyw", ".pyc", ".so", ".pyd")
_SCRIPT_SUFFIXES = (*_MODULE_SUFFIXES, ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".php", ".jar")
_METADATA_SUFFIXES = (".dist-info", ".egg-info")  # they can name plug-ins, which libraries load unasked
# Python and goalgraph's dependencies import these if they can, so even a missing one must not be created.
_OPTIONAL_IMPORTS = frozenset(
    "sitecustomize usercustomize org numpy pandas polars pyarrow pytz tzdata fsspec h2 socksio brotli "  # noqa: SIM905
    "brotlicffi zstandard trio uvloop winloop sniffio ujson orjson simplejson chardet email_validator "
    "colorama ipython better_exceptions greenlet gevent eventlet lxml defusedxml pil torch".split()
)
_SET_ASIDE = ".blocked"


def _key(path: Path) -> str:
    """A path as the most lenient file system would compare it."""
    return unicodedata.normalize("NFC", str(path)).casefold().rstrip(". ")


@lru_cache(maxsize=8192)
def _real(file: str) -> Path:
    return Path(os.path.realpath(file))


class Protected:
    """The protected files of one workspace, as they are at one moment."""

    def __init__(self, root: Path, goal: Goal | None) -> None:
        self.root = root
        self.named: list[Path] = []  # the goal file, skills, tools files and servers' scripts, as written
        self._modules: list[str] = []  # those that the goal names
        self._script_folders: list[Path] = []  # where a server's Python looks first
        if goal is not None:
            self._read(goal)
        environment = [Path(sys.prefix, name) for name in ("bin", "Scripts", "pyvenv.cfg")]
        reals = [*library_folders(), *(Path(os.path.realpath(path)) for path in [*environment, *self.named])]
        self.fixed = [path for path in dict.fromkeys(reals) if root in path.parents]

    def _read(self, goal: Goal) -> None:
        self.named += filter(None, [goal.source])
        self.named += (self.root / os.path.expanduser(folder) for folder in goal.skills)
        for entry in goal.tools or ():
            name = (
                entry.rpartition(":")[0]
                if entry.rpartition(":")[2].isidentifier() and ":" in entry
                else entry
            )
            if name.endswith(".py") or "/" in name or "\\" in name:
                self.named.append(self.root / os.path.expanduser(name))
            elif name not in BUILTINS:
                self._modules.append(name)
        for server in goal.mcp_servers.values():
            with suppress(InputError):
                folder = self.root / expand_variables(server.cwd or "", self.root)
                if server.env_file:  # a variable such as NODE_OPTIONS makes a server run code
                    self.named.append(
                        self.root / os.path.expanduser(expand_variables(server.env_file, self.root))
                    )
                words = [expand_variables(word, self.root) for word in [server.command or "", *server.args]]
                for before, word in zip([None, *words], words, strict=False):
                    path = folder / os.path.expanduser(word)
                    if before == "-m":
                        self._modules += [word, f"{word}.__main__"]
                        self._script_folders.append(Path(os.path.realpath(folder)))
                    elif (before is None or word.endswith(_SCRIPT_SUFFIXES)) and os.path.isfile(path):
                        self.named.append(path)
                        if word.endswith(".py"):
                            self._script_folders.append(Path(os.path.realpath(path)).parent)

    def covers(self, real: Path) -> bool:
        """Whether the file at this resolved path is protected. It need not exist."""
        key = _key(real)
        if any(key == each or key.startswith(each + os.sep) for each in map(_key, self.fixed)):
            return True
        if key.endswith(_MODULE_SUFFIXES) and self._is_reserved(_module_of(real)):
            return True
        folders = (folder for folder in real.parents if _key(folder).endswith(_METADATA_SUFFIXES))
        return any(folder.parent in self._import_roots for folder in folders) or self._is_linked(real)

    def _is_linked(self, real: Path) -> bool:
        """Whether the file is a protected one under a second name."""
        with suppress(OSError):
            if real.stat().st_nlink > 1:
                return any(path.exists() and real.samefile(path) for path in [*self.fixed, *self._code[0]])
        return False

    @cached_property
    def _import_roots(self) -> dict[Path, bool]:
        """The import folders that reach the workspace, and whether libraries import from them too."""
        roots = {_real(os.path.abspath(entry)): entry not in tool_folders for entry in sys.path}
        roots |= dict.fromkeys(self._script_folders, True)
        if self._modules:
            roots.setdefault(self.root, False)
        return {
            folder: is_open
            for folder, is_open in roots.items()
            if (folder.is_relative_to(self.root) or folder in self.root.parents) and not is_library(folder)
        }

    @cached_property
    def _code(self) -> tuple[list[Path], dict[str, Path]]:
        """The user's loaded files with all that they may import, and the places of those modules."""
        prefix = str(self.root)
        loaded = (vars(module).get("__file__") for module in list(sys.modules.values()) if _is_module(module))
        files = [
            real for file in loaded if isinstance(file, str) and str(real := _real(file)).startswith(prefix)
        ]
        files += [*tool_files(), *(path for path in self.fixed if path.suffix == ".py")]
        files = [file for file in dict.fromkeys(files) if not is_library(file)]
        places: dict[str, Path] = {}

        def reserve(folder: Path, name: str) -> None:
            for part in filter(None, name.split(".")):
                folder /= part
                if _key(folder) not in places:
                    places[_key(folder)] = folder
                    sources = (folder.with_name(f"{part}.py"), folder / "__init__.py")
                    found = (Path(os.path.realpath(source)) for source in sources if os.path.isfile(source))
                    files.extend(file for file in found if file not in files)

        for root in self._import_roots:
            for name in self._modules:
                reserve(root, name)
        for file in files:  # it grows
            places[_key(_module_of(file))] = _module_of(file)
            places.setdefault(_key(file.parent), file.parent)  # an `__init__.py` beside it would run first
            for level, name in _imports_of(file):
                for folder in file.parents[level - 1 : level] if level else self._import_roots:
                    reserve(folder, name)
        return files, places

    def _is_reserved(self, place: Path) -> bool:
        return _key(place) in self._code[1] or (
            self._import_roots.get(place.parent, False) and self._is_a_librarys(place.name)
        )

    def _is_a_librarys(self, name: str) -> bool:
        if name in sys.stdlib_module_names or name.lower() in _OPTIONAL_IMPORTS or name == "goalgraph":
            return True
        return PathFinder.find_spec(name, [str(folder) for folder in library_folders()]) is not None

    def entries(self) -> Iterator[Path]:
        """The protected modules, links and metadata that exist now, in the folders that imports search."""
        places = self._code[1].values()
        for folder in dict.fromkeys([*self._import_roots, *places, *(place.parent for place in places)]):
            if not folder.is_relative_to(self.root) or os.path.realpath(folder) != str(folder):
                continue
            for path in _listed(folder):
                if _key(path).endswith(_METADATA_SUFFIXES):
                    if folder in self._import_roots:
                        yield path
                elif _key(path).endswith(_MODULE_SUFFIXES):
                    if self._is_reserved(_module_of(path)):
                        yield path
                elif path.is_symlink():
                    if self._is_reserved(path):
                        yield path
                elif path.is_dir() and self._is_reserved(path):
                    inner = (each for each in _listed(path) if each.name.startswith("__init__."))
                    yield from (each for each in inner if each.name.endswith(_MODULE_SUFFIXES))


class Watch:
    """Protects the files while a sandboxed command runs. Its methods block.

    A mount can make an existing file read-only. It can't keep a name from being created, nor a link from
    being replaced, so `end` undoes those.
    """

    _lock = threading.Lock()
    _active: ClassVar[WeakSet[Watch]] = WeakSet()

    def __init__(self, protected: Protected) -> None:
        self._protected, root = protected, protected.root
        with self._lock:
            # What a parallel command has just created is not the user's code.
            self._before = {
                path for path in protected.entries() if not any(w._is_new(path) for w in self._active)
            }
            self._active.add(self)
        named = {part for path in protected.named for part in (path, *path.parents) if root in part.parents}
        self._links = {path: os.readlink(path) for path in named | self._before if path.is_symlink()}
        caches = {path.with_name("__pycache__") for path in self._before if path.suffix == ".py"}
        for folder in caches:
            with suppress(OSError):
                folder.mkdir()
        paths = {*protected.fixed, *self._before, *caches}
        self.read_only = [path for path in paths if path.exists() and os.path.realpath(path) == str(path)]

    def _is_new(self, path: Path) -> bool:
        protected = self._protected
        is_watched = protected.root in path.parents and (
            protected.covers(path) or protected._is_reserved(path)
        )
        return is_watched and path not in self._before

    def end(self) -> list[str]:
        """Set aside what the command has put in the way of protected files, and return its paths."""
        with self._lock:
            self._active.discard(self)
            changed = [path for path, target in self._links.items() if _target_of(path) != target]
            wrong = [*changed, *dict.fromkeys(p for p in self._protected.entries() if p not in self._before)]
            for path in wrong:
                aside = f"{path}{_SET_ASIDE}"
                while os.path.lexists(aside):
                    aside += _SET_ASIDE
                with suppress(OSError):
                    os.chmod(path.parent, os.stat(path.parent).st_mode | 0o700)
                    os.rename(path, aside)
            for path in changed:
                with suppress(OSError):
                    os.symlink(self._links[path], path)
        return [path.relative_to(self._protected.root).as_posix() for path in wrong]


def _is_module(value: object) -> bool:
    return issubclass(type(value), type(sys))


def _module_of(file: Path) -> Path:
    """Where the module is that this file would be loaded as: its path without suffixes."""
    folder, name = file.parent, file.name.partition(".")[0]
    if folder.name.lower() == "__pycache__":
        folder = folder.parent
    return folder if name.lower() == "__init__" else folder / (name or file.name)


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _target_of(path: Path) -> str | None:
    return os.readlink(path) if path.is_symlink() else None


def _imports_of(file: Path) -> tuple[tuple[int, str], ...]:
    try:
        status = file.stat()
        return _imports(file, status.st_mtime_ns, status.st_size) if file.suffix == ".py" else ()
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ()


@lru_cache(maxsize=4096)
def _imports(file: Path, *_version: int) -> tuple[tuple[int, str], ...]:
    """Each module that the file may import, in a function too, with its number of leading dots."""
    found: list[tuple[int, str]] = []
    for node in ast.walk(ast.parse(decode_source(file.read_bytes()))):
        match node:
            case ast.Import():
                found += ((0, alias.name) for alias in node.names)
            case ast.ImportFrom():
                found += ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                found.append((0, name))
    return tuple(found)
