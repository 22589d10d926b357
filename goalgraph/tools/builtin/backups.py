"""The undo of `write_file` and `edit_file`.

Before a file is written, the journal gets the bytes that the write removes, and digests of the file before
and after. The undo puts the bytes back only while the file is exactly as the write left it.
"""

from __future__ import annotations

import asyncio
import os
import zlib
from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from goalgraph import events as ev
from goalgraph.plan.text import decode_text
from goalgraph.record.effects import effect_id, effects_of, undone_by
from goalgraph.tools.builtin.changes import writing
from goalgraph.tools.builtin.workspace import Workspace, as_tool_error, open_regular, replace_file
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ToolError, tool
from goalgraph.tools.execute.context import CallContext, in_run

_MAX_KEPT_BYTES = 16 * 2**20
_APPEND_WINDOW = 4096  # bytes before an append that are compared, so that a long log is not read each time


class _Backup(msgspec.Struct, omit_defaults=True):
    """One write to a file. The field names are a stored format."""

    before: str | None  # the digest of the file from `offset` on, or None if there was no file
    after: str
    offset: int = 0
    head: int = 0  # bytes from `offset` on that the write left as they were
    tail: int = 0  # the same at the file's end
    removed: str = ""  # what lay between, compressed and in base 64
    folders: int = 0  # how many the write made on the way to the file
    lost: str = ""  # why `removed` was not kept


def missing_folders(real: Path) -> int:
    return next(count for count, folder in enumerate(real.parents) if folder.exists())


def keep_backup(
    context: Context, workspace: Workspace, real: Path, data: bytes, *, append: bool = False, folders: int = 0
) -> None:
    """Journal what it takes to undo a write of `data`. Call this in `writing`, just before the write."""
    call, path = in_run(context), workspace.relative(real)
    backup = _Backup(None, sha256(data).hexdigest(), folders=folders)
    if real.exists():
        with workspace.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            backup.offset = file.seek(max(size - _APPEND_WINDOW, 0) if append else 0)
            old = file.read(_MAX_KEPT_BYTES + 1)
        new = old + data if append else data
        backup.before, backup.after = sha256(old).hexdigest(), sha256(new).hexdigest()
        _keep_removed(call, backup, old, new)
    if backup.lost:
        is_atomic = bool(call.scope.record.goal.get("atomic"))
        context.remark(f"{path}: the write can't be undone, since {backup.lost}", warn=is_atomic)
    effect = effect_id(call.run_id, call.step, call.scope.attempt, call.call)
    _commit(call, ev.BackupKept(effect=effect, target=f"file:{path}", data=msgspec.to_builtins(backup)))


def _keep_removed(call: CallContext, backup: _Backup, old: bytes, new: bytes) -> None:
    if len(old) > _MAX_KEPT_BYTES:
        backup.lost = f"no copy is kept of a file of over {_MAX_KEPT_BYTES >> 20} MiB"
        return
    shorter = min(len(old), len(new))
    backup.head = _longest(shorter, lambda size: old[:size] == new[:size])
    backup.tail = _longest(shorter - backup.head, lambda size: old[-size:] == new[-size:])
    if not (removed := old[backup.head : len(old) - backup.tail]):
        return
    text = decode_text(old)
    clean = call.toolbox.redact(text)
    if clean != text and removed.decode(errors="replace") not in clean:
        backup.lost = "what it replaced held a key or token, of which no copy is kept"
    else:
        backup.removed = b64encode(zlib.compress(removed, 1)).decode()


def _longest(most: int, is_same: Callable[[int], bool]) -> int:
    return bisect_left(range(1, most + 1), True, key=lambda size: not is_same(size))


def _commit(call: CallContext, event: ev.BackupKept) -> None:
    """Return once the backup would survive a crash, so that no write is ever without one."""

    async def commit() -> None:
        if call.ended:
            raise ToolError("the call has ended, so the file was not written")
        call.scope.emit(event)
        await call.scope.recorder.flush("removed" in event.data)

    loop = call.on_loop(asyncio.get_running_loop)
    committed = asyncio.run_coroutine_threadsafe(commit(), loop)
    while not wait([committed], timeout=1).done and not loop.is_closed():
        pass
    committed.result(0)


@tool(idempotent=True)
def restore_file(context: Context, path: str) -> None:
    """Put a file back as it was before a call wrote it, unless it has been changed since."""
    call, workspace = in_run(context), Workspace.of(context)
    record, effect, real = call.scope.record, undone_by(call.call), workspace.locate(path)
    kept = record.backups.get(f"file:{workspace.relative(real)}", [])
    first = next((index for index, each in enumerate(kept) if each.effect == effect), None)
    if first is None:
        if any(each.id == effect and each.undo and each.value is None for each in effects_of(record)):
            return  # the call was cut off before it wrote anything
        raise ToolError(f"the run kept no copy of {path!r}")
    own = _read(kept[first])
    if own.before == own.after:
        return
    with as_tool_error(path), writing(context, workspace, real):
        file = _File(workspace, real)
        if not file.revert(own):
            # Steps that ran side by side may have written it in another order than that of their ends.
            for later in reversed(kept[first:]):
                file.revert(_read(later))
            if not any(file.digest(each.offset) == each.before for each in map(_read, kept[first::-1])):
                raise ToolError(f"{path!r} has been changed since, so it is left as it is")


restore_file.checks_first = True


def _read(event: ev.BackupKept) -> _Backup:
    return msgspec.convert(event.data, _Backup)


class _File:
    """A file in the workspace that is being restored."""

    def __init__(self, workspace: Workspace, real: Path) -> None:
        self._workspace, self._real, self._path = workspace, real, workspace.relative(real)

    def digest(self, offset: int) -> str | None:
        if not self._real.exists():
            return None
        with self._workspace.open(self._path) as file:
            file.seek(offset)
            digest = sha256()
            while block := file.read(2**20):
                digest.update(block)
        return digest.hexdigest()

    def revert(self, backup: _Backup) -> bool:
        """Take a write back. False if the file is not as that write left it."""
        if self.digest(backup.offset) != backup.after:
            return False
        if backup.lost:
            raise ToolError(f"{self._path!r} can't be restored, since {backup.lost}")
        with self._workspace.parent_of(self._real) as (folder, name):
            if backup.before is None:
                os.unlink(name, dir_fd=folder)
            elif not (backup.removed or backup.tail):
                with open(open_regular(name, os.O_WRONLY, folder), "wb") as file:
                    file.truncate(backup.offset + backup.head)
            else:
                with self._workspace.open(self._path) as current:
                    data = current.read()
                removed = zlib.decompress(b64decode(backup.removed)) if backup.removed else b""
                replace_file(folder, name, data[: backup.head] + removed + data[len(data) - backup.tail :])
        with suppress(OSError):  # a folder that is not empty stays
            for made in self._real.parents[: backup.folders]:
                made.rmdir()
        return True
