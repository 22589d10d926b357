"""`quick`, which builds a pattern from text such as "researcher > (analyst | critic) > writer <-> critic"."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from goalgraph.agent.prompting import prompt
from goalgraph.errors import InputError, did_you_mean
from goalgraph.patterns.agents import Agent
from goalgraph.patterns.base import Member, Pattern, member
from goalgraph.patterns.flows import parallel, sequential
from goalgraph.patterns.iterative import refine
from goalgraph.plan.bounds import MAX_NESTING

_BUILTIN_AGENTS = {
    "researcher": ("list_files", "search_files", "read_file"),
    "writer": (),
    "critic": (),
    "analyst": ("calculator",),
}
_TOKEN = re.compile(r"<->|\w+(?:-\w+)*|\S")


def quick(expression: str, /, *agents: Member, **named: Member) -> Pattern:
    """Build a pattern from an expression.

    `>` is `sequential`, `|` is `parallel`, and `<->` is `refine`, which binds tightest. Brackets group. A
    name is one of `agents` or `named`, or else researcher, writer, critic or analyst.

    Args:
        expression: Such as `researcher > (analyst | writer)`.
        *agents: Members, which go by their own names.
        **named: Members by the names that the expression uses.
    """
    known: dict[str, Pattern] = {
        name: Agent(name, prompt("patterns", f"ready_{name}"), tools=tools)
        for name, tools in _BUILTIN_AGENTS.items()
    }
    known |= {each.name: each for each in map(member, agents)}
    known |= {name: member(each) for name, each in named.items()}
    return _Parser(expression, known).parse()


class _Parser:
    def __init__(self, text: str, known: Mapping[str, Pattern]) -> None:
        self._text, self._known = text, known
        self._tokens = [("", len(text)), *reversed([(m[0], m.start()) for m in _TOKEN.finditer(text)])]
        self._depth = 0

    def parse(self) -> Pattern:
        pattern = self._sequential()
        if self._next:
            raise self._error("expected >, | or <->")
        return pattern

    @property
    def _next(self) -> str:
        return self._tokens[-1][0]

    def _take(self, token: str) -> bool:
        found = self._next == token
        if found:
            self._tokens.pop()
        return found

    def _series(self, operator: str, operand: Callable[[], Pattern]) -> list[Pattern]:
        parts = [operand()]
        while self._take(operator):
            parts.append(operand())
        return parts

    def _sequential(self) -> Pattern:
        parts = self._series(">", self._parallel)
        return sequential(*parts) if parts[1:] else parts[0]

    def _parallel(self) -> Pattern:
        parts = self._series("|", self._refine)
        return parallel(*parts) if parts[1:] else parts[0]

    def _refine(self) -> Pattern:
        pattern = self._atom()
        if self._take("<->"):
            pattern = refine(pattern, self._atom())
        if self._next == "<->":
            raise self._error("use brackets to say which refines which")
        return pattern

    def _atom(self) -> Pattern:
        if self._take("("):
            self._depth += 1
            if self._depth > MAX_NESTING:
                raise self._error(f"brackets are nested more than the limit of {MAX_NESTING} deep")
            pattern = self._sequential()
            if not self._take(")"):
                raise self._error("expected )")
            self._depth -= 1
            return pattern
        name = self._next
        if name not in self._known:
            hint = did_you_mean(name, self._known) or f"; the names are {', '.join(self._known)}"
            raise self._error(f"unknown name{hint}" if re.match(r"\w", name) else "expected a name or (")
        self._tokens.pop()
        return self._known[name]

    def _error(self, cause: str) -> InputError:
        token, position = self._tokens[-1]
        place = f"{token[:40]!r} (character {position + 1})" if token else "its end"
        return InputError(f"can't read {self._text[:80]!r} at {place}: {cause}")
