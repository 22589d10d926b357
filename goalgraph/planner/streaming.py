"""Starts steps while the plan is still being written.

The plan may yet be refused, so only calls that can do no harm go ahead: direct calls of safe, idempotent
tools, whose inputs are such calls too.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.agent.json_text import whole_json
from goalgraph.errors import InputError
from goalgraph.plan.steps import Step
from goalgraph.plan.validation import compile_step
from goalgraph.planner.loose_references import refuse_loose_references
from goalgraph.planner.replies import without_blanks

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.record.scope import Scope


class EarlyStarter:
    """Receives the planner's streamed text, as a model call's `on_text`, and starts the harmless steps."""

    def __init__(self, scope: Scope, kit: Kit) -> None:
        self._scope, self._tools = scope, kit.toolbox.tools
        self._goal = kit.goal
        self._rules = kit.rules(model_written=True)
        self._restart()

    def __call__(self, piece: str, restart: bool) -> None:
        if restart:
            self._restart()
        for written in self._parser.feed(piece):
            if node := self._harmless_node(written):
                self._held.append(node)
                self._release()

    def _restart(self) -> None:
        self._parser = StepParser()
        self._held: list[ev.Node] = []  # they wait for steps that have not arrived
        self._started: set[str] = set()
        self._arrived: list[Step] = []  # only their ids

    def _harmless_node(self, written: dict[str, Any]) -> ev.Node | None:
        try:
            step = Step.read(without_blanks(written), lenient=True)
            self._arrived.append(Step(id=step.id))
            tool = self._tools.get(step.tool or "")
            if tool is None or tool.permission != "safe" or not tool.idempotent or step.for_each is not None:
                return None
            if tool.sends_data and self._goal.untrusted:  # it may need approval
                return None
            refuse_loose_references([*self._arrived[:-1], step], None, (), self._goal)
            return compile_step(step, self._rules)
        except InputError:
            return None  # reported with the whole plan's faults

    def _release(self) -> None:
        known, most = self._scope.record.steps, self._rules.max_steps
        while node := next((node for node in self._held if self._started.issuperset(node.needs)), None):
            self._held.remove(node)
            if node.id not in known and (most is None or len(known) < most):
                self._scope.emit(ev.PlanPatched(cause="stream", nodes=[node]))
            # An earlier draft may have used this id for another call. Then the step waits for the whole plan.
            if node.id in known and known[node.id].node == node:
                self._started.add(node.id)


_LIST_KEY = re.compile(r'"(?:steps|tasks)"\s*:\s*$', re.IGNORECASE)
_REMEMBERED = 40


class StepParser:
    """Finds the objects in the first list of steps: one under `steps` or `tasks`, or a bare array.

    What it finds is a guess at the plan, which is read again as a whole. So it passes over what is not strict
    JSON, and never raises.
    """

    def __init__(self) -> None:
        self._recent = ""  # the last characters, in which the key is looked for
        self._depth = 0
        self._list_depth = 0  # the depth inside the list of steps; 0 until one opens
        self._in_string = self._escaped = False
        self._step: list[str] | None = None
        self._found_any = self._ended = False

    def feed(self, piece: str) -> list[dict[str, Any]]:
        """The steps that this piece completes."""
        steps = []
        for character in piece:
            if self._ended:
                break
            if self._step is not None:
                self._step.append(character)
            if (step := self._take(character)) is not None:
                steps.append(step)
            if self._step is None:
                self._recent = self._recent[-_REMEMBERED:] + character
        return steps

    def _take(self, character: str) -> dict[str, Any] | None:
        if self._in_string:
            self._in_string = self._escaped or character != '"'
            self._escaped = not self._escaped and character == "\\"
        elif character in "{[":
            self._open(character)
        elif self._depth == 0:
            pass  # prose, whose quotes need not match
        elif character == '"':
            self._in_string = True
        elif character in "}]":
            return self._close()
        return None

    def _open(self, bracket: str) -> None:
        if bracket == "{" and self._list_depth and self._depth == self._list_depth:
            self._step = [bracket]
        elif bracket == "[" and not self._list_depth and (self._depth == 0 or _LIST_KEY.search(self._recent)):
            self._list_depth = self._depth + 1
        self._depth += 1

    def _close(self) -> dict[str, Any] | None:
        self._depth -= 1
        if self._depth < self._list_depth:  # brackets in prose hold no steps, and the search goes on
            self._list_depth, self._ended = 0, self._found_any
        elif self._step is not None and self._depth == self._list_depth:
            text, self._step = "".join(self._step), None
            try:
                step: dict[str, Any] = whole_json(text)
            except ValueError:
                return None
            self._found_any = True
            return step
        return None
