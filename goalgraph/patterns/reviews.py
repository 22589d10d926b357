"""Drafts that a critic, or a person, sends back until they are good."""

from __future__ import annotations

from typing import Any

from goalgraph.agent.prompting import prompt
from goalgraph.agent.schemas import closed_object
from goalgraph.errors import InputError
from goalgraph.patterns.agents import in_role
from goalgraph.patterns.base import Pattern, checked_name
from goalgraph.patterns.drafting import Draft, Template
from goalgraph.patterns.members import Member, member, sources
from goalgraph.patterns.rounds import Rounds, checked_rounds
from goalgraph.patterns.stage import Stage
from goalgraph.plan.references import as_text, fill, literal
from goalgraph.tools.definition import ToolError
from goalgraph.wording import count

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


class _Refine(Rounds):
    def __init__(
        self, name: str, writer: Member, critic: Member, rounds: int, threshold: float | None
    ) -> None:
        self.name, self.rounds, self._threshold = name, rounds, threshold
        self._writer = in_role(member(writer), prompt("patterns", "writer"))
        self._critic = in_role(member(critic, idempotent=True), prompt("patterns", "critic"), _VERDICT)

    def _typical(self, draft: Draft, given: Template) -> Template:
        return self._round(draft, {"task": given})

    def _round(self, draft: Draft, brief: dict[str, Template]) -> Template:
        text = self._writer._add(draft, brief)
        return [text, self._critic._add(draft, {"task": brief["task"], "draft": text})]

    def _play(self, stage: Stage, given: Template) -> Any:
        brief = {"task": given}
        drafts: list[tuple[float, int, Any]] = []
        asked_for: set[str] = set()
        why = f"it ran its {count(self.rounds, 'round')}"
        for number in range(1, self.rounds + 1):
            (template, _), (text, verdict) = stage.play(self._round, brief)
            changes, score = self._read(verdict)
            drafts.append((score or 0.0, number, text))
            if self._threshold is not None and score is not None and score >= self._threshold:
                return stage.stop(f"the score {score:g} reached the threshold in round {number}", text)
            if self._threshold is None and not changes:
                return stage.stop(f"the critic asked for no change in round {number}", text)
            if number > 1 and changes and asked_for.issuperset(changes):
                why = f"round {number} found nothing new"
                break
            asked_for.update(changes)
            # A critic that only scores has still said something.
            brief = {"task": given, "draft": template, "changes": literal(changes or ["Make it better."])}
        _, best, text = max(drafts, key=lambda each: each[:2])
        return stage.stop(f"{why}, and the critic is not content; round {best} is kept", text, short=True)

    def _read(self, verdict: Any) -> tuple[list[str], float | None]:
        if not isinstance(verdict, dict):
            verdict = {"score": verdict} if type(verdict) in (int, float) else {"changes": verdict}
        changes, score = verdict.get("changes") or [], verdict.get("score")
        needed = "changes" if self._threshold is None else "score"
        if needed not in verdict or type(score) not in (int, float, type(None)) or isinstance(changes, bool):
            raise ToolError(f"{self._critic.name} must give {{changes, score}}, not {as_text(verdict)[:200]}")
        return [as_text(change) for change in (changes if isinstance(changes, list) else [changes])], score


class _HumanReview(Rounds):
    def __init__(self, name: str, writer: Member | None, question: str, rounds: int) -> None:
        self.name, self.rounds, self._question = name, 1 if writer is None else rounds, question
        self._writer = None if writer is None else in_role(member(writer), prompt("patterns", "writer"))

    def _typical(self, draft: Draft, given: Template) -> Template:
        text = self._writer._add(draft, {"task": given}) if self._writer else given
        return draft.add("person", ask=literal(self._question), depends_on=sources(text))

    def _play(self, stage: Stage, given: Template) -> Any:
        brief = {"task": given}
        for _ in range(self.rounds):
            template, text = (
                stage.play(self._writer._add, brief) if self._writer else (given, fill(given, str))
            )
            answered = stage.scope.ask("review", stage.next_key(), self._question, proposal=text)
            if answered.decision == "reject":
                raise ToolError(f"a person rejected it: {answered.reason or 'no reason was given'}")
            if answered.value is None:
                return stage.stop("a person approved it", text)
            if answered.decision == "approve" or self._writer is None:
                return stage.stop("a person edited it", answered.value)
            brief = {"task": given, "draft": template, "changes": [literal(answered.value)]}
        raise ToolError(f"a person still asked for changes after {count(self.rounds, 'round')}")
