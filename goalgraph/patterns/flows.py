"""Patterns whose steps are known before the run: `sequential`, `parallel`, `for_each` and `route`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from goalgraph.agent.prompting import prompt
from goalgraph.errors import InputError
from goalgraph.patterns.agents import with_role
from goalgraph.patterns.base import Member, Pattern, checked_name, control_tool, member, members
from goalgraph.patterns.builder import ITEM, BatchRunner, PlanBuilder, Template
from goalgraph.plan.references import as_text, data_in, fill, literal, whole_reference
from goalgraph.plan.steps import Step
from goalgraph.plan.verdicts import is_yes_or_no, same_label, verdict_in
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError

_UNSURE = "unsure"


def sequential(*steps: Member, name: str = "sequential") -> Pattern:
    """Each member gets the output of the one before it.

    Args:
        *steps: The members, in order.
        name: Its name in the plan and in pictures.
    """
    return _Sequential(checked_name(name), members(steps, "sequential"))


def parallel(
    *branches: Member | Mapping[str, Member],
    merge: Member | None = None,
    name: str = "parallel",
    **named: Member,
) -> Pattern:
    """All members get the input at once. The list of their outputs is the output, or goes to `merge`.

    Args:
        *branches: The members, or one dict of them by name.
        merge: A member that gets the outputs, and gives the pattern's output.
        name: Its name in the plan and in pictures.
        **named: Members by name. Named members give an object of outputs instead of a list.
    """
    listed = [each for each in branches if not isinstance(each, Mapping)]
    pairs = [pair for each in (*branches, named) if isinstance(each, Mapping) for pair in each.items()]
    labels = [as_text(label) for label, _ in pairs]
    if listed and pairs:
        raise InputError(
            f"parallel needs names for all its branches or for none, and only {labels[0]!r} has one"
        )
    if len(set(labels)) < len(labels):
        raise InputError(f"two branches of parallel have the same name: {', '.join(labels)}")
    fan_out = _Parallel(
        checked_name(name), members(listed or [each for _, each in pairs], "parallel"), labels
    )
    if merge is None:
        return fan_out
    merger = member(merge)
    if labels:
        merger._check_takes(labels)
    return _Sequential(name, [fan_out, merger])


def for_each(
    body: Member,
    *,
    merge: Member | None = None,
    max_parallel: int | None = None,
    max_failures: int = 0,
    name: str = "for_each",
) -> Pattern:
    """`body` gets each item of the input, a list. The list of its outputs is the output, or goes to `merge`.

    Args:
        body: The member that works on one item.
        merge: A member that gets the outputs, and gives the pattern's output.
        max_parallel: How many items are worked on at once.
        max_failures: How many items may fail. Each leaves null in its place, and there is a warning.
        name: Its name in the plan and in pictures.
    """
    settings = {"max_parallel": max_parallel, "max_failures": max_failures}
    Step.read({"id": checked_name(name), "for_each": [], **settings}, what="for_each")
    fan_out = _ForEach(name, member(body), settings)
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

    If it names none of them, a person is asked, or else `default` runs, or else the step fails.

    Args:
        classifier: A member that gets the input and gives a label.
        branches: The members by label.
        default: The member for any other label.
        ask: Ask a person about any other label.
        name: Its name in the plan and in pictures.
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
    def __init__(self, name: str, branches: list[Pattern], labels: list[str]) -> None:
        self.name, self._branches, self._labels = name, branches, labels

    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        outputs = [branch._build(builder, given) for branch in self._branches]
        return dict(zip(self._labels, outputs, strict=True)) if self._labels else outputs


class _ForEach(Pattern):
    def __init__(self, name: str, body: Pattern, settings: dict[str, Any]) -> None:
        self.name, self._body, self._settings = name, body, settings

    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        if not isinstance(given, list) and not whole_reference(given):
            listed = data_in(fill(given, str)) if isinstance(given, str) else None
            if not isinstance(listed, list):
                raise InputError(f"{self.name} needs a list, and its input is {given!r:.80}")
            given = literal(listed)
        inner = builder.inner()
        answer = self._body._build(inner, given if builder.preview else ITEM)
        return builder.add(
            self.name,
            description="Once for each item",
            for_each=given,
            steps=inner.steps,
            answer=answer,
            **self._settings,
        )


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
        fitting = [number for number, each in enumerate(self._labels) if same_label(said, each)]
        if not fitting and (verdict := verdict_in(label)) is not None:
            fitting = [
                number
                for number, each in enumerate(self._labels)
                if is_yes_or_no(each) and verdict_in(each) == verdict
            ]
        return fitting[0] if fitting else None


async def _pick(chosen: int, outputs: list[Any]) -> Any:
    """The output of the branch that ran."""
    return outputs[chosen]
