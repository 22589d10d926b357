"""Members that hand a task to each other, or argue before a judge."""

from __future__ import annotations

from typing import Any

from goalgraph.agent.prompting import bullets, prompt
from goalgraph.agent.schemas import closed_object
from goalgraph.errors import InputError, did_you_mean
from goalgraph.patterns.agents import in_role
from goalgraph.patterns.base import Pattern, checked_name
from goalgraph.patterns.drafting import Draft, Template
from goalgraph.patterns.members import Member, by_name, member, members
from goalgraph.patterns.rounds import Rounds, checked_rounds
from goalgraph.patterns.stage import Stage
from goalgraph.plan.references import as_text
from goalgraph.tools.definition import ToolError
from goalgraph.wording import count

_DONE = "done"


def swarm(*agents: Member, rounds: int = 10, name: str = "swarm") -> Pattern:
    """The first member begins. Each gets `task` and the `history` of turns, and answers or hands over.

    A turn is `{to, message}`, with `to` a member's name or "done". Any other output is the answer.
    """
    return _Swarm(checked_name(name), by_name(members(agents, "swarm", 2)), checked_rounds(rounds))


def debate(*debaters: Member, judge: Member, rounds: int = 2, name: str = "debate") -> Pattern:
    """The debaters argue side by side, given the last round's `arguments`. Then the judge decides."""
    sides = by_name(members(debaters, "debate", 2))
    return _Debate(checked_name(name), sides, member(judge), checked_rounds(rounds))


class _Swarm(Rounds):
    def __init__(self, name: str, named: dict[str, Pattern], rounds: int) -> None:
        if _DONE in named:
            raise InputError(f"no member of a swarm may be named {_DONE!r}")
        self.name, self.rounds, self._named = name, rounds, {}
        for own, each in named.items():
            others = {other: named[other]._about for other in named if other != own}
            roster = bullets(f"{other}: {about}" for other, about in others.items())
            turn = {"message": {"type": "string"}, "to": {"type": "string", "enum": [*others, _DONE]}}
            self._named[own] = in_role(each, f"{prompt('patterns', 'swarm')}\n{roster}", closed_object(turn))

    def _typical(self, draft: Draft, given: Template) -> Template:
        history: list[Template] = []
        for each in self._named.values():
            history = [each._add(draft, {"task": given, "history": history})]
        return history

    def _play(self, stage: Stage, given: Template) -> Any:
        speaker = next(iter(self._named))
        history: list[Template] = []
        handovers: set[tuple[str, str, str]] = set()
        for number in range(self.rounds):
            template, turn = stage.play(self._named[speaker]._add, {"task": given, "history": list(history)})
            is_turn = isinstance(turn, dict) and "to" in turn
            message, to = (turn.get("message"), as_text(turn["to"])) if is_turn else (turn, _DONE)
            if to == _DONE:
                return stage.stop(f"{speaker} answered after {count(number, 'handover')}", message)
            if to not in self._named:
                raise ToolError(
                    f"{speaker} handed over to {to[:80]!r}, no member{did_you_mean(to, self._named)}"
                )
            if (handover := (speaker, to, as_text(message))) in handovers:
                raise ToolError(f"it goes in circles: {speaker} handed the same message to {to} again")
            handovers.add(handover)
            history.append(template)
            speaker = to
        raise ToolError(f"nobody had answered after {count(self.rounds, 'round')}")


class _Debate(Rounds):
    def __init__(self, name: str, sides: dict[str, Pattern], judge: Pattern, rounds: int) -> None:
        self.name, self.rounds = name, rounds
        self._sides = {own: in_role(each, prompt("patterns", "debater")) for own, each in sides.items()}
        self._judge = in_role(judge, prompt("patterns", "judge"))

    def _typical(self, draft: Draft, given: Template) -> Template:
        arguments = self._round(draft, {"task": given, "arguments": {}})
        return self._judge._add(draft, {"task": given, "arguments": arguments})

    def _round(self, draft: Draft, brief: dict[str, Template]) -> Template:
        return {own: side._add(draft, brief) for own, side in self._sides.items()}

    def _play(self, stage: Stage, given: Template) -> Any:
        arguments: Template = {}
        before, why = None, f"after {count(self.rounds, 'round')}"
        for number in range(1, self.rounds + 1):
            arguments, said = stage.play(self._round, {"task": given, "arguments": arguments})
            agreed = len(set(map(as_text, said.values()))) == 1
            if agreed or said == before:
                why = f"once {'all agreed' if agreed else 'nothing new was said'}, in round {number}"
                break
            before = said
        verdict = stage.play(self._judge._add, {"task": given, "arguments": arguments}).value
        return stage.stop(f"{self._judge.name} decided {why}", verdict)
