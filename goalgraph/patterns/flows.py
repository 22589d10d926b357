"""Patterns whose steps are known before the run: `sequential`, `parallel` and `route`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from goalgraph.agent.prompting import prompt
from goalgraph.errors import InputError
from goalgraph.patterns.agents import with_role
from goalgraph.patterns.base import Member, Pattern, checked_name, control_tool, member, members
from goalgraph.patterns.builder import BatchRunner, PlanBuilder, Template
from goalgraph.plan.references import as_text, literal
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError

_UNSURE = "unsure"


def sequential(*steps: Member, name: str = "sequential") -> Pattern:
    """Each member gets the output of the one before it."""
    return _Sequential(checked_name(name), members(steps, "sequential"))


def parallel(*branches: Member, merge: Member | None = None, name: str = "parallel") -> Pattern:
    """All members get the input at once. The list of their outputs is the output, or goes to `merge`."""
    fan_out = _Parallel(checked_name(name), members(branches, "parallel"))
    return fan_out if merge is None else _Sequential(name, [fan_out, member(merge)])


def route(
    classifier: Member,
    branches: Mapping[str, Member],
    *,
    default: Member | None = None,
    ask: bool = False,
    name: str = "route",
) -> Pattern:
    """The classifier names the branch that gets the input.

    If it names none of them, a person is asked (with `ask`), or else `default` runs, or else the step fails.
    """
    return _Route(checked_name(name), classifier, branches, default, ask)


class _Sequential(Pattern):
    def __init__(self, name: str, steps: list[Pattern]) -> None:
        self.name, self._steps = name, steps

    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        for step in self._steps:
            given = step._build(builder, given)
        return given


class _Parallel(Pattern):
    def __init__(self, name: str, branches: list[Pattern]) -> None:
        self.name, self._branches = name, branches

    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        return [branch._build(builder, given) for branch in self._branches]


class _Route(Pattern):
    def __init__(
        self, name: str, classifier: Member, branches: Mapping[str, Member], default: Member | None, ask: bool
    ) -> None:
        if not isinstance(branches, Mapping) or not branches:
            raise InputError("route needs its branches as a dict of labels and members")
        self.name, self._ask, self._has_default = name, ask, default is not None
        self._labels = [as_text(label) for label in branches]
        self._branches = members([*branches.values(), *[default] * self._has_default], "route")  # type: ignore[list-item]
        choices = [*self._labels, _UNSURE] if ask or self._has_default else self._labels
        role = prompt("patterns", "classifier").format(labels=", ".join(choices))
        self._classifier = with_role(
            member(classifier, idempotent=True), role, {"type": "string", "enum": choices}
        )

    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        namespace, label = builder.namespace, self._classifier._build(builder, given)

        async def choose(args: dict[str, Any], context: Context) -> int:
            return self._choose(BatchRunner(context, namespace), **args["input"])

        tool = namespace.generated_tool(
            self, self.name, lambda: control_tool(self.name, "Choose a branch.", choose)
        )
        about = literal(f"Choose one of {', '.join(self._labels)}")
        chosen = builder.call(
            self.name, tool, {"input": {"label": label, "subject": given}}, description=about
        )
        outputs = []
        for number, branch in enumerate(self._branches):
            with builder.only_if(chosen, number):
                outputs.append(branch._build(builder, given))
        tool = namespace.generated_tool(_pick, "pick", lambda: Tool(_pick, idempotent=True))
        args = {"chosen": chosen, "outputs": outputs}
        return builder.call(f"{self.name} result", tool, args, description="The chosen branch's output")

    def _choose(self, runner: BatchRunner, label: Any, subject: Any) -> int:
        """Return the index of the branch to run. The default branch comes after the labelled ones."""
        who = "the classifier"
        labels = ", ".join(self._labels)
        while (number := self._number_of(label)) is None and self._ask:
            question = f"Which of {labels} fits this?\n{as_text(subject)[:2000]}"
            answered = runner.scope.ask("ask", runner.next_key(), question)
            if answered.decision != "answer":
                break
            who, label = "a person", answered.value
        if number is not None:
            return int(runner.finish(f"{who} chose {self._labels[number]!r}", number))
        if not self._has_default:
            raise ToolError(
                f"{who} said {as_text(label)[:80]!r}, which is none of {labels}; there is no default"
            )
        return int(runner.finish("no branch fitted, so the default ran", len(self._labels)))

    def _number_of(self, label: Any) -> int | None:
        said = as_text(label)
        if said in self._labels:
            return self._labels.index(said)
        loose = [each.casefold() for each in self._labels]
        said = said.strip(" \n.\"'`*").casefold()
        return loose.index(said) if said in loose else None


async def _pick(chosen: int, outputs: list[Any]) -> Any:
    """The output of the branch that ran."""
    return outputs[chosen]
