"""Going round until a condition holds, or as a function decides."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from goalgraph.agent.prompting import prompt
from goalgraph.errors import did_you_mean
from goalgraph.executor.conditions import is_true
from goalgraph.patterns.agents import in_role
from goalgraph.patterns.base import Pattern, checked_name
from goalgraph.patterns.drafting import Draft, Template
from goalgraph.patterns.members import Member, by_name, member, members
from goalgraph.patterns.rounds import Rounds, checked_rounds
from goalgraph.patterns.stage import Stage
from goalgraph.plan.references import as_text, fill, literal
from goalgraph.tools.definition import ToolError
from goalgraph.wording import count


def loop(body: Member, until: Member | None = None, *, rounds: int = 5, name: str = "loop") -> Pattern:
    """The body gets its own last output, until `until` says true of it or the rounds are used up."""
    return _Loop(checked_name(name), member(body), until, checked_rounds(rounds))


def custom(
    decide: Member, among: Iterable[Member] | Mapping[str, Member], *, rounds: int = 20, name: str = "custom"
) -> Pattern:
    """`decide(task, history)` says what comes next; `history` is a list of `{name, output}`.

    It returns a member's name, which gets the last output; or `{name: input}` for one or more that run at
    once; or None to stop with the last output.
    """
    if isinstance(among, Mapping):
        named = dict(zip(among, members(among.values(), "custom"), strict=True))
    else:
        named = by_name(members(among, "custom"))
    return _Custom(checked_name(name), member(decide, idempotent=True), named, checked_rounds(rounds))


class _Loop(Rounds):
    def __init__(self, name: str, body: Pattern, until: Member | None, rounds: int) -> None:
        self.name, self.rounds, self._body, self._until = name, rounds, body, None
        if until is not None:
            judge = member(until, idempotent=True)
            self._until = in_role(judge, prompt("patterns", "condition"), {"type": "boolean"})

    def _typical(self, draft: Draft, given: Template) -> Template:
        output = self._body._add(draft, given)
        return [output, self._until._add(draft, output) if self._until else False]

    def _play(self, stage: Stage, given: Template) -> Any:
        for number in range(1, self.rounds + 1):
            (given, _), (output, holds) = stage.play(self._typical, given)
            if is_true(holds):
                return stage.stop(f"its condition held after {count(number, 'round')}", output)
        unmet = ", and its condition never held" if self._until else ""
        return stage.stop(f"it ran its {count(self.rounds, 'round')}{unmet}", output, short=bool(unmet))


class _Custom(Rounds):
    def __init__(self, name: str, decide: Pattern, named: dict[str, Pattern], rounds: int) -> None:
        self.name, self.rounds, self._decide, self._named = name, rounds, decide, named

    def _typical(self, draft: Draft, given: Template) -> Template:
        choice = self._decide._add(draft, {"task": given, "history": []})
        return self._run(draft, dict.fromkeys(self._named, choice))

    def _run(self, draft: Draft, inputs: dict[str, Template]) -> Template:
        return {name: self._named[name]._add(draft, given) for name, given in inputs.items()}

    def _play(self, stage: Stage, given: Template) -> Any:
        history: list[Template] = []
        last, output = given, fill(given, str)
        for number in range(self.rounds + 1):
            choice = stage.play(self._decide._add, {"task": given, "history": list(history)}).value
            if not choice:
                return stage.stop(f"{self._decide.name} ended it after {count(number, 'round')}", output)
            if number == self.rounds:
                break
            inputs = literal(choice) if isinstance(choice, dict) else {as_text(choice): last}
            if unknown := next((name for name in inputs if name not in self._named), None):
                hint = did_you_mean(unknown, self._named) or f"; the members are {', '.join(self._named)}"
                raise ToolError(f"{self._decide.name} chose {unknown[:80]!r}, which is not a member{hint}")
            last, output = stage.play(self._run, inputs)
            history += ({"name": literal(name), "output": template} for name, template in last.items())
            if len(inputs) == 1:
                (last,), (output,) = last.values(), output.values()
        return stage.stop(f"it ran its {count(self.rounds, 'round')} and wanted more", output, short=True)
