"""The rules for a sub-agent that takes over a failed direct call: which of its calls is the step's output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from goalgraph.agent.briefing import result_text
from goalgraph.agent.prompting import to_json
from goalgraph.tools.call.stopped_commands import was_stopped

if TYPE_CHECKING:
    from goalgraph import events as ev
    from goalgraph.agent.actions import Call
    from goalgraph.agent.excerpts import Excerpts
    from goalgraph.agent.kit import Kit
    from goalgraph.agent.task import Task

# These do whatever they are told, so a call that succeeds may well be a look, and not the job.
_COMMANDS = ("shell", "python")
_QUERIES = ("query_table",)


@dataclass(frozen=True)
class Takeover:
    called: ev.ToolCalled
    returned: ev.ToolReturned
    small: bool
    declared_type: Any  # the JSON type that the failed tool says it returns, if it does

    @classmethod
    def of(cls, task: Task, kit: Kit, *, small: bool) -> Self | None:
        call = task.failed_call
        if not (call and call.returned):
            return None
        tool = kit.toolbox.tools.get(call.called.tool)
        return cls(call.called, call.returned, small, tool.arguments.returns.get("type") if tool else None)

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """What words must be read as, since code can take text for a number or a list: `2 * "1.5"`."""
        if self.declared_type in ("integer", "number", "boolean", "array"):
            return {"type": self.declared_type}
        return None

    @property
    def ends_at_success(self) -> bool:
        """Whether a successful call of the same tool is the output, unless it is marked as a look."""
        return self.called.tool not in (*_COMMANDS, *_QUERIES)

    @property
    def accepts_words(self) -> bool:
        """A command's exit status is what later steps rely on, and an account of its failure is none."""
        return self.called.tool not in _COMMANDS

    @property
    def rule(self) -> str:
        if self.ends_at_success:
            return (
                f"A successful call of {self.called.tool} ends this step with its value, unless you send "
                "only_looking beside it."
            )
        return (
            "Your calls take effect, but none becomes the output by itself. Send return_result beside the "
            "one that does the failed call's job, or just after it. If the failure is real, call give_up: "
            "later steps take any output for success."
        )

    def briefing(self, excerpts: Excerpts) -> str:
        tool, returned = self.called.tool, self.returned
        if was_stopped(returned):
            way_on = "Get the job done in that way, or give up."
        elif returned.unknown:
            way_on = "Don't do it again in other words. Find out whether it took effect, or give up."
        elif returned.outcome == "refused":
            way_on = "Heed the reason for the refusal, and don't get round it. If it leaves no way, give up."
        else:
            way_on = f"Call {tool} with arguments that do the same job, or find another way, or give up."
        args = excerpts.shortened("arguments", to_json(excerpts.images.marked(self.called.args)))
        return (
            f"This call was tried first: {tool} {args}\n"
            f"{result_text(excerpts, tool, returned)}\n{way_on}{'' if self.small else ' ' + self.rule}"
        )

    def mended(self, succeeded: list[tuple[Call, ev.ToolReturned]]) -> ev.ToolReturned | None:
        """The one among a turn's successful calls that surely did the failed call's job."""
        same_tool = [(call, returned) for call, returned in succeeded if call.tool == self.called.tool]
        for call, returned in same_tool:
            if call.args == self.called.args:
                return returned
        return same_tool[0][1] if len(same_tool) == 1 and self.ends_at_success else None
