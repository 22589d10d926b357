"""Finds references that a model wrote in another notation, such as `{order.id}` or `$1`.

They would reach the tool as plain text. People's plans are not checked: what a person writes is meant.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from goalgraph.agent.prompting import to_json
from goalgraph.errors import InputError
from goalgraph.plan.references import BadReference, map_strings, parse
from goalgraph.plan.scoping import BOUND_NAMES

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal
    from goalgraph.plan.steps import Step

_PATH = r"(?:\.\w+|\[[^\]\s]*\])*"
_NOTATIONS = re.compile(
    rf"(?<!\{{)\$?\{{\s*(?:steps\.)?(?P<braced>[\w-]+){_PATH}\s*\}}(?!\}})"
    rf"|\$(?:steps\.)?(?P<dollar>\w+)(?![\w]|[.,]\d){_PATH}"
    rf"|\A<(?P<angled>[\w-]+){_PATH}>\Z"
    rf"|#(?P<hashed>E\d+){_PATH}"
)
# Programs have braces and dollar signs of their own.
_PROGRAMS = {"shell": "command", "python": "code", "query_table": "sql"}


def refuse_loose_references(steps: Sequence[Step], answer: Any, known: Collection[str], goal: Goal) -> None:
    """`known` holds the names that the steps may read besides each other. Raises InputError."""
    finder = _Finder(goal)
    names = {*known, *(step.id for step in steps), "context"}
    faults = [*finder.in_steps(steps, names), *(f"answer: {f}" for f in finder.in_value(answer, names))]
    if isinstance(answer, str) and answer in names and steps:
        faults.append(f"answer: {_fault(answer, answer)}")
    if faults:
        raise InputError("the plan is not valid", list(dict.fromkeys(faults)))


class _Finder:
    def __init__(self, goal: Goal) -> None:
        self._goal = goal

    def in_steps(self, steps: Sequence[Step], outer: set[str]) -> Iterator[str]:
        for position, step in enumerate(steps):
            names = outer | set(BOUND_NAMES) if step.for_each is not None else outer
            program = _PROGRAMS.get(step.tool or "")
            # A bare number counts the earlier steps, where it can't well be an amount of money.
            earlier = position if step.depends_on or step.tool == "calculator" else 0
            texts = [
                {key: value for key, value in step.args.items() if key != program},
                step.ask,
                step.subgoal,
            ]
            faults = [
                *self.in_value(texts, names, earlier, position),
                *self.in_value(None if step.tool or step.code else step.description, names),
                *self.in_value(step.when.get("equals") if isinstance(step.when, dict) else None, names),
                *self.in_value(step.for_each, outer),
                *self._in_program(step.args.get(program or ""), names),
            ]
            inner = names | {child.id for child in step.steps or ()}
            faults += [*self.in_steps(step.steps or (), inner), *self.in_value(step.answer, inner)]
            yield from (f"step {step.id!r}: {fault}" for fault in faults)

    def in_value(self, value: Any, names: set[str], earlier: int = 0, position: int = 0) -> Iterator[str]:
        for text, match in _matches(value):
            name = match[match.lastgroup or ""]
            most = position if match[0] == text.strip() else earlier
            counts = bool(match["dollar"] or match["braced"]) and name.isdecimal() and len(name) < 3
            is_count = counts and match[0].startswith("$") and 0 < int(name) <= most
            if (name in names or is_count or match["hashed"]) and not self._is_quoted(match[0]):
                yield _fault(match[0], name if name in names else "step_id")

    def _in_program(self, program: Any, names: set[str]) -> Iterator[str]:
        """A step's id in braces, which the program uses nowhere else, and so can't be its own variable."""
        for _, match in _matches(program):
            name = match["braced"]
            if name in names and not name.isdecimal() and not self._is_quoted(match[0]):
                rest = str(program).replace(match[0], "")
                if not re.search(rf"(?<![\w{{]){re.escape(name)}(?!\w)", rest):
                    yield _fault(match[0], name)

    def _is_quoted(self, text: str) -> bool:
        """Whether the user wrote this very text, which is then data."""
        return text in self._goal.goal or text in to_json(self._goal.context)


def _matches(value: Any) -> Iterator[tuple[str, re.Match[str]]]:
    texts: list[str] = []
    map_strings(value, texts.append)
    for text in texts:
        try:
            parts = [part for part in parse(text) if isinstance(part, str)]
        except BadReference:  # validation reports it
            continue
        yield from ((text, match) for part in parts for match in _NOTATIONS.finditer(part))


def _fault(written: str, name: str) -> str:
    return (
        f"{written} would be sent as it is. Refer to an output with double braces, as in {{{{{name}}}}} or "
        f"{{{{{name}.field}}}}. If the text itself is meant, have a code step output it"
    )
