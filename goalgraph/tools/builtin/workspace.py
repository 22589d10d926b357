"""The files that built-in tools may see: those in the workspace, except the ones that may hold secrets."""

from __future__ import annotations

import fnmatch
import os
import re
import stat
import unicodedata
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from goalgraph.errors import did_you_mean
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ToolError
from goalgraph.tools.execute.context import in_run

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal
    from goalgraph.tools.builtin.protected import Protected

SECRET_NAMES = (
    *(".env", ".env.*", "*.env", ".envrc", ".git", ".git-credentials", ".netrc", "_netrc", ".pgpass"),
    *(".npmrc", ".pypirc", ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("credentials.json", "client_secret*.json", "service[-_]account*.json"),
)
# These folders would flood listings and searches, so they are skipped unless the given path is inside one.
BULK_FOLDERS = frozenset(
    {"node_modules", "__pycache__", ".venv", ".tox", ".mypy_cache", ".ruff_cache", ".pytest_cache"}
)
_LONGEST_PATH = 1024
_SUPPORTS_DIR_FD = os.open in os.supports_dir_fd


def _normalized(name: str) -> str:
    """Normalize a name as the most lenient file system would, so that `.ENV` and `.env.` count as `.env`."""
    return unicodedata.normalize("NFC", name).casefold().rstrip(". ")


@lru_cache(maxsize=32)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(
        "|".join(fnmatch.translate(_normalized(p).removeprefix("./").strip("/")) for p in patterns)
    )


def matches(relative: str, pattern: str) -> bool:
    """Whether a path matches a glob.

    A pattern without a slash is matched against the file's name. In one with a slash, `*` stays within a
    folder.
    """
    parts, wanted = _normalized(relative).split("/"), _normalized(pattern).removeprefix("./").split("/")
    if len(wanted) == 1:
        return fnmatch.fnmatchcase(parts[-1], wanted[0])
    reached = {0}
    for piece in wanted:
        if piece == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(parts) and fnmatch.fnmatchcase(parts[n], piece)}
        if not reached:
            return False
    return len(parts) in reached


@contextmanager
def as_tool_error(path: str) -> Iterator[None]:
    """Turn an OSError into a ToolError that names the path as the caller wrote it."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path!r}: {(error.strerror or str(error)).lower()}") from None


class Workspace:
    """The folder in which a run's tools work. Every built-in tool reaches files through this class."""

    def __init__(
        self, root: Path, store: Iterable[Path] = (), hide: Iterable[str] = (), goal: Goal | None = None
    ) -> None:
        self._goal = goal
        self.root = Path(os.path.realpath(root))
        self._secret = _any_of((*SECRET_NAMES, *hide))
        self.store = [Path(os.path.realpath(path)) for path in store]
        # A store that is the workspace itself, or above it, can't be hidden whole. Its database still is.
        self._store_is_root = self.root in self.store
        self._store_paths = {
            _normalized(self.relative(path)) + suffix
            for path in self.store
            if self.root in path.parents
            for suffix in ("", "-wal", "-shm", "-journal")
        }

    @classmethod
    def of(cls, context: Context) -> Workspace:
        toolbox = in_run(context).toolbox
        return cls(context.workspace, toolbox.hidden, toolbox.goal.builtins.files.hide, toolbox.goal)

    def protected(self) -> Protected:
        from goalgraph.tools.builtin.protected import Protected

        return Protected(self.root, self._goal)

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def hides_entry(self, relative: str) -> bool:
        """Whether this file or folder is itself hidden. The folders above it are not checked."""
        path = _normalized(relative)
        if self._store_is_root and re.fullmatch(r"[^/]+\.db(-wal|-shm|-journal)?", path):
            return True
        name = path.rpartition("/")[2]
        return path in self._store_paths or bool(self._secret.match(name) or self._secret.match(path))

    def _hides(self, path: Path) -> bool:
        if self.root not in path.parents:
            return False
        inner = path.relative_to(self.root)
        return any(self.hides_entry(entry.as_posix()) for entry in (inner, *inner.parents[:-1]))

    def locate(self, path: str) -> Path:
        """Resolve a path, following links. Raises ToolError if it is outside the workspace, or hidden."""
        if "\0" in path or len(path) > _LONGEST_PATH:
            raise ToolError(f"a path has at most {_LONGEST_PATH:,} characters, and no NUL among them")
        written = self.root / path
        if not os.path.lexists(written):
            written = self._other_spelling(path) or written
        real = Path(os.path.realpath(written))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path!r} is outside the workspace")
        if self._hides(real) or self._hides(Path(os.path.normpath(written))):
            raise ToolError(f"{path!r} is hidden from tools, because it may hold secrets")
        return real

    def _other_spelling(self, path: str) -> Path | None:
        """Find the file under another spelling of its accents (macOS) or separators (Windows)."""
        spellings = (
            self.root / unicodedata.normalize(form, path.replace("\\", "/")) for form in ("NFC", "NFD")
        )
        return next(filter(os.path.lexists, spellings), None)

    def existing(self, path: str) -> Path:
        real = self.locate(path)
        if not os.path.exists(real):
            folder = next(parent for parent in real.parents if os.path.isdir(parent))
            near = self.entries(folder, recursive=False)
            raise ToolError(f"{path!r} does not exist{did_you_mean(self.relative(real), near, 3)}")
        return real

    def parent_of(
        self, real: Path, *, create: bool = False
    ) -> AbstractContextManager[tuple[int | None, str]]:
        """Open the folder of a resolved path to write that file. Gives its descriptor and the file's name.

        Every tool that writes must come through here. Raises ToolError if the file is protected.
        """
        if self.protected().covers(real):
            raise ToolError(
                f"{self.relative(real)!r} is read-only for tools: it is the goal file or code that this run "
                "loads, or it would be loaded in place of such code. For a new file, choose another name"
            )
        return self._open_parent(real, create=create)

    @contextmanager
    def _open_parent(self, real: Path, *, create: bool = False) -> Iterator[tuple[int | None, str]]:
        """No link is followed on the way, so a parallel step can't redirect the path by creating one."""
        if not _SUPPORTS_DIR_FD:
            if create:
                real.parent.mkdir(parents=True, exist_ok=True)
            yield None, str(real)
            return
        with ExitStack() as opened:
            folder = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
            opened.callback(os.close, folder)
            for name in real.relative_to(self.root).parts[:-1]:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                opened.callback(os.close, folder)
            yield folder, real.name

    def open(self, path: str) -> BinaryIO:
        real = self.existing(path)
        if real.is_dir():
            raise ToolError(f"{path!r} is a folder, not a file")
        with as_tool_error(path), self._open_parent(real) as (folder, name):
            return open(open_regular(name, os.O_RDONLY, folder), "rb")

    def entries(self, folder: Path, *, recursive: bool = True) -> Iterator[str]:
        """The visible files under a folder, in order. If not recursive, its folders too, ending in `/`."""
        pending = [folder]
        while pending:
            current, inner = pending.pop(), []
            prefix = "" if current == self.root else self.relative(current) + "/"
            for entry in list_folder(current):
                relative = prefix + entry.name
                if self.hides_entry(relative) or (entry.is_symlink() and not self._reachable(relative)):
                    continue
                if entry.is_file():
                    yield relative
                elif entry.is_dir() and not recursive:
                    yield relative + "/"
                elif entry.is_dir(follow_symlinks=False) and entry.name not in BULK_FOLDERS:
                    inner.append(Path(entry.path))
            pending += reversed(inner)

    def _reachable(self, relative: str) -> bool:
        try:
            return os.path.exists(self.locate(relative))
        except ToolError:
            return False


def list_folder(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries, sorted by name. A folder that can't be read has none."""
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []


def replace_file(folder: int | None, name: str, data: bytes) -> None:
    """Replace a file atomically, so that a reader never sees half a file and a crash never leaves one."""
    temporary = os.path.join(os.path.dirname(name), f".{uuid.uuid4().hex}.tmp")
    try:
        with open(open_regular(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                mode = stat.S_IMODE(os.stat(name, dir_fd=folder).st_mode)
                if not mode & stat.S_IWUSR:
                    raise OSError("the file is read-only")
                os.chmod(temporary if folder is None else file.fileno(), mode)
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        raise


def open_regular(name: str, flags: int, folder: int | None) -> int:
    """Open a regular file. Refuse a link, and a pipe or device, on which a read can block for ever."""
    for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"):
        flags |= getattr(os, flag, 0)
    descriptor = os.open(name, flags, 0o666, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError("it is not a regular file")
    return descriptor
