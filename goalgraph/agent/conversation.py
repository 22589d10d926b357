"""An exchange with the model of one role: numbered calls, a bounded history, and repair of faulty replies."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from goalgraph.agent.excerpts import EXCERPT_CHARS, READ_OUTPUT, Excerpts, excerpt_size
from goalgraph.agent.history import History, size
from goalgraph.agent.images import Images
from goalgraph.agent.json_text import Unreadable, find_json
from goalgraph.agent.prompting import assistant, bullets, section, to_json, tool_list, user
from goalgraph.errors import InputError, WorkError
from goalgraph.events import RunFinished, StepDone, ToolReturned
from goalgraph.models.calls import OnText
from goalgraph.models.protocol import BYTES_PER_TOKEN, ContextOverflow, Message, ToolSpec, count_tokens
from goalgraph.record.scope import Scope
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.models.protocol import Reply


REPAIRS = 2
CUT_OFF = "the reply was cut off by the token limit before its end; write a shorter one"

_PROMPT_SHARE = 0.75  # of the context window; the rest is for the reply
_FULLEST = 0.9  # the share beyond which a prompt that can't be shortened is refused
_LIKELY_SHARE = 0.75  # of an estimate of tokens, which errs on the high side
_MOST_SHRINKS = 4
_MOST_READS = 8
_MOST_FAULTS = 20


class Conversation:
    """The messages exchanged with one model for one purpose.

    `key` must be the same whenever the work is entered again, and differ from all others in the scope.
    """

    def __init__(
        self,
        scope: Scope,
        kit: Kit,
        role: str,
        key: str,
        *,
        choice: Any = None,
        retries: int | None = None,
        calls_tools: bool = False,
    ) -> None:
        self.scope = scope
        self.traits = kit.models.traits(role, choice)
        self.fresh = False  # whether the last reply came from the model just now, and not from the record
        self._models, self._role, self._key = kit.models, role, key
        self._choice, self._retries = choice, retries
        self.room = int(self.traits.context_tokens * _PROMPT_SHARE)  # tokens for a request
        self._calls = 0
        self._goal, self._calls_tools = kit.goal.goal, calls_tools
        self._instructions = section("The user's standing instructions", kit.goal.instructions.strip())
        self._tools: list[ToolSpec] | None = None  # what `valid_reply` offers
        usual = EXCERPT_CHARS if self.traits.small else excerpt_size(self.traits.context_tokens)
        chosen = kit.goal.limits.excerpt_chars
        most = min(chosen, self.room_for_outputs) if chosen else min(usual, self.room)
        helper = "a sub-agent" if role != "executor" and kit.models.traits("executor").vision else ""
        self.images = Images(
            can_see=self.traits.vision, who=role, helper=helper, sources=lambda: _values_of(scope, kit)
        )
        self.excerpts = Excerpts(most, readable=calls_tools or self.traits.native_tools, images=self.images)

    @property
    def room_for_outputs(self) -> int:
        """The characters that the outputs in an opening may take together: half of the prompt."""
        return self.room * BYTES_PER_TOKEN // 2

    @property
    def last_key(self) -> str:
        return f"{self._key}:{self._calls}"

    @property
    def next_call_time(self) -> float:
        """When the next call was made, if the work is being entered again. Otherwise, now."""
        earlier = self.scope.past.model_calls.get(f"{self._key}:{self._calls + 1}")
        return earlier.called.at if earlier else self.scope.recorder.now()

    def fix_tools(self, names: Collection[str]) -> None:
        """Offer just these tools from now on, as a conversation that this one continues did."""
        self.excerpts.readable = READ_OUTPUT.name in names
        self._tools = [READ_OUTPUT] if self.excerpts.readable else []

    def open(self, *messages: Message) -> None:
        """Begin with these messages, of which the first is the system's and gets the goal's `instructions`.

        `read_output` is on offer throughout if they hold an excerpt.
        """
        first, *others = messages
        if not first["content"].endswith(self._instructions):  # a conversation that goes on has them already
            first = {**first, "content": f"{first['content']}\n\n{self._instructions}"}
        self.history = History([first, *others], self.excerpts, self._goal)
        if self._tools is None and not self._calls_tools:
            self.history.messages(self.room)  # it may have to shorten the opening
            self.fix_tools([tool.name for tool in self.excerpts.tools])

    async def reply(
        self,
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        on_text: OnText | None = None,
    ) -> Reply:
        """The next reply. If the provider finds the request too long, it is shrunk and sent again."""
        self._calls += 1
        tool_tokens = count_tokens(tool_list(tools))
        messages = self.history.messages(self.room - tool_tokens)
        self._check_fit(size(messages) + tool_tokens)
        shrinks = 0
        while True:
            key = self.last_key + "~" * shrinks
            earlier = self.scope.past.model_calls.get(key)
            self.fresh = earlier is None or earlier.replied is None
            sent = await self.images.attached(messages)
            while self.images.warnings:
                Scope(self.scope.recorder).note(self.images.warnings.pop(0), "warning", "model")
            try:
                return await self._models.call(
                    self.scope,
                    self._role,
                    key,
                    sent,
                    tools=tools,
                    schema=schema,
                    on_text=on_text,
                    choice=self._choice,
                    retries=self._retries,
                )
            except ContextOverflow:
                refused, shrinks = size(messages), shrinks + 1
                self.room = refused // 2 + tool_tokens
                messages = self.history.messages(refused // 2)
                if shrinks > _MOST_SHRINKS or size(messages) >= refused:
                    raise

    def _check_fit(self, estimate: int) -> None:
        """Some servers cut a long prompt without a word, so one that can't fit is never sent."""
        tokens, window = int(estimate * _LIKELY_SHARE), self.traits.context_tokens
        if tokens > window * _FULLEST:
            raise WorkError(
                f"the {self._role}'s request needs about {tokens:,} tokens and room for a reply, but its "
                f"model's context window is {window:,}. The goal and the task are never cut: shorten them, "
                "or set the model's `context_tokens` if its window is larger"
            )

    def respond(self, reply: Reply, text: str, *, failed: bool = True) -> None:
        """Answer a reply in words. Its tool calls are not run, so they go back as plain text."""
        plain = reply.text.strip() and not reply.tool_calls
        said = reply.message if plain else assistant(reply_text(reply).strip() or "(nothing)")
        self.history.add([said, user(text)], text, failed=failed)

    def ask_for_changes(self, wishes: str) -> None:
        """Send the last reply of `valid_reply` back with a reviewer's wishes."""
        request = f"A reviewer asks for changes:\n{wishes}\nSend the whole reply again."
        self.respond(self._last_reply, request, failed=False)

    async def valid_reply(
        self,
        read: Callable[[Reply], Any],
        *,
        schema: dict[str, Any] | None = None,
        on_text: OnText | None = None,
        on_refusal: Callable[[list[str], str], None] | None = None,
    ) -> Any:
        """Ask until `read`, which may be async, accepts a reply, and return what it made of that reply.

        A reply for which it raises InputError goes back to the model with the faults, twice at most. Then
        that error is raised. `on_refusal` hears of each refusal once, however often the work is entered.
        """
        repairs = 0
        while True:
            self._last_reply = reply = await self._reply_after_reading(schema, on_text)
            try:
                if reply.cut_off:
                    raise InputError(CUT_OFF)
                value = read(reply)
                return await value if isawaitable(value) else value
            except InputError as error:
                faults = error.faults or [error.message]
                if on_refusal and self.fresh:
                    on_refusal(faults, reply_text(reply))
                if repairs == REPAIRS:
                    raise InputError(error.message, faults) from None
                repairs += 1
                self.respond(reply, repair_request(faults))

    async def _reply_after_reading(self, schema: dict[str, Any] | None, on_text: OnText | None) -> Reply:
        """The next reply that is not a request for more of a shortened output."""
        reads = 0
        while True:
            if on_text and self._calls:
                on_text("", True)
            tools = self._tools or ()
            # Some providers refuse tools and a schema together. The prompt describes the form as well.
            reply = await self.reply(tools, None if tools else schema, on_text)
            names = {call.name for call in reply.tool_calls}
            if names != {READ_OUTPUT.name} or reply.cut_off or reads == _MOST_READS:
                return reply
            reads += 1
            results = [tool_message(call.id, self._read(call.args, reads)) for call in reply.tool_calls]
            self.history.add([reply.message, *results], f"{READ_OUTPUT.name} {reply_text(reply)}")

    def _read(self, args: dict[str, Any], reads: int) -> str:
        try:
            text = self.excerpts.read(args)
        except ValueError as error:
            text = f"Error: {error}"
        return text if reads < _MOST_READS else f"{text}\nNo more can be read. Reply now."


def _values_of(scope: Scope, kit: Kit) -> Iterator[Any]:
    """The context, and every output and result so far, those of replaced steps too."""
    yield kit.goal.context
    for event in scope.record.events:
        if type(event) is StepDone:
            yield event.output
        elif type(event) is ToolReturned:
            yield event.value


def retry_mark(scope: Scope) -> str:
    """A suffix for call keys, so that resuming a failed run asks again and does not reuse bad replies."""
    ends = (event.status for event in scope.record.events if type(event) is RunFinished)
    failures = sum(status in ("failed", "partial") for status in ends)
    return f"-try{failures + 1}" if failures else ""


def tool_message(call_id: str, content: str) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def repair_request(faults: list[str]) -> str:
    shown = bullets(clipped(fault, 1000) for fault in faults[:_MOST_FAULTS])
    return f"That reply can't be used:\n{shown}\nSend the whole reply again, with this put right."


def reply_text(reply: Reply) -> str:
    """All that a reply says, the arguments of its tool calls included."""
    return "\n".join([reply.text, *(to_json(call.args) for call in reply.tool_calls if call.args)]).strip()


def json_in(reply: Reply, wanted: Callable[[Any], bool], what: str) -> Any:
    """The wanted JSON value in a reply's text or tool call. Raises InputError."""
    try:
        return find_json(reply_text(reply), wanted, what)
    except Unreadable as error:
        raise InputError(str(error)) from None
