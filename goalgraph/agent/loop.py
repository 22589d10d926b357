"""The sub-agent of one step: think, call tools, observe, repeat.

It fails when it gives up, makes the same call four times, has three failed turns in a row or runs out of
turns. Prose can't hide a failure: if it called tools and none succeeded, what it then says is not an output.
"""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import anyio

from goalgraph.agent.actions import Action, Call, JsonActions, NativeActions
from goalgraph.agent.briefing import result_text, task_text
from goalgraph.agent.conversation import CUT_OFF, Conversation, repair_request
from goalgraph.agent.excerpts import READ_OUTPUT, InternalTool
from goalgraph.agent.prompting import paragraphs, prompt
from goalgraph.agent.schemas import closed_object, parse_output
from goalgraph.errors import GoalgraphError, InputError, Suspended, WorkError
from goalgraph.hashing import digest
from goalgraph.models.protocol import ToolSpec
from goalgraph.plan.references import as_text
from goalgraph.tools.find.search import search_tools
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph import events as ev
    from goalgraph.agent.kit import Kit
    from goalgraph.agent.task import Task
    from goalgraph.record.scope import Scope

GIVE_UP = InternalTool(
    "give_up", "Fail this step, when it can't be done.", closed_object({"reason": {"type": "string"}})
)

_SAME_CALLS = 4
_FAILED_TURNS = 3
_LAST_TURN = "The next turn is your last. Reply with the output, or call give_up."


async def run_agent(scope: Scope, kit: Kit, task: Task) -> Any:
    """The step's output. Raises WorkError."""
    return await _Agent(scope, kit, task).run()


@dataclass(frozen=True)
class _Result:
    text: str  # for the model
    error: str | None = None
    returned: ev.ToolReturned | None = None  # if a real tool was called


@dataclass(frozen=True)
class _Output:
    value: Any


class _Agent:
    def __init__(self, scope: Scope, kit: Kit, task: Task) -> None:
        self._scope, self._kit, self._task = scope, kit, task
        self._specialist = specialist = kit.goal.agents[task.step.agent] if task.step.agent else None
        self._only = _permitted(kit, task.step.tools, specialist.tools if specialist else None)
        self._conversation = conversation = Conversation(
            scope,
            kit,
            "executor",
            f"retry-{digest(task.lesson, 12)}" if task.lesson else "turn",
            choice=specialist.model if specialist else None,
            retries=task.step.retries,
            calls_tools=True,
        )
        self._actions = (NativeActions if conversation.traits.native_tools else JsonActions)(conversation)
        self._times_called: Counter[str] = Counter()
        self._failed_turns = 0
        self._any_succeeded = False
        self._tool_error = ""  # of the last real call that failed
        self._unknown_outcome = ""
        if task.failed_call and task.failed_call.returned:
            self._count(task.failed_call.called.tool, task.failed_call.called.args)
            self._observe(task.failed_call.called.tool, task.failed_call.returned)

    async def run(self) -> Any:
        most_turns = self._kit.goal.limits.max_turns
        self._open(last=most_turns == 1)
        for turn in count(1):
            last = turn == most_turns
            action = await self._actions.next(self._offers(last), self._finishing_schema(last))
            self._heed_giving_up(action)
            if action.calls and last:
                break
            remark = _LAST_TURN if turn + 1 == most_turns else ""
            if action.calls and not action.reply.cut_off:
                output = await self._act(action, remark)
            else:
                output = self._finish(action, remark, last)
            if output:
                return output.value
        raise self._failure(f"the sub-agent used up its {most_turns} turns (limits.max_turns)")

    def _open(self, *, last: bool) -> None:
        conversation = self._conversation
        rules = paragraphs(
            prompt("agent", "agent_small" if conversation.traits.small else "agent"),
            self._specialist.instructions if self._specialist else "",
            *(adviser.answer_rules for adviser in self._kit.advisers),
        )
        task = task_text(conversation, self._kit, self._task)
        conversation.open(*self._actions.opening(rules, self._offers(last), task))

    def _offers(self, last: bool) -> list[ToolSpec]:
        if last:
            return [GIVE_UP]
        step, conversation = self._task.step, self._conversation
        topic = f"{step.tool or step.tool_hint} {clipped(self._task.description, 2000)}"
        tools: list[ToolSpec] = [*self._kit.toolbox.select(topic, self._only, self._scope)]
        # A small model takes `give_up` for one more tool to try, so it gets it only once a call has failed.
        own = [] if conversation.traits.small and not self._tool_error else [GIVE_UP]
        return tools + [tool for tool in (*own, *conversation.excerpts.tools) if self._is_internal(tool.name)]

    def _is_internal(self, name: str) -> bool:
        return name in (GIVE_UP.name, READ_OUTPUT.name) and name not in self._kit.toolbox.tools

    def _finishing_schema(self, last: bool) -> dict[str, Any] | None:
        if self._tool_error and not self._any_succeeded and not last:
            return None
        return self._task.step.output_schema or {"type": "string"}

    def _heed_giving_up(self, action: Action) -> None:
        for call in action.calls:
            if call.tool == GIVE_UP.name and self._is_internal(call.tool):
                reason = as_text(call.args.get("reason") or "no reason was given")
                raise self._failure(f"the sub-agent gave up: {reason}")

    def _finish(self, action: Action, remark: str, last: bool) -> _Output | None:
        """The output of a turn without calls to make or, if it won't do, a request for another."""
        schema = self._task.step.output_schema
        if action.reply.cut_off:
            faults = [f"{CUT_OFF}. No call in it was run"]
            if action.calls:
                self._tool_error = f"{action.calls[-1].tool}: the call was cut off, and not run"
        elif action.fault or not action.output:
            faults = [action.fault or "the reply was empty"]
        elif self._tool_error and not self._any_succeeded:
            raise self._failure(
                f"every tool call failed, and the sub-agent said: {clipped(action.output, 300)}"
            )
        elif schema is None:
            return _Output(action.output)
        else:
            try:
                return _Output(parse_output(action.output, schema))
            except InputError as error:
                faults = [f"{error.message}: {fault}" for fault in error.faults]
        if last:
            raise self._failure(f"the sub-agent's last turn failed: {'; '.join(faults)}")
        self._end_turn("; ".join(faults))
        self._conversation.respond(action.reply, paragraphs(repair_request(faults), remark))
        return None

    async def _act(self, action: Action, remark: str) -> _Output | None:
        for call in action.calls:
            self._count(call.tool, call.args)
        results = await self._call_all(action.calls)
        taken_over = self._task.failed_call.called.tool if self._task.failed_call else None
        for call, result in zip(action.calls, results, strict=True):
            if result.returned:
                self._observe(call.tool, result.returned)
                if call.tool == taken_over and result.error is None:
                    return _Output(result.returned.value)
            elif result.error and not self._is_internal(call.tool):
                self._tool_error = f"{call.tool}: {result.error}"
        failed = all(result.error for result in results)
        self._end_turn(f"{action.calls[-1].tool}: {results[-1].error}" if failed else None)

        gist = "; ".join(
            f"{clipped(str(call), 120)} -> {clipped(_gist(result), 120)}"
            for call, result in zip(action.calls, results, strict=True)
        )
        messages = self._actions.turn(
            action, [result.text for result in results], remark, self._offers(last=False)
        )
        self._conversation.history.add(messages, gist, failed=failed)
        return None

    async def _call_all(self, calls: list[Call]) -> list[_Result]:
        """Run the calls side by side. One that has to wait for a person lets the others finish first."""
        outcomes: dict[int, ev.ToolReturned | Suspended | GoalgraphError] = {}

        async def run(index: int, call: Call) -> None:
            try:
                outcomes[index] = await self._kit.toolbox.call(
                    self._scope,
                    call.id,
                    call.tool,
                    call.args,
                    retries=self._task.step.retries,
                    only=self._only,
                )
            except (Suspended, GoalgraphError) as interruption:
                outcomes[index] = interruption

        async with anyio.create_task_group() as group:
            for index, call in enumerate(calls):
                if not call.error and not self._is_internal(call.tool):
                    group.start_soon(run, index, call)
        for outcome in outcomes.values():
            if isinstance(outcome, GoalgraphError):
                raise outcome
        waits = [outcome for _, outcome in sorted(outcomes.items()) if isinstance(outcome, Suspended)]
        if waits:
            raise Suspended(list(dict.fromkeys(question for wait in waits for question in wait.questions)))
        returns = {index: value for index, value in outcomes.items() if not isinstance(value, BaseException)}
        return [self._result(call, returns.get(index)) for index, call in enumerate(calls)]

    def _result(self, call: Call, returned: ev.ToolReturned | None) -> _Result:
        excerpts = self._conversation.excerpts
        if returned:
            error = None if returned.outcome == "ok" else returned.error or returned.outcome
            return _Result(result_text(excerpts, call.tool, returned), error, returned)
        if call.error:
            return _Result(f"Error: the call was not run: {call.error}", call.error)
        try:
            return _Result(excerpts.read(call.args))
        except ValueError as fault:
            return _Result(f"Error: {fault}", str(fault))

    def _count(self, tool: str, args: dict[str, Any]) -> None:
        call = f"{tool} {json.dumps(args, sort_keys=True, ensure_ascii=False)}"
        self._times_called[call] += 1
        if self._times_called[call] == _SAME_CALLS:
            raise self._failure(f"the sub-agent made the same call {_SAME_CALLS} times: {clipped(call, 200)}")

    def _observe(self, tool: str, returned: ev.ToolReturned) -> None:
        if returned.outcome == "ok":
            self._any_succeeded |= tool != search_tools.name  # finding a tool is not yet using one
        else:
            self._tool_error = f"{tool}: {returned.error or returned.outcome}"
        if returned.unknown:
            self._unknown_outcome = f"the outcome of a call of {tool} is unknown: it may have taken effect"

    def _end_turn(self, fault: str | None) -> None:
        self._failed_turns = self._failed_turns + 1 if fault else 0
        if self._failed_turns == _FAILED_TURNS:
            raise self._failure(f"the sub-agent had {_FAILED_TURNS} failed turns in a row; the last: {fault}")

    def _failure(self, message: str) -> WorkError:
        """The replanner and the user see only this, so it carries the errors behind it."""
        first = self._task.failed_call
        first_error = f"{first.called.tool}: {first.returned.error}" if first and first.returned else ""
        last_error = "" if self._any_succeeded else self._tool_error
        causes = dict.fromkeys((first_error, last_error, self._unknown_outcome))
        behind = "; ".join(clipped(cause, 1000) for cause in causes if cause and cause not in message)
        return WorkError(clipped(message, 2000) + (f" ({behind})" if behind else ""))


def _permitted(kit: Kit, own: list[str] | None, specialists: list[str] | None) -> list[str] | None:
    """A step may narrow its specialist's tools, but never widen them."""
    if own is None or specialists is None:
        return specialists if own is None else own
    allowed = {tool.name for tool in kit.toolbox.matching(specialists)}
    return [tool.name for tool in kit.toolbox.matching(own) if tool.name in allowed]


def _gist(result: _Result) -> str:
    if result.error:
        return f"error: {result.error}"
    return as_text(result.returned.value) if result.returned else "read"
