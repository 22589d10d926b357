"""Makes the modules beside a tools file importable, without letting a stray file there run.

A tools folder is often the workspace too, where a model can create files. Libraries try many optional
imports, so on a plain `sys.path` a new `pandas.py` or `msvcrt.py` would run with the user's rights.
"""

from __future__ import annotations

import os
import re
import sys
from functools import cache
from importlib import machinery
from importlib.util import spec_from_file_location
from pathlib import Path
from types import FrameType, ModuleType

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
# A string such as "mysite.settings" or "app:main", which a library may import for the user's code.
_MODULE_IN_A_STRING = re.compile(rb"""["'](\w+)(?:[.:]\w+)*["']""")

tool_folders: list[str] = []  # those that goalgraph has put on `sys.path`
wanted_modules: set[str] = set()  # the top-level names that a goal or the user's code has named


def put_on_path(folder: Path) -> None:
    # The folder goes last, so that a user's `email.py` can't shadow what goalgraph imports later.
    entry = str(folder)
    if entry not in sys.path:
        sys.path.append(entry)
        sys.path_importer_cache[entry] = _ToolFinder(entry, is_top=True)
        if entry not in tool_folders:
            tool_folders.append(entry)
    if finder := sys.path_importer_cache.get(entry):
        finder.invalidate_caches()  # type: ignore[attr-defined]


def want_modules_named_in(source: bytes) -> None:
    wanted_modules.update(name.decode() for name in _MODULE_IN_A_STRING.findall(source))


@cache
def library_folders() -> tuple[Path, ...]:
    """Where Python, the installed packages and goalgraph itself are."""
    import site
    import sysconfig

    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[2])]
    # On Windows the environment's root counts as a site folder, and it may be a project's root too.
    return tuple({Path(os.path.realpath(folder)): None for folder in folders if folder != sys.prefix})


def is_library(real: Path) -> bool:
    return "site-packages" in real.parts or any(map(real.is_relative_to, library_folders()))


class _ToolFinder(machinery.FileFinder):
    """Finds a module only if the user's code asks for it, and prefers `name.py` to all else of that name."""

    def __init__(self, path: str, *, is_top: bool) -> None:
        super().__init__(path, *_LOADERS)
        self._is_top = is_top

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec is None:
            return None
        if self._is_top and "." not in fullname:
            if fullname not in wanted_modules and not _is_asked_by_the_user(sys._getframe(1)):
                return None
            wanted_modules.add(fullname)
        plain = os.path.join(self.path, f"{fullname.rpartition('.')[2]}.py")
        if spec.origin != plain and os.path.isfile(plain):
            spec = spec_from_file_location(fullname, plain) or spec
        for folder in spec.submodule_search_locations or ():
            sys.path_importer_cache[folder] = _ToolFinder(folder, is_top=False)
        if spec.origin and spec.origin.endswith(".py"):
            want_modules_named_in(Path(spec.origin).read_bytes())
        return spec


def _is_asked_by_the_user(frame: FrameType | None) -> bool:
    while frame and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else "<frozen>"
    return not file.startswith("<frozen") and not is_library(Path(os.path.realpath(file)))
