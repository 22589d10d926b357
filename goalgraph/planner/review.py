"""A person's review of a plan or patch: approve it, edit it, ask for changes, or reject it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

from goalgraph.agent.prompting import bullets
from goalgraph.errors import InputError, WorkError
from goalgraph.plan.verdicts import bare_verdict

if TYPE_CHECKING:
    from goalgraph.plan.validation import Change
    from goalgraph.record.scope import Scope


@dataclass(frozen=True)
class Proposal:
    """A valid plan or patch that has not been applied yet."""

    data: dict[str, Any]  # as a person would write it
    change: Change
    reason: str = ""


async def reviewed(
    scope: Scope,
    key: str,
    what: str,
    proposal: Proposal,
    read_edit: Callable[[Any], Proposal],
    revise: Callable[[str], Awaitable[Proposal]] | None,
) -> Proposal:
    """The proposal that a person approved. Raises Suspended until then, and WorkError if it is rejected."""
    remark = ""
    for number in count(1):
        options = "Approve, edit or reject it" + (", or answer with what to change." if revise else ".")
        question = f"{remark}Review this {what}. {options}"
        decided = scope.ask("review", f"{key}:{number}", question, proposal=proposal.data)
        verdict = bare_verdict(decided.value)
        if decided.decision not in ("approve", "answer") or verdict is False:
            raise WorkError(f"the {what} was rejected" + (f": {decided.reason}" if decided.reason else ""))
        if decided.value is None or verdict:
            break
        try:
            if not isinstance(decided.value, str):
                return read_edit(decided.value)
            if revise is None:
                raise InputError("there is no model to make changes; edit it instead")
            proposal, remark = await revise(decided.value), ""
        except InputError as error:  # a slip in an edit must not cost the run
            remark = f"That change can't be used:\n{bullets(error.faults or [error.message])}\n"
    return proposal
