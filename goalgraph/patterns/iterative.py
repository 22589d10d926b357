"""Patterns that work in rounds, and decide after each round whether to go on.

They are `loop` and `custom`; `refine`, `review` and `human_review`; and `swarm` and `debate`.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain, repeat
from typing import Any

from goalgraph.agent.prompting import bullets, prompt
from goalgraph.agent.schemas import closed_object
from goalgraph.errors import InputError, did_you_mean
from goalgraph.events import Answered
from goalgraph.patterns.agents import with_role
from goalgraph.patterns.base import (
    ANY_INPUT,
    Member,
    Pattern,
    by_name,
    checked_name,
    control_arguments,
    control_input,
    control_tool,
    member,
    members,
    referenced_steps,
)
from goalgraph.patterns.builder import BatchRunner, PlanBuilder, Template
from goalgraph.plan.bounds import MAX_LOOP_ROUNDS
from goalgraph.plan.references import as_text, fill, literal
from goalgraph.plan.verdicts import Judgement, bare_verdict, read_condition, read_critique, verdict_in
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError
from goalgraph.wording import clipped, count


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
            return self._run_rounds(*control_input(args, context, namespace))

        def make() -> Tool:
            self._build_sample(PlanBuilder(namespace), ANY_INPUT)
            return control_tool(self.name, about, call)

        tool = namespace.generated_tool(self, self.name, make)
        return builder.call(self.name, tool, control_arguments(builder, given), description=about)


def checked_rounds(rounds: Any) -> int:
    if type(rounds) is not int or not 1 <= rounds <= MAX_LOOP_ROUNDS:
        raise InputError(
            f"rounds must be a whole number from 1 to the limit of {MAX_LOOP_ROUNDS}, not {rounds!r}"
        )
    return rounds


def loop(body: Member, until: Member | None = None, *, rounds: int = 5, name: str = "loop") -> Pattern:
    """Run `body` on its own last output, until `until` is true of that output or the rounds are used up.

    A function with a parameter `round` gets the round's number.

    Args:
        body: The member to repeat.
        until: A member that gives a yes or no, or `{ok, feedback}`. The next round's agents are told that
            feedback, and its functions get it if they have a parameter `feedback`.
        rounds: The most rounds, up to 50.
        name: Its name in the plan and in pictures.
    """
    return _Loop(checked_name(name), member(body), until, checked_rounds(rounds))


def custom(
    decide: Member, among: Iterable[Member] | Mapping[str, Member], *, rounds: int = 20, name: str = "custom"
) -> Pattern:
    """`decide(task, history)` says what comes next; `history` is a list of `{name, output}`.

    It returns a member's name, which gets the last output; or `{name: input}` for one or more that run at
    once; or None to stop with the last output.

    Args:
        decide: The member that picks.
        among: The members that it picks from, as a list or by name.
        rounds: The most rounds, up to 50.
        name: Its name in the plan and in pictures.
    """
    if isinstance(among, Mapping):
        named = dict(zip(among, members(among.values(), "custom"), strict=True))
    else:
        named = by_name(members(among, "custom"))
    return _Custom(checked_name(name), member(decide, idempotent=True), named, checked_rounds(rounds))


_CONDITION = {
    "anyOf": [closed_object({"ok": {"type": "boolean"}, "feedback": {"type": "string"}}), {"type": "boolean"}]
}


class _Loop(IterativePattern):
    def __init__(self, name: str, body: Pattern, until: Member | None, rounds: int) -> None:
        self.name, self.rounds, self._body, self._until = name, rounds, body, None
        if until is not None:
            self._until = with_role(
                member(until, idempotent=True), prompt("patterns", "condition"), _CONDITION
            )

    def _build_sample(self, builder: PlanBuilder, given: Template) -> Template:
        return self._build_round(1, "", builder, given)

    def _build_round(self, number: int, feedback: str, builder: PlanBuilder, given: Template) -> Template:
        # An outer loop's feedback holds for the first round of this one.
        feedback = literal(feedback) if number > 1 else builder.offered.get("feedback", "")
        with builder.offering(round=number, feedback=feedback):
            output = self._body._build(builder, given)
        with builder.offering(round=number, feedback=""):
            return [output, self._until._build(builder, output) if self._until else False]

    def _run_rounds(self, runner: BatchRunner, given: Template) -> Any:
        feedback, what = "", f"what {self._until.name if self._until else 'until'} gave"
        for number in range(1, self.rounds + 1):
            (given, _), (output, said) = runner.run(partial(self._build_round, number, feedback), given)
            judgement = read_condition(said, what)
            if judgement.ok:
                return runner.finish(f"its condition held after {count(number, 'round')}", output)
            feedback = "\n".join(judgement.changes)
        unmet = ", and its condition never held" if self._until else ""
        unmet += f": {clipped(feedback, 300)}" if feedback else ""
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

    Args:
        writer: Gets `task`, and from the second round `draft` and `changes` too. It gives the draft.
        critic: Gets `task` and `draft`. It gives `{changes, score}`, just one of the two, or a yes or no.
        rounds: The most rounds, up to 50.
        name: Its name in the plan and in pictures.
    """
    return _Refine(checked_name(name), writer, critic, checked_rounds(rounds), None)


def review(
    writer: Member, critic: Member, *, threshold: float = 0.8, rounds: int = 3, name: str = "review"
) -> Pattern:
    """Like `refine`, but it stops when the critic's score reaches the threshold.

    Args:
        writer: Gets `task`, and from the second round `draft` and `changes` too. It gives the draft.
        critic: Gets `task` and `draft`, and gives `{changes, score}`.
        threshold: The score that is good enough.
        rounds: The most rounds, up to 50.
        name: Its name in the plan and in pictures.
    """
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

    An answer of just yes or no approves or rejects. Any other goes to the writer as a change to make or,
    without a writer, replaces the input.

    Args:
        writer: The member that writes and revises the draft.
        question: What the person is asked.
        rounds: The most rounds, up to 50.
        name: Its name in the plan and in pictures.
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
            (template, _), (text, said) = runner.run(self._build_round, inputs)
            judgement = read_critique(said, f"what {self._critic.name} gave")
            changes, score = list(judgement.changes), judgement.score
            best_before = max((each for each, _, _ in drafts), default=-math.inf)
            if content := self._why_content(judgement, best_before):
                return runner.finish(f"{content} in round {number}", text)
            drafts.append((-math.inf if score is None else score, number, text))
            has_improved = score is not None and score > best_before
            if changes and asked_for.issuperset(changes) and not has_improved:
                why = f"round {number} found nothing new"
                break
            asked_for.update(changes)
            # The writer needs an instruction even if the critic gave only a score.
            inputs = {"task": given, "draft": template, "changes": literal(changes or ["Make it better."])}
        _, best, text = max(drafts, key=lambda each: each[:2])
        return runner.finish(
            f"{why}, and the critic is not content; round {best} is kept", text, incomplete=True
        )

    def _why_content(self, judgement: Judgement, best_before: float) -> str:
        """Why the draft will do, or nothing."""
        score = judgement.score
        if judgement.ok is False:
            return ""
        if self._threshold is not None and score is not None:
            return f"the score {score:g} reached the threshold" if score >= self._threshold else ""
        if judgement.ok:
            return "the critic asked for no change"
        # After a higher score, 1 is the bottom of some other scale.
        is_perfect = score == 1 and best_before <= 1 and not judgement.changes
        return "the critic gave the full score" if is_perfect else ""


_YES_OR_EDIT = 'That answer could approve the text or replace it. Answer just "yes", or approve with an edit.'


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
            answered = self._decision(runner, text)
            if answered.decision == "reject":
                raise ToolError(f"a person rejected it: {answered.reason or 'no reason was given'}")
            if answered.value is None:
                return runner.finish("a person approved it", text)
            if answered.decision == "approve" or self._writer is None:
                return runner.finish("a person edited it", answered.value)
            inputs = {"task": given, "draft": template, "changes": [literal(answered.value)]}
        raise ToolError(f"a person still asked for changes after {count(self.rounds, 'round')}")

    def _decision(self, runner: BatchRunner, draft: Any) -> Answered:
        """The person's decision, with a yes or no in words turned into an approval or a rejection."""
        for question in (self._question, f"{_YES_OR_EDIT}\n{self._question}"):
            answered = runner.scope.ask("review", runner.next_key(), question, proposal=draft)
            said = answered.value
            if answered.decision != "answer" or not isinstance(said, str | bool):
                return answered
            verdict = bare_verdict(said)
            if verdict is None and (self._writer or said in ("0", "1") or verdict_in(said) is None):
                return answered
            if not verdict_in(said):
                return Answered(question=answered.question, decision="reject", reason=as_text(said))
            if verdict:
                return Answered(question=answered.question, decision="approve")
        raise ToolError(
            f"it is unclear whether {clipped(as_text(said), 200)!r} approves the text or replaces it"
        )


_DONE = "done"
_POSITIONS = (
    "argue for the proposal, or the first option",
    "argue against the proposal, or for the second option",
)
_OTHER_POSITION = "argue for a way that is neither simply for nor against"


def swarm(*agents: Member, rounds: int = 10, name: str = "swarm") -> Pattern:
    """The first member begins. Each gets `task` and the `history` of turns, and answers or hands over.

    A turn is `{to, message}`, with `to` a member's name or "done". Any other output is the answer.

    Args:
        *agents: The members.
        rounds: The most rounds, up to 50.
        name: Its name in the plan and in pictures.
    """
    return _Swarm(checked_name(name), by_name(members(agents, "swarm", 2)), checked_rounds(rounds))


def debate(*debaters: Member, judge: Member, rounds: int = 2, name: str = "debate") -> Pattern:
    """The debaters argue side by side, given the last round's `arguments`. Then the judge decides.

    Args:
        *debaters: The members that argue. Each gets `task` and `arguments`.
        judge: The member that gets the same at the end, and gives the output.
        rounds: The most rounds, up to 50.
        name: Its name in the plan and in pictures.
    """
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
        self._sides = {}
        for (own, each), position in zip(
            sides.items(), chain(_POSITIONS, repeat(_OTHER_POSITION)), strict=False
        ):
            others = ", ".join(f'"{other}"' for other in sides if other != own)
            role = prompt("patterns", "debater").format(others=others, position=position)
            self._sides[own] = with_role(each, role)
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
