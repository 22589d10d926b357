"""The sub-agent of one step: think, call tools, observe, repeat.

It fails when it gives up, makes the same call four times, has three failed turns in a row or runs out of
turns. Prose can't hide a failure: if it called tools and none succeeded, what it then says is not an output.
"""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import count
from typing import TYPE_CHECKING, Any

import anyio

from goalgraph.agent.actions import Action, Call, JsonActions, NativeActions, unwrapped
from goalgraph.agent.audience import audience_of
from goalgraph.agent.briefing import advice, information_section, result_text, task_text
from goalgraph.agent.controls import (
    CALL_TOOL,
    CONTROLS,
    GIVE_UP,
    HANDOVER_TOPIC,
    ONLY_LOOKING,
    RETURN_RESULT,
    TEAM_TAG,
)
from goalgraph.agent.conversation import CUT_OFF, Conversation, repair_request
from goalgraph.agent.excerpts import READ_OUTPUT
from goalgraph.agent.limits import sandbox_limits, step_limits
from goalgraph.agent.prompting import paragraphs, prompt
from goalgraph.agent.remarks import call_remarks
from goalgraph.agent.schemas import ANY_VALUE, parse_output, schema_violations
from goalgraph.agent.streaming import AnswerStream
from goalgraph.agent.takeover import Takeover
from goalgraph.agent.tool_choice import step_tools
from goalgraph.agent.turn_tools import TurnTools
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

_SAME_CALLS = 4
_FAILED_TURNS = 3
_LAST_TURN = "The next turn is your last. Reply with the output, or call give_up."


async def run_agent(scope: Scope, kit: Kit, task: Task) -> Any:
    """The step's output. Raises WorkError."""
    return await _Agent(scope, kit, task).run()


@dataclass(frozen=True)
class _Result:
    call: Call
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
        self._only = kit.permitted_tools(task.step.tools, task.step.agent)
        key = f"retry-{digest(task.lesson, 12)}" if task.lesson else "turn"
        self._turn_tools = None
        if specialist and specialist.choose_tools:
            self._turn_tools = TurnTools(
                scope, kit, specialist.choose_tools, self._only, task.description, key
            )
        self._conversation = conversation = Conversation(
            scope,
            kit,
            "executor",
            key,
            choice=specialist.model if specialist else None,
            retries=task.step.retries,
            calls_tools=True,
        )
        self._actions = (NativeActions if conversation.traits.native_tools else JsonActions)(conversation)
        self._audience = audience_of(scope, kit, task)
        self._takeover = Takeover.of(task, kit, small=conversation.traits.small)
        self._schema = task.step.output_schema
        if self._schema is None and self._takeover:
            self._schema = self._takeover.output_schema
        topic = f"{task.step.tool or task.step.tool_hint} {clipped(task.description, 2000)}"
        self._tools = step_tools(conversation, kit, topic, self._only)
        self._stream = None
        # Nobody may see an answer before the hook has.
        if self._audience.is_user and not kit.toolbox.hooks.on_answer:
            is_repeat = bool(scope.past.model_calls) or len(scope.record.revisions) > 1
            self._stream = AnswerStream(scope, follows_another=is_repeat)
        self._times_called: Counter[str] = Counter()
        self._last_values: dict[str, Any] = {}  # of the calls of a team's tools
        self._failed_turns = 0
        self._any_succeeded = False
        self._tool_error = ""  # of the last real call that failed
        self._unknown_outcome = ""
        self._latest: list[_Result] = []  # of the last turn with real calls
        self._found: list[str] = []  # the names that `search_tools` has returned
        self._may_read = False  # whether `read_output` is on offer
        if task.failed_call and task.failed_call.returned:
            self._count(task.failed_call.called.tool, task.failed_call.called.args)
            self._observe(task.failed_call.called.tool, task.failed_call.returned)

    async def run(self) -> Any:
        shown = ""
        try:
            output = self._conversation.images.restored(await self._take_turns())
            shown = as_text(output)
            return output
        finally:
            if self._stream:
                self._stream.settle(shown)

    async def _take_turns(self) -> Any:
        own_turns = self._specialist.max_turns if self._specialist else None
        most_turns, conversation = own_turns or self._kit.goal.limits.max_turns, self._conversation
        informed = conversation.next_call_time
        await self._open(last=most_turns == 1)
        for turn in count(1):
            last, now = turn == most_turns, conversation.next_call_time
            if turn > 1 and (news := information_section(self._scope.record, after=informed, until=now)):
                conversation.history.append_to_last(news)
            informed = now
            if self._turn_tools and (choice := await self._turn_tools.choose(turn)):
                conversation.history.append_to_last(choice)
            action = await self._actions.next(self._offers(last), self._finishing_schema(last), self._stream)
            self._heed_giving_up(action)
            if action.calls and last and not self._has(action, RETURN_RESULT):
                break
            remark = _LAST_TURN if turn + 1 == most_turns else ""
            if action.calls and not action.reply.cut_off:
                output = await self._act(action, remark)
            else:
                output = self._finish(action, remark, last)
            if output:
                return output.value
            if last:
                break
            if self._stream:
                self._stream.settle("")
        limit = "its own max_turns" if own_turns else "limits.max_turns"
        raise self._failure(f"the sub-agent used up its {most_turns} turns ({limit})")

    async def _open(self, *, last: bool) -> None:
        conversation, kit, audience = self._conversation, self._kit, self._audience
        small = conversation.traits.small
        rules = paragraphs(
            prompt("agent", "agent_small") if small else self._rules(),
            self._specialist.instructions if self._specialist else "",
            *(adviser.answer_rules for adviser in kit.advisers),
        )
        # It is told what the planner and the writer are if it stands in for the writer, or if no planner
        # wrote its task and could pass that on.
        is_unplanned = kit.goal.plan is not None or "/" in (self._task.step.agent or "")
        is_advised = is_unplanned or (audience.is_user and not small)
        task = paragraphs(
            await advice(self._scope, kit) if is_advised else "",
            task_text(
                conversation,
                kit,
                self._task,
                audience,
                self._takeover.briefing(conversation.excerpts) if self._takeover else "",
                "" if small else step_limits(kit, self._task.step, self._tools),
            ),
        )
        self._may_read = bool(self._tools or conversation.excerpts.tools)
        conversation.excerpts.readable = self._may_read or small
        conversation.open(*self._actions.opening(rules, self._offers(last), task))

    def _rules(self) -> str:
        lines = (
            prompt("agent", "for_user" if self._audience.is_user else "for_steps"),
            prompt("agent", "with_tools") if self._tools else "",
            sandbox_limits(self._kit, self._tools),
            prompt("agent", "agent"),
        )
        return "\n".join(filter(None, lines))

    def _offers(self, last: bool) -> list[ToolSpec]:
        """Native tools are the same in every turn, since providers bind caches and thinking to them."""
        conversation = self._conversation
        native, small = conversation.traits.native_tools, conversation.traits.small
        if last and not native:
            return [GIVE_UP]
        tools: list[ToolSpec] = [*self._tools]
        if not native:
            known = self._kit.toolbox.tools
            found = (known[name] for name in self._found if name in known)
            tools = list(dict.fromkeys([*tools, *found]))
        wanted = {
            # A small model takes `give_up` for one more tool to try, so it gets it only after a failure.
            GIVE_UP.name: native or not small or self._tool_error,
            RETURN_RESULT.name: self._tools and not small and not self._is_denied(RETURN_RESULT),
            ONLY_LOOKING.name: self._takeover and self._takeover.ends_at_success and not small,
            CALL_TOOL.name: native and search_tools in self._tools,
            READ_OUTPUT.name: self._may_read if native else conversation.excerpts.tools,
        }
        controls = (GIVE_UP, RETURN_RESULT, ONLY_LOOKING, CALL_TOOL, READ_OUTPUT)
        return tools + [tool for tool in controls if wanted[tool.name] and self._is_internal(tool.name)]

    def _is_internal(self, name: str) -> bool:
        return name in CONTROLS and name not in self._kit.toolbox.tools

    def _is_denied(self, control: ToolSpec) -> bool:
        return any(fnmatchcase(control.name, entry) for entry in self._kit.goal.deny)

    def _has(self, action: Action, control: ToolSpec) -> bool:
        return self._is_internal(control.name) and any(call.tool == control.name for call in action.calls)

    def _finishing_schema(self, last: bool) -> dict[str, Any] | None:
        if self._tool_error and not self._any_succeeded and not last:
            return None
        if self._audience.wants_verdict and self._conversation.traits.small:
            return {"enum": ["yes", "no"]}
        # Held to a string, a compact model begins a list inside it and ends it at the first quotation mark.
        return self._schema or (ANY_VALUE if self._conversation.traits.compact else {"type": "string"})

    def _heed_giving_up(self, action: Action) -> None:
        for call in action.calls:
            if call.tool == GIVE_UP.name and self._is_internal(call.tool):
                reason = as_text(call.args.get("reason") or "no reason was given")
                raise self._failure(f"the sub-agent gave up: {reason}")

    def _finish(self, action: Action, remark: str, last: bool) -> _Output | None:
        """The output of a turn without calls to make or, if it won't do, a request for another."""
        schema = self._schema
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
        elif named := self._value_in_words(action.output):
            return named
        elif self._takeover and not self._takeover.accepts_words:
            if self._conversation.traits.small or self._failed_turns:
                raise self._failure(
                    f"no call did the job, and the sub-agent said: {clipped(action.output, 300)}"
                )
            faults = [self._takeover.rule]
        elif fault := self._audience.fault(action.output):
            faults = [fault]
        elif schema is None:
            return _Output(self._audience.fitted(action.output))
        else:
            try:
                return _Output(parse_output(action.output, schema))
            except InputError as error:
                faults = [f"{error.message}: {fault}" for fault in error.faults]
                if self._task.step.output_schema is None:
                    faults = [f"later steps need a JSON {schema['type']} and nothing else, as the tool gives"]
        if last:
            raise self._failure(f"the sub-agent's last turn failed: {'; '.join(faults)}")
        self._end_turn("; ".join(faults))
        self._conversation.respond(action.reply, paragraphs(repair_request(faults), remark))
        return None

    def _value_in_words(self, words: str) -> _Output | None:
        """In a takeover, words that are a call's value say which call it is that did the job."""
        if not self._takeover or (self._takeover.accepts_words and self._schema is not None):
            return None
        values = (each.returned.value for each in self._latest if each.returned and not each.error)
        return next((_Output(value) for value in values if as_text(value) == words), None)

    async def _act(self, action: Action, remark: str) -> _Output | None:
        wraps = self._is_internal(CALL_TOOL.name)
        calls = [
            unwrapped(c) if wraps and c.tool == CALL_TOOL.name and not c.error else c for c in action.calls
        ]
        if self._turn_tools:
            calls = [self._turn_tools.checked(call) for call in calls]
        marks = [name for name in (RETURN_RESULT.name, ONLY_LOOKING.name) if self._is_internal(name)]
        for call in calls:
            if call.tool not in marks:
                self._count(call.tool, call.args)
        results = await self._call_all(calls)
        is_look = self._has(action, ONLY_LOOKING)
        real = [result for result in results if not self._is_internal(result.call.tool)]
        self._latest = real or self._latest
        for result in real:
            if result.returned:
                self._observe(result.call.tool, result.returned, is_look=is_look)
            else:
                self._tool_error = f"{result.call.tool}: {result.error}"
            if result.returned and self._turn_tools:
                self._turn_tools.observe(result.call.tool, result.call.args, result.returned)
        if handed_over := self._heed_team(real):
            return handed_over
        if self._has(action, RETURN_RESULT):
            try:
                return self._returned_result()
            except ValueError as fault:
                results = [
                    _Result(each.call, f"Error: {fault}", str(fault))
                    if each.call.tool == RETURN_RESULT.name
                    else each
                    for each in results
                ]
        elif self._takeover and not is_look:
            succeeded = [(each.call, each.returned) for each in real if each.returned and not each.error]
            if mended := self._takeover.mended(succeeded):
                return _Output(mended.value)
        work = [result for result in results if result.call.tool not in marks] or results
        failed = all(result.error for result in work)
        self._end_turn(f"{work[-1].call.tool}: {work[-1].error}" if failed else None)

        gist = "; ".join(
            f"{clipped(str(each.call), 120)} -> {clipped(self._gist(each), 120)}" for each in work
        )
        messages = self._actions.turn(
            action, [result.text for result in results], remark, self._offers(last=False)
        )
        self._conversation.history.add(messages, gist, failed=failed)
        return None

    def _gist(self, result: _Result) -> str:
        if result.error:
            return f"error: {result.error}"
        if result.returned is None:
            return "read"
        # Without its bracket a mark is only a name, and so brings no image back into the request.
        return self._conversation.excerpts.text_of(result.returned.value).replace("[image ", "(image ")

    def _heed_team(self, results: list[_Result]) -> _Output | None:
        """The output, if a call has handed the task over. News from the team resets a call's count."""
        scope = self._scope
        for result in results:
            tool = self._kit.toolbox.tools.get(result.call.tool)
            if tool and TEAM_TAG in tool.tags and result.returned and not result.error:
                value, call = result.returned.value, _call_text(result.call.tool, result.call.args)
                mark = (HANDOVER_TOPIC, scope.step, scope.attempt, result.returned.call)
                if any((n.topic, n.step, n.attempt, n.data) == mark for n in scope.record.notes):
                    return _Output(value)
                if value != self._last_values.get(call):
                    self._times_called[call], self._last_values[call] = 1, value
        return None

    def _returned_result(self) -> _Output:
        """The value of the latest call, or a list if a turn made several. Raises ValueError for the model."""
        latest = self._latest
        if not latest or any(result.call.tool == search_tools.name for result in latest):
            raise ValueError("there is no call whose value could be the output")
        if any(result.error or (result.returned and result.returned.unknown) for result in latest):
            raise ValueError("a call did not succeed, so the step goes on")
        if len(latest) > 1 and self._takeover:
            raise ValueError("it is unclear which call did the job: send return_result beside only that one")
        values = [result.returned.value for result in latest if result.returned]
        value, schema = values[0] if len(values) == 1 else values, self._task.step.output_schema
        if schema is not None and (faults := schema_violations(value, schema)):
            raise ValueError(f"that value does not fit the schema, so write the output: {'; '.join(faults)}")
        if fault := self._audience.fault(as_text(value)):
            raise ValueError(f"that value can't be the output: {fault}")
        return _Output(self._audience.fitted(value) if isinstance(value, str) else value)

    async def _call_all(self, calls: list[Call]) -> list[_Result]:
        """Run the calls side by side. One that has to wait for a person lets the others finish first."""
        outcomes: dict[int, ev.ToolReturned | Suspended | GoalgraphError] = {}

        async def run(index: int, call: Call) -> None:
            try:
                outcomes[index] = await self._kit.toolbox.call(
                    self._scope,
                    call.id,
                    call.tool,
                    self._conversation.images.restored(call.args),
                    retries=self._task.step.retries,
                    only=self._turn_tools.allowed if self._turn_tools else self._only,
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
            text = result_text(excerpts, call.tool, returned)
            text += call_remarks(excerpts, self._conversation.scope, returned.call)
            return _Result(call, text, error, returned)
        if call.error:
            return _Result(call, f"Error: the call was not run: {call.error}", call.error)
        try:
            return _Result(call, excerpts.read(call.args) if call.tool == READ_OUTPUT.name else "Noted.")
        except ValueError as fault:
            return _Result(call, f"Error: {fault}", str(fault))

    def _count(self, tool: str, args: dict[str, Any]) -> None:
        call = _call_text(tool, args)
        self._times_called[call] += 1
        if self._times_called[call] == _SAME_CALLS:
            raise self._failure(f"the sub-agent made the same call {_SAME_CALLS} times: {clipped(call, 200)}")

    def _observe(self, tool: str, returned: ev.ToolReturned, *, is_look: bool = False) -> None:
        if returned.outcome == "ok" and tool == search_tools.name:  # finding a tool is not yet using one
            items = returned.value if isinstance(returned.value, list) else ()
            self._found += (str(item.get("name")) for item in items if isinstance(item, dict))
        elif returned.outcome == "ok":
            self._any_succeeded |= not (is_look and self._takeover)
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


def _call_text(tool: str, args: dict[str, Any]) -> str:
    return f"{tool} {json.dumps(args, sort_keys=True, ensure_ascii=False)}"
