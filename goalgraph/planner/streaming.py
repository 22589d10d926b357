"""Starts steps while the plan is still being written.

The plan may yet be refused, so only calls that can do no harm go ahead: direct calls of safe, idempotent
tools, whose inputs are such calls too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.plan.steps import Step
from goalgraph.plan.validation import compile_step
from goalgraph.planner.reading import without_blanks
from goalgraph.planner.stream_parser import StepParser

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.record.log import Scope


class EarlyStarter:
    """A model call's `on_text`."""

    def __init__(self, scope: Scope, kit: Kit) -> None:
        self._scope, self._tools = scope, kit.toolbox.tools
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

    def _harmless_node(self, written: dict[str, Any]) -> ev.Node | None:
        try:
            step = Step.read(without_blanks(written), lenient=True)
            tool = self._tools.get(step.tool or "")
            if tool is None or tool.permission != "safe" or not tool.idempotent or step.for_each is not None:
                return None
            return compile_step(step, self._rules)
        except InputError:
            return None  # reported with the whole plan's faults

    def _release(self) -> None:
        known, most = self._scope.log.record.steps, self._rules.max_steps
        while node := next((node for node in self._held if self._started.issuperset(node.needs)), None):
            self._held.remove(node)
            if node.id not in known and (most is None or len(known) < most):
                self._scope.emit(ev.PlanPatched(cause="stream", nodes=[node]))
            # An earlier draft may have used this id for another call. Then the step waits for the whole plan.
            if node.id in known and known[node.id].node == node:
                self._started.add(node.id)
