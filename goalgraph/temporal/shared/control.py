"""Control lines: the lines of a shared log that coordinate its writers, as opposed to the run's events.

A control line may carry an event, after a tab. Tags and field names are a stored format.
"""

from __future__ import annotations

from msgspec import Struct

from goalgraph.record.codec import encode
from goalgraph.temporal.shared.messages import Snapshot, decode

# Orders the claims on a job: its moves between queues, then Temporal's attempt number since the last move.
Epoch = tuple[int, int]
_STORED_AS = {"job_id": "entry", "epoch": "turn", "applied": "heard", "snapshot": "opened"}


class ControlLine(Struct, tag_field="note", rename=_STORED_AS, omit_defaults=True, gc=False):
    pass


class Began(ControlLine, tag="began"):
    snapshot: Snapshot


class Refused(ControlLine, tag="refused"):
    message: str
    faults: list[str] = []


class Claimed(ControlLine, tag="claimed"):
    """A worker has taken the job. From here on, only this epoch may write for it."""

    job_id: int
    epoch: Epoch
    at: float
    step: str | None = None
    attempt: int = 0


class Left(ControlLine, tag="left"):
    """The worker has stopped the job. The line carries the outcome, unless the job goes on elsewhere."""

    job_id: int
    at: float


class Proposed(ControlLine, tag="proposed"):
    """Carries an input, which becomes an event of the run only when the machine accepts it."""

    job_id: int | None = None


class Cancelled(ControlLine, tag="cancelled"):
    job_id: int
    gently: bool = False


class Closed(ControlLine, tag="closed"):
    job_id: int


class Decided(ControlLine, tag="decided"):
    """The end of a batch of the workflow's decisions."""

    batch: int
    applied: int


class Reserved(ControlLine, tag="held"):
    """A part of the run's budget is reserved for a model call."""

    name: str
    job_id: int
    tokens: int
    cost: float


class Released(ControlLine, tag="released"):
    name: str


_ANY = Began | Refused | Claimed | Left | Proposed | Cancelled | Closed | Decided | Reserved | Released


def encode_line(line: ControlLine, event: bytes = b"") -> bytes:
    return b"%b\t%b" % (encode(line), event)


def decode_line(data: bytes) -> tuple[ControlLine, bytes]:
    line, _, event = data.partition(b"\t")
    return decode(line, _ANY), event
