"""A run's use of long-term memory: its tools, the planner's brief, and what is saved after the run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import Field

from goalgraph.agent.prompting import as_data, bullets, paragraphs, prompt, section
from goalgraph.errors import GoalgraphError, InputError, WorkError
from goalgraph.events import BackupKept
from goalgraph.memory.briefs import (
    Brief,
    ask_for_list,
    brief_size,
    goal_and_answer,
    half_context,
    outputs_of,
    trim_to_fit,
)
from goalgraph.memory.long_term.contradictions import fact_line, replace_contradicted
from goalgraph.memory.long_term.database import Entry, Space, marked
from goalgraph.memory.long_term.episodes import describe, episode_of, most_useful
from goalgraph.memory.long_term.facts import MAX_FACT_CHARACTERS, Details
from goalgraph.memory.retrieval.words import terms
from goalgraph.models.calls import RunModels
from goalgraph.models.pool import ModelPool
from goalgraph.models.protocol import Progress
from goalgraph.plan.goal import Goal
from goalgraph.plan.memory_settings import MemorySettings
from goalgraph.record.effects import effect_id, undone_by
from goalgraph.record.labels import Label, Labels, context_label, joined
from goalgraph.record.scope import Recorder, Scope
from goalgraph.record.types import RunRecord
from goalgraph.redaction import REDACTED, Redactor
from goalgraph.threads import in_thread
from goalgraph.tools.call.untrusted import UntrustedGuard
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError, tool
from goalgraph.tools.execute.context import in_run
from goalgraph.wording import clipped, count

Value = TypeVar("Value")

_BRIEF_CHARACTERS = 9000
_LEARNING_CHARACTERS = 40_000
_MAX_LEARNT = 10
_HISTORY_SHOWN = 5
_TARGET = "memory"


class LongTermMemory:
    """One run's access to its memory space."""

    space: Space  # set before a run; without it the tools can only be listed
    guard: UntrustedGuard | None = None

    def __init__(self, settings: MemorySettings) -> None:
        self._settings = settings
        self.brief = Brief("recalled", self._recall_for_planner)

    def tools(self) -> list[Tool]:
        keep = self._settings.expire

        # Tools that write are not marked idempotent, so that a plan that is still streaming can't run them.
        async def remember(
            context: Context,
            text: str,
            tags: list[str] | None = None,
            date: str | None = None,
            pinned: bool = False,
            replaces: list[int] | None = None,
        ) -> dict[str, Any]:
            """Store one lasting fact in long-term memory, for later runs. Returns its id.

            Args:
                text: One sentence that is clear on its own.
                date: The day from which it holds, as YYYY-MM-DD. Default: today.
                pinned: Show it to every later run. Only for the few basics, such as where the user lives.
                replaces: The ids of known facts that this one makes untrue.
            """
            text, details = _free_of_secrets(context, text), _details(context, date, tags, pinned)
            fact, duplicate = await _for_tool(
                self.space.merge, text, context.run_id, keep, _sources(context), details, replaces or ()
            )
            _keep_backup(context, fact.id, duplicate, fact)
            return {"id": fact.id, "text": fact.text, "merged": duplicate is not None}

        async def recall(
            context: Context,
            query: str,
            k: Annotated[int, Field(ge=1, le=100)] = 5,
            tags: list[str] | None = None,
        ) -> list[dict[str, Any]]:
            """Find facts that earlier runs stored in long-term memory.

            Returns {id, text, updated, score, date, tags, history}. `history` has what was true before.

            Args:
                query: What the facts are about.
                k: How many facts to return at most.
                tags: Only facts that have all of these tags.
            """
            found = await _for_tool(partial(self.space.recall, tags=tags or ()), query, k)
            _pass_on_labels(context, (fact for fact, _ in found))
            return [_recalled(fact, score) for fact, score in found]

        async def update_memory(
            context: Context,
            id: int,
            text: str | None = None,
            tags: list[str] | None = None,
            date: str | None = None,
            pinned: bool | None = None,
        ) -> dict[str, Any]:
            """Change a fact in long-term memory. What you leave out stays. The old text goes to its history.

            Args:
                id: The fact's id, from `recall`.
                text: The fact as it is now.
            """
            text, details = text and _free_of_secrets(context, text), _details(context, date, tags, pinned)
            before = await _for_tool(self.space.get, id)
            fact = await _for_tool(
                self.space.update, id, text, context.run_id, keep, _sources(context), details
            )
            _keep_backup(context, id, before, fact)
            _pass_on_labels(context, [fact] if text is None else [])
            return {"id": fact.id, "text": fact.text}

        async def forget(context: Context, id: int) -> dict[str, Any]:
            """Remove a fact from long-term memory.

            Args:
                id: The fact's id, from `recall`.
            """
            (fact,) = await _for_tool(self.space.forget, [id], "fact")
            _keep_backup(context, id, fact, None)
            _pass_on_labels(context, [fact])
            return {"id": fact.id, "text": fact.text}

        async def restore_memory(context: Context) -> None:
            """Put a fact back as it was before a call changed it, unless it has been changed since."""
            call = in_run(context)
            kept = call.scope.record.backups.get(_TARGET, ())
            backup = next((each.data for each in kept if each.effect == undone_by(call.call)), None)
            if backup is None:
                raise ToolError("the run has no record of the fact that the call changed")
            before, after = (backup[key] and Entry(**backup[key]) for key in ("before", "after"))
            await _for_tool(self.space.revert, backup["id"], before, after)

        writes = tool(undo=tool(restore_memory, idempotent=True))
        return [writes(remember), tool(idempotent=True)(recall), writes(update_memory), writes(forget)]

    async def _recall_for_planner(self, scope: Scope, models: RunModels) -> tuple[str, dict[str, Any]]:
        try:
            facts, episodes = await in_thread(self._relevant, scope.record.goal.get("goal", ""))
        except GoalgraphError as error:
            scope.note(f"Nothing could be recalled: {error}", "warning", "memory")
            facts, episodes = [], []
        most = brief_size(models, _BRIEF_CHARACTERS)
        each = most // (3 if episodes else 1) // max(len(facts), 1)
        known = bullets(fact_line(fact, max(each, 300 if fact.pinned else 80)) for fact in facts)
        each = max(most - len(known), 0) // max(len(episodes), 1)
        told = [
            as_data(f"run {entry.run_id}", clipped(describe(entry), max(each, 300))) for entry in episodes
        ]
        brief = paragraphs(
            section("Facts from long-term memory", known and as_data("memory", known)),
            section(prompt("memory", "episodes"), told),
        )
        text = f"Recalled {count(len(facts), 'fact')} and {count(len(episodes), 'earlier run')}"
        return f"{text} from {self.space.name!r}", {
            "space": self.space.name,
            "facts": [{"id": fact.id, "text": fact.text} for fact in facts],
            "episodes": [{"id": entry.id, "run_id": entry.run_id} for entry in episodes],
            "brief": brief,
        }

    def _relevant(self, goal: str) -> tuple[list[Entry], list[Entry]]:
        pinned, most = self.space.pinned(), self._settings.facts
        recalled = self.space.recall(goal, most and most + len(pinned))
        facts = pinned + [fact for fact, _ in recalled if not fact.pinned][:most]
        episodes = most_useful(self.space, goal, self._settings.episodes)
        if self.guard is None:
            return facts, episodes
        if self.guard.names_source("recall"):
            return [], []
        return [f for f in facts if not f.untrusted_from], [e for e in episodes if not e.untrusted_from]

    async def write_back(self, scope: Scope, models: RunModels, redact: Callable[[str], str]) -> None:
        record = scope.record
        if self._settings.episodes:
            episode, fingerprint = episode_of(record, redact)
            # An episode holds no output, but its steps and errors may quote untrusted text.
            if self.guard:
                labels = self.guard.labels(record)
                has_failures = episode["failures"] or episode["stop_reason"]
                quoted = joined(*map(labels.author, record.steps), _in_run(labels) if has_failures else {})
                episode |= marked(sorted(quoted))
            goal, keep = redact(record.goal.get("goal", "")), self._settings.expire
            await in_thread(self.space.add_episode, goal, episode, fingerprint, record.run_id, keep)
        if self._settings.learn and record.status in ("succeeded", "partial") and not record.undoing:
            facts = await learn(scope, models, self.space, self._settings.expire, redact)
            data = [{"id": fact.id, "text": fact.text} for fact in facts]
            scope.note(
                f"Remembered {count(len(facts), 'fact')} in {self.space.name!r}", topic="learnt", data=data
            )
        if self._settings.reconcile and not record.undoing:
            await replace_contradicted(scope, models, self.space)


async def learn(
    scope: Scope, models: RunModels, space: Space, keep: float | None, redact: Callable[[str], str]
) -> list[Entry]:
    """Has a model extract facts from the scope's finished run, and stores them. Raises WorkError."""
    if not models.has("synthesizer"):
        raise WorkError("drawing facts from a run needs a model")
    record, most = scope.record, min(half_context(models, "synthesizer"), _LEARNING_CHARACTERS)
    text = paragraphs(goal_and_answer(record, most // 3), trim_to_fit(outputs_of(record), most * 2 // 3))
    key = f"memory:learn:{len(record.events)}"
    drawn = await ask_for_list(scope, models, "synthesizer", key, "learn", text, "facts", str)
    facts: dict[int, Entry] = {}
    untrusted = sorted(_in_run(Labels(record)))
    for sentence in map(redact, drawn[:_MAX_LEARNT]):
        if terms(sentence) and len(sentence) <= MAX_FACT_CHARACTERS:
            fact, _ = await in_thread(space.remember, sentence, record.run_id, keep, untrusted)
            facts[fact.id] = fact
    return list(facts.values())


async def learn_afterwards(
    record: RunRecord, model: str | None, space: Space, keep: float | None, progress: Progress
) -> list[Entry]:
    """Calls `learn` on a stored run, with this model or else the run's own. The journal is not changed."""
    if record.status in ("running", "waiting"):
        raise InputError(f"run {record.run_id} is still {record.status}; facts are drawn from a finished run")
    goal = Goal.read({"goal": record.goal["goal"], "model": model or record.goal.get("model")})
    async with ModelPool(local_fallback=True, progress=progress) as pool:
        models = await pool.for_run(goal)
        if not models.has("synthesizer"):
            raise InputError("drawing facts from a run needs a model: name one with --model")
        scope = Scope(Recorder(record))
        facts = await learn(scope, models, space, keep, Redactor(models.secrets).redact_message)
        await replace_contradicted(scope, models, space)
        learnt = {fact.id for fact in facts}
        return [fact for fact in await in_thread(space.written_by, record.run_id) if fact.id in learnt]


def _in_run(labels: Labels) -> Label:
    """The label of all that the run's outputs, errors and answer may quote."""
    return joined(labels.anything, context_label(labels.fields))


def _sources(context: Context) -> list[str]:
    return sorted(in_run(context).untrusted)


def _pass_on_labels(context: Context, facts: Iterable[Entry]) -> None:
    for fact in facts:
        earlier = (source for old in fact.history for source in Entry(**old["entry"]).untrusted_from)
        sources = (*fact.untrusted_from, *earlier)
        in_run(context).reads(label={source: [source, f"fact {fact.id}"] for source in sources})


def _keep_backup(context: Context, fact_id: int, before: Entry | None, after: Entry | None) -> None:
    call = in_run(context)
    data = {"id": fact_id, "before": before and asdict(before), "after": after and asdict(after)}
    effect = effect_id(call.run_id, call.step, call.scope.attempt, call.call)
    call.scope.emit(BackupKept(effect=effect, target=_TARGET, data=data))


def _details(context: Context, date: str | None, tags: list[str] | None, pinned: bool | None) -> Details:
    return Details(date, tags and [_free_of_secrets(context, tag) for tag in tags], pinned)


def _recalled(fact: Entry, score: float) -> dict[str, Any]:
    history = [
        {"text": old["text"], "date": old["date"]} for old in fact.to_dict()["history"][:_HISTORY_SHOWN]
    ]
    found = {"id": fact.id, "text": fact.text, "updated": fact.to_dict()["updated"], "score": score}
    return {**found, "date": fact.date, "tags": [*fact.tags], "history": history}


def _free_of_secrets(context: Context, text: str) -> str:
    kept: str = in_run(context).toolbox.redact(text)
    if kept != text:
        context.remark(f"memory never keeps a secret, so a part of the fact now reads {REDACTED}", warn=True)
    return kept


async def _for_tool(action: Callable[..., Value], *args: Any) -> Value:
    try:
        return await in_thread(action, *args)
    except GoalgraphError as error:
        raise ToolError(str(error)) from error
