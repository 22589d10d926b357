"""Patterns that work in rounds, and decide after each round whether to go on.

They are `loop` and `custom`; `refine`, `review` and `human_review`; and `swarm` and `debate`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from goalgraph.agent.prompting import bullets, prompt
from goalgraph.agent.schemas import closed_object
from goalgraph.errors import InputError, did_you_mean
from goalgraph.executor.conditions import is_true
from goalgraph.patterns.agents import with_role
from goalgraph.patterns.base import (
    ANY_INPUT,
    Member,
    Pattern,
    by_name,
    checked_name,
    control_tool,
    member,
    members,
    referenced_steps,
)
from goalgraph.patterns.builder import BatchRunner, PlanBuilder, Template
from goalgraph.plan.bounds import MAX_LOOP_ROUNDS
from goalgraph.plan.references import as_text, fill, literal
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError
from goalgraph.wording import count


class IterativePattern(Pattern):
    """A pattern that is one step in the plan, and adds its rounds as child steps at run time."""

    rounds: int

    @abstractmethod
    def _run_rounds(self, runner: BatchRunner, given: Template) -> Any:
        """Run the rounds, and return the output through `runner.finish`."""

    @abstractmethod
    def _build_sample(self, builder: PlanBuilder, given: Template) -> object:
        """Add a round in which every member appears, for drawing and to fill the namespace."""

    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        namespace, about = builder.namespace, f"Up to {count(self.rounds, 'round')}"
        if builder.preview:
            inner = builder.inner()
            self._build_sample(inner, given)
            return builder.add(self.name, description=about, steps=inner.steps)

        async def call(args: dict[str, Any], context: Context) -> Any:
            return self._run_rounds(BatchRunner(context, namespace), literal(args["input"]))

        def make() -> Tool:
            self._build_sample(PlanBuilder(namespace), ANY_INPUT)
            return control_tool(self.name, about, call)

        return builder.call(
            self.name, namespace.generated_tool(self, self.name, make), {"input": given}, description=about
        )


def checked_rounds(rounds: Any) -> int:
    if type(rounds) is not int or not 1 <= rounds <= MAX_LOOP_ROUNDS:
        raise InputError(
            f"rounds must be a whole number from 1 to the limit of {MAX_LOOP_ROUNDS}, not {rounds!r}"
        )
    return rounds


def loop(body: Member, until: Member | None = None, *, rounds: int = 5, name: str = "loop") -> Pattern:
    """Run `body` on its own last output, until `until` is true of that output or the rounds are used up."""
    return _Loop(checked_name(name), member(body), until, checked_rounds(rounds))


def custom(
    decide: Member, among: Iterable[Member] | Mapping[str, Member], *, rounds: int = 20, name: str = "custom"
) -> Pattern:
    """`decide(task, history)` says what comes next; `history` is a list of `{name, output}`.

    It returns a member's name, which gets the last output; or `{name: input}` for one or more that run at
    once; or None to stop with the last output.
    """
    if isinstance(among, Mapping):
        named = dict(zip(among, members(among.values(), "custom"), strict=True))
    else:
        named = by_name(members(among, "custom"))
    return _Custom(checked_name(name), member(decide, idempotent=True), named, checked_rounds(rounds))


class _Loop(IterativePattern):
    def __init__(self, name: str, body: Pattern, until: Member | None, rounds: int) -> None:
        self.name, self.rounds, self._body, self._until = name, rounds, body, None
        if until is not None:
            judge = member(until, idempotent=True)
            self._until = with_role(judge, prompt("patterns", "condition"), {"type": "boolean"})

    def _build_sample(self, builder: PlanBuilder, given: Template) -> Template:
        output = self._body._build(builder, given)
        return [output, self._until._build(builder, output) if self._until else False]

    def _run_rounds(self, runner: BatchRunner, given: Template) -> Any:
        for number in range(1, self.rounds + 1):
            (given, _), (output, holds) = runner.run(self._build_sample, given)
            if is_true(holds):
                return runner.finish(f"its condition held after {count(number, 'round')}", output)
        unmet = ", and its condition never held" if self._until else ""
        return runner.finish(
            f"it ran its {count(self.rounds, 'round')}{unmet}", output, incomplete=bool(unmet)
        )


class _Custom(IterativePattern):
    def __init__(self, name: str, decide: Pattern, named: dict[str, Pattern], rounds: int) -> None:
        self.name, self.rounds, self._decide, self._named = name, rounds, decide, named

    def _build_sample(self, builder: PlanBuilder, given: Template) -> Template:
        choice = self._decide._build(builder, {"task": given, "history": []})
        return self._build_round(builder, dict.fromkeys(self._named, choice))

    def _build_round(self, builder: PlanBuilder, inputs: dict[str, Template]) -> Template:
        return {name: self._named[name]._build(builder, given) for name, given in inputs.items()}

    def _run_rounds(self, runner: BatchRunner, given: Template) -> Any:
        history: list[Template] = []
        last, output = given, fill(given, str)
        for number in range(self.rounds + 1):
            choice = runner.run(self._decide._build, {"task": given, "history": list(history)}).value
            if not choice:
                return runner.finish(f"{self._decide.name} ended it after {count(number, 'round')}", output)
            if number == self.rounds:
                break
            inputs = literal(choice) if isinstance(choice, dict) else {as_text(choice): last}
            if unknown := next((name for name in inputs if name not in self._named), None):
                hint = did_you_mean(unknown, self._named) or f"; the members are {', '.join(self._named)}"
                raise ToolError(f"{self._decide.name} chose {unknown[:80]!r}, which is not a member{hint}")
            last, output = runner.run(self._build_round, inputs)
            history += ({"name": literal(name), "output": template} for name, template in last.items())
            if len(inputs) == 1:
                (last,), (output,) = last.values(), output.values()
        return runner.finish(
            f"it ran its {count(self.rounds, 'round')} and wanted more", output, incomplete=True
        )


_VERDICT = closed_object(
    {
        "changes": {"type": "array", "items": {"type": "string"}},
        "score": {"type": "number", "minimum": 0, "maximum": 1},
    }
)


def refine(writer: Member, critic: Member, *, rounds: int = 3, name: str = "refine") -> Pattern:
    """The writer revises until the critic asks for no change. The draft with the best score is the output.

    The writer gets `task`, and later `draft` and `changes` too. The critic gets `task` and `draft`, and gives
    `{changes, score}`, or just one of the two.
    """
    return _Refine(checked_name(name), writer, critic, checked_rounds(rounds), None)


def review(
    writer: Member, critic: Member, *, threshold: float = 0.8, rounds: int = 3, name: str = "review"
) -> Pattern:
    """Like `refine`, but it stops when the critic's score reaches the threshold."""
    if isinstance(threshold, bool) or not isinstance(threshold, int | float):
        raise InputError(f"threshold must be a number, not {threshold!r:.60}")
    return _Refine(checked_name(name), writer, critic, checked_rounds(rounds), threshold)


def human_review(
    writer: Member | None = None,
    *,
    question: str = "Approve, edit or reject this draft.",
    rounds: int = 5,
    name: str = "human_review",
) -> Pattern:
    """A person approves, edits or rejects the writer's draft, or else the input. The run can wait for days.

    An answer in words goes to the writer as a change to make. Without a writer it replaces the input.
    """
    return _HumanReview(checked_name(name), writer, question, checked_rounds(rounds))


class _Refine(IterativePattern):
    def __init__(
        self, name: str, writer: Member, critic: Member, rounds: int, threshold: float | None
    ) -> None:
        self.name, self.rounds, self._threshold = name, rounds, threshold
        self._writer = with_role(member(writer), prompt("patterns", "writer"))
        self._critic = with_role(member(critic, idempotent=True), prompt("patterns", "critic"), _VERDICT)

    def _build_sample(self, builder: PlanBuilder, given: Template) -> Template:
        return self._build_round(builder, {"task": given})

    def _build_round(self, builder: PlanBuilder, inputs: dict[str, Template]) -> Template:
        text = self._writer._build(builder, inputs)
        return [text, self._critic._build(builder, {"task": inputs["task"], "draft": text})]

    def _run_rounds(self, runner: BatchRunner, given: Template) -> Any:
        inputs = {"task": given}
        drafts: list[tuple[float, int, Any]] = []
        asked_for: set[str] = set()
        why = f"it ran its {count(self.rounds, 'round')}"
        for number in range(1, self.rounds + 1):
            (template, _), (text, verdict) = runner.run(self._build_round, inputs)
            changes, score = self._read(verdict)
            drafts.append((score or 0.0, number, text))
            if self._threshold is not None and score is not None and score >= self._threshold:
                return runner.finish(f"the score {score:g} reached the threshold in round {number}", text)
            if self._threshold is None and not changes:
                return runner.finish(f"the critic asked for no change in round {number}", text)
            if number > 1 and changes and asked_for.issuperset(changes):
                why = f"round {number} found nothing new"
                break
            asked_for.update(changes)
            # The writer needs an instruction even if the critic gave only a score.
            inputs = {"task": given, "draft": template, "changes": literal(changes or ["Make it better."])}
        _, best, text = max(drafts, key=lambda each: each[:2])
        return runner.finish(
            f"{why}, and the critic is not content; round {best} is kept", text, incomplete=True
        )

    def _read(self, verdict: Any) -> tuple[list[str], float | None]:
        if not isinstance(verdict, dict):
            verdict = {"score": verdict} if type(verdict) in (int, float) else {"changes": verdict}
        changes, score = verdict.get("changes") or [], verdict.get("score")
        needed = "changes" if self._threshold is None else "score"
        if needed not in verdict or type(score) not in (int, float, type(None)) or isinstance(changes, bool):
            raise ToolError(f"{self._critic.name} must give {{changes, score}}, not {as_text(verdict)[:200]}")
        return [as_text(change) for change in (changes if isinstance(changes, list) else [changes])], score


class _HumanReview(IterativePattern):
    def __init__(self, name: str, writer: Member | None, question: str, rounds: int) -> None:
        self.name, self.rounds, self._question = name, 1 if writer is None else rounds, question
        self._writer = None if writer is None else with_role(member(writer), prompt("patterns", "writer"))

    def _build_sample(self, builder: PlanBuilder, given: Template) -> Template:
        text = self._writer._build(builder, {"task": given}) if self._writer else given
        return builder.add("person", ask=literal(self._question), depends_on=referenced_steps(text))

    def _run_rounds(self, runner: BatchRunner, given: Template) -> Any:
        inputs = {"task": given}
        for _ in range(self.rounds):
            template, text = (
                runner.run(self._writer._build, inputs) if self._writer else (given, fill(given, str))
            )
            answered = runner.scope.ask("review", runner.next_key(), self._question, proposal=text)
            if answered.decision == "reject":
                raise ToolError(f"a person rejected it: {answered.reason or 'no reason was given'}")
            if answered.value is None:
                return runner.finish("a person approved it", text)
            if answered.decision == "approve" or self._writer is None:
                return runner.finish("a person edited it", answered.value)
            inputs = {"task": given, "draft": template, "changes": [literal(answered.value)]}
        raise ToolError(f"a person still asked for changes after {count(self.rounds, 'round')}")


_DONE = "done"


def swarm(*agents: Member, rounds: int = 10, name: str = "swarm") -> Pattern:
    """The first member begins. Each gets `task` and the `history` of turns, and answers or hands over.

    A turn is `{to, message}`, with `to` a member's name or "done". Any other output is the answer.
    """
    return _Swarm(checked_name(name), by_name(members(agents, "swarm", 2)), checked_rounds(rounds))


def debate(*debaters: Member, judge: Member, rounds: int = 2, name: str = "debate") -> Pattern:
    """The debaters argue side by side, given the last round's `arguments`. Then the judge decides."""
    sides = by_name(members(debaters, "debate", 2))
    return _Debate(checked_name(name), sides, member(judge), checked_rounds(rounds))


class _Swarm(IterativePattern):
    def __init__(self, name: str, named: dict[str, Pattern], rounds: int) -> None:
        if _DONE in named:
            raise InputError(f"no member of a swarm may be named {_DONE!r}")
        self.name, self.rounds, self._named = name, rounds, {}
        for own, each in named.items():
            others = {other: named[other]._summary for other in named if other != own}
            roster = bullets(f"{other}: {about}" for other, about in others.items())
            turn = {"message": {"type": "string"}, "to": {"type": "string", "enum": [*others, _DONE]}}
            self._named[own] = with_role(
                each, f"{prompt('patterns', 'swarm')}\n{roster}", closed_object(turn)
            )

    def _build_sample(self, builder: PlanBuilder, given: Template) -> Template:
        history: list[Template] = []
        for each in self._named.values():
            history = [each._build(builder, {"task": given, "history": history})]
        return history

    def _run_rounds(self, runner: BatchRunner, given: Template) -> Any:
        speaker = next(iter(self._named))
        history: list[Template] = []
        handovers: set[tuple[str, str, str]] = set()
        for number in range(self.rounds):
            template, turn = runner.run(
                self._named[speaker]._build, {"task": given, "history": list(history)}
            )
            is_turn = isinstance(turn, dict) and "to" in turn
            message, to = (turn.get("message"), as_text(turn["to"])) if is_turn else (turn, _DONE)
            if to == _DONE:
                return runner.finish(f"{speaker} answered after {count(number, 'handover')}", message)
            if to not in self._named:
                raise ToolError(
                    f"{speaker} handed over to {to[:80]!r}, no member{did_you_mean(to, self._named)}"
                )
            if (handover := (speaker, to, as_text(message))) in handovers:
                raise ToolError(f"it goes in circles: {speaker} handed the same message to {to} again")
            handovers.add(handover)
            history.append(template)
            speaker = to
        raise ToolError(f"nobody had answered after {count(self.rounds, 'round')}")


class _Debate(IterativePattern):
    def __init__(self, name: str, sides: dict[str, Pattern], judge: Pattern, rounds: int) -> None:
        self.name, self.rounds = name, rounds
        self._sides = {own: with_role(each, prompt("patterns", "debater")) for own, each in sides.items()}
        self._judge = with_role(judge, prompt("patterns", "judge"))

    def _build_sample(self, builder: PlanBuilder, given: Template) -> Template:
        arguments = self._build_round(builder, {"task": given, "arguments": {}})
        return self._judge._build(builder, {"task": given, "arguments": arguments})

    def _build_round(self, builder: PlanBuilder, inputs: dict[str, Template]) -> Template:
        return {own: side._build(builder, inputs) for own, side in self._sides.items()}

    def _run_rounds(self, runner: BatchRunner, given: Template) -> Any:
        arguments: Template = {}
        before, why = None, f"after {count(self.rounds, 'round')}"
        for number in range(1, self.rounds + 1):
            arguments, said = runner.run(self._build_round, {"task": given, "arguments": arguments})
            agreed = len(set(map(as_text, said.values()))) == 1
            if agreed or said == before:
                why = f"once {'all agreed' if agreed else 'nothing new was said'}, in round {number}"
                break
            before = said
        verdict = runner.run(self._judge._build, {"task": given, "arguments": arguments}).value
        return runner.finish(f"{self._judge.name} decided {why}", verdict)
