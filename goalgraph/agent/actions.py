"""The two ways in which a model acts: native tool calls, or JSON that a schema constrains."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from goalgraph.agent.controls import CONTROLS
from goalgraph.agent.conversation import Conversation, json_in, tool_message
from goalgraph.agent.prompting import (
    assistant,
    paragraphs,
    prompt,
    section,
    system,
    to_json,
    tool_list,
    user,
    worked_examples,
)
from goalgraph.agent.schemas import arguments_schema, bounded, closed_object, embedded
from goalgraph.errors import InputError
from goalgraph.models.protocol import Message, ToolSpec, read_arguments
from goalgraph.plan.references import as_text

if TYPE_CHECKING:
    from goalgraph.models.calls import OnText
    from goalgraph.models.protocol import Reply

_SMALL_CALLS = 6


@dataclass(frozen=True)
class Call:
    id: str
    tool: str
    args: dict[str, Any]
    error: str | None = None  # why its arguments could not be read

    def __str__(self) -> str:
        return f"{self.tool} {to_json(self.args)}"


@dataclass(frozen=True)
class Action:
    """One turn of a model: calls to make or, without any, its output."""

    reply: Reply
    calls: list[Call] = field(default_factory=list)
    output: str = ""
    fault: str = ""  # why it could not be read


class NativeActions:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def opening(self, rules: str, tools: Sequence[ToolSpec], task: str) -> list[Message]:
        small = self._conversation.traits.small
        return [system(rules, prompt("agent", "native_actions") if small else ""), user(task)]

    async def next(
        self, tools: Sequence[ToolSpec], output_schema: dict[str, Any] | None, on_text: OnText | None
    ) -> Action:
        """`output_schema` is None while the model may not finish, which only a grammar can enforce."""
        reply = await self._conversation.reply(tools, on_text=on_text)
        calls = [Call(call.id, call.name, call.args, call.error) for call in reply.tool_calls]
        return Action(reply, calls, reply.text.strip())

    def turn(
        self, action: Action, results: list[str], remark: str, tools: Sequence[ToolSpec]
    ) -> list[Message]:
        answers = [tool_message(call.id, text) for call, text in zip(action.calls, results, strict=True)]
        if remark:  # not a message of its own: some providers allow no user message after a tool's
            answers[-1]["content"] += f"\n\n{remark}"
        return [action.reply.message, *answers]


class JsonActions:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._small = conversation.traits.small
        self._described: set[str] = set()

    def opening(self, rules: str, tools: Sequence[ToolSpec], task: str) -> list[Message]:
        instructions = paragraphs(rules, prompt("agent", "json_actions"))
        # Without examples a compact model, too, makes up what a tool would have said.
        if self._small or (self._conversation.traits.compact and any(t.name not in CONTROLS for t in tools)):
            request = "\n".join(filter(None, [self._describe("Tools", tools), task]))
            return [system(instructions), *worked_examples("agent"), user(request)]
        return [system(instructions, self._describe("Tools", tools)), user(task)]

    async def next(
        self, tools: Sequence[ToolSpec], output_schema: dict[str, Any] | None, on_text: OnText | None
    ) -> Action:
        """Nothing is streamed, since the output comes wrapped in JSON."""
        reply = await self._conversation.reply(schema=_action_schema(tools, output_schema, self._small))
        try:
            data = json_in(reply, _is_action, 'JSON object with "calls" or "answer"')
        except InputError as error:
            if "{" not in reply.text:  # a server that ignored the schema; plain words are an output
                return Action(reply, output=reply.text.strip())
            return Action(reply, fault=error.message)
        written = data.get("calls") or ([data] if "tool" in data else [])
        if not written:
            return Action(reply, output="" if data.get("answer") is None else as_text(data["answer"]))
        if not isinstance(written, list) or not all(isinstance(call, dict) for call in written):
            return Action(reply, fault='"calls" must be a list of objects with "tool" and "args"')
        distinct = {to_json(call): call for call in written}.values() if self._small else written
        key = self._conversation.last_key
        return Action(reply, [_call(f"{key}.{index}", call) for index, call in enumerate(distinct, 1)])

    def turn(
        self, action: Action, results: list[str], remark: str, tools: Sequence[ToolSpec]
    ) -> list[Message]:
        return [
            assistant(action.reply.text),
            user("\n".join(results), self._describe("More tools", tools), remark),
        ]

    def _describe(self, title: str, tools: Sequence[ToolSpec]) -> str:
        """Those of the tools that the model has not been told of."""
        new = [tool for tool in tools if tool.name not in self._described]
        self._described.update(tool.name for tool in new)
        return section(title, tool_list(new, brief=self._small))


def _is_action(value: Any) -> bool:
    return isinstance(value, dict) and not {"calls", "answer", "tool"}.isdisjoint(value)


def unwrapped(call: Call) -> Call:
    """The call that a call of `call_tool` stands for."""
    args = call.args.get("args") or {}
    try:
        args = read_arguments(args) if isinstance(args, str) else args
    except ValueError as error:
        return Call(call.id, str(call.args.get("name")), {}, f'"args" is not a JSON object: {error}')
    return _call(call.id, {"tool": call.args.get("name"), "args": args})


def _call(call_id: str, written: dict[str, Any]) -> Call:
    args = written.get("args") or {}
    if isinstance(args, dict):
        return Call(call_id, str(written.get("tool")), args)
    return Call(call_id, str(written.get("tool")), {}, '"args" must be an object')


def _action_schema(
    tools: Sequence[ToolSpec], output_schema: dict[str, Any] | None, small: bool
) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    calls = [
        closed_object(
            {
                "tool": {"const": tool.name},
                "args": arguments_schema(tool.parameters, f"t{index}", definitions),
            }
        )
        for index, tool in enumerate(tools)
    ]
    listed: dict[str, Any] = {"type": "array", "items": {"anyOf": calls}, "minItems": 1}
    if small:
        listed = bounded({**listed, "maxItems": _SMALL_CALLS})
    forms = [closed_object({"calls": listed})] if calls else []
    if output_schema is not None:
        forms.append(closed_object({"answer": embedded(output_schema, "answer", definitions)}))
    return {"anyOf": forms, **({"$defs": definitions} if definitions else {})}
