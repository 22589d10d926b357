"""The log of a run that many machines write: numbered files in shared storage, each of them lines.

A writer must have read every segment before the one that it creates, and only one can create it. That gives
all readers one order, and no writer can miss the news that it was taken over.
"""

from __future__ import annotations

from goalgraph.errors import StoreError
from goalgraph.journal.storage import Storage

FORMAT = 1  # of all the files of a launch
_HEADING = b"goalgraph log, format %d" % FORMAT  # the first line
END = b"end"  # the log's last line
_MOST_BYTES = 32 * 2**20  # in one reading


def is_event(line: bytes) -> bool:
    """The other lines are what the writers have to tell each other."""
    return line.startswith(b'{"type"')


class Segments:
    """`launch` is the folder of one start or resume, `RUN/NAME`."""

    def __init__(self, storage: Storage, launch: str) -> None:
        self.storage, self.launch = storage, launch

    def read(self, first: int) -> list[list[bytes]]:
        """The lines of some segments from this number on. Only an empty list says that there are no more."""
        found: list[list[bytes]] = []
        size = 0
        while size < _MOST_BYTES and (data := self.storage.read(self._name(first + len(found)))):
            found.append(data.split(b"\n"))
            size += len(data)
        if first == 0 and found and (heading := found[0].pop(0)) != _HEADING:
            raise StoreError(
                f"{self.launch} in the shared storage begins {heading[:40].decode(errors='replace')!r}, "
                f"and this release of goalgraph reads format {FORMAT}"
            )
        return found

    def append(self, number: int, lines: list[bytes]) -> list[list[bytes]] | None:
        """None if it was written. Otherwise the segments that others wrote first."""
        if self.storage.create(self._name(number), b"\n".join(lines if number else [_HEADING, *lines])):
            return None
        found = self.read(number)
        # A client that repeats a request whose reply was lost is refused by its own write.
        return None if found[:1] == [lines] else found

    def _name(self, number: int) -> str:
        return f"{self.launch}/log/{number:08}"
