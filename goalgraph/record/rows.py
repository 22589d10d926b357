"""The note that says where the blocks of an MCP tool's text began, so that `for_each` can part them again."""

from __future__ import annotations

from itertools import islice

from goalgraph.record.scope import Scope
from goalgraph.record.types import RunRecord, StepRecord

_TOPIC = "blocks"


def note_blocks(scope: Scope, blocks: list[str]) -> None:
    """The note holds the number of lines in each block, which redaction leaves as it is."""
    lines = [block.count("\n") + 1 for block in blocks]
    scope.note(f"the server's {len(blocks):,} blocks of text were joined", topic=_TOPIC, data=lines)


def blocks_of(record: RunRecord, step: StepRecord) -> list[str] | None:
    """The blocks that a step's output was joined from, if it was."""
    lines = step.output.split("\n")
    for note in reversed(record.notes):
        if (note.topic, note.step, note.attempt) == (_TOPIC, step.id, step.attempt):
            rest = iter(lines)
            is_whole = sum(note.data) == len(lines)
            return ["\n".join(islice(rest, count)) for count in note.data] if is_whole else None
    return None
