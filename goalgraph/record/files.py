"""The files that a run's built-in tools have written or removed.

Each change is a `Noted` event with the topic `files`, whose `data` is a list of `FileChange`.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict

from msgspec import Struct

FILES_TOPIC = "files"


class FileChange(TypedDict):
    """What one call did to one file. Texts are redacted."""

    path: str  # relative to the workspace
    existed: bool  # before this change
    size: int | None  # None if it was removed
    stamp: NotRequired[str]  # tells this version from others, so that parallel commands record it once
    original: NotRequired[str]  # the text before the run first changed it
    # At most one of these shows the file as it is now.
    picture: NotRequired[str]  # a data URI
    text: NotRequired[str]  # the start of a new file
    diff: NotRequired[str]  # against `original`


class WrittenFile(Struct, gc=False):
    """What a run's changes to one file add up to."""

    first: FileChange
    last: FileChange
    step: str | None  # that changed it last
    changes: int = 1

    @property
    def state(self) -> Literal["added", "changed", "removed", "temporary"]:
        if self.last["size"] is None:
            return "removed" if self.first["existed"] else "temporary"
        return "changed" if self.first["existed"] else "added"


class WrittenFiles(Struct):
    by_path: dict[str, WrittenFile] = {}
    stored: int = 0  # characters of contents in the journal

    def add(self, step: str | None, changes: list[FileChange]) -> None:
        for change in changes:
            self.stored += stored_size(change)
            if known := self.by_path.get(change["path"]):
                known.last, known.step, known.changes = change, step, known.changes + 1
            else:
                self.by_path[change["path"]] = WrittenFile(change, change, step)

    def paths(self) -> list[str]:
        """The files that the run has written and not removed again, in the order of their first writing."""
        return [path for path, file in self.by_path.items() if file.last["size"] is not None]

    def lasting(self) -> dict[str, WrittenFile]:
        """All but the files that the run both made and removed."""
        return {path: file for path, file in self.by_path.items() if file.state != "temporary"}


def stored_size(change: FileChange) -> int:
    fields: Any = change
    return sum(len(fields.get(key, "")) for key in ("original", "picture", "text", "diff"))
