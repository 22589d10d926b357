"""The file tools. Paths are relative to the workspace, and never lead out of it."""

from __future__ import annotations

import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from goalgraph.plan.bounds import MAX_OUTPUT_BYTES
from goalgraph.plan.references import as_text
from goalgraph.plan.text import decode_text, is_binary
from goalgraph.tools.builtin.workspace import Workspace, as_tool_error, matches, open_regular
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ToolError, tool

_MAX_LISTED = 100_000
_EXCERPT = 300
_REGEX_SECONDS = 2

Positive = Annotated[int, Field(ge=1)]


class _NotText(ToolError):
    pass


def _read_text(workspace: Workspace, path: str) -> str:
    with workspace.open(path) as file, as_tool_error(path):
        if is_binary(head := file.read(4096)):
            raise _NotText(f"{path!r} is not a text file")
        if os.fstat(file.fileno()).st_size > MAX_OUTPUT_BYTES:
            raise ToolError(f"{path!r} is larger than the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
        text = decode_text(head + file.read(MAX_OUTPUT_BYTES))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _lines(text: str) -> list[str]:
    """Split text into lines as an editor does. `splitlines` would also break at form feeds and the like."""
    return text.removesuffix("\n").split("\n")


@tool(idempotent=True)
def read_file(
    context: Context, path: str, start_line: Positive = 1, max_lines: Positive | None = None
) -> str:
    """Read a text file in the workspace.

    Args:
        path: The file, relative to the workspace.
        start_line: The first line to read.
        max_lines: How many lines to read. Default: all.
    """
    text = _read_text(Workspace.of(context), path)
    if start_line == 1 and max_lines is None:
        return text
    lines = _lines(text)
    if start_line > len(lines):
        raise ToolError(f"{path!r} has only {len(lines):,} lines")
    return "\n".join(lines[start_line - 1 :][:max_lines])


def _find_files(workspace: Workspace, path: str, pattern: str, recursive: bool = True) -> Iterator[str]:
    if any(mark in path for mark in "*?") and not os.path.exists(workspace.locate(path)):
        path, pattern = ".", path
    start = workspace.existing(path)
    if not start.is_dir():
        return iter([workspace.relative(start)])
    prefix = "" if start == workspace.root else workspace.relative(start) + "/"
    return (
        entry
        for entry in workspace.entries(start, recursive=recursive)
        if any(matches(form.rstrip("/"), pattern or "*") for form in (entry, entry.removeprefix(prefix)))
    )


@tool(idempotent=True)
def list_files(context: Context, path: str = ".", pattern: str = "*", recursive: bool = True) -> list[str]:
    """List the paths of the files in the workspace.

    Args:
        path: The folder to list.
        pattern: Only names like this, such as *.csv.
        recursive: False lists one level, with its folders.
    """
    found = list(islice(_find_files(Workspace.of(context), path, pattern, recursive), _MAX_LISTED + 1))
    if len(found) > _MAX_LISTED:
        raise ToolError(f"there are more than {_MAX_LISTED:,} files; narrow `path` or `pattern`")
    return found


def _matcher(pattern: str, is_regex: bool) -> Callable[[str], int | None]:
    """Return a function that gives the position of the pattern's first match in a text."""
    # Unlike `re`, this library can be timed out and lets other threads run, so no pattern hangs the process.
    import regex

    try:
        flags = regex.IGNORECASE | regex.MULTILINE
        compiled = regex.compile(pattern if is_regex else regex.escape(pattern), flags)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"{pattern!r} is not a regular expression: {error}") from None

    def find(text: str) -> int | None:
        try:
            match = compiled.search(text, timeout=_REGEX_SECONDS, concurrent=True)
        except TimeoutError:
            raise ToolError(f"the pattern {pattern!r} takes too long; make it simpler") from None
        return match.start() if match else None

    return find


@tool(idempotent=True)
def search_files(
    context: Context,
    pattern: Annotated[str, Field(min_length=1)],
    path: str = ".",
    glob: str = "*",
    regex: bool = False,
    max_matches: Positive = 100,
) -> dict[str, Any]:
    """Find the lines that contain some text, in any case. Gives `matches`, each with path, line and text.

    Args:
        pattern: The text to look for.
        path: The folder or file to search.
        glob: Only files with names like this, such as *.md.
        regex: Whether `pattern` is a regular expression.
        max_matches: Stop after this many, and set `more`.
    """
    workspace, find = Workspace.of(context), _matcher(pattern, regex)
    unread: list[str] = []

    def hits() -> Iterator[dict[str, Any]]:
        for file in _find_files(workspace, path, glob):
            try:
                text = _read_text(workspace, file)
            except _NotText:
                continue
            except ToolError as error:
                unread.append(str(error))
                continue
            if not regex and find(text) is None:
                continue
            for number, line in enumerate(_lines(text), 1):
                if (place := find(line)) is not None:
                    yield {"path": file, "line": number, "text": _excerpt(line, place)}

    found = list(islice(hits(), min(max_matches, _MAX_LISTED) + 1))
    kept = found[: min(max_matches, _MAX_LISTED)]
    return {"matches": kept, "more": len(found) > len(kept), **({"unread": unread} if unread else {})}


def _excerpt(line: str, place: int) -> str:
    start = max(0, min(place - _EXCERPT // 3, len(line) - _EXCERPT))
    return "…" * (start > 0) + line[start : start + _EXCERPT].strip() + "…" * (start + _EXCERPT < len(line))


@tool(permission="sensitive")
def write_file(context: Context, path: str, content: Any, append: bool = False) -> dict[str, Any]:
    """Write a text file in the workspace, replacing what was there. Folders are created as needed.

    Args:
        path: The file, relative to the workspace.
        content: The text. Any other value is written as JSON.
        append: Add to the end of the file instead.
    """
    workspace = Workspace.of(context)
    real = workspace.locate(path)
    if real.is_dir() or path.endswith("/"):
        raise ToolError(f"{path!r} is a folder, not a file")
    data = as_text(content).encode(errors="replace")
    with as_tool_error(path), workspace.parent_of(real, create=True) as (folder, name):
        (_append if append else _replace)(folder, name, data)
    return {"path": workspace.relative(real), "bytes": len(data)}


def _append(folder: int | None, name: str, data: bytes) -> None:
    with open(open_regular(name, os.O_RDWR | os.O_APPEND | os.O_CREAT, folder), "r+b") as file:
        head = file.read(2**16)
        if b"\0" in head or head.decode(errors="replace").rstrip("\ufffd").count("\ufffd"):
            raise OSError("the file is in another encoding, which added text would damage; rewrite it whole")
        file.write(data)


def _replace(folder: int | None, name: str, data: bytes) -> None:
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
