"""Records which files the built-in tools write, and shows what a run has changed.

A file tool knows what it writes. For a command, the workspace is compared before and after it.
"""

from __future__ import annotations

import difflib
import os
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import filterfalse, islice
from pathlib import Path, PurePath
from threading import Lock
from typing import NamedTuple
from weakref import WeakKeyDictionary

from goalgraph import events as ev
from goalgraph.plan.text import decode_text, is_binary
from goalgraph.record.files import FILES_TOPIC, FileChange, stored_size
from goalgraph.threads import in_thread
from goalgraph.tools.builtin.workspace import Workspace
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ToolError, tool
from goalgraph.tools.define.values import clean_text
from goalgraph.tools.execute.context import CallContext, ToolboxView, in_run
from goalgraph.wording import count, some_of

_MAX_TEXT_BYTES = 2**20
_MAX_PICTURE_BYTES = 2 * 2**20
_MAX_SHOWN = 20_000  # characters of a new file or a diff
_MAX_STORED = 24 * 2**20  # characters of contents in one run's journal
_MAX_SHOWN_VERSIONS = 50  # of one file, since a fan-out may append to it thousands of times
_MAX_WATCHED = 50_000
_MAX_REMEMBERED_BYTES = 32 * 2**20
_MAX_DIFFED_LINES = 5000
# A file tool that runs beside a command writes under such a name first.
_TEMPORARY = re.compile(r"(?:^|/)\.[0-9a-f]{32}\.tmp$")
_PICTURES = {
    **{f".{kind}": f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp")},
    ".jpg": "image/jpeg",
    ".svg": "image/svg+xml",
}


class _Version(NamedTuple):
    stamp: str
    size: int
    data: bytes | None = None  # None unless it is text that was worth keeping


_locks = [Lock() for _ in range(64)]
_last_seen: WeakKeyDictionary[ToolboxView, dict[str, _Version]] = WeakKeyDictionary()


@contextmanager
def writing(context: Context, workspace: Workspace, real: Path) -> Iterator[None]:
    """Record what the block does to this file. Other threads that write it wait, so no edit is lost."""
    path = workspace.relative(real)
    with _locks[hash(real) % len(_locks)]:
        before = _version(workspace, path)
        before = before and before._replace(data=_read(workspace, path, _MAX_TEXT_BYTES))
        yield
        call = in_run(context)
        _record(call, [_change(call, workspace, path, before, _version(workspace, path))])


@asynccontextmanager
async def watching(context: Context) -> AsyncIterator[None]:
    """Record what changes in the workspace during the block, also if it fails or is cancelled."""
    call, workspace = in_run(context), Workspace.of(context)
    before = _last_seen[call.toolbox] = await in_thread(
        _snapshot, workspace, _last_seen.get(call.toolbox, {})
    )
    if len(before) >= _MAX_WATCHED:
        text = f"the workspace has over {_MAX_WATCHED:,} files, so those that commands write are not listed"
        call.scope.note(text, "warning", "workspace")
        yield
        return
    try:
        yield
    except Exception:
        _record(call, await in_thread(_changes_since, call, workspace, before))
        raise
    except BaseException:  # a cancelled call can't wait for a thread
        _record(call, _changes_since(call, workspace, before))
        raise
    _record(call, await in_thread(_changes_since, call, workspace, before))


def _version(workspace: Workspace, path: str) -> _Version | None:
    try:
        status = os.stat(os.path.join(workspace.root, path))
    except OSError:
        return None
    return _Version(f"{status.st_ino}/{status.st_size}/{status.st_mtime_ns}", status.st_size)


def _read(workspace: Workspace, path: str, limit: int) -> bytes | None:
    with suppress(ToolError, OSError), workspace.open(path) as file:
        if os.fstat(file.fileno()).st_size <= limit:
            return file.read(limit)
    return None


def _versions(workspace: Workspace) -> dict[str, _Version]:
    found = ((path, _version(workspace, path)) for path in workspace.entries(workspace.root))
    return {path: version for path, version in islice(found, _MAX_WATCHED) if version}


def _snapshot(workspace: Workspace, known: dict[str, _Version]) -> dict[str, _Version]:
    """Every file's version, with the contents of small ones, since a command may change any of them."""
    versions, room = _versions(workspace), _MAX_REMEMBERED_BYTES
    for path, version in sorted(versions.items(), key=lambda entry: entry[1].size):
        room -= version.size
        if room < 0 or version.size > _MAX_TEXT_BYTES or len(versions) >= _MAX_WATCHED:
            break
        if path in known and known[path].stamp == version.stamp:
            versions[path] = known[path]
        else:
            versions[path] = version._replace(data=_read(workspace, path, _MAX_TEXT_BYTES))
    return versions


def _changes_since(call: CallContext, workspace: Workspace, before: dict[str, _Version]) -> list[FileChange]:
    after, changes, pending = _versions(workspace), [], 0
    for path in filterfalse(_TEMPORARY.search, sorted(before.keys() | after.keys())):
        old = before.get(path)
        new = after.get(path) or _version(workspace, path)
        if (old and old.stamp) != (new and new.stamp) and not _is_own_output(workspace.root / path):
            changes.append(_change(call, workspace, path, old, new, pending))
            pending += stored_size(changes[-1])
    return changes


def _is_own_output(file: Path) -> bool:
    """Whether this process prints to the file, as after `2> run.log`."""
    with suppress(OSError):
        return any(os.path.samestat(file.stat(), os.fstat(stream)) for stream in (1, 2))
    return False


def _text(call: CallContext, data: bytes | None) -> str | None:
    if data is None or is_binary(data) or data.startswith(b"%PDF-"):
        return None
    return str(call.toolbox.redact(decode_text(data)))


def _change(
    call: CallContext,
    workspace: Workspace,
    path: str,
    old: _Version | None,
    new: _Version | None,
    pending: int = 0,
) -> FileChange:
    """The change, with as much of the file's contents as the journal has room for."""
    files, name = call.scope.record.files, call.toolbox.redact(clean_text(path))
    change = FileChange(path=name, existed=old is not None, size=new.size if new else None)
    if new:
        change["stamp"] = new.stamp
    known = files.by_path.get(name)
    if files.stored + pending > _MAX_STORED or (known and known.changes >= _MAX_SHOWN_VERSIONS):
        return change
    if not known and old and (original := _text(call, old.data)) is not None:
        change["original"] = original
    first = known.first if known else change
    media_type = _PICTURES.get(PurePath(path).suffix.lower())
    data = _read(workspace, path, _MAX_PICTURE_BYTES) if new else b""
    if media_type and data:
        if media_type.endswith("xml") and (text := _text(call, data)) != decode_text(data):
            data = (text or "").encode()
        change["picture"] = f"data:{media_type};base64,{b64encode(data).decode()}"
    elif (text := _text(call, data)) is not None:
        if "original" in first:
            change["diff"] = _start_of(_diff(name, first["original"], text if new else None))
        elif new:
            change["text"] = _start_of(text)
    return change


def _start_of(text: str) -> str:
    rest = len(text) - _MAX_SHOWN
    return text if rest <= 0 else f"{text[:_MAX_SHOWN]}\n… and {count(rest, 'more character')}\n"


def _record(call: CallContext, changes: list[FileChange]) -> None:
    def emit() -> None:
        known = call.scope.record.files.by_path
        new = [
            change
            for change in changes
            if change["path"] not in known or known[change["path"]].last.get("stamp") != change.get("stamp")
        ]
        written = [change["path"] for change in new if change["size"] is not None]
        removed = [change["path"] for change in new if change["size"] is None]
        said = (("wrote", written), ("removed", removed))
        if text := "; ".join(f"{verb} {some_of(paths, 5)}" for verb, paths in said if paths):
            call.scope.emit(ev.Noted(text=text, topic=FILES_TOPIC, data=new))

    call.on_loop(emit)


def _diff(path: str, old: str | None, new: str | None) -> str:
    """A unified diff. None stands for a file that does not exist."""
    before, after = ((text or "").splitlines(keepends=True) for text in (old, new))
    if len(set(before) ^ set(after)) > _MAX_DIFFED_LINES:
        return f"{path} was rewritten: {count(len(before), 'line')} became {len(after):,}\n"
    names = ("/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}")
    lines = difflib.unified_diff(before, after, *names)
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


@tool(idempotent=True)
def show_changes(context: Context, path: str = ".") -> str:
    """Show how this run has changed the workspace's files so far, as a unified diff, in place of git diff.

    Args:
        path: Only this file or folder.
    """
    call, workspace = in_run(context), Workspace.of(context)
    start = PurePath(workspace.relative(workspace.locate(path)))
    parts = []
    for name, file in sorted(call.on_loop(call.scope.record.files.lasting).items()):
        if not PurePath(name).is_relative_to(start):
            continue
        old, exists = file.first.get("original"), _version(workspace, name) is not None
        new = _text(call, _read(workspace, name, _MAX_TEXT_BYTES))
        if (file.first["existed"] and old is None) or (exists and new is None):
            parts.append(f"{name} was {file.state}; it is binary or too large to compare\n")
        else:
            empty = f"{name} was {file.state}; it is empty\n" * ((old, new) in ((None, ""), ("", None)))
            parts.append(_diff(name, old, new) or empty)
    return "".join(parts) or "Nothing has changed."
