"""The lines of a run's shared log that are not events. A note may carry an event, after a tab."""

from __future__ import annotations

from msgspec import Struct

from goalgraph.record.codec import encode
from goalgraph.temporal.messages import Opened, decode

Turn = tuple[int, int]  # an entry's moves between queues, and Temporal's count of attempts since


class Note(Struct, tag=str.lower, tag_field="note", omit_defaults=True, gc=False):
    pass


class Began(Note):
    opened: Opened


class Refused(Note):
    message: str
    faults: list[str] = []


class Claimed(Note):
    """From here on only this turn may write for the entry."""

    entry: int
    turn: Turn
    at: float
    step: str | None = None
    attempt: int = 0


class Left(Note):
    """The entry's work has stopped: with the outcome that this carries, or to go on elsewhere."""

    entry: int
    at: float


class Proposed(Note):
    """Carries an input for the machine, which is an event of the run only once that has accepted it."""

    entry: int | None = None


class Cancelled(Note):
    entry: int
    gently: bool = False


class Closed(Note):
    entry: int


class Decided(Note):
    batch: int
    heard: int


class Held(Note):
    """A part of the run's budget, set aside for a model call."""

    name: str
    entry: int
    tokens: int
    cost: float


class Released(Note):
    name: str


_ANY = Began | Refused | Claimed | Left | Proposed | Cancelled | Closed | Decided | Held | Released


def line_of(note: Note, event: bytes = b"") -> bytes:
    return b"%b\t%b" % (encode(note), event)


def read_note(line: bytes) -> tuple[Note, bytes]:
    note, _, event = line.partition(b"\t")
    return decode(note, _ANY), event
