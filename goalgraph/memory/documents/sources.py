"""Finds the files that a goal's `documents` name. Files that are hidden from file tools are left out."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path

from goalgraph.errors import InputError
from goalgraph.memory.documents.readers import DOCUMENT_SUFFIXES
from goalgraph.memory.retrieval.words import storable
from goalgraph.plan.goal import Goal
from goalgraph.tools.builtin.workspace import Workspace, matches
from goalgraph.tools.define.tool import ToolError
from goalgraph.wording import some_of

_WILDCARD = re.compile(r"[*?]")
_MAX_NAMED = 10


class Sources:
    """Expands the files, folders and patterns in a goal's `documents`."""

    def __init__(self, goal: Goal, store: Sequence[Path], *, confined: bool) -> None:
        self._goal, self._store, self._confined = goal, store, confined
        self._home = self._workspace(goal.workspace)
        self._other_kinds: dict[str, None] = {}
        self._labels: dict[Path, str] = {}  # a name of its own for each entry outside the workspace

    def find(self, warn: Callable[[str], None]) -> dict[str, Path]:
        """The files, keyed by the names that citations use. Raises InputError for unusable entries."""
        files: dict[Path, str] = {}
        faults = []
        for entry in self._goal.documents:
            try:
                found = list(self._files(entry))
            except (ToolError, ValueError, OSError, RuntimeError) as error:
                faults.append(str(error))
                continue
            if not found:
                warn(f"{entry!r} holds no documents that can be read")
            for path, name in found:
                files.setdefault(path.resolve(), name)
        if faults:
            raise InputError("`documents` names what can't be searched", faults)
        named = set(files.values())
        if others := [name for name in self._other_kinds if name not in named]:
            warn(f"skipped, as not a kind of document that is read: {some_of(others, _MAX_NAMED)}")
        return {name: path for path, name in files.items()}

    def _workspace(self, root: Path) -> Workspace:
        return Workspace(root, self._store, self._goal.builtins.files.hide)

    def _name(self, path: Path, given: Path) -> str:
        """A file's path in the workspace. Outside it, the path starts at the entry that was given."""
        if path.is_relative_to(self._home.root):
            return storable(self._home.relative(path))
        if given not in self._labels:
            stem, suffix = (given.stem, given.suffix) if path == given else (given.name, "")
            labels = (f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
            taken = self._labels.values()
            self._labels[given] = next(
                label for label in labels if label not in taken and not (self._home.root / label).exists()
            )
        return storable(Path(self._labels[given], path.relative_to(given)).as_posix())

    def _files(self, entry: str) -> Iterator[tuple[Path, str]]:
        start, pattern = self._split(os.path.expanduser(entry))
        real = Path(os.path.realpath(self._home.root / start))
        inside = self._confined or real.is_relative_to(self._home.root)
        real = (
            self._home.existing(start) if inside else self._workspace(Path(real.anchor)).existing(str(real))
        )
        if real.is_file():
            yield real, self._name(real, real)
            return
        if not real.is_dir():
            raise ToolError(f"{entry!r} is neither a file nor a folder")
        walker = self._home if inside else self._workspace(real)
        for relative in walker.entries(real):
            path = walker.root / relative
            inner = path.relative_to(real)
            if pattern:
                if matches(f"top/{inner.as_posix()}", f"top/{pattern}"):
                    yield path, self._name(path, real)
            elif path == self._goal.source or any(part.startswith((".", "~$")) for part in inner.parts):
                continue
            elif path.suffix.lower() in DOCUMENT_SUFFIXES:
                yield path, self._name(path, real)
            else:
                self._other_kinds[self._name(path, real)] = None

    def _split(self, entry: str) -> tuple[str, str]:
        """The folder before an entry's first wildcard, and the pattern from there on."""
        if not entry.strip():
            raise ToolError("an entry is empty")
        if os.path.lexists(self._home.root / entry):
            return entry, ""
        entry = entry.replace("\\", "/")
        wildcard = _WILDCARD.search(entry)
        if wildcard is None:
            return entry, ""
        cut = entry.rfind("/", 0, wildcard.start()) + 1
        return entry[:cut] or ".", entry[cut:]
